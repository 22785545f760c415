"""What compression cannot explain of the difference between a stored plane and a prediction of it.

A JPEG rounds each coefficient of each 8 x 8 block to a multiple of a known step, which moves it by
at most half that step. Any excess is a real difference, however small a part of the picture it is.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from etree.jit import Array, inner, kernel

BLOCK = 8
# Pixels are whole numbers before and after. In a flat block, all are rounded the same way.
_ROUNDING = np.ones((BLOCK, BLOCK))
_ROUNDING[0, 0] = BLOCK / 2 + 1
_FREQUENCIES = np.arange(BLOCK)[:, None]
_COSINES = (
    np.cos((2 * _FREQUENCIES.T + 1) * _FREQUENCIES * np.pi / 16) * np.where(_FREQUENCIES, 0.5, 8**-0.5)
).astype(np.float32)
_CLIPPING, _PADDING = 1.1, 2.5  # Times the error that rounding the prediction would make.
_TELLING_STEP = 4  # Finer steps drown in the rounding of pixels.


class Residual(NamedTuple):
    """A value for each block. The first three are root mean squares, in grey levels."""

    excess: Array
    difference: Array
    contrast: Array
    offset: Array  # The sum of |difference| / step, over the coefficients that were not rounded to 0 ...
    n_kept: Array  # ... and how many those are.


@inner
def _transform(block: Array, scratch: Array) -> None:
    """Replace a block by its discrete cosine transform."""
    for source, target in ((block, scratch), (scratch, block)):
        for frequency in range(BLOCK):
            for line in range(BLOCK):
                total = np.float32(0)
                for at in range(BLOCK):
                    total += _COSINES[frequency, at] * source[line, at]
                target[frequency, line] = total


@kernel
def _compare(
    stored: Array, predicted: Array, steps: Array, allowance: Array, dead_zone: float, results: Array
) -> None:
    height, width = stored.shape
    actual, expected = np.empty((BLOCK, BLOCK), np.float32), np.empty((BLOCK, BLOCK), np.float32)
    scratch = np.empty((BLOCK, BLOCK), np.float32)
    across = -(-width // BLOCK)
    for number in range(results.shape[1]):
        top, left = number // across * BLOCK, number % across * BLOCK
        is_clipped, is_partial = False, top + BLOCK > height or left + BLOCK > width
        for row in range(BLOCK):
            for column in range(BLOCK):
                y, x = min(top + row, height - 1), min(left + column, width - 1)
                actual[row, column] = stored[y, x] - np.float32(128)
                expected[row, column] = predicted[y, x] - np.float32(128)
                is_clipped |= (stored[y, x] <= 0) | (stored[y, x] >= 255)
        _transform(actual, scratch)
        _transform(expected, scratch)
        excess = difference = contrast = rounding = offset = n_kept = np.float32(0)
        for row in range(BLOCK):
            for column in range(BLOCK):
                value, step = expected[row, column], steps[row, column]
                gap = abs(actual[row, column] - value)
                is_detail = np.float32(row + column > 0)
                is_kept = is_detail * (step >= _TELLING_STEP) * (abs(actual[row, column]) > step / 2)
                is_dropped = is_detail * (abs(actual[row, column]) < step / 4)
                allowed = allowance[row, column] + is_dropped * np.float32(dead_zone) * step
                excess += max(gap - allowed, np.float32(0)) ** 2
                difference += gap**2
                contrast += is_detail * value**2
                rounding += (value - step * np.rint(value / step)) ** 2
                offset += is_kept * gap / step
                n_kept += is_kept
        excess, difference = np.sqrt(excess), np.sqrt(difference)
        if is_clipped:  # Clipping spreads the rounding over other coefficients, but makes it no larger.
            excess = min(excess, max(difference - _CLIPPING * np.sqrt(rounding) - BLOCK / 2, np.float32(0)))
        if is_partial:  # Repeating the last pixels repeats their errors.
            excess = min(excess, max(difference - _PADDING * np.sqrt(rounding), np.float32(0)))
        results[0, number], results[1, number] = excess / BLOCK, difference / BLOCK
        results[2, number] = np.sqrt(contrast) / BLOCK
        results[3, number], results[4, number] = offset, n_kept


def residual(stored: Array, predicted: Array, steps: Array, slack: Array, dead_zone: float) -> Residual:
    """Compare two planes, of which the stored one was rounded to (8, 8) `steps`.

    Any coefficient may differ by its `slack` more, and one that became 0 by `dead_zone` steps more.
    """
    n_blocks = -(-stored.shape[0] // BLOCK) * -(-stored.shape[1] // BLOCK)
    results = np.empty((len(Residual._fields), n_blocks), np.float32)
    allowance = steps / 2 + _ROUNDING + slack
    stored, predicted, steps, allowance = (
        np.require(array, np.float32, ["C", "W"]) for array in (stored, predicted, steps, allowance)
    )
    _compare(stored, predicted, steps, allowance, float(dead_zone), results)
    return Residual(*results)


def joined(parts: Sequence[Residual]) -> Residual:
    """List the blocks of several tiles together."""
    return Residual(*map(np.concatenate, zip(*parts, strict=True)))
