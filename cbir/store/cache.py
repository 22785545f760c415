"""Disposable results, kept on disk beside an index and in memory."""

import contextlib
import hashlib
import os
import threading
from collections.abc import Callable, Container, Iterator
from importlib import metadata
from pathlib import Path

import numpy as np

from cbir.errors import StoreError
from cbir.store.manifest import CACHE
from etree.arrayfile import Arrays, DamagedFileError, read_arrays, reporting_damage, write_arrays
from etree.durable import replacing
from etree.jit import Array, aligned_copy

_KEPT = 4  # Of each kind.
_VERIFIED_BYTES = 64 << 20  # Checking a larger file would hold up every search from the command line.


def cache_key(*inputs: object | Array) -> str:
    """Name a result after everything that it depends on, this package's version included."""
    digest = hashlib.sha256(metadata.version("etree-cbir").encode())
    for value in inputs:
        digest.update(value.tobytes() if isinstance(value, np.ndarray) else ascii(value).encode())
    return digest.hexdigest()[:24]


class Cache:
    """In a read-only or full folder, results simply stay in memory."""

    def __init__(self, folder: Path, n_jobs: int = 1) -> None:
        self._folder, self.n_jobs = folder / CACHE, n_jobs  # The threads that making a result may take.
        self._locks: dict[str, threading.Lock] = {}
        self._latest: dict[str, tuple[str, Arrays]] = {}

    def get(
        self,
        kind: str,
        key: str,
        make: Callable[[], Arrays],
        serves: Callable[[Arrays], bool] = lambda arrays: True,
        kept: int = _KEPT,
    ) -> Arrays:
        """Return a result, making it if no one has, or if the one under this key no longer `serves`."""
        with self._locks.setdefault(kind, threading.Lock()):
            held_key, held = self._latest.get(kind, ("", {}))
            if held_key != key or not serves(held):
                self._latest.pop(kind, None)  # Windows replaces no file that is mapped.
                del held
                held = self._read(kind, key, serves) or self._store(kind, key, make(), kept)
                self._latest[kind] = key, held
            return held

    def file(self, name: str, make: Callable[[], bytes]) -> bytes:
        """Return a small file's content, making it if no one has."""
        path = self._folder / "files" / name[:2] / name
        with contextlib.suppress(OSError):
            return path.read_bytes()
        content = make()
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as file:
                file.write(content)
        return content

    def _read(self, kind: str, key: str, serves: Callable[[Arrays], bool]) -> Arrays | None:
        path = self._folder / f"{kind}-{key}.h5"
        with contextlib.suppress(OSError, DamagedFileError):
            if serves(stored := read_arrays(path, verify=path.stat().st_size <= _VERIFIED_BYTES)[0]):
                return stored
        return None

    def _store(self, kind: str, key: str, arrays: Arrays, kept: int) -> Arrays:
        path = self._folder / f"{kind}-{key}.h5"
        with contextlib.suppress(OSError, DamagedFileError):
            self._folder.mkdir(exist_ok=True)
            write_arrays(path, arrays, {})
            for stale in sorted(self._folder.glob(f"{kind}-*.h5"), key=os.path.getmtime)[:-kept]:
                stale.unlink()
            if path.stat().st_size > _VERIFIED_BYTES:  # Mapped, it takes memory only while that is free.
                return read_arrays(path)[0]
        return {name: aligned_copy(array) for name, array in arrays.items()}

    def discard(self, prefix: str, but: Container[str]) -> None:
        """Delete the results whose kinds begin alike, except some."""
        for path in self._folder.glob(f"{prefix}*.h5"):
            if (kind := path.name.rpartition("-")[0]) not in but:
                self._latest.pop(kind, None)
                with contextlib.suppress(OSError):
                    path.unlink()

    @contextlib.contextmanager
    def interpreting(self) -> Iterator[None]:
        """Report a result that is damaged, with the remedy."""
        try:
            with reporting_damage(self._folder):
                yield
        except DamagedFileError as error:
            raise StoreError(f"{error}; delete that folder, which is made again") from error
