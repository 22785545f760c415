"""Storage types, keys, and building without holding the data several times over."""

import pickle
import tracemalloc

import naive
import numpy as np
import pytest

import etree.building
from etree import FlatIndex, TreeIndex
from etree.ann_benchmarks import EvolvingTreeAnn

X, Q = naive.embeddings(12_000, 160), naive.embeddings(200, 160, seed=1)


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
@pytest.mark.parametrize("storage, size, error", [("float16", 0.8, 3e-4), ("int8", 0.5, 5e-3)])
def test_rounded_storage_is_small_and_keeps_the_recall_of_float32(tmp_path, metric, storage, size, error):
    index = TreeIndex.build(X[:11_000], metric, storage=storage)
    index.add(X[11_000:])
    index.save(tmp_path / "index.h5")
    index = TreeIndex.load(tmp_path / "index.h5", verify=True)
    assert index.storage == storage and index.nbytes <= size * X.nbytes
    distances, ids = index.search(Q)
    assert naive.recall(X, Q, ids, metric=metric) >= 0.95
    rounded = index.vectors(index.ids)
    np.testing.assert_allclose(rounded, X, atol=error)
    np.testing.assert_allclose(
        distances, np.take_along_axis(naive.all_distances(rounded, Q, metric), ids, 1), rtol=1e-4
    )
    index.remove(np.arange(0, len(X), 2))  # That rebuilds the shards, which must not round again.
    np.testing.assert_allclose(index.vectors(index.ids), rounded[1::2], atol=1e-6)


@pytest.mark.parametrize("storage", ["float16", "int8"])
@pytest.mark.parametrize("scale, shift", [(1e-7, 0), (1e7, 0), (1, 1000)])
def test_rounding_suits_the_datas_scale(storage, scale, shift):
    rows, queries = (vectors.astype("f8") * scale + shift for vectors in (X[:1500], Q))
    assert naive.recall(rows, queries, FlatIndex.build(rows, storage=storage).search(queries)[1]) >= 0.98


@pytest.mark.parametrize("dtype", [np.float16, np.int8])
def test_narrow_input_is_held_narrow_and_whole(dtype):
    rows = (X[:500] * 100).astype(dtype)
    index = FlatIndex.build(rows)
    assert index.nbytes < 2.1 * rows.size and (index.vectors(index.ids) == rows).all()


def test_a_memory_map_of_bytes_is_never_held_as_floats(tmp_path, monkeypatch):
    rows = np.rint(naive.clustered(60_000, 128) * 100 + 128).astype(np.uint8)
    np.save(tmp_path / "rows.npy", rows)
    expected = TreeIndex.build(rows).to_arrays()
    monkeypatch.setattr(etree.building, "_SPARE_BYTES", 0)  # As with millions of rows.
    index = TreeIndex.build(np.load(tmp_path / "rows.npy", mmap_mode="r"))
    assert all(np.array_equal(array, expected[name]) for name, array in index.to_arrays().items())
    tracemalloc.start()
    FlatIndex.build(np.load(tmp_path / "rows.npy", mmap_mode="r"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes + 20e6


def test_a_bad_row_far_into_the_data_is_named():
    rows = X.copy()
    rows[11_111, 3] = np.nan
    with pytest.raises(ValueError, match="row 11111 of X"):
        TreeIndex.build(rows)


@pytest.mark.parametrize("name", [lambda n: f"é/{n}\0\udc80", lambda n: 7 - 3 * n, lambda n: 2**64 - 1 - n])
def test_keys_take_the_place_of_ids(tmp_path, name):
    keys = np.array([name(number) for number in range(3000)], object)
    index = TreeIndex.build(X[:2900], keys=keys[:2900].tolist())
    assert index.search(X[5], 1)[1].tolist() == [name(5)]
    assert index.add(X[2900:3000], keys=keys[2900:]).tolist() == keys[2900:].tolist()
    index.remove([name(1), name(2950)])
    index.add(X[1:2], keys=[name(1)])
    index.save(tmp_path / "index.h5")
    index = pickle.loads(pickle.dumps(TreeIndex.load(tmp_path / "index.h5", verify=True)))
    assert sorted(index.ids) == sorted(np.delete(keys, 2950))
    assert index.search(X[[1, 40, 2999]], 1)[1].ravel().tolist() == keys[[1, 40, 2999]].tolist()
    assert (index.vectors(name(2999)) == X[2999]).all() and not index.distances(X[1:2], [[name(1)]]).any()
    assert set(index.search(X[0], allow=[name(9), name(1)])[1]) == {name(9), name(1)}
    assert index.search_radius(X[7], 0)[1].tolist() == [name(7)]
    assert index.neighbour_graph(1, 1.0)[1][0].tolist() == index.search(X[0], 2, 1.0)[1][1:].tolist()


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda index: index.add(X[:1]), "have keys"),
        (lambda index: index.add(X[:1], keys=["a"]), "'a' is in the index already"),
        (lambda index: index.add(X[:2], keys=["x", "x"]), "'x' is given twice"),
        (lambda index: index.add(X[:2], keys=["x"]), "sequence of 2"),
        (lambda index: index.add(X[:2], keys="xy"), "sequence of 2"),
        (lambda index: index.add(X[:2], keys=["x", 1]), "all whole numbers or all strings"),
        (lambda index: index.add(X[:1], keys=[1.5]), "1.5"),
        (lambda index: index.add(X[:1], keys=[1]), "must be strings"),
        (lambda index: index.remove(["a", "z"]), "'z' is not in the index"),
        (lambda index: index.search(X[0], allow=["z"]), "'z' is not in the index"),
    ],
)
def test_bad_keys_are_named_and_change_nothing(call, words):
    index = TreeIndex.build(X[:3], keys=["a", "b", "c"])
    before = pickle.dumps(index)
    with pytest.raises((ValueError, TypeError), match=words):
        call(index)
    assert pickle.dumps(index) == before


def test_the_ann_benchmarks_adapter():
    algorithm = EvolvingTreeAnn("angular")
    algorithm.fit(X)
    algorithm.set_query_arguments(0.9)
    algorithm.batch_query(Q, 10)
    for ids in (algorithm.get_batch_results(), np.array([algorithm.query(query, 10) for query in Q])):
        assert naive.recall(X, Q, ids, metric="cosine") >= 0.9
    assert "0.9" in str(algorithm)
    with pytest.raises(ValueError, match="hamming"):
        EvolvingTreeAnn("hamming")
