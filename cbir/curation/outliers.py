"""Finding pictures that do not belong with the rest.

Strays often come in a batch, and are then each other's nearest neighbours. So a picture is measured
against the nearest twentieth of a sample, which reaches past such a batch.
"""

import numpy as np

from cbir.curation.results import Flag, excess, flags_beyond
from cbir.store.columns import Column
from cbir.store.snapshot import Snapshot
from cbir.work import Progress, in_batches
from etree.jit import Array

_SAMPLE, _FEWEST = 1000, 20
_NEAR_SHARE, _FEWEST_NEAR = 0.05, 5
_NOISE = 0.005  # As a cosine distance.
_LEAST_SPREAD = 0.03
_LIMIT = 3.9  # Spreads, of two measures together. About one ordinary picture in fifty lies beyond.
_LEAST_WEIGHT = 0.5  # Of the weightiest feature's. Beside a neural model, an odd colour means nothing.
_CHUNK = 2048


def _oddness(column: Column, rows: Array, sample: Array, n_jobs: int, progress: Progress) -> Array:
    """Add how far a row lies from the rest, and how much farther than those near it do."""
    reference, k = column.points(column.codes(sample)), max(round(_NEAR_SHARE * len(sample)), _FEWEST_NEAR)

    def nearest(some: Array) -> tuple[Array, Array]:
        distances = 1 + _NOISE - column.points(column.codes(some)) @ reference.T
        distances[some[:, None] == sample] = np.inf
        near = np.argpartition(distances, k, axis=1)[:, :k]
        return np.sort(np.take_along_axis(distances, near, 1), axis=1), near

    spacings = nearest(sample)[0].mean(axis=1)

    def measures(some: Array) -> list[Array]:
        distances, near = nearest(some)
        far = distances[:, 3 * k // 5 :].mean(axis=1)
        return [np.log([far, distances.mean(axis=1) / spacings[near].mean(axis=1)])]

    far, relative = np.hstack(list(in_batches(measures, rows, n_jobs, progress, "Finding outliers", _CHUNK)))
    return np.asarray(excess(far, _LEAST_SPREAD, 1) + excess(relative, _LEAST_SPREAD, 1))


def flag_outliers(snapshot: Snapshot, rows: Array, n_jobs: int, progress: Progress) -> list[Flag]:
    """Ask each dense feature alone, since a sum would drown the one that notices."""
    sample = snapshot.different(rows)[:_SAMPLE]
    if len(sample) < _FEWEST:
        return []
    columns = snapshot.dense_or_thumbnails(snapshot.choose(None))
    least = _LEAST_WEIGHT * max(column.weight for column in columns)
    oddness = [
        _oddness(column, rows, sample, n_jobs, progress) for column in columns if column.weight >= least
    ]
    return flags_beyond(rows, "outlier", np.max(oddness, axis=0) / _LIMIT)
