"""Pillow's bilinear resizing, several times as fast. It agrees to within one level."""

import functools

import numpy as np

from etree.jit import Array, inner, kernel

_BAND = 32  # New lines that are turned together, so that their bytes are written side by side.


@functools.lru_cache(maxsize=256)
def _taps(before: int, after: int) -> tuple[Array, Array]:
    """Return the first line that each new line draws on, and its weights for that one and the next."""
    scale = before / after
    support, centres = max(scale, 1), (np.arange(after) + 0.5) * scale
    count = min(int(np.ceil(2 * support)), before)
    firsts = np.floor(centres - support + 0.5).astype(np.int64).clip(0, before - count)
    weights = (1 - np.abs(firsts[:, None] + np.arange(count) + 0.5 - centres[:, None]) / support).clip(min=0)
    return firsts, (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


@inner
def _mix(lines: Array, weights: Array, sums: Array, mixed: Array) -> None:
    for at in range(len(sums)):
        sums[at] = np.float32(0.5) + weights[0] * np.float32(lines[0, at])
    for tap in range(1, len(weights)):
        line, weight = lines[tap], weights[tap]
        for at in range(len(sums)):
            sums[at] += weight * np.float32(line[at])
    for at in range(len(sums)):
        mixed[at] = np.int32(sums[at])


@kernel
def _resample_and_transpose(pixels: Array, firsts: Array, weights: Array) -> Array:
    """Change the height, which mixes whole lines and so vectorises. Twice over, this changes both sides."""
    height, width, n_channels = pixels.shape
    lines, sums = pixels.reshape(height, -1), np.empty(width * n_channels, np.float32)
    turned = np.empty((width, len(firsts) * n_channels), np.uint8)
    band = np.empty((_BAND, width * n_channels), np.uint8)
    for top in range(0, len(firsts), _BAND):
        count = min(_BAND, len(firsts) - top)
        for row in range(count):
            _mix(lines[firsts[top + row] :], weights[top + row], sums, band[row])
        for column in range(width):
            target = turned[column, top * n_channels :]
            for channel in range(n_channels):
                source = np.uint64(column * n_channels + channel)
                for row in range(count):
                    target[np.uint64(row * n_channels + channel)] = band[row, source]
    return turned.reshape(width, len(firsts), n_channels)


def resized(pixels: Array, width: int, height: int) -> Array:
    """Return grey or colour bytes at another size."""
    result = np.require(pixels, requirements=["C", "W"]).reshape(*pixels.shape[:2], -1)
    for length in (height, width):
        result = _resample_and_transpose(result, *_taps(len(result), length))
    return result.reshape(height, width, *pixels.shape[2:])
