"""Judging exposure and focus against the collection, so that dark scans are not all called dark."""

import contextlib
from collections.abc import Sequence

import numpy as np

from cbir.curation.results import Flag, excess, flags_beyond
from cbir.errors import CbirError
from cbir.images.load import load
from cbir.images.quality import Quality, measure
from cbir.store.cache import Cache, cache_key
from cbir.store.files import File
from cbir.store.snapshot import Snapshot
from cbir.work import Progress, in_batches
from etree.jit import Array

_BLANK = 5.5  # Levels of contrast. Sensor noise and compression stay below.
_SHARP = 0.5  # A picture this sharp is not blurry, however crisp the others are.


def _measured(files: Sequence[File]) -> list[Quality]:
    qualities = [Quality()] * len(files)
    for at, file in enumerate(files):
        with contextlib.suppress(OSError, CbirError):
            qualities[at] = measure(load(file.name))
    return qualities


def _qualities(snapshot: Snapshot, rows: Array, cache: Cache, n_jobs: int, progress: Progress) -> Array:
    """Return what indexing measured. Pictures from an older version's index are read for it."""
    files = snapshot.files(rows)
    values = np.array([file.quality for file in files], np.float32)
    unknown = [
        at for at in np.flatnonzero(values[:, 0] < 0) if not files[at].is_video and files[at].is_unchanged()
    ]

    def read() -> dict[str, Array]:
        found = in_batches(_measured, [files[at] for at in unknown], n_jobs, progress, "Measuring")
        return {"values": np.array(list(found), np.float32)}

    if unknown:
        values[unknown] = cache.get("quality", cache_key(snapshot.identities(rows[unknown])), read)["values"]
    return values


def flag_quality(
    snapshot: Snapshot, rows: Array, cache: Cache, n_jobs: int, progress: Progress
) -> list[Flag]:
    """Flag blank, blurry, dark and bright stills. Each limit passes 98% or more of photos, and of scans."""
    values = _qualities(snapshot, rows, cache, n_jobs, progress)
    rows, values = rows[values[:, 0] >= 0], values[values[:, 0] >= 0]
    contrast = values[:, Quality._fields.index("contrast")]
    flags = flags_beyond(rows, "blank", (_BLANK + 0.1) / (contrast + 0.1))
    rows, values = rows[contrast >= _BLANK], values[contrast >= _BLANK]
    if not len(rows):
        return flags
    sharpness, mean, shadows, highlights, burnt, _ = values.T
    soft = excess(-np.log(sharpness + 0.01), np.log(1.6), 2.2) * (sharpness < _SHARP)
    dim, murky = excess(-np.log1p(highlights), np.log(2.4), 2), excess(-np.log1p(mean), np.log(2.5), 3)
    dark = np.maximum(dim, murky * (highlights < 0.8 * np.median(highlights)))
    washed_out, burnt_out = excess(shadows, 105, 3), excess(burnt, 0.13, 4)
    bright = np.maximum(washed_out, burnt_out * (mean > np.median(mean)))
    for problem, beyond in (("blurry", soft), ("dark", dark), ("bright", bright)):
        flags += flags_beyond(rows, problem, beyond)
    return flags
