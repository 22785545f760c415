"""Local descriptors on dense grids: SIFT for texture, and small patches for colour."""

import numpy as np
from PIL import Image

from cbir.features.sift.describe import describe_grid
from cbir.features.sift.scale_space import blur
from cbir.images.resize import resized
from etree.jit import Array, Float, inner, kernel

_TEXTURE_GRIDS = ((2.0, 8), (1.25, 6), (0.75, 4))  # (scale, step in pixels)
_FAINTEST_GRADIENTS = 1.0  # Sky and skin should look alike, not like amplified noise.
_CELL_VALUES = 6


def _scaled(pixels: Array, scale: float) -> Array:
    return resized(pixels, round(pixels.shape[1] * scale), round(pixels.shape[0] * scale))


def texture_grids(pixels: Array, with_finest: bool = True) -> list[Array]:
    """Return (rows, columns, 128) upright SIFT descriptors at several scales, the finest first."""
    grey = np.array(Image.fromarray(pixels).convert("L"))
    return [
        describe_grid(blur(_scaled(grey, scale) * np.float32(1 / 255), 0.6), step, _FAINTEST_GRADIENTS)
        for scale, step in _TEXTURE_GRIDS[not with_finest :]
    ]


@inner
def _root(chroma: Float) -> Float:
    """A root stretches the faint colours, where most of the world is."""
    return np.copysign(
        np.sqrt(abs(chroma) / np.float32(255) + np.float32(0.02)) - np.float32(0.02**0.5), chroma
    )


@kernel
def _opponents(pixels: Array) -> Array:
    """Return planes of brightness and of two opponent colours."""
    planes, values = np.empty((3, *pixels.shape[:2]), np.float32), pixels.ravel()
    bright, red_green, yellow_blue = planes[0].ravel(), planes[1].ravel(), planes[2].ravel()
    for at in range(len(bright)):
        red, green, blue = (
            np.float32(values[3 * at]),
            np.float32(values[3 * at + 1]),
            np.float32(values[3 * at + 2]),
        )
        bright[at] = (red + green + blue) / np.float32(3 * 255)
        red_green[at], yellow_blue[at] = red - green, (red + green) / np.float32(2) - blue
    chromas = planes[1:].ravel()
    for at in range(len(chromas)):
        chromas[at] = _root(chromas[at])
    return planes


@kernel
def _patches(planes: Array) -> Array:
    """Describe each cell of 2 x 2 pixels by every plane's mean and contrast, and join 2 x 2 cells."""
    height, width = planes.shape[1] // 2, planes.shape[2] // 2
    cells = np.empty((height, width, _CELL_VALUES), np.float32)
    means, contrasts = np.empty(width, np.float32), np.empty(width, np.float32)
    for row in range(height):
        for channel in range(3):
            upper, lower = planes[channel, 2 * row], planes[channel, 2 * row + 1]
            for at in range(width):
                a, b, c, d = upper[2 * at], upper[2 * at + 1], lower[2 * at], lower[2 * at + 1]
                mean = (a + b + c + d) / np.float32(4)
                variance = (
                    (a - mean) ** 2 + (b - mean) ** 2 + (c - mean) ** 2 + (d - mean) ** 2
                ) / np.float32(4)
                means[at], contrasts[at] = mean, np.sqrt(np.sqrt(variance) + np.float32(0.003))
            for at in range(width):
                cells[row, at, channel], cells[row, at, 3 + channel] = means[at], contrasts[at]
    patches = np.empty((height - 1, width - 1, 4 * _CELL_VALUES), np.float32)
    for row in range(height - 1):
        upper, lower = cells[row].ravel(), cells[row + 1].ravel()
        for column in range(width - 1):
            for at in range(2 * _CELL_VALUES):
                patches[row, column, at] = upper[np.uint64(_CELL_VALUES * column + at)]
                patches[row, column, 2 * _CELL_VALUES + at] = lower[np.uint64(_CELL_VALUES * column + at)]
    return patches


def colour_grids(pixels: Array, with_finest: bool = True) -> list[Array]:
    """Return (rows, columns, 24) descriptors of 2 x 2 cells, at full and at half size."""
    return [_patches(_opponents(scaled)) for scaled in (pixels, _scaled(pixels, 0.5))[not with_finest :]]
