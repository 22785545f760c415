"""What a picture's pixels say of its exposure and its focus. Only a collection can say what is normal."""

from typing import NamedTuple

import numpy as np

from cbir.images.load import Picture
from etree.jit import Array, inner, kernel

_BURNT = 250  # Compression scatters pure white about this far.
_CELLS = 16  # So coarse that noise averages out, and so fine that a line of text does not.


class Quality(NamedTuple):
    """Levels run from 0 to 255. The default stands for a picture that has not been measured."""

    sharpness: float = -1  # About 1 for crisp edges and 0.2 for a heavy blur, whatever the contrast.
    mean: float = 0
    shadows: float = 0  # The level that a twentieth of the pixels lie below.
    highlights: float = 0  # The level that a hundredth lie above.
    burnt: float = 0  # The share of white pixels.
    contrast: float = 0  # Between the brightest and the darkest cell of a coarse grid.


@inner
def _add_fourth_powers(first: Array, second: Array, middle: Array, last: Array, sums: Array) -> None:
    """Sum the fourth powers of the slope, and of the fine and the coarse curvature, of shifted lines."""
    slopes = fine = coarse = np.float32(0)
    for at in range(len(last)):
        start, centre, end = np.float32(first[at]), np.float32(middle[at]), np.float32(last[at])
        slope = end - start
        bend = start - np.float32(2) * np.float32(second[at]) + centre
        sweep = start - np.float32(2) * centre + end
        slopes += (slope * slope) * (slope * slope)
        fine += (bend * bend) * (bend * bend)
        coarse += (sweep * sweep) * (sweep * sweep)
    sums[0], sums[1], sums[2] = sums[0] + slopes, sums[1] + fine, sums[2] + coarse


@kernel
def _fourth_powers(levels: Array) -> Array:
    """Return those three sums down the picture, and across it."""
    sums = np.zeros((2, 3))
    for y, line in enumerate(levels):
        if y + 4 < len(levels):
            _add_fourth_powers(line, levels[y + 1], levels[y + 2], levels[y + 4], sums[0])
        _add_fourth_powers(line, line[1:], line[2:], line[4:], sums[1])
    return sums


def _sharpness(slopes: float, fine: float, coarse: float) -> float:
    """Compare curvature with slope. High powers let the strongest edges decide, and not a plain sky."""
    return float(((fine * coarse) ** 0.5 / slopes) ** 0.25) if slopes else np.inf


def measure(picture: Picture) -> Quality:
    """Measure a picture. A shaken camera blurs one direction alone, so the softer of two counts."""
    grey = picture.grey_image
    shares = np.cumsum(grey.histogram()) / (grey.width * grey.height)
    sharpness = min(2, *(_sharpness(*sums) for sums in _fourth_powers(picture.grey_levels).tolist()))
    shadows, highlights = shares.searchsorted([0.05, 0.99])
    contrast = np.ptp(picture.grey(_CELLS, _CELLS))
    values = sharpness, (1 - shares).sum(), shadows, highlights, 1 - shares[_BURNT - 1], contrast
    return Quality(*np.array(values, np.float32).tolist())
