"""Geometric verification: do the matched keypoints agree on one affine map?

Each of the best matches proposes a map from its keypoints' position, scale and angle alone. The
one with most support is refined by least squares. Lengths are shares of a picture's longer side.
"""

import math

import numpy as np

from cbir.features.keypoints import ANGLE, ANGLE_SCALE, PLACE_SCALE, SHRINK, SHRINK_SCALE, X, Y
from cbir.store.keypoints import FARTHEST_MATCH
from etree.jit import Array, inner, kernel

FEWEST_INLIERS = 8
_PROPOSALS = 24
_REFINEMENTS = 4
_TOLERANCE = 0.02
_DRIFT = 0.25  # A proposal's error grows by this much of the distance from its keypoint.
_MOST_TURN = 0.085
_MOST_ZOOM = 0.8  # In octaves.
_MOST_STRETCH = 3
_QX, _QY, _X, _Y, _ZOOM, _TURN = range(6)


@inner
def _one_to_one(matches: Array, order: Array, taken: Array, mark: int, pairs: Array) -> int:
    """Copy matches, best first, that reuse no spot of either picture; return how many."""
    count = 0
    for at in order:
        query, found = matches[at].query, matches[at].found
        here, there = query[X] >> 8 << 8 | query[Y] >> 8, found[X] >> 8 << 8 | found[Y] >> 8
        if taken[0, here] != mark and taken[1, there] != mark:
            taken[0, here] = taken[1, there] = mark
            pairs[count, _QX], pairs[count, _QY] = query[X] / PLACE_SCALE, query[Y] / PLACE_SCALE
            pairs[count, _X], pairs[count, _Y] = found[X] / PLACE_SCALE, found[Y] / PLACE_SCALE
            pairs[count, _ZOOM] = (float(query[SHRINK]) - float(found[SHRINK])) / SHRINK_SCALE
            pairs[count, _TURN] = (float(found[ANGLE]) - float(query[ANGLE])) / ANGLE_SCALE
            count += 1
    return count


@inner
def _support(pairs: Array, seed: int, affine: Array, drift: float, inliers: Array) -> int:
    """Mark the pairs that agree with a map, and with the seed's zoom and turn."""
    zoom, count = 2 ** pairs[seed, _ZOOM], 0
    for at in range(len(pairs)):
        x, y = pairs[at, _QX], pairs[at, _QY]
        miss_x = affine[0, 0] * x + affine[0, 1] * y + affine[0, 2] - pairs[at, _X]
        miss_y = affine[1, 0] * x + affine[1, 1] * y + affine[1, 2] - pairs[at, _Y]
        reach = (x - pairs[seed, _QX]) ** 2 + (y - pairs[seed, _QY]) ** 2
        turn = pairs[at, _TURN] - pairs[seed, _TURN]
        inliers[at] = (
            (miss_x**2 + miss_y**2 < _TOLERANCE**2 * zoom + (drift * zoom) ** 2 * reach)
            & (abs(turn - np.rint(turn)) < _MOST_TURN)
            & (abs(pairs[at, _ZOOM] - pairs[seed, _ZOOM]) < _MOST_ZOOM)
        )
        count += inliers[at]
    return count


@inner
def _propose(pairs: Array, seed: int, affine: Array) -> None:
    zoom, angle = 2 ** pairs[seed, _ZOOM], 2 * math.pi * pairs[seed, _TURN]
    affine[0, 0] = affine[1, 1] = zoom * math.cos(angle)
    affine[1, 0] = zoom * math.sin(angle)
    affine[0, 1] = -affine[1, 0]
    for axis in range(2):
        affine[axis, 2] = (
            pairs[seed, _X + axis] - affine[axis, 0] * pairs[seed, _QX] - affine[axis, 1] * pairs[seed, _QY]
        )


@inner
def _fit(pairs: Array, inliers: Array, affine: Array) -> None:
    """Refit a map to its inliers. A slight pull to the old one copes with points on a line."""
    for axis in range(2):
        n = x = y = z = xx = xy = yy = xz = yz = 0.0
        for at in range(len(pairs)):
            if inliers[at]:
                a, b, c = pairs[at, _QX], pairs[at, _QY], pairs[at, _X + axis]
                n, x, y, z = n + 1, x + a, y + b, z + c
                xx, xy, yy, xz, yz = xx + a * a, xy + a * b, yy + b * b, xz + a * c, yz + b * c
        pull = 1e-3
        xx, xy, yy = xx - x * x / n + pull, xy - x * y / n, yy - y * y / n + pull
        xz, yz = xz - x * z / n + pull * affine[axis, 0], yz - y * z / n + pull * affine[axis, 1]
        determinant = xx * yy - xy * xy
        affine[axis, 0] = (xz * yy - yz * xy) / determinant
        affine[axis, 1] = (yz * xx - xz * xy) / determinant
        affine[axis, 2] = (z - affine[axis, 0] * x - affine[axis, 1] * y) / n


@inner
def _consensus(pairs: Array, inliers: Array, affine: Array) -> int:
    best, count = 0, 0
    for seed in range(min(_PROPOSALS, len(pairs))):
        _propose(pairs, seed, affine)
        support = _support(pairs, seed, affine, _DRIFT, inliers)
        if support > count:
            best, count = seed, support
    _propose(pairs, best, affine)
    for step in range(_REFINEMENTS + 1):
        count = _support(pairs, best, affine, _DRIFT * max(1 - step / 2, 0) ** 2, inliers)
        if count < 3:
            return 0
        _fit(pairs, inliers, affine)
    area = affine[0, 0] * affine[1, 1] - affine[0, 1] * affine[1, 0]
    squares = affine[0, 0] ** 2 + affine[0, 1] ** 2 + affine[1, 0] ** 2 + affine[1, 1] ** 2
    # With singular values s and t, squares / area = s / t + t / s. A mirrored map has no area.
    return count if squares < area * (_MOST_STRETCH + 1 / _MOST_STRETCH) else 0


@inner
def _by_distance(matches: Array, ends: Array, order: Array) -> None:
    """A counting sort."""
    ends[:] = 0
    for match in matches:
        ends[match.distance + 1] += 1
    for distance in range(1, len(ends)):
        ends[distance] += ends[distance - 1]
    for at, match in enumerate(matches):
        order[ends[match.distance]] = at
        ends[match.distance] += 1


@kernel
def verify(matches: Array, n_slots: int) -> tuple[Array, Array]:
    """Return for each pair of pictures its number of inliers, and the (2, 3) map from the query.

    The matches of one pair lie together.
    """
    counts, affines = np.zeros(n_slots, np.int64), np.zeros((n_slots, 2, 3))
    taken, ends = np.zeros((2, 1 << 16), np.uint16), np.empty(FARTHEST_MATCH + 2, np.int64)
    pairs, inliers = np.empty((len(matches), 6)), np.empty(len(matches), np.bool_)
    order, start = np.empty(len(matches), np.int64), 0
    for end in range(1, len(matches) + 1):
        slot = matches[start].pair
        if end == len(matches) or matches[end].pair != slot:
            _by_distance(matches[start:end], ends, order)
            n_pairs = _one_to_one(matches[start:end], order[: end - start], taken, slot % 65535 + 1, pairs)
            if n_pairs >= 3:
                counts[slot] = _consensus(pairs[:n_pairs], inliers, affines[slot])
            start = end
    return counts, affines


def corners(aspect: float) -> Array:
    """Return the (4, 2) corners, clockwise, of a picture whose longer side is 1."""
    return np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * [min(aspect, 1), min(1 / aspect, 1)]


def outlines(affines: Array, aspect: float, regions: Array) -> Array:
    """Return where the query's corners lie in some pictures, in their pixels. `regions` were indexed."""
    mapped = corners(aspect) @ affines[:, :, :2].mT + affines[:, None, :, 2]
    return np.asarray(mapped * regions[:, 2:].max(axis=1)[:, None, None] + regions[:, None, :2])
