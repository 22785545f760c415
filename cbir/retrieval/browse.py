"""Listing indexed pictures, and their thumbnails."""

import numpy as np

from cbir.errors import UsageError
from cbir.images.sheet import preview
from cbir.images.video import picture_at
from cbir.retrieval.query import Item, row_of
from cbir.retrieval.results import Hit, hit_of
from cbir.retrieval.view import View
from cbir.store.cache import Cache
from cbir.store.labels import Labels

MAX_THUMBNAIL_SIDE = 2048


def browse(view: View, labels: Labels, offset: int, limit: int, unlabelled: bool) -> list[Hit]:
    """Return a run of the pictures, in an order that is shuffled but stays put."""
    rows = view.shuffled
    if unlabelled:
        rows = rows[~view.rows_of(labels.pairs[:, 0])[rows]]
    return [hit_of(view, labels, row, 0.0) for row in rows[offset : offset + limit]]


def thumbnail(view: View, cache: Cache, item: Item, side: int) -> bytes:
    """Return a JPEG of an indexed picture whose longer side is at most `side`."""
    if not 1 <= side <= MAX_THUMBNAIL_SIDE:
        raise UsageError(f"a thumbnail's side is from 1 to {MAX_THUMBNAIL_SIDE}, not {side}")
    row = row_of(view, item)
    content, time = view.catalogue.files["hash"][view.positions[row]], view.catalogue.time(row)

    def make() -> bytes:
        return preview(picture_at(view.path(row), time, side * side), side)

    name = f"{np.asarray(content).tobytes().hex()}-{time or 0}-{side}.jpg"
    return cache.file(name, make, keep=lambda: view.catalogue.is_unchanged(view.positions[row]))
