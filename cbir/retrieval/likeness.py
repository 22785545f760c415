"""What two thumbnails tell of whether one picture was made from the other.

Maps go from the unit square of the new picture into that of the old, as 3 x 3 matrices.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from cbir.features.colour import THUMBNAIL_SIDE as SIDE
from etree.jit import Array

_RETOUCHED = 0.12  # The share of a picture that a caption or a retouch may cover.
_FLAT = 0.02  # Of the thumbnail's standard deviation: about one grey level.
_MOST_FLAT = 0.12
_RESAVED = 0.06, 0.12  # Likewise: the range of what compression can change of a cell.
_CROP_STEP = 0.25  # Cells between the places that are tried for a crop.
_SMALLEST_CROP = 0.5  # Of a side. Less leaves too few cells to judge by.
_TILTS = (1, 2, 3, 4, 5)  # Degrees by which people straighten a photo.
_CELL_VARIANCE = 1 / 6  # Of the triangle by which a thumbnail's cell gathers pixels.
_SMOOTHING = 0.3  # As a variance in cells.
_CENTRES = np.stack([*(np.indices((SIDE, SIDE))[::-1].reshape(2, -1) + 0.5) / SIDE, np.ones(SIDE * SIDE)])


def square(code: Array) -> Array:
    """Lay out a thumbnail's code, with a standard deviation of 1. One of a single colour is zeros."""
    return np.asarray(code / max(float(code.std()), 1e-30), np.float64).reshape(SIDE, SIDE)


def _steps(cells: Array) -> Array:
    return np.concatenate([np.diff(cells, axis=0).ravel(), np.diff(cells, axis=1).ravel()])


def is_textured(cells: Array) -> bool:
    """Say whether detail fills the frame. A page or a scan shows only its outline in a thumbnail."""
    return bool(np.mean(np.abs(_steps(cells)) < _FLAT) < _MOST_FLAT)


def differ_by_compression(first: Array, second: Array) -> bool:
    """Say whether two thumbnails are as alike as those of one picture saved twice."""
    grey_level = np.diff(np.unique(first.round(4))).min(initial=np.inf)  # Cells were whole numbers.
    return bool(np.abs(first - second).max() < np.clip(1.3 * grey_level, *_RESAVED))


def misfit(old: Array, new: Array, mapping: Array | None = None) -> float:
    """Return how much of the new thumbnail's detail the old leaves unexplained: 0 for none, 1 for all.

    A tone curve is fitted between the two, and the places that differ most do not count.
    """
    inside = np.ones((SIDE, SIDE), bool)
    if mapping is not None:
        from scipy import ndimage

        x, y, _ = (mapping @ _CENTRES).reshape(3, SIDE, SIDE) * SIDE - 0.5
        inside = (np.minimum(x, y) > -0.01) & (np.maximum(x, y) < SIDE - 0.99)
        zoom = abs(np.linalg.det(mapping)) ** -0.5
        # Blur both alike, and beyond the coarser one, whose cells cannot be resampled faithfully.
        variance = max(1, zoom**-2) * (_CELL_VARIANCE + _SMOOTHING)
        old = ndimage.gaussian_filter(old, (variance - _CELL_VARIANCE) ** 0.5, mode="nearest")
        new = ndimage.gaussian_filter(new, (variance * zoom**2 - _CELL_VARIANCE) ** 0.5, mode="nearest")
        old = ndimage.map_coordinates(old, [y, x], mode="nearest")
    if inside.mean() < _SMALLEST_CROP**2:
        return 1.0
    powers = old[..., None] ** np.arange(4)
    toned = powers @ np.linalg.lstsq(powers[inside], new[inside], rcond=None)[0]
    counted = ~np.isnan(_steps(np.where(inside, 0, np.nan)))
    errors, detail = _steps(new - toned)[counted] ** 2, _steps(new)[counted] ** 2
    kept = np.argsort(errors)[: round(len(errors) * (1 - _RETOUCHED))]
    return float(np.sqrt(errors[kept].sum() / detail[kept].sum())) if detail[kept].sum() > 1e-6 else 1.0


def reframings(old_size: tuple[int, ...], new_size: tuple[int, ...]) -> Iterator[Array]:
    """Yield the maps that sizes alone suggest: tilts of an equal frame, or places for a smaller one."""
    shares = np.divide(new_size, old_size)
    if old_size == new_size:
        in_pixels = np.array(
            [[old_size[0], 0, -old_size[0] / 2], [0, old_size[1], -old_size[1] / 2], [0, 0, 1]]
        )
        for angle in np.radians([*_TILTS, *np.negative(_TILTS)]):
            turn = np.array(
                [[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0], [0, 0, 1]]
            )
            yield np.linalg.inv(in_pixels) @ turn @ in_pixels
    elif shares.min() >= _SMALLEST_CROP and shares.max() <= 1:
        places = (np.linspace(0, 1 - share, round((1 - share) * SIDE / _CROP_STEP) + 1) for share in shares)
        for left, top in itertools.product(*places):
            yield np.array([[shares[0], 0, left], [0, shares[1], top], [0, 0, 1]])
