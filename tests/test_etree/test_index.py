import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor

import naive
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etree import FlatIndex, TreeIndex

KINDS = [FlatIndex, TreeIndex]
X, Q = naive.clustered(20_000, 48), naive.clustered(400, 48, seed=1)


@pytest.fixture(scope="module")
def index():
    return TreeIndex.build(X)


@pytest.mark.parametrize("asked", [0.8, 0.9, 0.95, 0.99, 1.0])
def test_it_delivers_the_recall_asked(index, asked):
    distances, ids = index.search(Q, 10, asked)
    assert asked - 0.01 <= naive.recall(X, Q, ids) <= asked + 0.19
    np.testing.assert_allclose(distances, np.linalg.norm(X[ids] - Q[:, None], axis=2), rtol=1e-5)
    assert (np.diff(distances) >= 0).all()


@pytest.mark.parametrize("k", [1, 3, 30, 100, 400])
def test_recall_holds_for_any_k(index, k):
    assert naive.recall(X, Q, index.search(Q, k, 0.9)[1]) >= 0.89


@pytest.mark.parametrize("drift", [0, 3])
def test_recall_holds_after_growing_tenfold(drift):
    rows, queries = X.copy(), Q + drift
    rows[2000:] += drift
    grown = TreeIndex.build(rows[:2000])
    for start in range(2000, len(rows), 1500):
        assert grown.add(rows[start : start + 1500])[0] == start
    for asked in (0.8, 0.95, 0.99):
        assert naive.recall(rows, queries, grown.search(queries, 10, asked)[1]) >= asked - 0.01


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "hellinger", "inner_product"])
@pytest.mark.parametrize("width", [1, 2, 33, 700])
def test_metrics_and_dimensions(metric, width):
    rows, queries = (naive.clustered(n, width, seed=n) + 1.2 for n in (3000, 100))
    distances, ids = TreeIndex.build(rows, metric).search(queries)
    assert naive.recall(rows, queries, ids, metric=metric) >= 0.93 or (metric != "euclidean" and width < 3)
    truth = naive.all_distances(rows, queries, metric)
    np.testing.assert_allclose(distances, np.take_along_axis(truth, ids, 1), rtol=1e-3, atol=1e-6)
    np.testing.assert_allclose(distances[:, 0].mean(), truth.min(axis=1).mean(), rtol=0.02, atol=1e-6)


def awkward(name):
    rows, queries = X[:6000].astype(np.float64), Q[:150].astype(np.float64)
    if name == "copies":
        rows = np.vstack([np.tile(rows[0], (10_000, 1)), rows])
    elif name == "float steps":
        first = X[0] + np.spacing(X[0]) * np.random.default_rng(0).integers(2, size=(5000, 48))
        rows = np.vstack([first, rows])
    elif name == "sorted":
        rows = rows[rows[:, 0].argsort()]
    elif name == "outlier":
        rows[7] = 1e12
    elif name == "noise":
        rows, queries = (np.random.default_rng(n).normal(size=(n, 96)) for n in (6000, 150))
    else:
        change = {
            "offset": lambda v: v + 10_000,
            "units": lambda v: v * ([1e4] + [1] * 47),
            "tiny": lambda v: v * 1e-25,
            "bytes": lambda v: np.rint(v * 100 + 128),
        }[name]
        rows, queries = change(rows), change(queries)
    return rows, queries


@pytest.mark.parametrize(
    "name", ["copies", "float steps", "sorted", "outlier", "noise", "offset", "units", "tiny", "bytes"]
)
def test_awkward_data(name):
    rows, queries = awkward(name)
    tree = TreeIndex.build(rows)
    assert naive.recall(rows, queries, tree.search(queries)[1]) >= 0.94
    for exact in (tree, FlatIndex.build(rows)):
        assert naive.recall(rows, queries, exact.search(queries, recall=1.0)[1]) >= 0.999
        assert not exact.search(rows[::200], 1, 1.0)[0].any()


def test_nothing_but_copies():
    distances, ids = TreeIndex.build(np.ones((10_000, 3))).search(np.ones((2, 3)), 4)
    assert not distances.any() and ids.tolist() == [[0, 1, 2, 3]] * 2


def test_whole_numbers_take_a_quarter_of_the_room():
    rows = np.random.default_rng(0).integers(256, size=(500, 256)).astype("f4")
    index = FlatIndex.build(rows)
    assert index.nbytes < 0.3 * rows.nbytes
    index.add(rows[:300] + 0.5)
    assert (index.vectors([3, 503]) == [rows[3], rows[3] + 0.5]).all()


@pytest.mark.parametrize("name", ["half", "few", "far half", "far dozen"])
def test_filters_hold_the_recall(index, name):
    chance = np.random.default_rng(0).random(len(X))
    farness = (-naive.all_distances(X, Q[:1])[0]).argsort().argsort()
    allow = {
        "half": chance < 0.5,
        "few": chance < 0.01,
        "far half": farness < len(X) // 2,
        "far dozen": farness < 12,
    }[name]
    ids = index.search(Q, 10, 0.95, allow)[1]
    assert ids.shape == (len(Q), 10) and allow[ids].all()
    assert naive.recall(X, Q, ids, allow) >= 0.94


@pytest.mark.parametrize("kind", KINDS)
def test_there_are_never_more_results_than_eligible_rows(kind):
    index = kind.build(np.empty((0, 48)))
    assert index.search(Q[:3])[1].shape == (3, 0)
    index.add(X[:2500])
    assert sorted(index.search(Q[0], 9999)[1]) == list(range(2500))
    assert index.search(Q[:3], allow=np.zeros(2500, bool))[0].shape == (3, 0)
    assert index.search(Q[:0])[0].shape == (0, 10)


def test_remove_nearly_all_then_add_again_save_and_load(tmp_path):
    order = np.random.default_rng(0).permutation(6000)
    indexes = [kind.build(X[:6000]) for kind in KINDS]
    for change in (
        lambda index: index.remove(order[:500]),
        lambda index: index.remove(order[500:5995]),
        lambda index: index.add(X[order[:5995]]),
        lambda index: index.remove([6000, 6001]),
    ):
        for at, index in enumerate(indexes):
            change(index)
            index.save(tmp_path / f"{at}.h5")
            indexes[at] = type(index).load(tmp_path / f"{at}.h5", verify=True)
        flat, tree = indexes
        assert len(flat) == len(tree) and (flat.search(Q)[1] == tree.search(Q, recall=1.0)[1]).all()
        assert (tree.search(Q)[0] <= flat.search(Q)[0][:, -1:]).mean() >= 0.94


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 700)), max_size=12))
def test_any_history_agrees_with_a_dictionary(steps):
    index, model = TreeIndex.build(X[:0]), {}
    for adding, count in steps:
        if adding:
            rows = X[index.n_ids : index.n_ids + count]
            model |= zip(index.add(rows).tolist(), rows, strict=True)
        else:
            gone = list(model)[count % 3 :: 3][:count]
            index.remove(gone)
            model = {key: model[key] for key in sorted(model.keys() - set(gone))}
    assert len(index) == len(model)
    if model:
        expected = np.array(list(model))[
            naive.all_distances(list(model.values()), Q[:8]).argsort(axis=1)[:, :5]
        ]
        assert (index.search(Q[:8], 5, 1.0)[1] == expected).all()


def test_threads_seeds_layouts_and_pickles_change_nothing(index):
    expected = index.search(Q)[1]
    frozen = np.asfortranarray(Q)
    frozen.flags.writeable = False
    assert (index.search(frozen, n_jobs=3)[1] == expected).all()
    assert (pickle.loads(pickle.dumps(index)).search(Q)[1] == expected).all()
    assert (TreeIndex.build(X, n_jobs=2).search(Q)[1] == expected).all()
    with ThreadPoolExecutor(4) as pool:
        assert all((found[1] == expected).all() for found in pool.map(index.search, [Q] * 8))


def with_row(value):
    return np.vstack([np.ones((2, 3)), np.broadcast_to(value, 3)])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "metric, call, words",
    [
        ("euclidean", lambda index: index.add(with_row([0, np.nan, 0])), "row 2 of X holds NaN"),
        ("cosine", lambda index: index.search(with_row(np.inf)), "row 2 of Q holds NaN or inf"),
        ("cosine", lambda index: index.add(with_row(0)), "row 2 of X is all zeros"),
        ("hellinger", lambda index: index.add(with_row([1, -1, 1])), "row 2 of X holds a negative"),
        ("euclidean", lambda index: index.add(with_row(1e30)), "row 2 of X is out of range"),
        ("euclidean", lambda index: index.add(np.ones((1, 4))), "4 dimensions"),
        ("euclidean", lambda index: index.add([["a"] * 3]), "real numbers"),
        ("euclidean", lambda index: index.add(np.ones(3)), "shape"),
        ("euclidean", lambda index: index.remove([0, 3]), "id 3 is not"),
        ("euclidean", lambda index: index.remove([0.5]), "whole numbers"),
        ("euclidean", lambda index: index.search(np.eye(3), k=0), "k must"),
        ("euclidean", lambda index: index.search(np.eye(3), recall=95), "recall must"),
        ("euclidean", lambda index: index.search(np.eye(3), allow=[0, 1, 2]), "boolean mask"),
        ("euclidean", lambda index: index.search(np.eye(3), n_jobs=0), "n_jobs"),
        ("euclidean", lambda index: index.build(np.eye(3), "manhattan"), "metric must"),
        ("euclidean", lambda index: index.build(np.eye(3), storage="int4"), "storage must"),
        ("euclidean", lambda index: index.build(with_row(1e5), storage="float16"), "row 2 .* float16"),
        ("euclidean", lambda index: index.search_radius(np.eye(3), np.nan), "radius must"),
        ("euclidean", lambda index: index.neighbour_graph(0), "k must"),
        ("euclidean", lambda index: index.add(np.eye(3), keys=list("abc")), "have no keys"),
        ("euclidean", lambda index: index.search(np.full(3, np.nan, "f4")), "row 0 of Q holds NaN"),
    ],
)
def test_bad_arguments_are_named_and_change_nothing(kind, metric, call, words):
    index = kind.build(np.eye(3), metric)
    before = pickle.dumps(index)
    with pytest.raises((ValueError, TypeError), match=words):
        call(index)
    assert pickle.dumps(index) == before


@pytest.mark.parametrize("kind", KINDS)
def test_a_wrong_call_names_the_class_that_was_called(kind):
    index = kind.build(np.eye(3))
    for call in (kind, kind.build, kind.load, index.search, index.add, index.search_radius):
        with pytest.raises(TypeError, match=rf"^{kind.__name__}\."):
            call(unknown=1)
    assert inspect.signature(kind.build) == inspect.signature(FlatIndex.build) and kind.search.__doc__


def test_one_query_gets_what_a_batch_gets_and_follows_changes():
    index = TreeIndex.build(X, "cosine")
    distances, ids = index.search(Q[:50])
    for shape in ((48,), (1, 48)):
        singly = [index.search(query.reshape(shape)) for query in Q[:50]]
        assert (
            singly[0][1].shape == (*shape[:-1], 10)
            and (np.vstack([found[1] for found in singly]) == ids).all()
        )
        np.testing.assert_allclose(np.vstack([found[0] for found in singly]), distances, rtol=1e-6)
    with pytest.raises(ValueError, match="47 dimensions"):
        index.search(Q[0, :47])
    with pytest.raises(ValueError, match="all zeros"):
        index.search(0 * Q[0])
    index.remove(ids[0, :1])
    assert index.search(Q[0])[1][0] == ids[0, 1]
    assert index.add(Q[:1]).tolist() == index.search(Q[0], 1)[1].tolist()


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
def test_radius_search(metric):
    index, truth = TreeIndex.build(X, metric), naive.all_distances(X, Q[:60], metric)
    radius = float(np.quantile(truth, 0.003))
    distances, ids = index.search_radius(Q[:60], radius)
    assert sum(map(len, ids)) >= 0.95 * (truth <= radius).sum() and max(map(len, ids)) > 100
    for query, (near, found) in enumerate(zip(distances, ids, strict=True)):
        assert (near <= radius).all() and (np.diff(near) >= 0).all()
        np.testing.assert_allclose(near, truth[query, found], rtol=1e-3)
    assert sorted(index.search_radius(Q[0], radius, 1.0)[1]) == np.flatnonzero(truth[0] <= radius).tolist()
    assert index.search_radius(Q[0], np.inf, allow=np.arange(len(X)) < 90)[1].shape == (90,)
    assert index.search_radius(Q[0], -1e9)[1].shape == (0,) and index.search_radius(Q[:0], 1) == ([], [])


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
def test_the_neighbour_graph_leaves_each_row_out(metric):
    rows = np.vstack([X[:9000], np.tile(X[0], (30, 1))])
    index = TreeIndex.build(rows[:8000], metric)
    index.add(rows[8000:])
    index.remove(np.arange(5, 100))
    distances, ids = index.neighbour_graph(7, n_jobs=2)
    assert (
        ids.shape == (len(index), 7) and (ids != index.ids[:, None]).all() and np.isin(ids, index.ids).all()
    )
    some = np.arange(0, len(index), 29)
    truth = naive.all_distances(rows[index.ids], rows[index.ids[some]], metric)
    truth[np.arange(len(some)), some] = np.inf
    assert (distances[some] <= np.sort(truth)[:, 6:7] + 1e-4).mean() >= 0.95
    for count in (0, 1, 3):
        assert TreeIndex.build(X[:count]).neighbour_graph(7)[1].shape == (count, max(count - 1, 0))
