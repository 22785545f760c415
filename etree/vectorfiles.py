"""Reading vectors from the files in which benchmarks are published."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from etree.arrayfile import map_dataset, open_mapped, reporting_damage
from etree.durable import StrPath
from etree.jit import Array

_ROW_TYPES = {".fvecs": "<f4", ".bvecs": "u1"}
_HDF5_SUFFIXES = (".h5", ".hdf5")
ANN_BENCHMARKS_METRICS = {"euclidean": "euclidean", "angular": "cosine"}


class VectorSet(NamedTuple):
    """Vectors, with the queries and the metric if the file has them."""

    vectors: Array
    queries: Array | None = None
    metric: str = "euclidean"


def _counted_rows(path: Path, dtype: str) -> Array:
    """Read rows that each start with their length as a little-endian int32."""
    data = np.memmap(path, np.uint8, "c")
    length = int(data[:4].view("<i4")[0])
    row_bytes = 4 + length * np.dtype(dtype).itemsize
    if length < 1 or len(data) % row_bytes:
        raise ValueError(f"its size is not a whole number of rows of length {length}")
    rows = np.asarray(data).reshape(-1, row_bytes)
    if (rows[:, :4] != rows[0, :4]).any():
        raise ValueError("its rows differ in length")
    return rows[:, 4:].view(dtype)


def _ann_benchmarks(path: Path) -> VectorSet:
    with open_mapped(path) as (memory, hdf):
        name = np.asarray(hdf.attrs.get("distance", "euclidean")).astype(str).item()
        queries = map_dataset(memory, hdf, "test") if "test" in hdf else None
        vectors = map_dataset(memory, hdf, "train")
    if name not in ANN_BENCHMARKS_METRICS:
        raise ValueError(f"{path} uses the distance {name!r}; only euclidean and angular are supported")
    return VectorSet(vectors, queries, ANN_BENCHMARKS_METRICS[name])


def read_vectors(path: StrPath) -> VectorSet:
    """Read an ann-benchmarks HDF5 file, or a .npy, .fvecs or .bvecs file."""
    path = Path(path)
    suffix = path.suffix.lower()
    path.stat()  # An absent file is reported as such, not as damaged.
    if suffix in _HDF5_SUFFIXES:
        found = _ann_benchmarks(path)
    elif suffix == ".npy" or suffix in _ROW_TYPES:
        with reporting_damage(path):
            if suffix == ".npy":
                found = VectorSet(np.asarray(np.lib.format.open_memmap(path, "c")))
            else:
                found = VectorSet(_counted_rows(path, _ROW_TYPES[suffix]))
    else:
        raise ValueError(f"{path} is not a vector file: expected .npy, .fvecs, .bvecs, .h5 or .hdf5")
    for array in found[:2]:
        if array is not None and (array.ndim != 2 or array.dtype.kind not in "biuf" or not array.size):
            raise ValueError(f"{path} must hold rows of numbers, not {array.dtype} {array.shape}")
    return found
