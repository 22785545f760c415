"""Local descriptors on dense grids: SIFT for texture, and small patches for colour."""

import numpy as np
from PIL import Image

from cbir.features.sift.describe import describe_grid
from cbir.features.sift.scale_space import blur
from etree.jit import Array, kernel

_TEXTURE_GRIDS = ((2.0, 8), (1.25, 6), (0.75, 4))  # (scale, step in pixels)
_FAINTEST_GRADIENTS = 1.0  # Sky and skin should look alike, not like amplified noise.
_CELL = 2
_CELL_VALUES = 6


def _scaled(image: Image.Image, scale: float) -> Array:
    size = (round(image.width * scale), round(image.height * scale))
    return np.array(image.resize(size, Image.Resampling.BILINEAR))


def texture_grids(pixels: Array) -> list[Array]:
    """Return (rows, columns, 128) upright SIFT descriptors at each of several scales."""
    grey = Image.fromarray(pixels).convert("L")
    return [
        describe_grid(blur(_scaled(grey, scale) * np.float32(1 / 255), 0.6), step, _FAINTEST_GRADIENTS)
        for scale, step in _TEXTURE_GRIDS
    ]


@kernel
def _cells(pixels: Array) -> Array:
    """Return the mean and the contrast of brightness and two opponent colours in each cell."""
    cells = np.empty((pixels.shape[0] // _CELL, pixels.shape[1] // _CELL, _CELL_VALUES), np.float32)
    values = np.empty((3, _CELL * _CELL), np.float32)
    for row in range(cells.shape[0]):
        for column in range(cells.shape[1]):
            for at in range(_CELL * _CELL):
                y, x = row * _CELL + at // _CELL, column * _CELL + at % _CELL
                red = np.float32(pixels[y, x, 0])
                green = np.float32(pixels[y, x, 1])
                blue = np.float32(pixels[y, x, 2])
                values[0, at] = (red + green + blue) / np.float32(3 * 255)
                for channel, chroma in ((1, red - green), (2, (red + green) / np.float32(2) - blue)):
                    # A root stretches the faint colours, where most of the world is.
                    root = np.sqrt(abs(chroma) / np.float32(255) + np.float32(0.02)) - np.float32(0.02**0.5)
                    values[channel, at] = np.copysign(root, chroma)
            for channel in range(3):
                mean = variance = np.float32(0)
                for at in range(_CELL * _CELL):
                    mean += values[channel, at] / np.float32(_CELL * _CELL)
                for at in range(_CELL * _CELL):
                    variance += (values[channel, at] - mean) ** 2 / np.float32(_CELL * _CELL)
                cells[row, column, channel] = mean
                cells[row, column, 3 + channel] = np.sqrt(np.sqrt(variance) + np.float32(0.003))
    return cells


def colour_grids(pixels: Array) -> list[Array]:
    """Return (rows, columns, 24) descriptors of 2 x 2 cells, at full and at half size."""
    grids = []
    for scaled in (pixels, _scaled(Image.fromarray(pixels), 0.5)):
        cells = _cells(scaled)
        grids.append(np.concatenate([cells[:-1, :-1], cells[:-1, 1:], cells[1:, :-1], cells[1:, 1:]], axis=2))
    return grids
