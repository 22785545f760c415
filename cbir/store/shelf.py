"""Reading and writing the data files of segments and models."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cbir.errors import StoreError
from cbir.features.base import Block, Raws
from cbir.store.manifest import DATA, RAW, new_file_name
from etree.arrayfile import Arrays, DamagedFileError, read_arrays, reporting_damage, write_arrays
from etree.jit import Array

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


def write_block(folder: Path, key: str, block: type[Block], codes: Sequence[Array], model: Arrays) -> str:
    """Write the codes, or for a raw key the raw arrays, of a segment's rows."""
    built = Raws.build(codes) if key.endswith(RAW) else block.build(codes, model)
    return write_data(folder, built.to_arrays())


class ShelfFile(NamedTuple):
    """Where a block is, and what it takes to open it."""

    name: str
    model: str | None
    block: type[Block]


class Shelf:
    """A segment's blocks, opened on first use. It is cheap to send to another process."""

    def __init__(self, folder: Path, size: int, files: tuple[tuple[str, ShelfFile], ...]) -> None:
        self.folder, self.size, self.files = folder, size, files
        self._entries = dict(files)
        self._blocks: dict[str, Block] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def __getitem__(self, key: str) -> Block:
        if key not in self._blocks:
            self._blocks[key] = self._open(key, verify=False)
        return self._blocks[key]

    def _open(self, key: str, verify: bool) -> Any:
        name, model_name, block = self._entries[key]
        arrays, model = read_data(self.folder, name, verify), read_model(self.folder, model_name)
        with interpreting(self.folder / DATA / name):
            return Raws(**arrays) if key.endswith(RAW) else block.from_arrays(arrays, model, self.size)

    def verified_codes(self, key: str, rows: Array) -> list[Array]:
        """Return codes that are to be stored again, where damage would get a fresh checksum."""
        codes: list[Array] = self._open(key, verify=True).codes(rows)
        return codes

    def __reduce__(self) -> tuple[Any, ...]:
        return _received_shelf, (self.folder, self.size, self.files)


# A worker in another process keeps the segments that it is sent open between searches.
_received_shelf_cache = functools.lru_cache(maxsize=128)(Shelf)


def _received_shelf(*description: Any) -> Shelf:
    return _received_shelf_cache(*description)
