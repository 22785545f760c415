import os

import h5py
import numpy as np
import pytest

from cbir import CbirError, Embeddings
from cbir.features.embeddings import _read


@pytest.mark.parametrize(
    "vectors, paths",
    [(np.zeros((1, 0)), [b"a"]), (np.eye(1), np.array([b"a\0b"])), (np.eye(1), "a"), (np.eye(2), [b"a"])],
    ids=["no columns", "binary path", "scalar paths", "too few paths"],
)
def test_bad_embeddings_are_named(tmp_path, vectors, paths):
    with h5py.File(tmp_path / "mine.h5", "w") as file:
        file["embeddings"], file["paths"] = vectors, paths
    with pytest.raises(CbirError, match=r"mine\.h5"):
        Embeddings(tmp_path / "mine.h5").settings()


def test_a_corrected_list_of_paths_is_read_again(tmp_path):
    np.save(tmp_path / "e.npy", np.eye(1))
    for seconds, name in enumerate(["wrong.png", "right.png"]):
        (tmp_path / "e.txt").write_text(name)
        os.utime(tmp_path / "e.txt", (seconds, seconds))
        assert list(_read(tmp_path / "e.npy")[1]) == [os.fsencode(tmp_path.resolve() / name)]


def test_a_list_of_paths_that_is_not_text_is_named(tmp_path):
    np.save(tmp_path / "e.npy", np.eye(1))
    (tmp_path / "e.txt").write_bytes(b"\x81\x8d\x90")
    with pytest.raises(CbirError, match=r"e\.txt"):
        Embeddings(tmp_path / "e.npy").settings()
