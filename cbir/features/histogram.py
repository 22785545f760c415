"""HSV histograms, of the whole picture or of its sub-blocks."""

import numpy as np

from etree.jit import Array, Float, inner, kernel

_FULL_CHROMA = 12  # Below this spread between channels, hue fades into noise.
_MOST_SAMPLES = 20_000


@inner
def hue_of(red: Float, green: Float, blue: Float) -> Float:
    """Return the hue in turns, from 0 to 1; 0 for grey."""
    value = max(red, green, blue)
    chroma = max(value - min(red, green, blue), np.float32(1e-6))
    if value == red:
        sixths = (green - blue) / chroma + np.float32(6 if green < blue else 0)
    elif value == green:
        sixths = (blue - red) / chroma + np.float32(2)
    else:
        sixths = (red - green) / chroma + np.float32(4)
    return sixths * np.float32(1 / 6)


@inner
def _between(position: Float, n_bins: int) -> tuple[int, Float]:
    """Return the bin below a position from 0 to 1, and the share that goes to the next."""
    scaled = position * np.float32(n_bins - 1)
    below = min(int(scaled), n_bins - 2)
    return below, scaled - np.float32(below)


@kernel
def _count(pixels: Array, step: int, colours: Array, greys: Array) -> None:
    _, _, n_hues, n_saturations, n_values = colours.shape
    height, width = pixels.shape[:2]
    one = np.float32(1)
    for y in range(min(step // 2, height - 1), height, step):
        row = y * len(colours) // height
        for x in range(min(step // 2, width - 1), width, step):
            column = x * len(colours) // width
            red = np.float32(pixels[y, x, 0])
            green = np.float32(pixels[y, x, 1])
            blue = np.float32(pixels[y, x, 2])
            value = max(red, green, blue)
            chroma = value - min(red, green, blue)
            coloured = min(chroma / np.float32(_FULL_CHROMA), one)
            level, up = _between(value / np.float32(255), greys.shape[2])
            greys[row, column, level] += (one - coloured) * (one - up)
            greys[row, column, level + 1] += (one - coloured) * up
            hue, hue_up = _between(hue_of(red, green, blue), n_hues + 1)
            saturation, saturation_up = _between(chroma / max(value, one), n_saturations)
            level, up = _between(value / np.float32(255), n_values)
            for h, hue_share in ((hue, one - hue_up), (hue + 1 if hue + 1 < n_hues else 0, hue_up)):
                for s, share in ((saturation, one - saturation_up), (saturation + 1, saturation_up)):
                    weight = coloured * hue_share * share
                    colours[row, column, h, s, level] += weight * (one - up)
                    colours[row, column, h, s, level + 1] += weight * up


def hsv_histogram(pixels: Array, grid: int, bins: tuple[int, int, int], n_greys: int) -> Array:
    """Return the histograms of grid x grid blocks, side by side and summing to 1.

    Each has hue x saturation x value bins, then grey bins that take over as the colour fades.
    A pixel is shared between neighbouring bins, and hue wraps. Large pictures are sampled.
    """
    colours = np.zeros((grid, grid, *bins), np.float32)
    greys = np.zeros((grid, grid, n_greys), np.float32)
    _count(pixels, int((pixels.size / 3 / _MOST_SAMPLES) ** 0.5) + 1, colours, greys)
    counts = np.concatenate([colours.reshape(grid, grid, -1), greys], axis=2).ravel()
    return np.asarray(counts.clip(min=0) / counts.sum())  # Rounding can leave a share below 0.
