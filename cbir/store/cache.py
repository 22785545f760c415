"""Disposable results, kept on disk beside an index and in memory."""

import contextlib
import hashlib
import os
import threading
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

import numpy as np

from cbir.store.manifest import CACHE
from etree.arrayfile import Arrays, DamagedFileError, read_arrays, write_arrays
from etree.durable import replacing
from etree.jit import Array, aligned_copy

_KEPT = 4  # Of each kind.


def cache_key(*inputs: object | Array) -> str:
    """Name a result after everything that it depends on, this package's version included."""
    digest = hashlib.sha256(metadata.version("etree-cbir").encode())
    for value in inputs:
        digest.update(value.tobytes() if isinstance(value, np.ndarray) else ascii(value).encode())
    return digest.hexdigest()[:24]


class Cache:
    """In a read-only or full folder, results simply stay in memory."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / CACHE
        self._locks: dict[str, threading.Lock] = {}
        self._latest: dict[str, tuple[str, Arrays]] = {}

    def get(
        self,
        kind: str,
        key: str,
        make: Callable[[], Arrays],
        serves: Callable[[Arrays], bool] = lambda arrays: True,
    ) -> Arrays:
        """Return a result, making it if no one has, or if the one under this key no longer `serves`."""
        with self._locks.setdefault(kind, threading.Lock()):
            held_key, held = self._latest.get(kind, ("", {}))
            if held_key != key or not serves(held):
                self._latest[kind] = key, self._read_or_make(kind, key, make, serves)
            return self._latest[kind][1]

    def file(self, name: str, make: Callable[[], bytes], keep: Callable[[], bool]) -> bytes:
        """Return a small file's content, making it if no one has. `keep` says if the name fits it."""
        path = self._folder / "files" / name[:2] / name
        with contextlib.suppress(OSError):
            return path.read_bytes()
        content = make()
        if not keep():
            return content
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as file:
                file.write(content)
        return content

    def _read_or_make(
        self, kind: str, key: str, make: Callable[[], Arrays], serves: Callable[[Arrays], bool]
    ) -> Arrays:
        path = self._folder / f"{kind}-{key}.h5"
        with contextlib.suppress(OSError, DamagedFileError):
            if serves(stored := read_arrays(path, verify=True)[0]):
                return stored
        arrays = {name: aligned_copy(array) for name, array in make().items()}
        with contextlib.suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            write_arrays(path, arrays, {})
            oldest_first = sorted(self._folder.glob(f"{kind}-*.h5"), key=os.path.getmtime)
            for stale in oldest_first[:-_KEPT]:
                stale.unlink()
        return arrays
