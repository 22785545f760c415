"""The two ways in which functions are compiled, and the arrays that they like."""

import contextlib
import functools
import hashlib
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
import numpy.typing as npt
from numba.core import caching, runtime

Array = npt.NDArray[Any]
Float = Any  # A real number inside a kernel, where numba decides its width.
Function = TypeVar("Function", bound=Callable[..., Any])

CACHE_LINE = 64
# Everything in fastmath except the assumption that NaN and infinity never occur.
_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    "no_cfunc_wrapper": True,
}
_OWN_IMPORT = re.compile(rb"^from ((?:etree|cbir)[\w.]*) import (\w*)", re.MULTILINE)


@functools.cache
def _source_digest(module: str) -> str:
    """Hash a module's source with that of the project's modules that it imports."""
    source = Path(str(sys.modules[module].__file__)).read_bytes()
    digest = hashlib.sha256(source)
    for package, name in _OWN_IMPORT.findall(source):
        submodule = f"{package.decode()}.{name.decode()}"
        imported = submodule if submodule in sys.modules else package.decode()
        digest.update(_source_digest(imported).encode())
    return digest.hexdigest()[:12]


class _QuickCache(caching.FunctionCache):
    """Loads machine code without first importing all of numba's compiler and SciPy's BLAS."""

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        runtime.rtsys.initialize(target_context)
        try:
            return self._load_overload(signature, target_context)
        except Exception:  # A file that a crash cut short would break this kernel for ever.
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        import filelock

        # numba numbers its files without a lock, so two processes could swap each other's code.
        # A full disk or a busy lock only costs the next process some time.
        with contextlib.suppress(OSError), filelock.FileLock(Path(self.cache_path, "save.lock"), timeout=10):
            super().save_overload(signature, compiled)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls: serial, free of the GIL and cached on disk."""
    # numba names its cache files after the function and would miss an edit to a callee.
    function.__qualname__ += "_" + _source_digest(function.__module__)
    compiled = numba.njit(_nrt=True, **_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # If no folder is writable, each process compiles.
        compiled._cache = _QuickCache(function)
    return cast(Function, compiled)


def inner(function: Function) -> Function:
    """Compile a function that only kernels call and that allocates nothing.

    It keeps no reference counts: those are atomic, so threads that share an index would queue.
    """
    compiler = numba.njit(_nrt=False, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)
    return cast(Function, compiler(function))


def aligned_zeros(shape: tuple[int, ...], dtype: npt.DTypeLike) -> Array:
    """Return zeros that start on a cache line, so that no vector load straddles two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def aligned_copy(array: Array, dtype: npt.DTypeLike | None = None) -> Array:
    """Return a C-ordered copy that starts on a cache line."""
    copy = aligned_zeros(array.shape, dtype or array.dtype)
    copy[...] = array
    return copy
