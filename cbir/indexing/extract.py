"""The task that turns a run of files into a segment on disk. It runs on any worker."""

import itertools
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

import numpy as np

from cbir.errors import CbirError, ImageError, MissingExtraError
from cbir.features.base import Feature, extract_raws
from cbir.images.files import Stamp, content_hash, open_regular
from cbir.images.fingerprint import NO_PIXELS, Fingerprint, pixel_hash
from cbir.images.load import NotAnImageError, Picture, load_file
from cbir.images.quality import Quality, measure
from cbir.images.suffixes import KNOWN_SUFFIXES, suffix_of
from cbir.images.video import key_frames
from cbir.store.files import File, State
from cbir.store.manifest import Segment
from cbir.store.segments import Codec, SegmentReader, write_raws
from etree.jit import Array

_BATCH = 16  # Pictures that a feature sees at once.
_TASK_SECONDS = 10  # The most work that a kill can cost each worker.
_TASK_ROWS = 2048  # Bounds a task's memory, when videos give many rows.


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


class Recipe(NamedTuple):
    """What every new row must hold of one feature."""

    feature: Feature
    codec: Codec
    keeps_raws: bool
    can_encode: bool


@dataclass
class Job:
    """A file to read. If it only lacks a new feature, its old rows supply the others."""

    file: File
    segment: SegmentReader | None = None
    old_rows: dict[float | None, int] = field(default_factory=dict)  # By time.


@dataclass
class Outcome:
    """What became of one file."""

    file: File
    reason: str | None = None
    keywords: tuple[str, ...] = ()
    has_changed: bool = False  # Its content is not what the scan took it for, so nothing is recorded.


@dataclass
class Extracted:
    """A task's result: an outcome for each of the first jobs, and the rows that they gave."""

    outcomes: list[Outcome]
    segment: Segment | None
    owners: list[int]
    times: list[float | None]
    widths: dict[str, int]  # The length of each vector that no model decides.


@dataclass
class _Row:
    """One picture's arrays, by feature."""

    codes: dict[str, Array] = field(default_factory=dict)
    raws: dict[str, Array] = field(default_factory=dict)

    def lacks(self, recipe: Recipe) -> bool:
        name = recipe.feature.name
        return (recipe.keeps_raws and name not in self.raws) or (recipe.can_encode and name not in self.codes)


def _pictures(opened: IO[bytes], file: File, control: Control) -> Iterator[Picture]:
    if file.is_video:
        return key_frames(opened, file.name, control.keep_going)
    return iter([load_file(opened, file.name)])


def _read_whole(outcome: Outcome, control: Control) -> Iterator[Picture]:
    """Yield a file's pictures, and then describe it in `outcome`."""
    file, pixels = outcome.file, NO_PIXELS
    with open_regular(file.path) as opened:
        stamp = Stamp.of(os.fstat(opened.fileno()))
        for picture in _pictures(opened, file, control):
            pixels = pixel_hash(picture, pixels)
            yield picture
        content = content_hash(opened)
        is_steady = Stamp.of(os.fstat(opened.fileno())).agrees_with(stamp)
    if not is_steady or (file.fingerprint.is_known and content != file.fingerprint.content):
        outcome.has_changed = True
        return
    outcome.keywords = picture.keywords
    outcome.file = file._replace(
        state=State.INDEXED,
        fingerprint=Fingerprint(content, pixels),
        size=picture.size,
        region=picture.region,
        taken=picture.taken,
        has_more_frames=picture.has_more_frames,
        surveyed=True,
        quality=Quality() if file.is_video else measure(picture),
    )


def read(outcome: Outcome, control: Control) -> Iterator[Picture]:
    """Yield a file's pictures, and note in `outcome` what it is or why it is skipped."""
    try:
        yield from _read_whole(outcome, control)
        return
    except OSError as error:
        state, outcome.reason = State.BLOCKED, str(error.strerror or error)
    except MissingExtraError as error:
        state, outcome.reason = State.BLOCKED, str(error)
    except ImageError as error:
        if isinstance(error, NotAnImageError) and suffix_of(outcome.file.path) not in KNOWN_SUFFIXES:
            state = State.IGNORED
        else:
            state, outcome.reason = State.SKIPPED, str(error)
    outcome.file = outcome.file._replace(state=state)


def _complete(recipes: Sequence[Recipe], pictures: Sequence[Picture], rows: Sequence[_Row]) -> None:
    """Add to each picture's row the features that it lacks."""
    for recipe in recipes:
        feature, lacking = recipe.feature, [at for at, row in enumerate(rows) if row.lacks(recipe)]
        if not lacking:
            continue
        raws = extract_raws(feature, [pictures[at] for at in lacking])
        if recipe.keeps_raws:
            for at, raw in zip(lacking, raws, strict=True):
                rows[at].raws[feature.name] = raw
        if recipe.can_encode:
            for at, code in zip(lacking, feature.encode(raws, recipe.codec.model), strict=True):
                rows[at].codes[feature.name] = code


def _old_rows(jobs: Sequence[Job], recipes: Sequence[Recipe]) -> dict[tuple[int, float | None], _Row]:
    """Fetch what is stored of the jobs' pictures, by file id and time."""
    rows: dict[tuple[int, float | None], _Row] = defaultdict(_Row)
    wanted: dict[SegmentReader, dict[int, _Row]] = defaultdict(dict)
    for job in jobs:
        if job.segment:
            wanted[job.segment] |= {row: rows[job.file.id, moment] for moment, row in job.old_rows.items()}
    for (segment, targets), recipe in itertools.product(wanted.items(), recipes):
        name, numbers = recipe.feature.name, np.array(list(targets))
        if segment.has_codes(name):
            for row, code in zip(targets.values(), segment.block(name).codes(numbers), strict=True):
                row.codes[name] = code
        if recipe.keeps_raws and segment.has_raws(name):
            for row, raw in zip(targets.values(), segment.raws(name, numbers, verify=False), strict=True):
                row.raws[name] = raw
    return rows


def _write(recipes: Sequence[Recipe], rows: Sequence[_Row]) -> Segment:
    segment = Segment(len(rows))
    for recipe in recipes:
        name = recipe.feature.name
        try:
            if recipe.keeps_raws:
                segment.raws[name] = write_raws(recipe.codec.folder, [row.raws[name] for row in rows])
            if recipe.can_encode:
                segment.codes[name] = recipe.codec.write([row.codes[name] for row in rows])
        except (TypeError, ValueError) as error:
            raise CbirError(f"the arrays of the feature {name!r} cannot be stored: {error}") from error
    return segment


def extract_segment(recipes: Sequence[Recipe], jobs: Sequence[Job], control: Control) -> Extracted:
    """Work through jobs for some seconds, or until stopped, and write what they gave."""
    deadline = time.monotonic() + _TASK_SECONDS
    old = _old_rows(jobs, recipes)
    outcomes: list[Outcome] = []
    rows: dict[tuple[int, float | None], _Row] = {}

    def all_pictures() -> Iterator[tuple[int, Picture]]:
        for job in jobs:
            has_enough = time.monotonic() > deadline or len(rows) > _TASK_ROWS
            if control.stop.is_set() or (outcomes and has_enough):
                return
            control.started.add(job.file.id)
            outcome = Outcome(job.file)
            try:
                yield from ((job.file.id, picture) for picture in read(outcome, control))
            except StoppedError:
                return
            outcomes.append(outcome)

    stream = all_pictures()
    while batch := list(itertools.islice(stream, _BATCH)):
        keys = [(file_id, picture.time) for file_id, picture in batch]
        rows |= {key: old[key] for key in keys}
        _complete(recipes, [picture for _, picture in batch], [rows[key] for key in keys])

    # A file can fail after it has given some pictures.
    whole = {one.file.id for one in outcomes if one.file.state is State.INDEXED and not one.has_changed}
    rows = {key: row for key, row in rows.items() if key[0] in whole}
    if not rows:
        return Extracted(outcomes, None, [], [], {})
    first = next(iter(rows.values()))
    plain = (recipe.feature for recipe in recipes if not recipe.feature.fits)
    return Extracted(
        outcomes,
        _write(recipes, list(rows.values())),
        owners=[file_id for file_id, _ in rows],
        times=[moment for _, moment in rows],
        widths={feature.name: len(first.codes[feature.name]) for feature in plain},
    )
