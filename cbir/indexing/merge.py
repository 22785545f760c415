"""Merging small segments, and reclaiming dead rows."""

import itertools
from collections import defaultdict

import numpy as np

from cbir.store.columns import codec_of
from cbir.store.manifest import Segment
from cbir.store.segments import Codec, SegmentReader, write_raws
from cbir.store.writer import Writer
from cbir.work import Progress, Workers
from etree.jit import Array
from etree.threads import deferred_interrupt

MAX_SEGMENT_ROWS = 65_536  # Merging their keypoints takes up to a gigabyte.
_SIZE_RATIO = 4
_TINY = 128  # Rewriting so few rows costs less than opening another segment.
_MOST_DEAD = 0.25
_MOST_WAITING = 16  # Small segments that may pile up during a run.

Contents = tuple[frozenset[str], frozenset[str]]  # The features of which a segment has codes, and raws.
Parts = list[tuple[SegmentReader, Array]]  # Segments, each with the rows to keep.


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


def contents_of(segment: Segment) -> Contents:
    """Return what two segments must share to be merged."""
    return frozenset(segment.codes), frozenset(segment.raws)


def _merge_codes(name: str, parts: Parts, codec: Codec) -> str:
    return codec.write([code for segment, rows in parts for code in segment.verified_codes(name, rows)])


def _merge_raws(name: str, parts: Parts, codec: Codec) -> str:
    return write_raws(codec.folder, [raw for segment, rows in parts for raw in segment.raws(name, rows)])


def _merged(writer: Writer, like: Segment, parts: Parts, workers: Workers) -> Segment:
    codecs = {name: codec_of(writer.folder, state) for name, state in writer.manifest.features.items()}
    raws = {name: workers.submit(_merge_raws, name, parts, codecs[name]) for name in like.raws}
    codes = {name: workers.submit(_merge_codes, name, parts, codecs[name]) for name in like.codes}
    return Segment(
        sum(len(rows) for _, rows in parts),
        {name: task.result() for name, task in codes.items()},
        {name: task.result() for name, task in raws.items()},
    )


def _merge(writer: Writer, numbers: list[int], workers: Workers) -> None:
    segments, catalogue = writer.segments(), writer.catalogue
    rows = np.flatnonzero(segments.rows_of(numbers) & catalogue.living_rows())
    if len(rows):
        parts = [(segments[number], kept) for number, _, kept in segments.split(rows)]
        merged = _merged(writer, writer.manifest.segments[numbers[0]], parts, workers)
        writer.add_segment(merged, catalogue.owners[rows], catalogue.times(rows))
    writer.drop_segments(numbers)
    writer.commit()


def set_apart(writer: Writer, chosen: Array, without: set[str], workers: Workers) -> None:
    """Move the masked rows to segments that lack some features, and drop the segments that this empties."""
    catalogue, readers = writer.catalogue, writer.segments()
    for number, _, local in list(readers.split(np.flatnonzero(chosen))):
        segment, rows = writer.manifest.segments[number], local + readers.span(number).start
        if without & segment.codes.keys():
            like = Segment(
                0, {name: file for name, file in segment.codes.items() if name not in without}, segment.raws
            )
            apart, owners = _merged(writer, like, [(readers[number], local)], workers), catalogue.owners[rows]
            with deferred_interrupt():
                catalogue.release_rows(np.unique(owners))
                writer.add_segment(apart, owners, catalogue.times(rows))
    living = writer.segments().counts(catalogue.living_rows())
    writer.drop_segments([number for number, count in enumerate(living) if not count])


def _next_merge(writer: Writer, only: Contents | None) -> list[int]:
    living = dict(enumerate(writer.segments().counts(writer.catalogue.living_rows())))
    if empty := [number for number, count in living.items() if not count]:
        return empty
    alike: dict[Contents, dict[int, int]] = defaultdict(dict)
    for number, segment in enumerate(writer.manifest.segments):
        if only in (None, contents_of(segment)) and not segment.next_codes:
            alike[contents_of(segment)][number] = segment.size
    plans = (plan_merge(sizes, living, at_end=only is None) for sizes in alike.values())
    outdated = (
        [number]
        for sizes in alike.values()
        for number in sizes
        if writer.manifest.segments[number].is_outdated
    )
    return next(filter(None, itertools.chain(plans, outdated)), [])


def merge_segments(
    writer: Writer, workers: Workers, progress: Progress, only: Contents | None = None
) -> None:
    """Merge for as long as it pays, committing each step.

    Midway through a run, `only` gives the contents of new segments: tasks may be reading the others.
    """
    done = 0
    while numbers := _next_merge(writer, only):
        progress("Merging", done, done + 1)
        _merge(writer, sorted(numbers), workers)
        done += 1
        progress("Merging", done, done)
