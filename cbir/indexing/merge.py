"""Merging small segments, and reclaiming dead rows."""

from collections import defaultdict

import numpy as np

from cbir.features.base import Block
from cbir.features.postings import Postings
from cbir.store.catalogue import DEAD
from cbir.store.manifest import NEXT, Segment
from cbir.store.shelf import Shelf, read_model, write_block
from cbir.store.writer import Writer
from cbir.work import Progress, Workers
from etree.jit import Array

MAX_SEGMENT_ROWS = 16_384  # Bounds the memory of a merge; postings number rows in 16 bits.
_SIZE_RATIO = 4
_TINY = 128
_MOST_DEAD = 0.25
_MOST_WAITING = 16


def plan_merge(sizes: dict[int, int], living: dict[int, int], at_end: bool) -> list[int]:
    """Choose segments to merge, given the rows and the living rows of those that are alike.

    A segment joins smaller ones only once they add up to a quarter of it, so a row is rewritten
    a logarithmic number of times. Midway through a run, it pays to wait for many.
    """
    growing = sorted(
        (number for number in sizes if living[number] <= MAX_SEGMENT_ROWS // 2), key=living.__getitem__
    )
    chosen, total = 0, 0
    for count, number in enumerate(growing, 1):
        if total + living[number] > MAX_SEGMENT_ROWS:
            break
        if living[number] <= (max(_SIZE_RATIO * total, _TINY) if at_end else total / 2):
            chosen = count
        total += living[number]
    if chosen >= (2 if at_end else _MOST_WAITING):
        return growing[:chosen]
    return [number for number in sizes if at_end and living[number] < (1 - _MOST_DEAD) * sizes[number]][:1]


def _merge_block(key: str, parts: list[tuple[Shelf, Array]], block: type[Block], model: str | None) -> str:
    folder = parts[0][0].folder
    codes = [code for shelf, rows in parts for code in shelf.verified_codes(key, rows)]
    return write_block(folder, key, block, codes, read_model(folder, model))


def _merge(writer: Writer, numbers: list[int], workers: Workers) -> None:
    starts, catalogue = writer.starts, writer.catalogue
    living = {
        number: np.flatnonzero(catalogue.owners[starts[number] : starts[number + 1]] != DEAD)
        for number in numbers
    }
    rows = np.concatenate([starts[number] + kept for number, kept in living.items()])
    parts = [(writer.shelf(number), kept) for number, kept in living.items()]
    keys = list(writer.manifest.segments[numbers[0]].files) if len(rows) else []
    # Postings take about a gigabyte to merge, so only one kind of them is merged at a time.
    tasks, last_postings = {}, None
    for key in keys:
        block = writer.feature_of(key).block
        if block is Postings and last_postings:
            last_postings.result()
        tasks[key] = workers.submit(_merge_block, key, parts, block, writer.manifest.models.get(key))
        last_postings = tasks[key] if block is Postings else last_postings
    files = {key: task.result() for key, task in tasks.items()}
    owners, times = catalogue.owners[rows], catalogue.times[rows]
    writer.drop_segments(numbers)
    if len(rows):
        writer.add_segment(Segment(len(rows), files), owners, times)
    writer.commit()


def _next_merge(writer: Writer, only: set[str] | None) -> list[int]:
    alive = np.concatenate([[0], np.cumsum(writer.catalogue.owners != DEAD)])
    living = np.diff(alive[writer.starts]).tolist()
    if empty := [number for number, count in enumerate(living) if not count]:
        return empty
    alike: dict[frozenset[str], dict[int, int]] = defaultdict(dict)
    for number, segment in enumerate(writer.manifest.segments):
        if only in (None, set(segment.files)) and not any(key.endswith(NEXT) for key in segment.files):
            alike[frozenset(segment.files)][number] = segment.size
    plans = (plan_merge(sizes, dict(enumerate(living)), only is None) for sizes in alike.values())
    return next(filter(None, plans), [])


def merge_segments(
    writer: Writer, workers: Workers, progress: Progress, only: set[str] | None = None
) -> None:
    """Merge for as long as it pays, committing each step.

    Midway through a run, `only` gives the keys of new segments: tasks may be reading the others.
    """
    done = 0
    while numbers := _next_merge(writer, only):
        progress("Merging", done, done + 1)
        _merge(writer, sorted(numbers), workers)
        done += 1
        progress("Merging", done, done)
