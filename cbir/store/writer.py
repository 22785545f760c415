"""The one writer of an index: its lock, its commits, and the removal of files no longer used."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

import filelock
import numpy as np

from cbir.errors import StoreError
from cbir.store.manifest import DATA, DATA_FILE, Manifest, Segment, read_manifest
from cbir.store.shelf import write_data
from cbir.store.snapshot import Snapshot, is_under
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


class Writer(Snapshot):
    """A snapshot that may be changed and committed, by the holder of the lock."""

    _next_checkpoint = 0.0

    def checkpoint(self) -> None:
        """Commit, unless that was done a moment ago."""
        if time.monotonic() > self._next_checkpoint:
            self.commit()

    def commit(self) -> None:
        """Make the present state the index's. Readers see all of it or none."""
        with deferred_interrupt():
            (self.folder / DATA).mkdir(exist_ok=True)
            self.manifest.catalogue = write_data(self.folder, self.catalogue.to_arrays())
            before = _files_in_use(self.folder)
            self.manifest.write(self.folder)
            self._delete(before - self.manifest.files())
        self._next_checkpoint = time.monotonic() + _CHECKPOINT_SECONDS

    def has_new_settings(self) -> bool:
        """Say whether the manifest differs from the one on disk."""
        return self.manifest != Manifest.parse(read_manifest(self.folder), self.folder)

    def forget_absent_roots(self) -> None:
        """Stop scanning roots that are gone and of which no file is remembered."""
        self.manifest.roots = [
            root
            for root, encoded in zip(self.manifest.roots, map(os.fsencode, self.manifest.roots), strict=True)
            if os.path.exists(root) or any(is_under(path, encoded) for path in self.catalogue.paths)
        ]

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
        self.catalogue.owners, self.catalogue.times = (
            self.catalogue.owners[rows],
            self.catalogue.times[rows],
        )
        self.manifest.segments = [segments[number] for number in np.flatnonzero(stays)]


def _files_in_use(folder: Path) -> set[str]:
    try:
        return Manifest.parse(read_manifest(folder), folder).files()
    except StoreError:  # A damaged manifest is being rebuilt; the sweep will find its files.
        return set()
