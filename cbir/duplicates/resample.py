"""Sampling a plane through an affine map.

Pillow's bicubic transform takes twice as long, and it bends a linear ramp, which misplaces small
pictures by enough to lose their copies.
"""

import numpy as np

from etree.jit import Array, Float, inner, kernel


@inner
def _cubic(before: Float, start: Float, end: Float, after: Float, share: Float) -> Float:
    """Interpolate between the middle two of four values by the Catmull-Rom spline."""
    twist = np.float32(3) * (start - end) + after - before
    bend = before - start - start + end - twist
    return start + np.float32(0.5) * share * (end - before + share * (bend + share * twist))


@inner
def _along(line: Array, column: int, share: Float) -> Float:
    """Positions are unsigned, so that numba adds no test for a negative index."""
    before, end, after = max(column - 1, 0), min(column + 1, len(line) - 1), min(column + 2, len(line) - 1)
    return _cubic(
        line[np.uint32(before)], line[np.uint32(column)], line[np.uint32(end)], line[np.uint32(after)], share
    )


@kernel
def _warp(plane: Array, affine: Array, target: Array) -> None:
    bottom = plane.shape[0] - 1
    last_y, last_x = np.float32(bottom), np.float32(plane.shape[1] - 1)
    for row in range(target.shape[0]):
        for column in range(target.shape[1]):
            x = affine[0, 0] * np.float32(column) + affine[0, 1] * np.float32(row) + affine[0, 2]
            y = affine[1, 0] * np.float32(column) + affine[1, 1] * np.float32(row) + affine[1, 2]
            x = min(x, last_x) if x > 0 else np.float32(0)
            y = min(y, last_y) if y > 0 else np.float32(0)
            left, top = int(x), int(y)
            share = x - np.float32(left)
            target[row, column] = _cubic(
                _along(plane[np.uint32(max(top - 1, 0))], left, share),
                _along(plane[np.uint32(top)], left, share),
                _along(plane[np.uint32(min(top + 1, bottom))], left, share),
                _along(plane[np.uint32(min(top + 2, bottom))], left, share),
                y - np.float32(top),
            )


def warp(plane: Array, affine: Array, width: int, height: int) -> Array:
    """Return a float32 plane at the places that a (2, 3) map gives each pixel. Its edges repeat outwards.

    The map is between (x, y) in pixels, where the first pixel's centre is (0.5, 0.5).
    """
    between_indices = np.column_stack([affine[:, :2], affine @ [0.5, 0.5, 1] - 0.5])
    target = np.empty((height, width), np.float32)
    _warp(
        np.require(plane, requirements=["C", "W"]), np.ascontiguousarray(between_indices, np.float32), target
    )
    return target
