"""Listing indexed pictures, and their thumbnails."""

import numpy as np

from cbir.errors import UsageError
from cbir.images.sheet import preview
from cbir.images.video import picture_at
from cbir.retrieval.filters import Filters
from cbir.retrieval.query import Target, row_of
from cbir.retrieval.results import Hit, hits_of
from cbir.store.cache import Cache
from cbir.store.labels import Labels
from cbir.store.snapshot import Snapshot

MAX_THUMBNAIL_SIDE = 2048


def browse(snapshot: Snapshot, labels: Labels, page: slice, unlabelled: bool, filters: Filters) -> list[Hit]:
    """Return a run of the pictures, in an order that is shuffled but stays put."""
    rows = snapshot.shuffled
    if filters:
        rows = rows[filters.mask(snapshot, labels)[rows]]
    if unlabelled:
        rows = rows[~snapshot.rows_of(labels.labelled())[rows]]
    return hits_of(snapshot, labels, rows[page], np.zeros(len(rows[page])))


def lookup(snapshot: Snapshot, labels: Labels, target: Target) -> Hit:
    """Describe one picture."""
    return hits_of(snapshot, labels, np.array([row_of(snapshot, target)]), np.ones(1))[0]


def thumbnail(snapshot: Snapshot, cache: Cache, target: Target, side: int) -> bytes:
    """Return a JPEG of an indexed picture whose longer side is at most `side`."""
    if not 1 <= side <= MAX_THUMBNAIL_SIDE:
        raise UsageError(f"a thumbnail's side is from 1 to {MAX_THUMBNAIL_SIDE}, not {side}")
    row = row_of(snapshot, target)
    file, time = snapshot.file(row), snapshot.catalogue.time(row)

    def make() -> bytes:
        return preview(picture_at(file.name, time, side * side), side)

    return cache.file(f"{file.fingerprint.to_text()}-{time or 0}-{side}.jpg", make, keep=file.is_unchanged)
