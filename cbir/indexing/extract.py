"""The task that turns a run of files into a segment on disk. It runs on any worker."""

import itertools
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from cbir.errors import ImageError, MissingExtraError
from cbir.features.base import Feature, extract_raws
from cbir.images.load import Box, NotAnImageError, Picture, load_file
from cbir.images.video import key_frames
from cbir.images.walk import KNOWN_SUFFIXES, UNSUPPORTED_SUFFIXES, VIDEO_SUFFIXES, suffix_of
from cbir.store.catalogue import Hash, State, content_hash
from cbir.store.manifest import RAW, Segment
from cbir.store.shelf import Shelf, read_model, write_block
from etree.arrayfile import Arrays
from etree.jit import Array

_BATCH = 16
_TASK_SECONDS = 10
_TASK_ROWS = 2048

Codes = dict[str, Array]  # One row's arrays, by the key of the file that each goes into.


class StoppedError(Exception):
    """The user has asked to stop."""


class Control:
    """Lets the coordinator stop and watch tasks on its own threads. A copy elsewhere is inert."""

    def __init__(self) -> None:
        self.stop = threading.Event()
        self.started: set[int] = set()  # The ids of the files that tasks have taken up.

    def keep_going(self) -> None:
        """Raise StoppedError once the coordinator has asked to stop."""
        if self.stop.is_set():
            raise StoppedError

    def __reduce__(self) -> tuple[Any, ...]:
        return Control, ()


@dataclass(frozen=True)
class Recipe:
    """What every new segment must hold."""

    folder: Path
    features: list[Feature]
    models: dict[str, str]
    frozen: list[str]

    def keys(self, feature: Feature) -> list[str]:
        """Return the keys of a feature's files: raw until it is frozen, codes once it is fitted."""
        raw = [feature.name + RAW] if feature.fits and feature.name not in self.frozen else []
        return raw + ([feature.name] if not feature.fits or feature.name in self.models else [])

    def model(self, key: str) -> Arrays:
        """Return the model behind a key's codes; empty if there is none."""
        return read_model(self.folder, self.models.get(key))

    def all_keys(self) -> set[str]:
        """Return the keys of a whole segment."""
        return {key for feature in self.features for key in self.keys(feature)}


@dataclass
class Job:
    """A file to read. If it only lacks a new feature, its old rows supply the others."""

    file_id: int
    path: bytes
    shelf: Shelf | None = None
    old_rows: dict[float | None, int] = field(default_factory=dict)  # By time.


@dataclass
class Outcome:
    """What became of one file."""

    file_id: int
    state: State = State.INDEXED
    reason: str = ""
    hash: Hash = (0, 0)
    size: tuple[int, int] = (0, 0)
    region: Box = (0, 0, 0, 0)
    keywords: tuple[str, ...] = ()


@dataclass
class Extracted:
    """A task's result: an outcome for each of the first jobs, and the rows that they gave."""

    outcomes: list[Outcome]
    segment: Segment | None
    owners: Array
    times: Array


class _Row(NamedTuple):
    outcome: Outcome  # Of its file.
    time: float | None
    codes: Codes


def _pictures(file: IO[bytes], path: bytes, control: Control) -> Iterator[Picture]:
    suffix = suffix_of(path)
    if suffix in UNSUPPORTED_SUFFIXES:
        raise ImageError(f"{suffix.decode().upper()} files are not supported; export them as JPEG or TIFF")
    if suffix in VIDEO_SUFFIXES:
        return key_frames(file, os.fsdecode(path), control.keep_going)
    return iter([load_file(file, os.fsdecode(path))])


def _read(job: Job, outcome: Outcome, control: Control) -> Iterator[Picture]:
    """Yield a file's pictures, and note in `outcome` what it is or why it is skipped."""
    try:
        with open(job.path, "rb") as file:
            for picture in _pictures(file, job.path, control):
                outcome.size = picture.size
                outcome.region = picture.region
                outcome.keywords = picture.keywords
                yield picture
            outcome.hash = content_hash(file)
    except OSError as error:
        outcome.state, outcome.reason = State.BLOCKED, str(error.strerror or error)
    except MissingExtraError as error:
        outcome.state, outcome.reason = State.BLOCKED, str(error)
    except ImageError as error:
        unclaimed = isinstance(error, NotAnImageError) and suffix_of(job.path) not in KNOWN_SUFFIXES
        outcome.state, outcome.reason = State.IGNORED if unclaimed else State.SKIPPED, str(error)


def _complete(recipe: Recipe, pictures: Sequence[Picture], rows: Sequence[Codes]) -> None:
    """Add to each picture's row the features that it lacks."""
    for feature in recipe.features:
        keys = recipe.keys(feature)
        lacking = [at for at, row in enumerate(rows) if not all(key in row for key in keys)]
        if not lacking:
            continue
        raws = extract_raws(feature, [pictures[at] for at in lacking])
        for key in keys:
            codes = raws if key.endswith(RAW) else feature.encode(raws, recipe.model(key))
            for at, code in zip(lacking, codes, strict=True):
                rows[at][key] = code


def _old_codes(jobs: Sequence[Job], keys: set[str]) -> dict[tuple[int, float | None], Codes]:
    wanted: dict[Shelf, list[tuple[tuple[int, float | None], int]]] = defaultdict(list)
    for job in jobs:
        if job.shelf:
            wanted[job.shelf] += [((job.file_id, moment), row) for moment, row in job.old_rows.items()]
    codes: dict[tuple[int, float | None], Codes] = defaultdict(dict)
    for shelf, entries in wanted.items():
        for key in filter(shelf.__contains__, keys):
            found = shelf[key].codes(np.array([row for _, row in entries]))
            for (item, _), code in zip(entries, found, strict=True):
                codes[item][key] = code
    return codes


def _write(recipe: Recipe, rows: Sequence[Codes]) -> Segment:
    files = {
        key: write_block(recipe.folder, key, feature.block, [row[key] for row in rows], recipe.model(key))
        for feature in recipe.features
        for key in recipe.keys(feature)
    }
    return Segment(len(rows), files)


def extract_segment(recipe: Recipe, jobs: Sequence[Job], control: Control) -> Extracted:
    """Work through jobs for some seconds, or until stopped, and write what they gave."""
    deadline = time.monotonic() + _TASK_SECONDS
    old = _old_codes(jobs, recipe.all_keys())
    outcomes: list[Outcome] = []
    rows: list[_Row] = []

    def all_pictures() -> Iterator[tuple[Outcome, Picture]]:
        for job in jobs:
            has_enough = time.monotonic() > deadline or len(rows) > _TASK_ROWS
            if control.stop.is_set() or (outcomes and has_enough):
                return
            control.started.add(job.file_id)
            outcomes.append(Outcome(job.file_id))
            try:
                yield from ((outcomes[-1], picture) for picture in _read(job, outcomes[-1], control))
            except StoppedError:
                outcomes.pop().state = State.PENDING

    stream = all_pictures()
    while batch := list(itertools.islice(stream, _BATCH)):
        added = [
            _Row(outcome, picture.time, old.get((outcome.file_id, picture.time), {}))
            for outcome, picture in batch
        ]
        _complete(recipe, [picture for _, picture in batch], [row.codes for row in added])
        rows += added

    whole = [row for row in rows if row.outcome.state == State.INDEXED]  # A video can fail midway.
    owners = np.array([row.outcome.file_id for row in whole], np.int64)
    times = np.array([row.time for row in whole], np.float64)
    return Extracted(outcomes, _write(recipe, [row.codes for row in whole]) if whole else None, owners, times)
