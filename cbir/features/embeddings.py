"""Vectors that the user computed elsewhere."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from cbir.errors import CbirError, UsageError
from cbir.features.base import Feature
from cbir.images.load import Picture
from cbir.images.walk import absolute
from cbir.text import decode
from etree.arrayfile import DamagedFileError, checked_dataset, map_dataset, open_mapped
from etree.durable import LOCKS_OPEN_FILES, StrPath
from etree.jit import Array
from etree.vectorfiles import read_vectors


class Embeddings(Feature):
    """A vector for each of a list of image paths. Images that are not listed get none.

    `file` is a .npy file with the paths, one a line, in the .txt file of the same name; or an
    HDF5 file with the datasets `embeddings` and `paths`. Paths are relative to the file.
    """

    name = "embeddings"
    weight = 4.0

    def __init__(self, file: StrPath | None = None) -> None:
        if file is None:
            raise UsageError("the embeddings feature needs a file: use --embeddings FILE")
        self.file = Path(file).expanduser().resolve()

    def settings(self) -> dict[str, Any]:
        """Check the file, and record where it is."""
        _read(self.file)
        return {"file": os.fspath(self.file)}

    def extract(self, pictures: Sequence[Picture]) -> list[Array]:
        """Look each picture up by its path."""
        vectors, rows = _read(self.file)
        found = (rows.get(absolute(picture.path)) if picture.path else None for picture in pictures)
        return [
            np.zeros(vectors.shape[1], np.float32) if row is None else vectors[row].astype(np.float32)
            for row in found
        ]


def _read(file: Path) -> tuple[Array, dict[bytes, int]]:
    try:
        sources = [file, *filter(Path.exists, [file.with_suffix(".txt")])]
        return _read_version(file, *(source.stat().st_mtime_ns for source in sources))
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read the embeddings: {error}") from error


@functools.lru_cache(maxsize=2)
def _read_version(file: Path, *modified: int) -> tuple[Array, dict[bytes, int]]:
    if h5py.is_hdf5(file):
        with open_mapped(file) as (memory, hdf):
            vectors = map_dataset(memory, hdf, "embeddings")
            names = list(map(os.fsdecode, checked_dataset(hdf, "paths")[()]))
    else:
        vectors = read_vectors(file).vectors
        listing = file.with_suffix(".txt")
        try:
            names = list(filter(str.strip, decode(listing.read_bytes()).splitlines()))
        except CbirError as error:
            raise DamagedFileError(f"{listing} is not text in a known encoding; save it as UTF-8") from error
    if vectors.ndim != 2 or not vectors.size or len(vectors) != len(names):
        raise DamagedFileError(f"{file} has {len(names)} paths, but vectors of the shape {vectors.shape}")
    if any("\0" in name for name in names):
        raise DamagedFileError(f"the paths for {file} are not plain text")
    if LOCKS_OPEN_FILES:  # The user could not replace a file that stays mapped.
        vectors = np.array(vectors)
    return vectors, {absolute(file.parent / os.path.expanduser(name)): row for row, name in enumerate(names)}
