"""The one writer of an index: its lock, its commits, and the removal of files no longer used."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import filelock
import numpy as np

from cbir.errors import StoreError
from cbir.store.labels import Source, editing_labels
from cbir.store.manifest import DATA, DATA_FILE, Manifest, Segment, read_manifest
from cbir.store.shelf import write_data
from cbir.store.snapshot import Snapshot
from etree.jit import Array
from etree.threads import deferred_interrupt

_CHECKPOINT_SECONDS = 3
_LOCK = "writer.lock"
_DRAFT = re.compile(r"\.[0-9a-f]{16}\.draft")


@contextlib.contextmanager
def write_lock(folder: Path) -> Iterator[None]:
    """Be the only writer. The system frees the lock if the process dies."""
    lock = filelock.FileLock(folder / _LOCK, timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise StoreError(f"another process is writing to {folder}; try again when it has finished") from error
    try:
        yield
    finally:
        lock.release()


def is_vacant(folder: Path) -> bool:
    """Say whether a path is free, or holds only what a killed `create_store` left."""
    if not folder.is_dir():
        return not os.path.lexists(folder)
    return all(name == _LOCK or _DRAFT.fullmatch(name) for name in os.listdir(folder))


def create_store(folder: Path, manifest: Manifest) -> None:
    """Make an empty index where nothing can be overwritten."""

    def check() -> None:
        if not is_vacant(folder):
            Manifest.parse(read_manifest(folder), folder)
            raise StoreError(f"there is already an index at {folder}")

    check()
    folder.mkdir(parents=True, exist_ok=True)
    with write_lock(folder):
        check()
        manifest.write(folder)
        (folder / DATA).mkdir()


@dataclass
class Writer(Snapshot):
    """A snapshot that may be changed and committed, by the holder of the lock."""

    keywords: dict[int, list[str]] = field(default_factory=dict)  # Embedded ones, not yet saved.
    _next_checkpoint: float = 0.0

    def checkpoint(self) -> None:
        """Commit, unless that was done a moment ago."""
        if time.monotonic() > self._next_checkpoint:
            self.commit()

    def commit(self) -> None:
        """Make the present state the index's. Readers see all of it or none."""
        with deferred_interrupt():
            if self.keywords:
                with editing_labels(self.folder, self.catalogue.files["id"], self.catalogue.paths) as labels:
                    labels.replace(Source.EMBEDDED, self.keywords)
                self.keywords = {}
            (self.folder / DATA).mkdir(exist_ok=True)
            self.manifest.catalogue = write_data(self.folder, self.catalogue.to_arrays())
            before = _on_disk(self.folder).files()
            self.manifest.write(self.folder)
            self._delete(before - self.manifest.files())
        self._next_checkpoint = time.monotonic() + _CHECKPOINT_SECONDS

    def has_new_settings(self) -> bool:
        """Say whether the manifest differs from the one on disk."""
        return self.manifest != _on_disk(self.folder)

    def forget_absent_roots(self) -> None:
        """Stop scanning roots that are gone and of which no file is remembered."""
        absent = [root for root in self.manifest.roots if not os.path.exists(root)]
        empty = {root for root, held in zip(absent, self.catalogue.under(absent), strict=True) if not held}
        self.manifest.roots = [root for root in self.manifest.roots if root not in empty]

    def sweep(self) -> None:
        """Delete what interrupted work left behind. No task may be running."""
        (self.folder / DATA).mkdir(exist_ok=True)
        names = {
            name
            for name in os.listdir(self.folder / DATA)
            if DATA_FILE.fullmatch(name) or _DRAFT.fullmatch(name)
        }
        self._delete(names - Manifest.parse(read_manifest(self.folder), self.folder).files())

    def _delete(self, names: set[str]) -> None:
        for name in names:
            with contextlib.suppress(OSError):  # Windows keeps a file that a reader has mapped.
                (self.folder / DATA / name).unlink()

    def add_segment(self, segment: Segment, owners: Array, times: Array) -> None:
        """Append rows."""
        self.manifest.segments.append(segment)
        self.catalogue.owners = np.concatenate([self.catalogue.owners, owners])
        self.catalogue.times = np.concatenate([self.catalogue.times, times])

    def drop_segments(self, numbers: list[int]) -> None:
        """Remove segments with their rows."""
        segments = self.manifest.segments
        stays = ~np.isin(np.arange(len(segments)), numbers)
        rows = np.repeat(stays, np.diff(self.starts))
        self.catalogue.owners = self.catalogue.owners[rows]
        self.catalogue.times = self.catalogue.times[rows]
        self.manifest.segments = [segments[number] for number in np.flatnonzero(stays)]


def _on_disk(folder: Path) -> Manifest:
    try:
        return Manifest.parse(read_manifest(folder), folder)
    except StoreError:  # A damaged manifest is being rebuilt; the sweep will find its files.
        return Manifest({})
