"""Following an index while a writer changes it."""

import contextlib
import os
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from cbir.features.base import Feature
from cbir.store.cache import Cache
from cbir.store.label_store import editing_labels, labels_lock, read_labels
from cbir.store.labels import Labels
from cbir.store.manifest import LABELS, Manifest, read_manifest
from cbir.store.relocation import behind_links
from cbir.store.snapshot import Snapshot


class Reader:
    """Hands out the latest snapshot and labels. Reading takes no file lock, and writes nothing."""

    def __init__(self, folder: Path, own_features: Mapping[str, Feature], cache: Cache) -> None:
        self._folder, self._own_features, self._cache = folder, own_features, cache
        self._labels_path = os.fspath(folder / LABELS)
        self._lock = threading.Lock()
        self._snapshot: Snapshot | None = None
        self._text = b""
        self._labels, self._labels_key = Labels(), object()
        self._seen = threading.local()

    def snapshot(self) -> Snapshot:
        """Return the latest commit."""
        self._seen.text = text = read_manifest(self._folder)
        with self._lock:
            if self._snapshot is None or text != self._text:
                opened = self._snapshot.segments if self._snapshot is not None else ()
                manifest = Manifest.parse(text, self._folder)
                self._snapshot = Snapshot.load(
                    self._folder, manifest, self._own_features.values(), opened, self._cache
                )
                self._text = text
            return self._snapshot

    def _labels_stamp(self) -> tuple[int, ...] | None:
        try:
            status = os.stat(self._labels_path)
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size

    def latest(self) -> tuple[Snapshot, Labels]:
        """Return the latest commit with its labels."""
        snapshot = self.snapshot()
        with self._lock:
            key = snapshot, self._labels_stamp()
            if key != self._labels_key:
                self._labels = read_labels(self._folder, snapshot.manifest, snapshot.catalogue)
                self._labels_key = key
            return snapshot, self._labels

    def refresh(self) -> None:
        """Open the index anew at the next call."""
        with self._lock:
            self._text = b""

    def is_outdated(self) -> bool:
        """Say whether this thread's last snapshot has been replaced, or its library has moved."""
        if self._snapshot is not None and behind_links(self._snapshot.manifest):
            self.refresh()
            return True
        return read_manifest(self._folder) != getattr(self._seen, "text", None)

    @contextlib.contextmanager
    def editing(self) -> Iterator[tuple[Snapshot, Labels]]:
        """Change the labels. That needs no writer, so it works during an update."""
        self.snapshot()  # No lock file goes into a stranger's folder.
        with labels_lock(self._folder):
            snapshot = self.snapshot()
            with editing_labels(self._folder, snapshot.manifest, snapshot.catalogue) as labels:
                yield snapshot, labels
