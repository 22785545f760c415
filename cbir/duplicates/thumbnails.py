"""What two thumbnails can tell of whether their pictures are copies, before any file is read."""

import numpy as np

from cbir.features.colour import THUMBNAIL_SIDE
from cbir.features.vectors import unit_length
from etree.jit import Array

_SLOPE_WEIGHT = 0.2
_LEAST_DETAIL_COSINE = 0.5
_MOST_SHIFT = 0.25  # Pixels of a thumbnail ...
_MOST_EXPLAINED = 0.6  # ... if the shift explains this share of the difference; recolouring only mimics one.


def _detail(squares: Array) -> Array:
    """Return unit vectors of fine structure. Any two landscapes share a bright top, but not this."""
    down, across = np.diff(squares, axis=1), np.diff(squares, axis=2)
    parts = np.diff(down, axis=2), _SLOPE_WEIGHT * down, _SLOPE_WEIGHT * across
    return unit_length(np.hstack([part.reshape(len(squares), -1) for part in parts]))


def _fit(terms: Array, targets: Array) -> tuple[Array, Array]:
    """Solve a least-squares problem for each pair; return the weights and the squared error."""
    weights = np.linalg.solve(terms.mT @ terms + 1e-5 * np.eye(terms.shape[2]), terms.mT @ targets)
    return weights[..., 0], ((targets - terms @ weights) ** 2).sum(axis=(1, 2))


def is_reframed(first: Array, second: Array, most_shift: float = _MOST_SHIFT) -> Array:
    """Mask the pairs that differ mostly by a small shift or zoom, as the shots of a burst do."""
    first, second = (side.reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE) for side in (first, second))
    down, across = np.gradient((first + second) / 2, axis=(1, 2))
    y, x = np.indices(first.shape[1:]) / (THUMBNAIL_SIDE - 1) * 2 - 1
    planes = [across, across * x, down, down * y, np.ones_like(first), first, first**2, second]
    columns = np.stack(planes, axis=3)[:, 1:-1, 1:-1].reshape(len(first), -1, len(planes))
    weights, error = _fit(columns[..., :-1], columns[..., -1:])
    _, error_of_tones = _fit(columns[..., 4:-1], columns[..., -1:])
    shift = np.abs(weights[:, :4]).reshape(-1, 2, 2).sum(axis=2).max(axis=1)
    return (shift > most_shift) & (error < (1 - _MOST_EXPLAINED) * error_of_tones)


def likely_copies(first: Array, second: Array) -> Array:
    """Return which pairs of unit thumbnails may show copies, the most alike first."""
    if not len(first):
        return np.empty(0, np.int64)
    first, second = (side.reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE) for side in (first, second))
    cosines = (_detail(first) * _detail(second)).sum(axis=1)
    order = np.argsort(-cosines, kind="stable")
    return order[((cosines >= _LEAST_DETAIL_COSINE) & ~is_reframed(first, second))[order]]
