"""How two pictures' frames lie on one another, as 3 x 3 maps between their unit squares."""

import numpy as np

from cbir.retrieval.geometry import corners
from etree.jit import Array

SQUARE = np.array([[0.0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1]])  # Its corners, homogeneous.
_QUARTER_TURN = np.array([[0.0, 1, 0], [-1, 0, 1], [0, 0, 1]])
MIRROR = np.array([[-1.0, 0, 1], [0, 1, 0], [0, 0, 1]])
# Where `oriented` takes a point of the unit square.
ORIENTATIONS = [
    np.linalg.matrix_power(_QUARTER_TURN, turns) @ first
    for first in (np.eye(3), MIRROR)
    for turns in range(4)
]


def oriented(pixels: Array, number: int) -> Array:
    """Give a picture one of its eight orientations: four quarter turns, then those of its mirror image."""
    mirrored, turns = divmod(number, 4)
    return np.rot90(pixels[:, ::-1] if mirrored else pixels, turns)


def between_unit_squares(affine: Array, first_aspect: float, second_aspect: float) -> Array:
    """Convert a map whose lengths are shares of each picture's longer side."""
    stretched = affine * [*corners(first_aspect)[2], 1] / corners(second_aspect)[2, :, None]
    return np.vstack([stretched, [0, 0, 1]])


def overhangs(mapping: Array) -> tuple[float, float]:
    """Return how far each of two unit squares reaches beyond the other, under a map between them."""
    mapped = SQUARE @ np.stack([mapping, np.linalg.inv(mapping)]).mT
    outward, inward = np.abs(mapped[..., :2] - 0.5).max(axis=(1, 2)) - 0.5
    return outward, inward


def is_concentric(mapping: Array, tolerance: float) -> bool:
    """Say whether two frames share their centre."""
    return bool(np.abs(mapping @ [0.5, 0.5, 1] - [0.5, 0.5, 1]).max() <= tolerance)
