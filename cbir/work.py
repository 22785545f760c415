"""Running tasks on workers, and reporting their progress."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from cbir.errors import checking_arguments
from etree.jit import Array
from etree.threads import serial_blas, thread_count

Result = TypeVar("Result")
Progress = Callable[[str, int, int], None]  # (stage, done, total)
log = logging.getLogger("cbir")  # For what a user should know, and is no result.


def no_progress(stage: str, done: int, total: int) -> None:
    """Report nothing."""


def jobs_count(n_jobs: int | None) -> int:
    """Resolve the user's number of threads; None means every core."""
    with checking_arguments():
        return thread_count(n_jobs)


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
