"""Listing indexed pictures, and their thumbnails."""

import contextlib
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cbir.errors import GoneError, UsageError
from cbir.images.sheet import preview
from cbir.images.video import picture_at
from cbir.retrieval.filters import Filters
from cbir.retrieval.query import Target, check_unchanged, names_content, row_of
from cbir.retrieval.results import Hit, hits_of
from cbir.store.cache import Cache
from cbir.store.labels import Labels
from cbir.store.snapshot import Snapshot
from etree.jit import Array

ORDERS = ("shuffled", "newest")
MAX_THUMBNAIL_SIDE = 8192
_LARGEST_CACHED = 1024


@dataclass(frozen=True)
class Counts:
    """How many pictures pass some filters, and how many of their files carry each label, commonest first."""

    images: int
    labels: dict[str, int]


def allowed(snapshot: Snapshot, labels: Labels, unlabelled: bool, filters: Filters) -> Array:
    """Mask the rows to list."""
    allow = filters.mask(snapshot, labels)
    return allow & ~snapshot.rows_of(labels.labelled()) if unlabelled else allow


def browse(
    snapshot: Snapshot, labels: Labels, allow: Array, order: str, past: Target | None, page: slice
) -> list[Hit]:
    """Return a run of the allowed pictures. It is counted from after `past`, which need not be allowed."""
    if order not in ORDERS:
        raise UsageError(f"the order must be {' or '.join(ORDERS)}, not {order!r}")
    rows = snapshot.shuffled if order == "shuffled" else snapshot.newest_first
    if past is not None:
        rows = rows[np.argmax(rows == row_of(snapshot, past)) + 1 :]
    rows = rows[allow[rows]][page]
    return hits_of(snapshot, labels, rows, np.zeros(len(rows)))


def count(snapshot: Snapshot, labels: Labels, allow: Array) -> Counts:
    """Count the allowed pictures and their labels."""
    return Counts(int(np.count_nonzero(allow)), labels.counts(snapshot.catalogue.owners[allow]))


def folders(snapshot: Snapshot) -> dict[str, int]:
    """Count the pictures in each folder at any depth, from the one that holds them all down."""
    paths = snapshot.catalogue.paths(snapshot.catalogue.owners[snapshot.present])
    separator, totals = os.fsencode(os.sep), Counter[str]()
    own = Counter(path.rpartition(separator)[0] + separator for path in paths)
    for folder, number in own.items():
        deepest = Path(os.fsdecode(folder))
        totals.update(dict.fromkeys(map(os.fspath, (deepest, *deepest.parents)), number))
    above_all = sorted(folder for folder, number in totals.items() if number == len(paths))[:-1]
    return {folder: totals[folder] for folder in sorted(totals.keys() - set(above_all))}


def lookup(snapshot: Snapshot, labels: Labels, target: Target) -> Hit:
    """Describe one picture."""
    return hits_of(snapshot, labels, np.array([row_of(snapshot, target)]), np.ones(1))[0]


def lookup_many(snapshot: Snapshot, labels: Labels, targets: Sequence[Target]) -> list[Hit | None]:
    """Describe some pictures, with None for each that is not in the index."""
    rows = {}
    for number, target in enumerate(targets):
        with contextlib.suppress(UsageError):
            rows[number] = row_of(snapshot, target)
    hits = hits_of(snapshot, labels, np.array(list(rows.values()), np.int64), np.ones(len(rows)))
    return list(map(dict(zip(rows, hits, strict=True)).get, range(len(targets))))


def original(snapshot: Snapshot, target: Target) -> str:
    """Return the path of a picture's file, if that still holds it."""
    check_unchanged(file := snapshot.file(row_of(snapshot, target)))
    return file.name


def thumbnail(snapshot: Snapshot, cache: Cache, target: Target, side: int) -> bytes:
    """Return a JPEG of an indexed picture whose longer side is at most `side`."""
    if not 1 <= side <= MAX_THUMBNAIL_SIDE:
        raise UsageError(f"a thumbnail's side is from 1 to {MAX_THUMBNAIL_SIDE}, not {side}")
    row = row_of(snapshot, target)
    file, time = snapshot.file(row), snapshot.catalogue.time(row)

    def draw() -> bytes:
        return preview(picture_at(file.name, time, side * side), side)

    def draw_if_unchanged() -> bytes:
        content = draw()
        check_unchanged(file)
        return content

    try:
        if side > _LARGEST_CACHED:
            return draw_if_unchanged()
        return cache.file(f"{file.fingerprint.to_text()}-{time or 0}-{side}.jpg", draw_if_unchanged)
    except GoneError:
        if names_content(target):
            raise
        return draw()
