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


def _typical_example(examples: Array, others: Array, spread: float) -> float:
    """Return where a new example would lie along the examples' mean, less what chance explains.

    Both sets are centred on the others' mean. An example pulls the mean towards itself, so each is
    measured against the mean of the rest: its product with their sum, less that with itself.
    """
    count, mean = len(examples), examples.mean(axis=0)
    left_out = (count * mean @ mean - (examples**2).sum(axis=1).mean()) / (count - 1)
    error_of_origin = (others**2).sum(axis=1).mean() / len(others)  # The others' mean is an estimate too.
    standard_error = spread / np.sqrt(count)
    return float(left_out - error_of_origin - standard_error)


def fit_familiarity(labelled: Array, unlabelled: Array, label_matrix: LabelMatrix) -> Arrays:
    """Find the direction from unlabelled to labelled vectors. The model is empty if there is none."""
    origin = unlabelled.mean(axis=0)
    labelled, unlabelled = labelled - origin, unlabelled - origin
    direction = labelled.mean(axis=0)
    positions = unlabelled @ direction
    spread, typical = positions.std(), np.quantile(positions, 1 - _SURELY_COVERED)
    # Examples that all have the same labels were picked for them. Others may be a fair sample.
    if label_matrix.sum() < np.prod(label_matrix.shape):
        typical = min(typical, _typical_example(labelled, unlabelled, spread))
    if typical <= 0 or not spread:
        return {}
    # Between Gaussians of one spread at 0 and at `typical`, the log-odds rise with this slope.
    slope = typical / spread**2
    fully_familiar = origin @ direction + typical - spread / 2
    return {"weights": np.append(slope * direction, -slope * fully_familiar)}


def familiarity(model: Arrays, vectors: Array) -> Array:
    """Return the probability that each vector is of a kind that the examples cover."""
    if not model:
        return np.ones(len(vectors), np.float32)
    return np.exp(margins(vectors, model["weights"]).clip(max=0))
