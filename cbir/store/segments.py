"""Segments: runs of rows whose codes lie in files of their own."""

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from cbir.store.datafiles import interpreting, read_data, read_model, write_data
from cbir.store.manifest import DATA
from cbir.work import Result, Workers
from etree.arrayfile import Arrays
from etree.jit import Array


class Block(Protocol):
    """One feature's codes for the rows of one segment."""

    @classmethod
    def build(cls, codes: Sequence[Array], model: Arrays) -> Self:
        """Hold one code a row."""

    @classmethod
    def from_arrays(cls, arrays: Arrays, model: Arrays, n_rows: int) -> Self:
        """Restore a block, raising ValueError if the arrays do not fit together."""

    def to_arrays(self) -> Arrays:
        """Flatten for a file."""

    @property
    def width(self) -> int:
        """The size of the space of codes, on which all segments must agree."""

    def codes(self, rows: Array) -> list[Array]:
        """Return what `build` was given for these rows."""

    def scores(self, asked: Any, askers: Array, rows: Array, tfidf: bool = False) -> Array:
        """Return the similarity of each pair: a query's number in `asked`, and a row. Numbers rise."""


class Codec(NamedTuple):
    """What it takes to write and read a feature's codes, on any machine."""

    folder: Path
    block_type: type[Block]
    model_file: str | None

    @property
    def model(self) -> Arrays:
        """The feature's model; empty if it has none."""
        return read_model(self.folder, self.model_file)

    def write(self, codes: Sequence[Array]) -> str:
        """Store a segment's codes, and return the new file's name."""
        return write_data(self.folder, self.block_type.build(codes, self.model).to_arrays())

    def read(self, name: str, n_rows: int, verify: bool = False) -> Block:
        """Open what `write` wrote."""
        arrays, model = read_data(self.folder, name, verify), self.model
        with interpreting(self.folder / DATA / name):
            return self.block_type.from_arrays(arrays, model, n_rows)


def write_raws(folder: Path, raws: Sequence[Array]) -> str:
    """Store raw arrays of one type and number of axes, and return the new file's name."""
    values = np.concatenate([raw.ravel() for raw in raws])
    return write_data(folder, {"values": values, "shapes": np.array([raw.shape for raw in raws], np.int64)})


class SegmentFiles(NamedTuple):
    """Where a segment is. Data files never change, so this also identifies it."""

    folder: Path
    size: int
    codes: tuple[tuple[str, str, Codec], ...]  # Feature, file, and how to read it.
    raws: tuple[tuple[str, str], ...]


class SegmentReader:
    """A segment's files, opened on first use. It is cheap to send to another process."""

    def __init__(self, files: SegmentFiles) -> None:
        self.files, self.size = files, files.size
        self._code_files = {feature: (name, codec) for feature, name, codec in files.codes}
        self._raw_files = dict(files.raws)
        self._blocks: dict[str, Block] = {}

    def has_codes(self, feature: str) -> bool:
        """Say whether the rows have been encoded by a feature."""
        return feature in self._code_files

    def has_raws(self, feature: str) -> bool:
        """Say whether a feature's raw arrays are kept."""
        return feature in self._raw_files

    def code_file(self, feature: str) -> str:
        """Return the name of the file that holds a feature's codes."""
        return self._code_files[feature][0]

    def block(self, feature: str) -> Block:
        """Return a feature's codes, ready to score."""
        if feature not in self._blocks:
            name, codec = self._code_files[feature]
            self._blocks[feature] = codec.read(name, self.size)
        return self._blocks[feature]

    def verified_codes(self, feature: str, rows: Array) -> list[Array]:
        """Return codes that are to be stored again, where damage would get a fresh checksum."""
        name, codec = self._code_files[feature]
        return codec.read(name, self.size, verify=True).codes(rows)

    def raws(self, feature: str, rows: Array, verify: bool = True) -> list[Array]:
        """Return the raw arrays of some rows."""
        name = self._raw_files[feature]
        arrays = read_data(self.files.folder, name, verify)
        with interpreting(self.files.folder / DATA / name):
            values, shapes = arrays["values"], arrays["shapes"]
            starts = np.concatenate([[0], np.cumsum(shapes.prod(axis=1))])
            return [values[starts[row] : starts[row + 1]].reshape(shapes[row]) for row in rows]

    def verify(self) -> None:
        """Check every byte of every file."""
        for name in [*(name for name, _ in self._code_files.values()), *self._raw_files.values()]:
            read_data(self.files.folder, name, verify=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return _received_reader, (self.files,)


@functools.lru_cache(maxsize=128)
def _received_reader(files: SegmentFiles) -> SegmentReader:
    """A worker in another process keeps the segments that it is sent open between searches."""
    return SegmentReader(files)


class Segments:
    """All segments in order. Rows are numbered through them, and only this class does that sum."""

    def __init__(self, readers: Sequence[SegmentReader]) -> None:
        self._readers = readers
        self._starts = np.cumsum([0, *(reader.size for reader in readers)])

    def __len__(self) -> int:
        return len(self._readers)

    def __getitem__(self, number: int) -> SegmentReader:
        return self._readers[number]

    def __iter__(self) -> Iterator[SegmentReader]:
        return iter(self._readers)

    def span(self, number: int) -> slice:
        """Return the rows of a segment."""
        return slice(self._starts[number], self._starts[number + 1])

    def counts(self, mask: Array) -> list[int]:
        """Count the masked rows of each segment."""
        return [int(np.count_nonzero(mask[self.span(number)])) for number in range(len(self))]

    def rows_of(self, numbers: Sequence[int]) -> Array:
        """Mask the rows of some segments."""
        return np.repeat(np.isin(np.arange(len(self)), numbers), np.diff(self._starts))

    def split(self, rows: Array) -> Iterator[tuple[int, Array, Array]]:
        """Yield each segment that holds some of the rows, where they stand, and their numbers in it."""
        numbers = np.searchsorted(self._starts, rows, side="right") - 1
        order, counts = (
            np.argsort(numbers.astype(np.min_scalar_type(len(self))), kind="stable"),
            np.bincount(numbers),
        )
        ends = np.cumsum(counts)
        for number in np.flatnonzero(counts).tolist():
            places = order[ends[number] - counts[number] : ends[number]]
            yield number, places, rows[places] - self._starts[number]

    def run(
        self, task: Callable[..., Result], calls: dict[int, tuple[Any, ...]], cluster: Workers | None
    ) -> list[Result]:
        """Call `task(reader, *arguments)` for some segments, here or on the workers that hold them."""
        if cluster is None:
            return [task(self[number], *arguments) for number, arguments in calls.items()]
        running = [
            cluster.submit(task, self[number], *arguments, home=number) for number, arguments in calls.items()
        ]
        return [future.result() for future in running]
