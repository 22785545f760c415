"""Putting different features' similarities on one scale.

For each query, a feature's similarities to a fixed sample of the collection give a median and a
spread, the distance from there to the 98th percentile. A row then counts by how many spreads it
stands above the median.
"""

from collections.abc import Sequence

import numpy as np

from cbir.features.base import Feature
from etree.jit import Array

_TOP_SHARE = 0.02
_TRUE_MATCHES = 5  # In a small collection, so many of the best may be matches and not background.


def standardise(scores: Array, sample_scores: Array, features: Sequence[Feature]) -> Array:
    """Rescale (n_queries, n_rows, n_features) similarities by those to the sample."""
    ordered = np.sort(sample_scores, axis=1)
    count = ordered.shape[1]
    skipped = min(max(round(_TOP_SHARE * count), _TRUE_MATCHES), count // 4)
    median, high = ordered[:, (count - 1) // 2, None], ordered[:, count - 1 - skipped, None]
    floors = np.array([feature.floor for feature in features], np.float32)
    return np.asarray((scores - median) / np.maximum(high - median, floors))


def weights_of(features: Sequence[Feature]) -> Array:
    """Return weights that sum to 1. Features of one class share what one would get."""
    weights = np.array([feature.weight or 1 for feature in features], np.float32)
    kin = np.array([sum(type(other) is type(feature) for other in features) for feature in features])
    return np.asarray(weights / kin / (weights / kin).sum(), np.float32)


def squash(fused: Array) -> Array:
    """Map to scores between -1 and 1: 0 is the median picture, and 0.5 the top fiftieth."""
    return np.asarray(fused / (1 + np.abs(fused)), np.float64)
