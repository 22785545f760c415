"""The one writer of an index: its lock, its commits, and the removal of files no longer used."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

import filelock

from cbir.errors import StoreError
from cbir.features.base import Feature
from cbir.images.files import Stamp
from cbir.store.catalogue import Catalogue, Ids
from cbir.store.columns import open_segments
from cbir.store.datafiles import read_data, write_data
from cbir.store.feature_state import FeatureState
from cbir.store.files import File
from cbir.store.label_store import StoredLabels, editing_labels, labels_lock, read_labels
from cbir.store.labels import Labels, Origin
from cbir.store.manifest import (
    DATA,
    DATA_FILE,
    DRAFT_FILE,
    FORMAT,
    LABELS,
    WRITER_LOCK,
    DamagedManifestError,
    Manifest,
    Segment,
    is_vacant,
)
from cbir.store.patches import patch_for, with_room
from cbir.store.segments import Segments
from cbir.store.snapshot import Snapshot, load_catalogue
from etree.threads import deferred_interrupt

_CHECKPOINT_SECONDS = 3
_CHECKPOINT_RATIO = 20  # Where commits are slow, they come so much further apart than they take.


@contextlib.contextmanager
def write_lock(folder: Path) -> Iterator[None]:
    """Be the only writer. The system frees the lock if the process dies."""
    lock = filelock.FileLock(folder / WRITER_LOCK, timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise StoreError(f"another process is writing to {folder}; try again when it has finished") from error
    try:
        yield
    finally:
        lock.release()


def create_store(folder: Path, manifest: Manifest) -> None:
    """Make an empty index where nothing can be overwritten. Labels that lie there are taken over."""

    def check() -> None:
        if not is_vacant(folder):
            Manifest.read(folder)
            raise StoreError(f"there is already an index at {folder}")
        StoredLabels.read(folder / LABELS)

    check()
    folder.mkdir(parents=True, exist_ok=True)
    with write_lock(folder):
        check()
        if not (folder / LABELS).exists():
            StoredLabels().write(folder / LABELS)
        manifest.write(folder)
        (folder / DATA).mkdir(exist_ok=True)


def sweep(folder: Path) -> None:
    """Delete the data files that the manifest does not name. No task may be running."""
    (folder / DATA).mkdir(exist_ok=True)
    with contextlib.suppress(DamagedManifestError):  # Then nothing says which are in use.
        names = {
            name
            for name in os.listdir(folder / DATA)
            if DATA_FILE.fullmatch(name) or DRAFT_FILE.fullmatch(name)
        }
        _delete(folder, names - Manifest.read(folder).files())


def _delete(folder: Path, names: Iterable[str]) -> None:
    for name in names:
        with contextlib.suppress(OSError):  # Windows keeps a file that a reader has mapped.
            (folder / DATA / name).unlink()


class Writer:
    """An index that the holder of the lock may change and commit.

    A draft is built beside the index, whose readers see nothing of it until `publish`.
    """

    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        catalogue: Catalogue,
        own_features: Mapping[str, Feature],
        is_draft: bool = False,
    ) -> None:
        self.folder, self.manifest, self.catalogue, self.is_draft = folder, manifest, catalogue, is_draft
        self.own_features = dict(own_features)
        self.keywords: dict[int, list[str]] = {}  # Embedded ones, for the next commit to save.
        self.sidecar_keywords: dict[int, list[str]] = {}  # Likewise.
        self._files = manifest.files()
        self._next_checkpoint = 0.0

    @classmethod
    def open(cls, folder: Path, own_features: Mapping[str, Feature]) -> Self:
        """Start from the last commit."""
        manifest = Manifest.read(folder)
        return cls(folder, manifest, load_catalogue(folder, manifest, verify=True), own_features)

    def snapshot(self) -> Snapshot:
        """Look at the present state. The result holds only until the next change."""
        return Snapshot(self.folder, self.manifest, self.catalogue, self.own_features.values())

    def segments(self) -> Segments:
        """Return the present segments."""
        return open_segments(self.folder, self.manifest)

    def labels(self) -> Labels:
        """Return the labels as they fit the present state."""
        return read_labels(self.folder, self.manifest, self.catalogue)

    @contextlib.contextmanager
    def editing_labels(self) -> Iterator[Labels]:
        """Change the labels, and store the present path and fingerprint of each labelled file."""
        with labels_lock(self.folder), editing_labels(self.folder, self.manifest, self.catalogue) as labels:
            if self.keywords:
                labels.replace(Origin.EMBEDDED, self.keywords)
            if self.sidecar_keywords:
                labels.replace(Origin.SIDECAR, self.sidecar_keywords)
            yield labels
        self.keywords, self.sidecar_keywords = {}, {}

    def save_labels(self) -> None:
        """Bring labels.h5 up to date with the files."""
        with self.editing_labels():
            pass

    def checkpoint(self) -> None:
        """Commit, unless that was done a moment ago."""
        if time.monotonic() > self._next_checkpoint:
            self.commit()

    def commit(self) -> None:
        """Make the present state the index's. Readers see all of it or none."""
        start = time.monotonic()
        with deferred_interrupt():
            if not self.is_draft:
                if self.keywords or self.sidecar_keywords or self.manifest.format < FORMAT:
                    self.save_labels()
                self._write_catalogue()
                self.manifest.write(self.folder)
            _delete(self.folder, self._files - self.manifest.files())
            self._files = self.manifest.files()
        self._next_checkpoint = time.monotonic() + max(
            _CHECKPOINT_SECONDS, _CHECKPOINT_RATIO * (time.monotonic() - start)
        )

    def _write_catalogue(self) -> None:
        manifest, arrays = self.manifest, self.catalogue.to_arrays()
        patch = None
        if manifest.catalogue and manifest.patch:
            patch = patch_for(read_data(self.folder, manifest.catalogue), arrays)
        if patch is None:
            base = with_room(arrays)
            manifest.catalogue = write_data(self.folder, base or arrays)
            patch = base and patch_for(base, arrays)
        manifest.patch = write_data(self.folder, patch) if patch else None

    def publish(self) -> None:
        """Put a draft in the index's place."""
        self.is_draft = False
        self.commit()

    def has_new_settings(self) -> bool:
        """Say whether the manifest differs from the one on disk, or is due to be migrated."""
        return self.is_draft or self.manifest.format < FORMAT or self.manifest != Manifest.read(self.folder)

    def add_files(self, stamps: Mapping[bytes, Stamp]) -> list[int]:
        """Enter new files, to be read; return their ids."""
        numbered = enumerate(stamps.items(), self.manifest.next_id)
        files = [File(file_id, path, stamp, is_new=True) for file_id, (path, stamp) in numbered]
        self.catalogue.append(files)
        self.manifest.next_id += len(files)
        return [file.id for file in files]

    def forget_absent_roots(self) -> None:
        """Stop scanning roots that are gone and of which no file is remembered."""
        self.manifest.roots = [
            root
            for root in self.manifest.roots
            if os.path.exists(root) or len(self.catalogue.under(os.fsencode(root)))
        ]

    def add_feature(self, feature: Feature) -> None:
        """Take on a feature, or check that it is the one that the index has."""
        if feature.name in self.manifest.features:
            self.manifest.features[feature.name].adopt(feature)
        else:
            self.manifest.features[feature.name] = FeatureState.of(feature)
        self.own_features[feature.name] = feature

    def drop_features(self, names: Iterable[str]) -> None:
        """Forget features with all their codes."""
        for name in names:
            del self.manifest.features[name]
            for segment in self.manifest.segments:
                for part in segment.parts:
                    part.pop(name, None)

    def add_segment(self, segment: Segment, owners: Ids, times: Iterable[float | None]) -> None:
        """Append rows."""
        self.manifest.segments.append(segment)
        self.catalogue.add_rows(owners, times)
        self._files |= {name for part in segment.parts for name in part.values()}

    def drop_segments(self, numbers: Sequence[int]) -> None:
        """Remove segments with their rows."""
        self.catalogue.keep_rows(~self.segments().rows_of(numbers))
        self.manifest.segments = [
            segment for number, segment in enumerate(self.manifest.segments) if number not in numbers
        ]

    def draft(self, features: Sequence[Feature]) -> "Writer":
        """Return a draft with the same files and settings, these features, and no codes."""
        manifest = dataclasses.replace(self.manifest, features={}, catalogue=None, patch=None, segments=[])
        draft = Writer(self.folder, manifest, self.catalogue.unread_copy(), {}, is_draft=True)
        for feature in features:
            draft.add_feature(feature)
        return draft
