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


def standardise(scores: Array, sample_scores: Array, floors: Sequence[float]) -> Array:
    """Rescale (n_queries, n_rows, n_columns) similarities by those to the sample. A spread has a floor."""
    ordered = np.sort(sample_scores, axis=1)
    count = ordered.shape[1]
    skipped = min(max(round(_TOP_SHARE * count), _TRUE_MATCHES), count // 4)
    median, high = ordered[:, (count - 1) // 2, None], ordered[:, count - 1 - skipped, None]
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
