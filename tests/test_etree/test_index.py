import pickle
from concurrent.futures import ThreadPoolExecutor

import naive
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import etree.shard
from etree import FlatIndex, TreeIndex

KINDS = [FlatIndex, TreeIndex]
X, Q = naive.clustered(20_000, 48), naive.clustered(400, 48, seed=1)


@pytest.fixture(autouse=True)
def prefer_the_tree(monkeypatch):
    """At these sizes an exact scan is often as cheap, and would hide a fault of the tree."""
    monkeypatch.setattr(etree.shard, "_CAUTION", 0.06)


@pytest.fixture(scope="module")
def index():
    return TreeIndex.build(X)


@pytest.mark.parametrize("asked", [0.8, 0.9, 0.95, 0.99, 1.0])
def test_it_delivers_the_recall_asked(index, asked):
    distances, ids = index.search(Q, 10, asked)
    assert asked - 0.01 <= naive.recall(X, Q, ids) <= asked + 0.1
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


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "hellinger"])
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
    ],
)
def test_bad_arguments_are_named_and_change_nothing(kind, metric, call, words):
    index = kind.build(np.eye(3), metric)
    before = pickle.dumps(index)
    with pytest.raises((ValueError, TypeError), match=words):
        call(index)
    assert pickle.dumps(index) == before


def test_clumps_of_near_copies_do_not_flatter_the_calibration():
    rows = np.repeat(X[:1500], 12, axis=0) + 1e-3 * np.random.default_rng(0).normal(size=(18_000, 48))
    index = TreeIndex.build(rows)
    assert naive.recall(rows, Q, index.search(Q, recall=0.95)[1]) >= 0.94
    assert naive.recall(rows, Q, index.search(Q, recall=1.0)[1]) == 1
