"""How far the labelled pictures can speak for another one.

A tagger knows only what was labelled: shown five bears, it takes everything for a bear. The
unlabelled pictures show what else there is. If the labelled ones stand apart from them, then a
picture on the unlabelled side is probably of a kind that no label covers.

Averages are compared, not nearest neighbours: where shots come in series, every labelled picture
has a close labelled neighbour, and all others would look strange.
"""

import numpy as np

from cbir.tagging.linear import margins
from cbir.tagging.method import LabelMatrix
from etree.arrayfile import Arrays
from etree.jit import Array

FEWEST_UNLABELLED, SAMPLE = 16, 512
_SURELY_COVERED = 0.02  # The share of unlabelled pictures that counts as familiar in any case.


def fit_familiarity(labelled: Array, unlabelled: Array, label_matrix: LabelMatrix) -> Arrays:
    """Find the direction from unlabelled to labelled vectors. The model is empty if there is none."""
    origin = unlabelled.mean(axis=0)
    labelled, unlabelled, count = labelled - origin, unlabelled - origin, len(labelled)
    direction = labelled.mean(axis=0)
    others = unlabelled @ direction
    spread, typical = others.std(), np.quantile(others, 1 - _SURELY_COVERED)
    # Examples that all have the same labels were picked for them. Others may be a fair sample, so
    # each is measured against the average of the rest.
    if label_matrix.sum() < np.prod(label_matrix.shape):
        left_out = (count * direction @ direction - (labelled**2).sum(axis=1).mean()) / (count - 1)
        by_chance = (unlabelled**2).sum(axis=1).mean() / len(others) + spread / np.sqrt(count)
        typical = min(typical, left_out - by_chance)
    if typical <= 0 or not spread:
        return {}
    # The log-odds between two Gaussians of one spread, counted from a little below the typical example.
    slope = typical / spread**2
    return {"weights": np.append(slope * direction, slope * (spread / 2 - typical - origin @ direction))}


def familiarity(model: Arrays, vectors: Array) -> Array:
    """Return the probability that each vector is of a kind that the examples cover."""
    if not model:
        return np.ones(len(vectors), np.float32)
    return np.exp(margins(vectors, model["weights"]).clip(max=0))
