"""An index opened for searching: its rows, and the codes that are stored for them."""

import functools
import os
from collections.abc import Iterator, Sequence
from typing import SupportsIndex

import numpy as np

from cbir.errors import StoreError, UsageError
from cbir.features.base import Feature
from cbir.features.registry import listed
from cbir.images.walk import absolute
from cbir.store.catalogue import Hash, hash_of
from cbir.store.shelf import Shelf, read_model
from cbir.store.snapshot import Snapshot
from etree.arrayfile import Arrays, StrPath
from etree.jit import Array

_SAMPLE_ROWS = 512


class View:
    """One snapshot, which later commits do not disturb. Rows are numbered across segments."""

    def __init__(self, snapshot: Snapshot, earlier: "View | None" = None) -> None:
        self.snapshot, self.catalogue, self.starts = snapshot, snapshot.catalogue, snapshot.starts
        self.present = self.catalogue.present_rows()
        self.positions = self.catalogue.positions(self.catalogue.owners)  # Of each row's file.
        opened = {shelf.files: shelf for shelf in earlier.shelves} if earlier else {}
        shelves = map(snapshot.shelf, range(len(snapshot.manifest.segments)))
        self.shelves: list[Shelf] = [opened.get(shelf.files, shelf) for shelf in shelves]
        self.searched = [
            number for number in range(len(self.shelves)) if self.present[self.span(number)].any()
        ]
        # While a feature is being added or first fitted, some segments lack it.
        self.features = {
            name: feature
            for name, feature in snapshot.features.items()
            if all(name in self.shelves[number] for number in self.searched)
            and (name in snapshot.manifest.models or not feature.fits)
        }

    def span(self, number: int) -> slice:
        """Return the rows of a segment."""
        return slice(self.starts[number], self.starts[number + 1])

    def model(self, name: str) -> Arrays:
        """Return a feature's model."""
        return read_model(self.snapshot.folder, self.snapshot.manifest.models.get(name))

    def choose(self, names: str | Sequence[str] | None) -> list[Feature]:
        """Return the named features, or all that take part in ranking."""
        if names is None:
            chosen = [feature for feature in self.features.values() if feature.weight]
        else:
            wanted = list(dict.fromkeys(map(str, listed(names))))
            if unknown := [name for name in wanted if name not in self.snapshot.features]:
                raise UsageError(
                    f"the index has no feature {unknown[0]!r}; it has {', '.join(self.snapshot.features)}. "
                    "Add one with `cbir index --features`"
                )
            chosen = [self.features[name] for name in wanted] if set(wanted) <= set(self.features) else []
        if not chosen:
            raise StoreError("the index is not finished; run `cbir index` to complete it")
        return chosen

    def split(self, rows: Array) -> Iterator[tuple[Shelf, Array, Array]]:
        """Yield each segment that holds some of the rows, where they stand, and their numbers in it."""
        numbers = np.searchsorted(self.starts, rows, side="right") - 1
        for number in np.flatnonzero(np.bincount(numbers)):
            places = np.flatnonzero(numbers == number)
            yield self.shelves[number], places, rows[places] - self.starts[number]

    def codes(self, name: str, rows: Array) -> list[Array]:
        """Return one feature's codes for present rows."""
        different, order = np.unique(rows, return_inverse=True)
        codes = [code for shelf, _, local in self.split(different) for code in shelf[name].codes(local)]
        return [codes[at] for at in order]

    @functools.cached_property
    def shuffled(self) -> Array:
        """The present rows in an order that their content decides, so that it seldom changes."""
        rows = np.flatnonzero(self.present)
        keys = self.catalogue.files["hash"][self.positions[rows], 0]
        keys ^= self.catalogue.times[rows].view(np.int64) * 0x9E3779B1
        return rows[np.argsort(keys, kind="stable")]

    @functools.cached_property
    def sample(self) -> Array:
        """The rows that stand for the collection."""
        return np.sort(self.shuffled[:_SAMPLE_ROWS])

    def path(self, row: SupportsIndex) -> str:
        """Return the path of a row's file."""
        return self.catalogue.path(self.positions[row])

    def mask(self, rows: Array) -> Array:
        """Mask some rows."""
        mask = np.zeros_like(self.present)
        mask[rows] = True
        return mask

    def rows_of(self, file_ids: Sequence[int] | Array) -> Array:
        """Mask the present rows of some files."""
        return np.isin(self.catalogue.owners, file_ids) & self.present

    @functools.cached_property
    def _by_path(self) -> dict[bytes, int]:
        return self.catalogue.by_path()

    @functools.cached_property
    def _hash_order(self) -> tuple[Array, Array]:
        rows = np.flatnonzero(self.present)
        keys = self.catalogue.files["hash"][self.positions[rows], 0]
        order = np.argsort(keys, kind="stable")
        return keys[order], rows[order]

    def position_of(self, path: StrPath) -> int | None:
        """Return where a path stands in the catalogue."""
        return self._by_path.get(absolute(path), self._by_path.get(os.fsencode(os.path.realpath(path))))

    def copies(self, content: Hash) -> Array:
        """Return the present rows of the files with this content."""
        keys, rows = self._hash_order
        rows = rows[np.searchsorted(keys, content[0]) : np.searchsorted(keys, content[0], side="right")]
        return np.asarray(rows[self.catalogue.files["hash"][self.positions[rows], 1] == content[1]])

    def identify(self, path: StrPath) -> tuple[Array, Array]:
        """Return the present rows that are this very file, by whatever link, and those with its content."""
        content, position = hash_of(os.fsencode(path)), self.position_of(path)
        copies = self.copies(content) if content else np.empty(0, np.int64)
        if position is not None and not self.catalogue.files["missing"][position]:
            own = copies[self.positions[copies] == position]
            if not len(own):  # It has been edited since.
                own = np.flatnonzero(self.rows_of([self.catalogue.files["id"][position]]))
            return own, copies
        # A file that has left its indexed path has moved here, as the next update will find.
        is_same = [
            not os.path.exists(self.path(row)) or os.path.samefile(self.path(row), path) for row in copies
        ]
        return copies[np.array(is_same, bool)], copies
