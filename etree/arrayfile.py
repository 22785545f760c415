"""Write-once HDF5 files of named arrays, read back as memory maps."""

import contextlib
import json
import mmap
import os
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
import numpy.typing as npt

from etree.durable import StrPath, patiently, replacing
from etree.jit import CACHE_LINE, Array
from etree.threads import deferred_interrupt

Arrays = dict[str, Array]


class DamagedFileError(ValueError):
    """A file is not what it should be."""


def _checksum(array: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(array).data)


def write_arrays(path: StrPath, arrays: Mapping[str, Array], header: Mapping[str, Any]) -> None:
    """Write numeric arrays, each with a checksum, and a header that JSON can hold."""
    checksums = {name: _checksum(array) for name, array in arrays.items()}
    # Through a Python file a full disk is a clean OSError, where HDF5's own driver can crash.
    with (
        replacing(path) as file,
        deferred_interrupt(),
        h5py.File(file, "w", libver="v110", alignment_threshold=1, alignment_interval=CACHE_LINE) as hdf,
    ):
        # Fixed-length text lies in the object header, which HDF5 protects with its own checksum.
        hdf.attrs["header"] = np.bytes_(json.dumps({**header, "checksums": checksums}))
        for name, array in arrays.items():
            hdf.create_dataset(name, data=array, track_times=False)


def checked_dataset(group: h5py.Group, name: str) -> h5py.Dataset:
    """Return a dataset, refusing any that points at other files."""
    node = group
    for step in name.split("/"):
        if not isinstance(node.get(step, getlink=True), h5py.HardLink):
            raise ValueError(f"it has no dataset {name!r}")
        node = node[step]
    if not isinstance(node, h5py.Dataset) or node.is_virtual or node.external:
        raise ValueError(f"{name!r} is not stored in the file itself")
    return node


def map_dataset(memory: mmap.mmap, group: h5py.Group, name: str) -> Array:
    """Return a numeric dataset."""
    node = checked_dataset(group, name)
    if node.dtype.kind not in "biuf":
        raise ValueError(f"{name!r} is not an array of numbers")
    offset = node.id.get_offset()  # None for chunks; behind a user block, wrong if nothing is written.
    is_plain = node.id.get_type() == h5py.h5t.py_create(node.dtype)  # Unlike bfloat16, read as float32.
    if offset is None or not is_plain or not node.id.get_storage_size():
        return np.asarray(node[()])
    return np.frombuffer(memory, node.dtype, node.size, offset).reshape(node.shape)


def _mapped(file: IO[bytes]) -> mmap.mmap:
    try:  # Copy-on-write, or numba would compile every kernel again for read-only arrays.
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    except OSError:  # Such a map counts as memory, which the file may exceed.
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


@contextlib.contextmanager
def open_mapped(path: StrPath) -> Iterator[tuple[mmap.mmap, h5py.File]]:
    """Open an HDF5 file and a map of it; whatever is wrong inside is a DamagedFileError."""
    with (
        patiently(lambda: Path(path).open("rb")) as file,
        deferred_interrupt(),
        reporting_damage(path),
        h5py.File(file, "r") as hdf,
    ):
        yield _mapped(file), hdf


@contextlib.contextmanager
def reporting_damage(path: StrPath) -> Iterator[None]:
    """Turn the errors of interpreting a file into one that names it."""
    try:
        yield
    except DamagedFileError:
        raise
    except Exception as error:  # h5py and NumPy raise a dozen unrelated kinds for a bad file.
        raise DamagedFileError(f"{os.fspath(path)} is damaged or of another kind: {error}") from error


def read_arrays(path: StrPath, *, verify: bool = False) -> tuple[Arrays, dict[str, Any]]:
    """Map the arrays of a file and return them with its header. `verify` reads every byte."""
    with open_mapped(path) as (memory, hdf):
        header = json.loads(hdf.attrs["header"])
        arrays = {name: map_dataset(memory, hdf, name) for name in header["checksums"]}
        for name, checksum in header.pop("checksums").items():
            if verify and _checksum(arrays[name]) != checksum:
                raise ValueError(f"the checksum of {name!r} is wrong")
    return arrays, header


def prefixed(prefix: str, arrays: Mapping[str, Array]) -> Arrays:
    """Put arrays into a named group."""
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def group_of(prefix: str, arrays: Mapping[str, Array]) -> Arrays:
    """Take a named group out again."""
    start = prefix + "/"
    return {name[len(start) :]: array for name, array in arrays.items() if name.startswith(start)}


def expect(array: Array, dtype: npt.DTypeLike, *shape: int) -> None:
    """Raise ValueError unless an array from a file has the type and shape that kernels assume."""
    if array.dtype != dtype or array.shape != shape:
        raise ValueError(f"expected {np.dtype(dtype)} {shape}, found {array.dtype} {array.shape}")


def expect_offsets(offsets: Array, total: int) -> None:
    """Raise ValueError unless offsets rise from 0 to the total."""
    if offsets[0] != 0 or offsets[-1] != total or (offsets[1:] < offsets[:-1]).any():
        raise ValueError("offsets are out of order")
