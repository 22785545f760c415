"""Where tasks run, on threads or on a Dask cluster, and how they report progress."""

import contextlib
import ctypes
import platform
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from cbir.errors import CbirError, UsageError, import_extra
from etree.jit import Array
from etree.threads import serial_blas, thread_count

Result = TypeVar("Result")
Progress = Callable[[str, int, int], None]  # (stage, done, total)
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # From malloc.h.


def no_progress(stage: str, done: int, total: int) -> None:
    """Report nothing."""


def jobs_count(n_jobs: int | None) -> int:
    """Resolve the user's number of threads; None means every core."""
    try:
        return thread_count(n_jobs)
    except (TypeError, ValueError) as error:
        raise UsageError(str(error)) from error


def _run(task: Callable[..., Result], *args: Any) -> Result:
    with serial_blas():
        return task(*args)


@dataclass(frozen=True)
class Workers:
    """Executors for tasks. On a cluster there is one for each worker, which it prefers."""

    anywhere: Executor
    count: int  # How many tasks run at once.
    homes: tuple[Executor, ...] = ()

    @property
    def capacity(self) -> int:
        """How many tasks to hand out at once: a remote worker needs its next one waiting."""
        return self.count + len(self.homes)

    def submit(self, task: Callable[..., Result], *args: Any, home: int | None = None) -> Future[Result]:
        """Start a task. Those with the same `home` run where their files are already open."""
        executor = self.homes[home % len(self.homes)] if self.homes and home is not None else self.anywhere
        return executor.submit(_run, task, *args)

    def map(self, task: Callable[[Any], Result], inputs: Iterable[Any]) -> Iterator[Result]:
        """Yield a task's result for each input in order, with a bounded number under way."""
        running: list[Future[Result]] = []
        for value in inputs:
            running.append(self.submit(task, value))
            if len(running) > 2 * self.count:
                yield running.pop(0).result()
        while running:
            yield running.pop(0).result()


@contextlib.contextmanager
def threads(count: int) -> Iterator[Workers]:
    """Run tasks on threads. After an error nothing waits for those that have begun."""
    pool = ThreadPoolExecutor(count)
    try:
        yield Workers(pool, count)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def in_batches(
    task: Callable[[Any], list[Result]],
    inputs: Sequence[Any] | Array,
    n_jobs: int,
    progress: Progress,
    stage: str,
    longest: int = 32,
) -> Iterator[Result]:
    """Run a task on runs of the inputs, on threads, and yield what it returns in order."""
    size = min(longest, len(inputs) // n_jobs + 1)
    if len(inputs) == 1:  # Starting a thread would only delay it.
        yield from _run(task, inputs)
        return
    starts = range(0, len(inputs), size)
    with threads(n_jobs) as workers:
        for start, results in zip(
            starts, workers.map(task, (inputs[at : at + size] for at in starts)), strict=True
        ):
            progress(stage, min(start + size, len(inputs)), len(inputs))
            yield from results


def _reuse_memory() -> None:
    """Dask tells glibc to hand every freed block back, so each picture would fault in fresh pages."""
    if platform.libc_ver()[0] == "glibc":
        for setting, size in ((_TRIM_THRESHOLD, 128 << 20), (_MMAP_THRESHOLD, 32 << 20)):
            ctypes.CDLL(None).mallopt(setting, size)


class _Remote(Executor):
    """Dask's own executor never finishes a future whose result fails to arrive."""

    def __init__(self, client: Any, **placement: Any) -> None:
        self._client, self._placement = client, placement

    def submit(self, task: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        import asyncio

        if self._client.status != "running":
            raise CbirError("the connection to the scheduler is lost")
        remote = self._client.submit(task, *args, pure=False, **self._placement, **kwargs)
        return asyncio.run_coroutine_threadsafe(self._outcome(remote), self._client.loop.asyncio_loop)

    async def _outcome(self, remote: Any) -> Any:
        from distributed import KilledWorker

        try:
            return await remote
        except Exception as error:
            if remote.status == "error" and not isinstance(error, KilledWorker):
                raise  # The task's own error.
            raise CbirError(f"the cluster lost a task: {error}") from error


@contextlib.contextmanager
def cluster(address: str) -> Iterator[Workers]:
    """Run tasks on the workers of a Dask scheduler, which see the same paths as this machine."""
    distributed = import_extra("distributed", "dask", "A scheduler")
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise CbirError(f"cannot reach the scheduler at {address}: {error}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=30)
        except TimeoutError as error:
            raise CbirError(f"the scheduler at {address} has no workers") from error
        try:
            client.run(_reuse_memory)
        except ImportError as error:
            raise CbirError(f"every worker at {address} needs etree-cbir installed: {error}") from error
        n_threads = client.nthreads()
        homes = (_Remote(client, workers=[name], allow_other_workers=True) for name in sorted(n_threads))
        yield Workers(_Remote(client), sum(n_threads.values()), tuple(homes))
