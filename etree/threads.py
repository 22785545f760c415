"""Parallelism: serial kernels on a thread pool, with BLAS held to one thread."""

import collections
import contextlib
import functools
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from etree.arguments import whole_number

Result = TypeVar("Result")

_SHORTEST_SHARED = 8

_blas_lock = threading.Lock()
_blas_limits: list[Any] = []  # One entry for each block that is now running.


def thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs`: a count, or None or -1 for every core that this process may use."""
    if n_jobs is None or n_jobs == -1:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return whole_number("n_jobs", n_jobs, 1)


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Keep threads between calls. They start only when needed, and a fork must have its own."""
    return ThreadPoolExecutor(1024, "etree")


def over_slices(
    task: Callable[[slice], Result], count: int, n_jobs: int, longest: int = 16384
) -> list[Result]:
    """Run a task on even slices of range(count); short ones keep Ctrl-C prompt."""
    if count <= longest and (n_jobs == 1 or count <= _SHORTEST_SHARED):
        return [task(slice(0, count))]
    n_slices = min(-(-count // (longest * n_jobs)) * n_jobs, count)
    slices = [slice(count * i // n_slices, count * (i + 1) // n_slices) for i in range(n_slices)]
    results: list[Any] = [None] * n_slices
    pending = enumerate(slices)

    def work() -> None:
        try:
            for number, part in pending:
                results[number] = task(part)
        finally:
            collections.deque(pending, 0)  # After an error, no one takes another slice.

    helpers = [_pool(os.getpid()).submit(work) for _ in range(min(n_jobs, n_slices) - 1)]
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
    return results


def joined(results: list[Any]) -> Any:
    """Join the tuples of arrays that `over_slices` returned into one tuple."""
    return results[0] if len(results) == 1 else tuple(map(np.concatenate, zip(*results, strict=True)))


@contextlib.contextmanager
def deferred_interrupt() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends: h5py would swallow it, and a commit must be whole."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    received: list[Any] = []
    signal.signal(signal.SIGINT, lambda *details: received.append(details))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            handler(*received[0])


@functools.cache
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread. The setting is global, so the last block to end restores it."""
    with _blas_lock:
        first = _blas_limits[0] if _blas_limits else _controller().limit(limits=1, user_api="blas")
        _blas_limits.append(first)
    try:
        yield
    finally:
        with _blas_lock:
            limit = _blas_limits.pop()
            if not _blas_limits:
                limit.restore_original_limits()
