"""The coordinator: it hands files to workers, and commits the segments that they write."""

import concurrent.futures
import contextlib
import itertools
import math
from collections import deque
from concurrent.futures import Future

import numpy as np

from cbir.features.base import Feature
from cbir.indexing.extract import Control, Extracted, Job, Recipe, extract_segment
from cbir.indexing.generation import is_due, renew
from cbir.indexing.merge import merge_segments
from cbir.store.catalogue import State
from cbir.store.labels import MAX_LABEL_LENGTH, clean_labels
from cbir.store.shelf import read_data
from cbir.store.writer import Writer
from cbir.work import Progress, Workers
from etree.jit import Array
from etree.threads import deferred_interrupt

_FEWEST_FILES, _MOST_FILES = 16, 256  # In one task.
_GRACE_SECONDS = 0.8


def _recipe(writer: Writer) -> Recipe:
    manifest = writer.manifest
    return Recipe(writer.folder, list(writer.features.values()), dict(manifest.models), list(manifest.frozen))


def _lacking_segments(writer: Writer) -> Array:
    keys = _recipe(writer).all_keys()
    return np.array([not keys <= segment.files.keys() for segment in writer.manifest.segments], bool)


def lacking_rows(writer: Writer) -> Array:
    """Mask the present rows that lack a feature."""
    return np.repeat(_lacking_segments(writer), np.diff(writer.starts)) & writer.catalogue.present_rows()


def _unfinished(writer: Writer, file_ids: Array) -> Array:
    """Return those of the files that have not been read, or whose rows lack a feature."""
    catalogue = writer.catalogue
    unread = np.isin(catalogue.files["state"][catalogue.positions(file_ids)], [State.PENDING, State.BLOCKED])
    lacking = np.isin(file_ids, catalogue.owners[lacking_rows(writer)])
    if lacking.any():  # Their other codes will be copied, and damage must not be.
        for segment in itertools.compress(writer.manifest.segments, _lacking_segments(writer)):
            for name in segment.files.values():
                read_data(writer.folder, name, verify=True)
    return np.sort(file_ids[unread | lacking])


class Pipeline:
    """One run of extraction, fitting and merging."""

    def __init__(self, writer: Writer, workers: Workers, n_jobs: int, progress: Progress) -> None:
        self._writer, self._workers, self._n_jobs, self._progress = writer, workers, n_jobs, progress
        self._control = Control()
        self._queue: deque[int] = deque()
        self._running: dict[Future[Extracted], list[int]] = {}
        self._unsaved = False

    def run(self, file_ids: Array) -> None:
        """Extract what these scanned files need, and tidy up. On Ctrl-C, keep what is done."""
        # In random order, the first files make a fair sample for the vocabularies.
        self._queue.extend(np.random.default_rng(0).permutation(_unfinished(self._writer, file_ids)).tolist())
        try:
            self._fit(at_end=False)
            self._extract()
            self._save()
            self._fit(at_end=True)
            merge_segments(self._writer, self._workers, self._progress)
        except KeyboardInterrupt:
            self._control.stop.set()
            with contextlib.suppress(Exception):  # The interrupt is what the caller must see.
                self._collect(_GRACE_SECONDS, concurrent.futures.ALL_COMPLETED)
                self._save()
            raise
        finally:
            self._control.stop.set()

    def _save(self) -> None:
        if self._unsaved:
            self._writer.commit()
            self._unsaved = False

    def _due(self, at_end: bool) -> list[Feature]:
        return [
            feature for feature in self._writer.features.values() if is_due(self._writer, feature, at_end)
        ]

    def _fit(self, at_end: bool) -> None:
        for feature in self._due(at_end):
            renew(self._writer, feature, self._workers, self._n_jobs, self._control, self._progress)

    def _extract(self) -> None:
        total, pausing = len(self._queue), False
        while self._queue or self._running:
            if pausing and not self._running:
                self._save()
                self._fit(at_end=False)
                pausing = False
            while self._queue and not pausing and len(self._running) < self._workers.capacity:
                self._submit()
            if self._collect(0.1, concurrent.futures.FIRST_COMPLETED):
                self._writer.checkpoint()
                pausing = bool(self._queue and self._due(at_end=False))
                merge_segments(self._writer, self._workers, self._progress, _recipe(self._writer).all_keys())
            waiting = sum(
                file_id not in self._control.started for ids in self._running.values() for file_id in ids
            )
            self._progress("Indexing", total - len(self._queue) - waiting, total)

    def _submit(self) -> None:
        # Tasks shrink towards the end, so that all workers finish together.
        count = min(max(len(self._queue) // (2 * self._workers.capacity), _FEWEST_FILES), _MOST_FILES)
        count = min(count, math.ceil(len(self._queue) / (self._workers.capacity - len(self._running))))
        ids = [self._queue.popleft() for _ in range(count)]
        task = self._workers.submit(extract_segment, _recipe(self._writer), self._jobs(ids), self._control)
        self._running[task] = ids

    def _jobs(self, ids: list[int]) -> list[Job]:
        writer, catalogue = self._writer, self._writer.catalogue
        positions = catalogue.positions(np.array(ids))
        jobs = {
            file_id: Job(file_id, catalogue.paths[at]) for file_id, at in zip(ids, positions, strict=True)
        }
        unchanged = np.array(ids)[catalogue.files["state"][positions] == State.INDEXED]
        rows, starts = np.flatnonzero(np.isin(catalogue.owners, unchanged)), writer.starts
        numbers = np.searchsorted(starts, rows, side="right") - 1
        shelves = {number: writer.shelf(number) for number in set(numbers.tolist())}
        for row, number in zip(rows.tolist(), numbers.tolist(), strict=True):
            job = jobs[catalogue.owners[row]]
            job.shelf, job.old_rows[catalogue.time(row)] = shelves[number], row - starts[number]
        return list(jobs.values())

    def _collect(self, timeout: float, return_when: str) -> bool:
        done = concurrent.futures.wait(self._running, timeout, return_when).done
        for task in done:
            with deferred_interrupt():
                ids, result = self._running.pop(task), task.result()
                self._queue.extendleft(ids[len(result.outcomes) :])
                self._record(result)
        return bool(done)

    def _record(self, result: Extracted) -> None:
        catalogue, outcomes = self._writer.catalogue, result.outcomes
        ids = np.array([outcome.file_id for outcome in outcomes], np.int64)
        positions = catalogue.positions(ids)
        catalogue.release_rows(ids)
        for at, outcome in zip(positions, outcomes, strict=True):
            catalogue.files["state"][at] = outcome.state
            if outcome.state == State.INDEXED:  # Otherwise the old hash can still trace a move.
                if outcome.keywords or catalogue.files["hash"][at].any():
                    short = (word for word in outcome.keywords if len(word) <= MAX_LABEL_LENGTH)
                    self._writer.keywords[outcome.file_id] = clean_labels(short)
                for column in ("hash", "size", "region"):
                    catalogue.files[column][at] = getattr(outcome, column)
            catalogue.reasons.pop(outcome.file_id, None)
            if outcome.state in (State.SKIPPED, State.BLOCKED):
                catalogue.reasons[outcome.file_id] = outcome.reason
        if result.segment:
            self._writer.add_segment(result.segment, result.owners, result.times)
        self._unsaved = True
