"""One state of an index, as readers see it. Later commits do not disturb it."""

import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from cbir.errors import StoreError, UsageError
from cbir.features.base import Feature
from cbir.features.registry import THUMBNAIL, listed
from cbir.images.files import Hash, hash_of, is_same_file
from cbir.images.walk import absolute
from cbir.store.cache import Cache
from cbir.store.catalogue import Catalogue, Ids
from cbir.store.columns import SAMPLE_ROWS, Column, dense, open_columns, open_segments
from cbir.store.datafiles import data_size, interpreting, read_data
from cbir.store.files import File, State
from cbir.store.manifest import DATA, Manifest
from cbir.store.patches import patched
from cbir.store.relocation import behind_links, moved_with_index, relocate
from cbir.store.segments import SegmentReader
from etree.durable import StrPath
from etree.jit import Array

_VERIFIED_BYTES = 32 << 20  # About 150,000 files, checked in 20 ms.
_ROW_MASK = 2**32 - 1
_GOLDEN_RATIO = 0x9E3779B1  # As a 32-bit fraction; it scatters the frames of one video.


def load_catalogue(folder: Path, manifest: Manifest, verify: bool = False) -> Catalogue:
    """Read the catalogue that a manifest names, and bring the paths of both up to date.

    A very large one is checked only if asked, as it must be before it is stored again.
    """
    catalogue = Catalogue()
    if manifest.catalogue:
        verify = verify or data_size(folder, manifest.catalogue) <= _VERIFIED_BYTES
        arrays = read_data(folder, manifest.catalogue, verify)
        patch = read_data(folder, manifest.patch, verify=True) if manifest.patch else None
        with interpreting(folder / DATA / manifest.catalogue):
            if patch:
                arrays = patched(arrays, patch)
            elif verify:  # Windows could not delete the file while it is mapped.
                arrays = {name: array.copy() for name, array in arrays.items()}
            n_rows = sum(segment.size for segment in manifest.segments)
            catalogue = Catalogue.from_arrays(arrays, n_rows, manifest.format)
    manifest.next_id = max(manifest.next_id, int(catalogue.ids().max(initial=-1)) + 1)
    relocate(manifest, catalogue, moved_with_index(folder, manifest, catalogue))
    relocate(manifest, catalogue, behind_links(manifest))
    manifest.home = os.fspath(folder)
    return catalogue


def spellings(path: StrPath) -> Iterator[bytes]:
    """Yield the forms in which the catalogue may hold a path, the usual one first."""
    yield absolute(path)
    typed = os.path.expanduser(os.fsencode(path))
    yield os.path.realpath(typed)  # It is a link to an indexed file.
    yield os.path.abspath(typed)  # One of its folders has become a link since the last update.


def _rows_under(ordered: Array, key: int) -> Array:
    """Look a key up among rows that lie in the low bits of theirs, which sorts far faster than pairs do."""
    start, end = ordered.searchsorted([key & ~_ROW_MASK, key | _ROW_MASK])
    return np.asarray(ordered[start:end] & _ROW_MASK)


class Snapshot:
    """The files, rows and columns of an index. Rows are numbered across segments."""

    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        catalogue: Catalogue,
        own_features: Iterable[Feature] = (),
        opened: Iterable[SegmentReader] = (),
        cache: Cache | None = None,
    ) -> None:
        self.folder, self.manifest, self.catalogue = folder, manifest, catalogue
        self.segments = open_segments(folder, manifest, opened)
        self.columns = open_columns(folder, manifest, self.segments, own_features, cache)
        self.present = catalogue.rows_of(catalogue.ids(missing=False))

    @classmethod
    def load(
        cls,
        folder: Path,
        manifest: Manifest,
        own_features: Iterable[Feature] = (),
        opened: Iterable[SegmentReader] = (),
        cache: Cache | None = None,
    ) -> Self:
        """Open the state that a manifest describes."""
        return cls(folder, manifest, load_catalogue(folder, manifest), own_features, opened, cache)

    def __len__(self) -> int:
        return int(np.count_nonzero(self.present))

    @functools.cached_property
    def ready(self) -> dict[str, Column]:
        """The columns that cover every present row. One that is being added or first fitted does not."""
        counts = self.segments.counts(self.present)
        in_use = [segment for segment, count in zip(self.segments, counts, strict=True) if count]
        return {
            name: column
            for name, column in self.columns.items()
            if column.state.can_encode and all(segment.has_codes(name) for segment in in_use)
        }

    def choose(self, names: str | Sequence[str] | None) -> list[Column]:
        """Return the named columns, or all that take part in ranking."""
        if names is None:
            chosen = [column for column in self.ready.values() if column.weight]
        else:
            wanted = list(dict.fromkeys(map(str, listed(names))))
            if unknown := [name for name in wanted if name not in self.columns]:
                raise UsageError(
                    f"the index has no feature {unknown[0]!r}; it has {', '.join(self.columns)}. "
                    "Add one with `cbir index --features`"
                )
            chosen = [self.ready[name] for name in wanted] if set(wanted) <= set(self.ready) else []
        if not chosen:
            raise StoreError("the index is not finished; run `cbir index` to complete it")
        return chosen

    @property
    def thumbnails(self) -> Column:
        """The column of tiny grey pictures that every index has."""
        return self.choose(THUMBNAIL)[0]

    def dense_or_thumbnails(self, columns: Iterable[Column]) -> list[Column]:
        """Return the dense ones of some columns, for a job that cannot do without."""
        return dense(columns) or [self.thumbnails]

    @functools.cached_property
    def _hashes(self) -> Array:
        return self.catalogue.row_hashes()

    def identities(self, rows: Array) -> Array:
        """Return a random-looking number a row, which is equal just for one frame of identical files."""
        return np.asarray(self._hashes[rows] ^ self.catalogue.times(rows).view(np.int64) * _GOLDEN_RATIO)

    def different(self, rows: Array) -> Array:
        """Keep the first row of each identity, in the order of the identities, which is as good as random."""
        return np.asarray(rows[np.unique(self.identities(rows), return_index=True)[1]])

    @functools.cached_property
    def shuffled(self) -> Array:
        """The present rows in an order that their content decides, so that it seldom changes."""
        rows = np.flatnonzero(self.present)
        return rows[np.argsort(self.identities(rows), kind="stable")]

    @functools.cached_property
    def newest_first(self) -> Array:
        """The present rows by the date taken, or else modified."""
        rows = np.flatnonzero(self.present)
        owners = self.catalogue.owners[rows]
        return rows[np.lexsort((owners, -self.catalogue.dates(owners)))]

    @functools.cached_property
    def is_finished(self) -> bool:
        """Whether every file has been read, and every feature covers them."""
        return len(self.ready) == len(self.columns) and not len(
            self.catalogue.ids(State.PENDING, missing=False)
        )

    @functools.cached_property
    def sample(self) -> Array:
        """The rows that stand for the collection: the first of `shuffled`, found without a sort."""
        rows = np.flatnonzero(self.present)
        if len(rows) > SAMPLE_ROWS:
            rows = rows[np.argpartition(self.identities(rows), SAMPLE_ROWS)[:SAMPLE_ROWS]]
        return rows[np.argsort(self.identities(rows))]

    def file(self, row: int) -> File:
        """Return a row's file."""
        return self.catalogue.file(self.catalogue.owners[row])

    def files(self, rows: Array | Sequence[int]) -> list[File]:
        """Return some rows' files."""
        return self.catalogue.files(self.catalogue.owners[rows])

    def path(self, row: int) -> str:
        """Return the path of a row's file."""
        return self.file(row).name

    def mask(self, rows: Array) -> Array:
        """Mask some rows."""
        mask = np.zeros_like(self.present)
        mask[rows] = True
        return mask

    def rows_of(self, file_ids: Ids) -> Array:
        """Mask the present rows of some files."""
        return self.catalogue.rows_of(file_ids) & self.present

    @functools.cached_property
    def _by_owner(self) -> Array:
        rows = np.flatnonzero(self.present)
        return np.sort(self.catalogue.owners[rows] << 32 | rows)

    def rows_of_file(self, file_id: int) -> Array:
        """Return the present rows of one file."""
        return _rows_under(self._by_owner, int(file_id) << 32 if 0 <= file_id < 2**31 else ~_ROW_MASK)

    def find(self, path: StrPath) -> int | None:
        """Return the id of the file that has a path. It may be missing just now."""
        found = (self.catalogue.holder(spelling) for spelling in dict.fromkeys(spellings(path)))
        return next((file_id for file_id in found if file_id is not None), None)

    @functools.cached_property
    def _by_hash(self) -> Array:
        rows = np.flatnonzero(self.present)
        return np.sort(self._hashes[rows] & ~_ROW_MASK | rows)

    def copies(self, content: Hash) -> Array:
        """Return the present rows of the files with this content."""
        rows = _rows_under(self._by_hash, content[0])
        return np.asarray(
            rows[(self.catalogue.fingerprints(self.catalogue.owners[rows])[:, :2] == content).all(axis=1)]
        )

    def identify(self, path: StrPath) -> tuple[Array, Array]:
        """Return the present rows that are this very file, by whatever link, and those with its content."""
        content = hash_of(path)
        copies = self.copies(content) if content else np.empty(0, np.int64)
        held, spelling = self.catalogue.paths(self.catalogue.owners[copies]), absolute(path)
        if len(own := copies[[one == spelling for one in held]] if held else copies):
            return own, copies
        file_id = self.find(path)
        if file_id is not None and not self.catalogue.file(file_id).missing:
            own = copies[self.catalogue.owners[copies] == file_id]
            if not len(own):  # It has been edited since.
                own = np.flatnonzero(self.rows_of([file_id]))
            return own, copies
        # A file that has left its indexed path has moved here, as the next update will find.
        is_same = [
            not os.path.exists(file.path) or is_same_file(file.path, path) for file in self.files(copies)
        ]
        return copies[np.array(is_same, bool)], copies
