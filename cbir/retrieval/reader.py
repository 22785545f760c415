"""Following an index while a writer changes it."""

import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from cbir.features.base import Feature
from cbir.retrieval.view import View
from cbir.store.labels import LABELS, Labels
from cbir.store.manifest import Manifest, read_manifest
from cbir.store.shelf import VanishedError
from cbir.store.snapshot import Snapshot

Result = TypeVar("Result")


class Reader:
    """Hands out the latest view and labels. It takes no file lock, and writes nothing."""

    def __init__(self, folder: Path, own_features: Sequence[Feature]) -> None:
        self._folder, self._own_features = folder, own_features
        self._lock = threading.Lock()
        self._text, self._labels_stamp = b"", None
        self._view: View | None = None
        self._labels = Labels()

    def _view_of(self, text: bytes) -> View:
        with self._lock:
            if self._view is None or text != self._text:
                snapshot = Snapshot.load(self._folder, Manifest.parse(text, self._folder), self._own_features)
                self._view, self._text = View(snapshot, self._view), text
            return self._view

    def _latest_labels(self) -> Labels:
        path = self._folder / LABELS
        with self._lock:
            status = os.stat(path) if path.exists() else None
            stamp: Any = status and (status.st_ino, status.st_mtime_ns, status.st_size)
            if stamp != self._labels_stamp:
                self._labels, self._labels_stamp = Labels.read(self._folder), stamp
            return self._labels

    def read(self, job: Callable[[View, Labels], Result]) -> Result:
        """Run a job, and run it again if a commit removed a file before the job opened it."""
        while True:
            text = read_manifest(self._folder)
            try:
                return job(self._view_of(text), self._latest_labels())
            except VanishedError:
                if read_manifest(self._folder) == text:
                    raise
