"""The coordinator: it hands files to workers, and commits the segments that they write."""

import concurrent.futures
import contextlib
import math
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future

import numpy as np

from cbir.errors import CbirError
from cbir.indexing.extract import Control, Extracted, Job, Outcome, Recipe, extract_segment
from cbir.indexing.generation import drop_needless_raws, fit_first, is_due
from cbir.indexing.merge import Contents, contents_of, merge_segments
from cbir.indexing.renewal import Renewal
from cbir.indexing.staleness import outgrown, stale
from cbir.store.columns import codec_of
from cbir.store.files import State
from cbir.store.labels import clean_keywords
from cbir.store.writer import Writer
from cbir.work import Progress, Workers
from etree.jit import Array
from etree.threads import deferred_interrupt

_FEWEST_FILES, _MOST_FILES = 16, 256  # In one task.
_GRACE_SECONDS = 0.8  # After Ctrl-C, for tasks to write what they have.
_POLL_SECONDS = 0.1


def _full_contents(writer: Writer) -> Contents:
    states = writer.manifest.features.items()
    encoded = frozenset(name for name, state in states if state.can_encode)
    return encoded, frozenset(name for name, state in states if state.keeps_raws)


def _incomplete_segments(writer: Writer) -> list[int]:
    codes, raws = _full_contents(writer)
    contents = enumerate(map(contents_of, writer.manifest.segments))
    return [number for number, (has_codes, has_raws) in contents if codes - has_codes or raws - has_raws]


def lacking_a_feature(writer: Writer) -> Array:
    """Return the ids of the present files that were read before a feature was added."""
    if not (numbers := _incomplete_segments(writer)):
        return np.zeros(0, np.int64)
    owners = writer.catalogue.owners[writer.segments().rows_of(numbers)]
    return np.intersect1d(owners, writer.catalogue.ids(missing=False))


def unfinished(writer: Writer, among: Array) -> Array:
    """Return those of some files that have not been read, or that lack a feature."""
    unread = writer.catalogue.ids(State.PENDING, State.BLOCKED, missing=False)
    wanting = np.union1d(unread, lacking_a_feature(writer))
    return wanting[np.isin(wanting, among)]


class Pipeline:
    """Extraction, fitting and merging, within one update."""

    def __init__(self, writer: Writer, workers: Workers, n_jobs: int, progress: Progress) -> None:
        self._writer, self._workers, self._n_jobs, self._progress = writer, workers, n_jobs, progress
        self._columns = writer.snapshot().columns  # For their extractors, which do not change.
        self._control = Control()
        self._queue: deque[int] = deque()
        self._running: dict[Future[Extracted], list[int]] = {}
        self._unsaved = False
        self._widths: dict[str, int] = {}
        self.keywords: dict[int, list[str]] = {}  # Of the files that have been read and have any.
        self.changed: list[int] = []  # Files whose content was not what the scan took it for.

    def check_extractors(self) -> None:
        """Refuse to begin if some feature cannot make codes that fit the stored ones."""
        self._recipes()

    def _recipes(self) -> list[Recipe]:
        folder = self._writer.folder
        return [
            Recipe(self._columns[name].extractor, codec_of(folder, state), state.keeps_raws, state.can_encode)
            for name, state in self._writer.manifest.features.items()
        ]

    @contextlib.contextmanager
    def stoppable(self) -> Iterator[None]:
        """Stop the tasks when the block ends. On Ctrl-C, keep what they have done."""
        try:
            yield
        except KeyboardInterrupt:
            self._control.stop.set()
            with contextlib.suppress(Exception):  # The interrupt is what the caller must see.
                self._collect(_GRACE_SECONDS, concurrent.futures.ALL_COMPLETED)
                if self._unsaved:
                    self._writer.commit()
            raise
        finally:
            self._control.stop.set()

    def extract(self, file_ids: Array) -> None:
        """Read files. What the last of them gave is left for the caller to commit."""
        self.changed = []
        if not len(file_ids):
            return
        segments = self._writer.segments()
        if len(lacking_a_feature(self._writer)):  # Their other codes will be copied, and damage must not be.
            for number in _incomplete_segments(self._writer):
                segments[number].verify()
        # In random order, the first files make a fair sample for the vocabularies.
        self._queue.extend(np.random.default_rng(0).permutation(file_ids).tolist())
        must_fit = True  # An earlier run may have been stopped while fitting.
        while self._queue or self._running:
            if must_fit and not self._running:
                self._fit(at_end=False)
                must_fit = False
            while self._queue and not must_fit and len(self._running) < self._workers.capacity:
                self._submit()
            if self._collect(_POLL_SECONDS, concurrent.futures.FIRST_COMPLETED) and (
                self._queue or self._running
            ):
                self._writer.checkpoint()
                must_fit = bool(self._queue and self._due(at_end=False))
                merge_segments(self._writer, self._workers, self._progress, _full_contents(self._writer))
            handed_out = (file_id for ids in self._running.values() for file_id in ids)
            waiting = len(self._queue) + sum(file_id not in self._control.started for file_id in handed_out)
            self._progress("Indexing", len(file_ids) - waiting, len(file_ids))

    def finish(self) -> None:
        """Fit the models that are due, and merge."""
        self._fit(at_end=True)
        drop_needless_raws(self._writer)
        self._renew(stale(self._writer.snapshot()))
        merge_segments(self._writer, self._workers, self._progress)

    def prepare_for_growth(self) -> None:
        """Renew the models that the unread files will outgrow, so that those are read only once."""
        self._renew(outgrown(self._writer.snapshot()))

    def _renew(self, names: list[str]) -> None:
        states = self._writer.manifest.features.items()
        begun = [name for name, state in states if state.model and state.next_model]
        if features := [self._columns[name].extractor for name in dict.fromkeys(names + begun)]:
            Renewal(self._writer, features, self._workers, self._n_jobs, self._control, self._progress).run()

    def _due(self, at_end: bool) -> list[str]:
        return [name for name in self._columns if is_due(self._writer, name, at_end)]

    def _fit(self, at_end: bool) -> None:
        if features := [self._columns[name].extractor for name in self._due(at_end)]:
            self._writer.checkpoint()
            fit_first(self._writer, features, self._workers, self._n_jobs, self._control, self._progress)

    def _submit(self) -> None:
        # Tasks shrink towards the end, so that all workers finish together.
        count = min(max(len(self._queue) // (2 * self._workers.capacity), _FEWEST_FILES), _MOST_FILES)
        count = min(count, math.ceil(len(self._queue) / (self._workers.capacity - len(self._running))))
        ids = [self._queue.popleft() for _ in range(count)]
        task = self._workers.submit(extract_segment, self._recipes(), self._jobs(ids), self._control)
        self._running[task] = ids

    def _jobs(self, ids: list[int]) -> list[Job]:
        catalogue, segments = self._writer.catalogue, self._writer.segments()
        jobs = {file.id: Job(file) for file in catalogue.files(ids)}
        indexed = [file_id for file_id, job in jobs.items() if job.file.state is State.INDEXED]
        rows = np.flatnonzero(catalogue.rows_of(indexed))
        for number, places, local in segments.split(rows):
            for row, in_segment in zip(rows[places].tolist(), local.tolist(), strict=True):
                job = jobs[catalogue.owners[row]]
                job.segment, job.old_rows[catalogue.time(row)] = segments[number], in_segment
        return list(jobs.values())

    def _collect(self, timeout: float, return_when: str) -> bool:
        done = concurrent.futures.wait(self._running, timeout, return_when).done
        for task in done:
            with deferred_interrupt():
                ids, result = self._running.pop(task), task.result()
                self._queue.extendleft(ids[len(result.outcomes) :])
                self._check_widths(result.widths)
                self._record(result.outcomes)
                if result.segment:
                    self._writer.add_segment(result.segment, result.owners, result.times)
                self._unsaved = True
        return bool(done)

    def _check_widths(self, widths: dict[str, int]) -> None:
        """Refuse vectors that cannot be compared with the stored ones, whatever the settings say."""
        for name, width in widths.items():
            if name not in self._widths:
                stored = (one.block(name).width for one in self._writer.segments() if one.has_codes(name))
                self._widths[name] = next(stored, width)
            if width != self._widths[name]:
                raise CbirError(
                    f"the feature {name!r} gave {width} numbers where the index has {self._widths[name]}; "
                    "after changing a feature, run `cbir rebuild`"
                )

    def _record(self, outcomes: list[Outcome]) -> None:
        catalogue = self._writer.catalogue
        # The time no longer fits, so the next scan looks at the content.
        changed = [one.file for one in outcomes if one.has_changed]
        catalogue.put(
            [file._replace(missing=True, stamp=file.stamp._replace(modified=0)) for file in changed]
        )
        self.changed += [file.id for file in changed]
        read = [one for one in outcomes if not one.has_changed]
        catalogue.release_rows([one.file.id for one in read])
        catalogue.put([one.file for one in read])
        for outcome in read:
            catalogue.set_reason(outcome.file.id, outcome.reason)
            if outcome.keywords:
                keywords = clean_keywords(outcome.keywords)
                self.keywords[outcome.file.id] = self._writer.keywords[outcome.file.id] = keywords
