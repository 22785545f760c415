"""Keypoints: extrema of the difference of Gaussians, located to a fraction of a pixel."""

import numpy as np

from cbir.features.sift.scale_space import INTERVALS
from etree import simd
from etree.jit import Array, inner, kernel
from etree.simd import LANES

X, Y, LEVEL, RESPONSE = range(4)  # The columns of an extremum.
CONTRAST = 0.01 / INTERVALS  # For brightness from 0 to 1.
_EDGE_RATIO = 10
_BORDER = 4
_MOST_STEPS = 5


@inner
def _dog(levels: Array, level: int, y: int, x: int) -> float:
    return float(levels[level + 1, y, x] - levels[level, y, x])


@inner
def _extreme_lanes(levels: Array, at: int) -> int:
    """Mask which of 16 pixels stand out from all 26 neighbours, upwards or downwards."""
    width = levels.shape[2]
    plane = levels.shape[1] * width
    centre = simd.load(levels, at + plane) - simd.load(levels, at)
    highest, lowest = simd.full(0.8 * CONTRAST, np.float32), simd.full(-0.8 * CONTRAST, np.float32)
    mask = 0
    for layer in (at, at - plane, at + plane):
        for row in (layer - width, layer, layer + width):
            for near in (row - 1, row, row + 1):
                value = simd.load(levels, near + plane) - simd.load(levels, near)
                highest, lowest = simd.maximum(highest, value), simd.minimum(lowest, value)
        mask = simd.at_most(highest, centre) | simd.at_most(centre, lowest)
        if not mask:
            break
    return mask


@inner
def _locate(levels: Array, level: int, y: int, x: int, extremum: Array) -> bool:
    """Fit a quadratic around a pixel; say whether its peak is strong and lies on no edge."""
    for _ in range(_MOST_STEPS):
        centre = _dog(levels, level, y, x)
        east, west = _dog(levels, level, y, x + 1), _dog(levels, level, y, x - 1)
        south, north = _dog(levels, level, y + 1, x), _dog(levels, level, y - 1, x)
        up, down = _dog(levels, level + 1, y, x), _dog(levels, level - 1, y, x)
        gx, gy, gs = (east - west) / 2, (south - north) / 2, (up - down) / 2
        xx, yy, ss = east + west - 2 * centre, south + north - 2 * centre, up + down - 2 * centre
        xy = xs = ys = 0.0
        for a, b in ((1, 1), (1, -1), (-1, 1), (-1, -1)):
            xy += a * b * _dog(levels, level, y + a, x + b) / 4
            xs += a * b * _dog(levels, level + a, y, x + b) / 4
            ys += a * b * _dog(levels, level + a, y + b, x) / 4
        # The offset is -H^-1 g, by the cofactors of the symmetric Hessian.
        cxx, cyy, css = yy * ss - ys * ys, xx * ss - xs * xs, xx * yy - xy * xy
        cxy, cxs, cys = xs * ys - xy * ss, xy * ys - xs * yy, xy * xs - xx * ys
        determinant = xx * cxx + xy * cxy + xs * cxs
        dx = -(cxx * gx + cxy * gy + cxs * gs) / determinant
        dy = -(cxy * gx + cyy * gy + cys * gs) / determinant
        ds = -(cxs * gx + cys * gy + css * gs) / determinant
        if abs(dx) < 0.6 and abs(dy) < 0.6 and abs(ds) < 0.6:
            response = abs(centre + (gx * dx + gy * dy + gs * ds) / 2)
            extremum[X] = x + dx
            extremum[Y] = y + dy
            extremum[LEVEL] = level + ds
            extremum[RESPONSE] = response
            return response >= CONTRAST and (xx + yy) ** 2 * _EDGE_RATIO < (_EDGE_RATIO + 1) ** 2 * css
        if not abs(dx) + abs(dy) + abs(ds) < 100:
            return False
        x, y, level = x + round(dx), y + round(dy), level + round(ds)
        inside = _BORDER <= x < levels.shape[2] - _BORDER and _BORDER <= y < levels.shape[1] - _BORDER
        if not (inside and 1 <= level <= INTERVALS):
            return False
    return False


@kernel
def find_extrema(levels: Array) -> Array:
    """Return rows of (x, y, level, response) for one octave."""
    _, height, width = levels.shape
    extrema = np.empty((height * width // 16, 4), np.float32)
    count = 0
    for y in range(_BORDER, height - _BORDER):
        for level in range(1, INTERVALS + 1):
            for start in range(_BORDER, width - _BORDER, LANES):
                # Lanes past the border read on into the next row, and are passed over.
                mask = _extreme_lanes(levels, (level * height + y) * width + start)
                while mask and count < len(extrema):
                    x = start + simd.lowest_bit(mask)
                    mask &= mask - 1
                    if x < width - _BORDER:
                        count += _locate(levels, level, y, x, extrema[count])
    return extrema[:count]
