"""Orientations and RootSIFT descriptors, from the gradients of 16 x 16 windows.

Unlike Lowe's, a keypoint's window is resampled onto a fixed grid. Its cost then does not grow with
its scale, and keypoints and the dense grid can pool their windows with the same code.
"""

import math

import numpy as np

from cbir.features.sift.scale_space import BASE_SIGMA, INTERVALS
from etree import simd
from etree.jit import Array, Float, inner, kernel
from etree.simd import LANES

WINDOW = 16
DIRECTIONS = 8
LENGTH = 4 * 4 * DIRECTIONS  # By column of cells, then by row, then by direction.
_PATCH = WINDOW + 2  # Gradients need a border.
_DESCRIPTOR_SPACING = 0.9  # Between samples, in keypoint sigmas.
_ORIENTATION_SPACING = 0.5
_ORIENTATION_BINS = 36
_SECOND_PEAK = 0.8
_CLIP = 0.2
_BYTE_SCALE = 512

_offsets = np.arange(WINDOW) - (WINDOW - 1) / 2
_shares = np.maximum(1 - np.abs(_offsets[:, None] / 3.5 - (np.arange(4) - 1.5)), 0)
_shares *= np.exp(-(_offsets[:, None] ** 2) / (2 * 7**2))
SHARES = _shares.astype(np.float32)  # (WINDOW, 4): of a row or a column, in each cell along it
_LANE_SHARES = np.repeat(SHARES, DIRECTIONS, axis=1).ravel()
_LANE_ANGLES = np.tile(np.arange(DIRECTIONS, dtype=np.float32), 2)
_COLUMN = 4 * DIRECTIONS
_fading = np.exp(-((_offsets * _ORIENTATION_SPACING) ** 2) / (2 * 1.5**2))
_ORIENTATION_WEIGHTS = np.outer(_fading, _fading).astype(np.float32)


@inner
def _sample(plane: Array, x: Float, y: Float, spacing: Float, angle: Float, patch: Array) -> None:
    """Fill a patch around (x, y), turned by the angle, by bilinear interpolation."""
    along = np.float32(spacing * math.cos(2 * math.pi * angle))
    across = np.float32(spacing * math.sin(2 * math.pi * angle))
    right, bottom = np.float32(plane.shape[1] - 1.001), np.float32(plane.shape[0] - 1.001)
    middle, zero = np.float32((_PATCH - 1) / 2), np.float32(0)
    for row in range(_PATCH):
        v = np.float32(row) - middle
        for column in range(_PATCH):
            u = np.float32(column) - middle
            at_x = min(max(np.float32(x) + u * along - v * across, zero), right)
            at_y = min(max(np.float32(y) + u * across + v * along, zero), bottom)
            i, j = np.uint32(at_y), np.uint32(at_x)
            down, over = at_y - np.float32(i), at_x - np.float32(j)
            below, beside = np.uint32(i + 1), np.uint32(j + 1)
            upper = plane[i, j] + over * (plane[i, beside] - plane[i, j])
            lower = plane[below, j] + over * (plane[below, beside] - plane[below, j])
            patch[row, column] = upper + down * (lower - upper)


@inner
def _turns(dy: Float, dx: Float) -> Float:
    """Return atan2 in turns from 0 to 1, within 0.001, in a form that vectorises."""
    ratio = min(abs(dx), abs(dy)) / (max(abs(dx), abs(dy)) + np.float32(1e-20))
    angle = ratio * (np.float32(0.125) + np.float32(0.0435) * (np.float32(1) - ratio))
    angle = np.float32(0.25) - angle if abs(dy) > abs(dx) else angle
    angle = np.float32(0.5) - angle if dx < 0 else angle
    return np.float32(1) - angle if dy < 0 else angle


@inner
def _gradients(plane: Array, strengths: Array, angles: Array) -> None:
    """Write the gradient of every pixel but those of the plane's border."""
    for y in range(strengths.shape[0]):
        for x in range(strengths.shape[1]):
            dx, dy = plane[y + 1, x + 2] - plane[y + 1, x], plane[y + 2, x + 1] - plane[y, x + 1]
            strengths[y, x], angles[y, x] = np.sqrt(dx * dx + dy * dy), _turns(dy, dx)


@inner
def _pool_down(strengths: Array, angles: Array, top: int, columns: Array) -> None:
    """Share each column of a row of windows between four cells and eight directions."""
    directions = simd.load(_LANE_ANGLES, 0)
    for x in range(strengths.shape[1]):
        upper = lower = simd.full(0, np.float32)
        for y in range(WINDOW):
            row = np.uint32(top + y)
            gap = directions - angles[row, x] * np.float32(DIRECTIONS)
            gap = simd.maximum(gap, gap * -1)
            # A direction's share falls from 1 to 0 at its neighbours; the second term wraps round.
            share = simd.maximum(simd.maximum(gap * -1 + 1, gap - (DIRECTIONS - 1)), 0)
            share = share * strengths[row, x]
            upper = upper + share * simd.load(_LANE_SHARES, y * _COLUMN)
            lower = lower + share * simd.load(_LANE_SHARES, y * _COLUMN + LANES)
        simd.store(columns, x * _COLUMN, upper)
        simd.store(columns, x * _COLUMN + LANES, lower)


@inner
def _pool_across(columns: Array, left: int, sums: Array) -> None:
    """Share one window's columns between its four columns of cells."""
    for cell in range(4):
        upper = lower = simd.full(0, np.float32)
        for x in range(WINDOW):
            upper = upper + simd.load(columns, (left + x) * _COLUMN) * SHARES[x, cell]
            lower = lower + simd.load(columns, (left + x) * _COLUMN + LANES) * SHARES[x, cell]
        simd.store(sums, cell * _COLUMN, upper)
        simd.store(sums, cell * _COLUMN + LANES, lower)


@inner
def _normalise(sums: Array, floor: Float, descriptor: Array) -> None:
    """Clip strong bins, divide by the L1 norm and take roots. Faint windows stay short."""
    energy = mass = np.float32(0)
    for at in range(LENGTH):
        energy += sums[at] * sums[at]
    ceiling = np.float32(_CLIP) * np.sqrt(energy)
    for at in range(LENGTH):
        mass += min(sums[at], ceiling)
    scale = np.float32(_BYTE_SCALE**2) / np.float32(max(mass, floor))
    for at in range(LENGTH):
        descriptor[at] = np.int32(
            min(np.sqrt(min(sums[at], ceiling) * scale) + np.float32(0.5), np.float32(255))
        )


@inner
def _sigma(level: Float) -> Float:
    return float(BASE_SIGMA * 2 ** (level / INTERVALS))


@kernel
def orient(levels: Array, extrema: Array) -> Array:
    """Return rows of (x, y, level, angle, merit): one for each dominant direction of each extremum."""
    frames = np.empty((2 * len(extrema), 5), np.float32)
    patch = np.empty((_PATCH, _PATCH), np.float32)
    strengths, angles = np.empty((WINDOW, WINDOW), np.float32), np.empty((WINDOW, WINDOW), np.float32)
    n = _ORIENTATION_BINS
    votes, smooth = np.empty(n, np.float32), np.empty(n, np.float32)
    count = 0
    for extremum in range(len(extrema)):
        x, y, level = extrema[extremum, 0], extrema[extremum, 1], extrema[extremum, 2]
        _sample(levels[round(level)], x, y, _ORIENTATION_SPACING * _sigma(level), 0.0, patch)
        _gradients(patch, strengths, angles)
        for at in range(n):
            votes[at] = 0
        for row in range(WINDOW):
            for column in range(WINDOW):
                nearest = np.uint32(angles[row, column] * np.float32(n) + np.float32(0.5))
                votes[nearest if nearest < n else 0] += (
                    strengths[row, column] * _ORIENTATION_WEIGHTS[row, column]
                )
        highest = np.float32(0)
        for at in range(n):
            smooth[at] = (
                votes[at - 2] + votes[at + 2 - n] + 4 * (votes[at - 1] + votes[at + 1 - n]) + 6 * votes[at]
            )
            highest = max(highest, smooth[at])
        for at in range(n):
            before, peak, after = smooth[at - 1], smooth[at], smooth[at + 1 - n]
            if peak > before and peak >= after and peak >= _SECOND_PEAK * highest and count < len(frames):
                angle = (at + (before - after) / (2 * (before + after - 2 * peak))) / n
                frames[count, 0] = x
                frames[count, 1] = y
                frames[count, 2] = level
                frames[count, 3] = angle % 1
                frames[count, 4] = extrema[extremum, 3]
                count += 1
    return frames[:count]


@kernel
def describe_frames(levels: Array, frames: Array, floor: float) -> Array:
    """Return a uint8 descriptor for each (x, y, level, angle) in one octave."""
    descriptors = np.empty((len(frames), LENGTH), np.uint8)
    patch, sums = np.empty((_PATCH, _PATCH), np.float32), np.empty(LENGTH, np.float32)
    strengths, angles = np.empty((WINDOW, WINDOW), np.float32), np.empty((WINDOW, WINDOW), np.float32)
    columns = np.empty(WINDOW * _COLUMN, np.float32)
    for frame in range(len(frames)):
        x, y, level, angle = frames[frame, 0], frames[frame, 1], frames[frame, 2], frames[frame, 3]
        _sample(
            levels[min(round(level), INTERVALS)],
            x,
            y,
            _DESCRIPTOR_SPACING * _sigma(level),
            np.float64(angle),
            patch,
        )
        _gradients(patch, strengths, angles)
        _pool_down(strengths, angles, 0, columns)
        _pool_across(columns, 0, sums)
        _normalise(sums, floor, descriptors[frame])
    return descriptors


@kernel
def describe_grid(plane: Array, step: int, floor: float) -> Array:
    """Return (rows, columns, 128) descriptors of upright windows, `step` pixels apart.

    The plane is at least 18 pixels each way, and the first window starts at (1, 1).
    """
    height, width = plane.shape[0] - 2, plane.shape[1] - 2
    strengths, angles = np.empty((height, width), np.float32), np.empty((height, width), np.float32)
    _gradients(plane, strengths, angles)
    descriptors = np.empty(((height - WINDOW) // step + 1, (width - WINDOW) // step + 1, LENGTH), np.uint8)
    columns, sums = np.empty(width * _COLUMN, np.float32), np.empty(LENGTH, np.float32)
    for row in range(descriptors.shape[0]):
        _pool_down(strengths, angles, row * step, columns)
        for column in range(descriptors.shape[1]):
            _pool_across(columns, column * step, sums)
            _normalise(sums, floor, descriptors[row, column])
    return descriptors


def mirroring(length: int) -> Array:
    """Return the order in which a mirror image has the numbers of a descriptor, of one or more channels."""
    numbers = np.arange(length).reshape(-1, 4, 4, DIRECTIONS)
    return numbers[:, :, ::-1, -np.arange(DIRECTIONS)].ravel()
