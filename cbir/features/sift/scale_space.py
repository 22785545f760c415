"""Gaussian blur, and the octaves of ever more blurred pictures in which keypoints are found."""

import functools
import math

import numpy as np

from etree import simd
from etree.jit import Array, inner, kernel
from etree.simd import LANES

BASE_SIGMA = 1.6
INTERVALS = 3  # Levels for each doubling of the blur.
SMALLEST_SIDE = LANES + 2
_CAMERA_SIGMA = 0.5


@functools.cache
def _taps(sigma: float) -> Array:
    """Return half of a Gaussian, the centre first."""
    half = np.exp(-(np.arange(math.ceil(3 * sigma) + 1) ** 2) / (2 * sigma**2))
    return np.asarray(half / (2 * half.sum() - half[0]), np.float32)


@inner
def _blur_down(source: Array, y: int, taps: Array, line: Array) -> None:
    """Blur one row vertically into the middle of `line`, and repeat its ends outwards."""
    height, width = source.shape
    radius = len(taps) - 1
    for start in range(0, width, 2 * LANES):
        left, right = min(start, width - LANES), min(start + LANES, width - LANES)
        first = simd.load(source, y * width + left) * taps[0]
        second = simd.load(source, y * width + right) * taps[0]
        for tap in range(1, radius + 1):
            above, below = max(y - tap, 0) * width, min(y + tap, height - 1) * width
            first = first + (simd.load(source, above + left) + simd.load(source, below + left)) * taps[tap]
            second = (
                second + (simd.load(source, above + right) + simd.load(source, below + right)) * taps[tap]
            )
        simd.store(line, radius + left, first)
        simd.store(line, radius + right, second)
    for tap in range(radius):
        line[tap], line[radius + width + tap] = line[radius], line[radius + width - 1]


@kernel
def _blur(source: Array, taps: Array, target: Array) -> None:
    height, width = source.shape
    radius = len(taps) - 1
    line = np.empty(width + 2 * radius, np.float32)
    for y in range(height):
        _blur_down(source, y, taps, line)
        for start in range(0, width, LANES):
            x = min(start, width - LANES)
            value = simd.load(line, radius + x) * taps[0]
            for tap in range(1, radius + 1):
                value = (
                    value
                    + (simd.load(line, radius + x - tap) + simd.load(line, radius + x + tap)) * taps[tap]
                )
            simd.store(target, y * width + x, value)


def blur(plane: Array, sigma: float) -> Array:
    """Blur a float32 plane that is at least 16 wide. Edge pixels repeat outwards."""
    target = np.empty_like(plane)
    _blur(plane, _taps(sigma), target)
    return target


def octaves(plane: Array, n_levels: int = INTERVALS + 3) -> list[Array]:
    """Return stacks of levels, each stack half the size of the last.

    Level i has a blur of BASE_SIGMA * 2^(i / INTERVALS) of its own pixels.
    """
    sigmas = [_CAMERA_SIGMA, *(BASE_SIGMA * 2 ** (level / INTERVALS) for level in range(n_levels))]
    steps = [_taps(math.sqrt(sigmas[i + 1] ** 2 - sigmas[i] ** 2)) for i in range(n_levels)]
    stacks: list[Array] = []
    while min(plane.shape) >= SMALLEST_SIDE:
        levels = np.empty((n_levels, *plane.shape), np.float32)
        if stacks:
            levels[0] = plane
        else:
            _blur(plane, steps[0], levels[0])
        for level in range(1, n_levels):
            _blur(levels[level - 1], steps[level], levels[level])
        stacks.append(levels)
        plane = levels[INTERVALS, ::2, ::2]
    return stacks
