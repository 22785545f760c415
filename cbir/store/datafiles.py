"""Reading and writing the files in an index's data folder, which never change."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path

from cbir.errors import StoreError
from cbir.store.manifest import DATA, new_file_name
from etree.arrayfile import Arrays, DamagedFileError, read_arrays, reporting_damage, write_arrays

_ALWAYS_VERIFIED_BYTES = 4 << 20


class VanishedError(StoreError):
    """A data file is gone: a writer has replaced it, or the index is damaged."""


@contextlib.contextmanager
def interpreting(path: Path) -> Iterator[None]:
    """Report a data file that is damaged, with the remedy."""
    try:
        with reporting_damage(path):
            yield
    except DamagedFileError as error:
        kind = StoreError if path.exists() else VanishedError
        fault = error if path.exists() else f"the index is damaged: {path} is gone"
        raise kind(f"{fault}; `cbir rebuild` renews the index and keeps its labels") from error


def data_size(folder: Path, name: str) -> int:
    """Return a data file's length in bytes."""
    with interpreting(path := folder / DATA / name):
        return path.stat().st_size


def read_data(folder: Path, name: str, verify: bool = False) -> Arrays:
    """Map a data file. Small ones are always checked against their checksums."""
    path = folder / DATA / name
    with interpreting(path):
        return read_arrays(path, verify=verify or path.stat().st_size <= _ALWAYS_VERIFIED_BYTES)[0]


def write_data(folder: Path, arrays: Arrays) -> str:
    """Write a new data file and return its name."""
    name = new_file_name()
    write_arrays(folder / DATA / name, arrays, {})
    return name


@functools.lru_cache(maxsize=16)
def read_model(folder: Path, name: str | None) -> Arrays:
    """Map a model, which is empty for a feature that has none. Data files never change."""
    return read_data(folder, name) if name else {}
