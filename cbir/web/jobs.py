"""Work that can take minutes, and so runs in the background while the page asks how far it has come."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic

from cbir.collection import Collection
from cbir.retrieval.filters import Filters
from cbir.work import Result


class _SupersededError(Exception):
    """Another job has taken this one's place."""


@dataclass
class Status:
    """How far a job has come."""

    revision: str
    stage: str = "Starting"
    done: int = 0
    total: int = 1
    error: str | None = None


@dataclass
class Job(Generic[Result]):
    """One run, on one state of the index."""

    filters: Filters
    status: Status
    result: Result | None = None


class Jobs(Generic[Result]):
    """The latest run of one kind of work. Starting another stops it."""

    def __init__(self, collection: Collection, work: Callable[[Collection, Filters], Result]) -> None:
        self._collection, self._work, self._lock = collection, work, threading.Lock()
        self.latest: Job[Result] | None = None

    def follow(self, filters: Filters, is_stale: Callable[[Result], bool]) -> Job[Result]:
        """Return the job for these filters, and start it unless it is running or its result still holds."""
        revision = self._collection.info().revision
        with self._lock:
            job = self.latest
            if job and job.filters == filters:
                if job.status.error:  # It is reported once, and tried again at the next call.
                    self.latest = None
                    return job
                if job.result is None or (job.status.revision == revision and not is_stale(job.result)):
                    return job
            job = self.latest = Job(filters, Status(revision))
        threading.Thread(target=self._run, args=(job,), daemon=True).start()
        return job

    def _run(self, job: Job[Result]) -> None:
        def report(stage: str, done: int, total: int) -> None:
            if self.latest is not job:
                raise _SupersededError
            job.status.stage, job.status.done, job.status.total = stage, done, total

        try:
            job.result = self._work(self._collection.reporting_to(report), job.filters)
        except Exception as error:  # Nothing else would tell the page to stop waiting.
            job.status.error = str(error) or type(error).__name__
