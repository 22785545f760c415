"""Putting different features' similarities on one scale.

For each query, a feature's similarities to a fixed sample of the collection give a median and a
spread, the distance from there to the 98th percentile. A row then counts by how many spreads it
stands above the median.
"""

from collections.abc import Sequence

import numpy as np

from cbir.store.columns import Column
from etree.jit import Array

_TOP_SHARE = 0.02
_TRUE_MATCHES = 5  # In a small collection, so many of the best may be matches and not background.


def _median_and_high(sample_scores: Array) -> Array:
    count = sample_scores.shape[1]
    skipped = min(max(round(_TOP_SHARE * count), _TRUE_MATCHES), count // 4)
    return np.sort(sample_scores, axis=1)[:, [(count - 1) // 2, count - 1 - skipped]]


def standardise(scores: Array, sample_scores: Sequence[Array], floors: Sequence[float]) -> Array:
    """Rescale (n_queries, n_rows, n_columns) similarities by each column's to the sample, down to a floor."""
    marks = np.stack(list(map(_median_and_high, sample_scores)), axis=2)
    median, high = marks[:, :1], marks[:, 1:]
    return np.asarray((scores - median) / np.maximum(high - median, np.array(floors, np.float32)))


def standard_scores(scores: Array) -> Array:
    """Give scores a mean of 0 and a standard deviation of 1."""
    return np.asarray((scores - scores.mean()) / (scores.std() + 1e-9))


def weights_of(columns: Sequence[Column]) -> Array:
    """Return weights that sum to 1. Features of one class share what one would get."""
    families = [column.family for column in columns]
    weights = np.array([(column.weight or 1) / families.count(column.family) for column in columns])
    return np.asarray(weights / weights.sum(), np.float32)


def squash(fused: Array) -> Array:
    """Map to scores between -1 and 1: 0 is the median picture, and 0.5 the top fiftieth."""
    return np.asarray(fused / (1 + np.abs(fused)), np.float64)
