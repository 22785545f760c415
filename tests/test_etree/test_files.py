import pickle
from pathlib import Path

import h5py
import naive
import numpy as np
import pytest

from etree import FlatIndex, TreeIndex
from etree.arrayfile import DamagedFileError, read_arrays, write_arrays
from etree.durable import replacing
from etree.vectorfiles import read_vectors

X = naive.clustered(6000, 32)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "index.h5"
    TreeIndex.build(X).save(path)
    return path


def test_arrays_come_back_mapped_and_aligned(tmp_path):
    arrays = {"a/b": np.arange(5, dtype="u1"), "empty": np.zeros((0, 3)), "c": X[:9, ::2]}
    write_arrays(tmp_path / "f.h5", arrays, {"note": "é"})
    found, header = read_arrays(tmp_path / "f.h5", verify=True)
    assert header == {"note": "é"} and all(np.array_equal(found[name], arrays[name]) for name in arrays)
    assert found["c"].ctypes.data % 64 == 0 and not found["c"].flags.owndata


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (path := tmp_path / "f").write_bytes(b"old")
    with pytest.raises(OSError, match="full"), replacing(path) as file:
        file.write(b"new")
        raise OSError(28, "full")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_damage_is_an_error_or_harmless(saved, tmp_path):
    content, rng = saved.read_bytes(), np.random.default_rng(0)
    for trial in range(60):
        damaged = np.frombuffer(content, np.uint8).copy()
        start = rng.integers(4000) if trial % 2 else rng.integers(X.nbytes, len(damaged))
        damaged[start : start + 300] ^= rng.integers(1, 256, dtype=np.uint8)
        (path := tmp_path / f"{trial}.h5").write_bytes(damaged[: len(damaged) // 2] if not trial else damaged)
        try:
            ids = TreeIndex.load(path).search(X[0])[1]
        except DamagedFileError:
            continue
        assert ((ids >= 0) & (ids < len(X))).all()


def test_verify_notices_one_flipped_bit(saved, tmp_path):
    content = bytearray(saved.read_bytes())
    content[content.index(X[100].tobytes())] ^= 1
    (tmp_path / "f.h5").write_bytes(content)
    with pytest.raises(DamagedFileError, match="checksum"):
        TreeIndex.load(tmp_path / "f.h5", verify=True)


def test_other_kinds_and_newer_formats_are_refused(saved, tmp_path):
    with pytest.raises(ValueError, match="holds no FlatIndex"):
        FlatIndex.load(saved)
    write_arrays(tmp_path / "f.h5", {}, {"kind": "TreeIndex", "format": 99})
    with pytest.raises(ValueError, match="upgrade"):
        TreeIndex.load(tmp_path / "f.h5")


@pytest.mark.parametrize("how", ["link", "storage", "virtual"])
def test_a_file_cannot_point_at_other_files(tmp_path, how):
    with h5py.File(tmp_path / "private.h5", "w") as private:
        private["x"] = X[:4]
    with h5py.File(tmp_path / "f.h5", "w") as file:
        if how == "link":
            file["train"] = h5py.ExternalLink("private.h5", "x")
        elif how == "storage":
            file.create_dataset("train", (4, 4), "f4", external=[(tmp_path / "private.h5", 0, 64)])
        else:
            layout = h5py.VirtualLayout((4, 32), "f4")
            layout[:] = h5py.VirtualSource("private.h5", "x", (4, 32))
            file.create_virtual_dataset("train", layout)
    with pytest.raises(DamagedFileError, match="train"):
        read_vectors(tmp_path / "f.h5")


def counted(rows):
    return b"".join(np.int32(len(row)).tobytes() + row.tobytes() for row in rows)


def test_every_vector_format(tmp_path):
    rows = np.arange(12, dtype="f4").reshape(4, 3)
    np.save(tmp_path / "a.npy", rows)
    (tmp_path / "a.fvecs").write_bytes(counted(rows))
    (tmp_path / "a.bvecs").write_bytes(counted(rows.astype("u1")))
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file.create_dataset("train", data=rows, compression="gzip")
        file["test"], file.attrs["distance"] = rows[:1], "angular"
    assert all((read_vectors(path).vectors == rows).all() for path in tmp_path.iterdir())
    assert read_vectors(tmp_path / "a.hdf5").metric == "cosine"


@pytest.mark.parametrize("user_block", [0, 512])
@pytest.mark.parametrize("kind", ["big-endian", "bfloat16", "unwritten"])
def test_unusual_hdf5_layouts_are_read_as_hdf5_reads_them(tmp_path, kind, user_block):
    stored = (h5py.h5t.IEEE_F32BE if kind == "big-endian" else h5py.h5t.IEEE_F32LE).copy()
    if kind == "bfloat16":
        stored.set_fields(15, 7, 8, 0, 7)
        stored.set_precision(16)
        stored.set_size(2)
    rows = np.arange(12.0).reshape(4, 3) * (kind != "unwritten")
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=user_block) as file:
        h5py.h5d.create(file.id, b"train", stored, h5py.h5s.create_simple(rows.shape))
        if kind != "unwritten":
            file["train"][...] = rows
        file["test"] = X[:4]
    assert np.array_equal(read_vectors(tmp_path / "a.h5").vectors, rows)


@pytest.mark.parametrize("name", ["a.fvecs", "a.npy", "a.h5", "a.csv"])
@pytest.mark.parametrize(
    "content",
    [b"", b"\1", b"\xff" * 40, counted([X[0], X[0, :15], X[0, :16]]), b"\x93NUMPY\1\0\x08\0{'a': (\n"],
)
def test_bad_vector_files_are_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=name):
        read_vectors(tmp_path / name)


def test_a_saved_index_of_format_1_opens_whole():
    rows = np.random.default_rng(0).integers(0, 256, (2100, 4)).astype(np.uint8)
    index = TreeIndex.load(Path(__file__).with_name("format1.h5"), verify=True)
    assert len(index) == 2099 and np.array_equal(index.vectors(np.arange(4, 2100)), rows[4:])
    assert index.search(rows[4:9], k=1)[1].ravel().tolist() == [4, 5, 6, 7, 8]


@pytest.mark.parametrize("how", ["save", "use"])
def test_a_partition_of_format_1_is_not_trusted_but_renewed(tmp_path, how):
    def has_tree(index):
        return any("/tree/" in name for name in index.to_arrays())

    index = pickle.loads(pickle.dumps(TreeIndex.load(Path(__file__).with_name("format1.h5"))))
    queries = np.random.default_rng(1).uniform(-200, 500, (1500, 4))
    exact = index.search(queries)[0]
    assert not has_tree(index) and (exact == index.search(queries, recall=1.0)[0]).all()
    if how == "save":
        index.save(tmp_path / "new.h5")
        index = TreeIndex.load(tmp_path / "new.h5", verify=True)
    assert (index.search(queries)[0] <= exact[:, -1:]).mean() >= 0.95
    assert has_tree(index) and len(index) == 2099
