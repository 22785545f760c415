"""Laying two pictures together, with a tone curve fitted between them.

One least-squares fit finds both a small correction to the alignment and a curve from one picture's
colours to the other's brightness. Blocks that fit far worse than the rest, as under a watermark, are
then left out.
"""

from typing import NamedTuple

import numpy as np

from cbir.duplicates.resample import warp
from cbir.features.sift.scale_space import SMALLEST_SIDE, blur
from cbir.images.load import Picture
from cbir.retrieval.frames import SQUARE
from etree.jit import Array

_WORKING_AREA = 224 * 168
_STEPS = 7
_FEWEST_TO_THIN = 100 * 100  # Pixels. After the blur, a quarter of them tell as much as all.
_SETTLED_SHIFT, _MOST_SHIFT = 0.1, 0.5  # Pixels.
_HOPELESS_SHIFT = 1.5  # A true match has nearly settled after two steps.
_BLOCK = 12
_MARGIN = 3  # Pixels that the blur spoils.
_KNOTS = np.array([-0.75, -0.45, -0.15, 0.15, 0.4, 0.65], np.float32)
_NOISE = 3.0  # Grey levels that compression may change in a flat block.
_OUTLIER = 1.0  # A block's residual, as a share of its detail and noise.


class Overlay(NamedTuple):
    """Two pictures at one size, one over the other, at the pixels that are sampled."""

    mapping: Array  # From the fixed picture's unit square into the moving one's.
    fixed: Array  # (3, height, width)
    moving: Array
    inside: Array  # Where the moving picture has pixels.
    detail: Array  # The square of the moving picture's gradient.
    stride: int  # Between sampled pixels.

    @property
    def block(self) -> int:
        """How many sampled pixels lie along a block."""
        return _BLOCK // self.stride

    def block_rms(self, squares: Array) -> Array:
        """Return the root of the mean of some values in each block, counting only what is inside."""
        return _block_rms(squares * self.inside, self.block)


def _block_edges(side: int, block: int) -> Array:
    return np.linspace(0, side, max(side // block, 1) + 1).astype(int)


def _block_rms(squares: Array, block: int) -> Array:
    rows, columns = (_block_edges(side, block)[:-1] for side in squares.shape)
    sums = np.add.reduceat(np.add.reduceat(squares, rows, axis=0), columns, axis=1)
    return np.asarray(np.sqrt(sums * sums.size / squares.size))


def by_pixel(blocks: Array, shape: tuple[int, ...], block: int) -> Array:
    """Spread a value for each block over its pixels."""
    heights, widths = (np.diff(_block_edges(side, block)) for side in shape)
    return blocks.repeat(heights, axis=0).repeat(widths, axis=1)


def _tone_terms(planes: Array) -> Array:
    """Span the usual edits: a bent or clipped curve for each channel, and mixes of channels."""
    colours = planes.reshape(3, -1) / 128 - 1
    bends = np.maximum(colours - _KNOTS[:, None, None], 0)
    mixes = [colours * np.roll(colours, 1, axis=0), colours.max(axis=0), colours.min(axis=0)]
    return np.vstack([np.ones_like(colours[0]), colours, *bends, *mixes], dtype=np.float64)


class ToneFit:
    """Least squares from one picture's colours to any plane of its size, over the pixels that count."""

    def __init__(self, planes: Array, counted: Array) -> None:
        self._terms = _tone_terms(planes)
        self.count_only(counted)

    def count_only(self, counted: Array) -> None:
        """Choose the pixels that count."""
        self._weights = counted.ravel()
        self._counted_terms = self._terms if counted.all() else self._terms * self._weights
        self._gram = self._counted_terms @ self._counted_terms.T

    def solve(self, grey: Array, extra: Array) -> Array:
        """Return the weights of some extra terms, and then of the tone terms."""
        extra, values = extra * self._weights, grey.ravel().astype(np.float64)
        cross = extra @ self._counted_terms.T
        gram = np.block([[extra @ extra.T, cross], [cross.T, self._gram]])
        moments = np.concatenate([extra @ values, self._counted_terms @ values])
        return np.linalg.solve(gram + np.diag(1e-7 * np.diag(gram) + 1e-6), moments)

    def residual(self, grey: Array) -> Array:
        """Return what the best tone curve leaves of a plane."""
        return np.asarray(grey - (self.solve(grey, self._terms[:0]) @ self._terms).reshape(grey.shape))


def outliers(residual: Array, detail: Array) -> Array:
    """Mask the blocks that compression cannot explain, given both by block."""
    return np.asarray(residual > _OUTLIER * (detail + _NOISE))


def _planes(picture: Picture, size: Array) -> Array:
    return picture.resized(*size).transpose(2, 0, 1).astype(np.float32, order="C")


def _smoothed(plane: Array) -> Array:
    return blur(plane, 1.0)[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]


def _seen_through(mapping: Array, plane: Array, size: Array) -> Array:
    """Return what the unit square covers of a plane, at this size."""
    in_pixels = mapping[:2] * np.array(plane.shape[::-1])[:, None] / [*size, 1]
    return _smoothed(warp(plane, in_pixels, *size))


def align(fixed: Picture, moving: Picture, mapping: Array) -> Overlay | None:
    """Refine a map between unit squares by Gauss-Newton steps; None if it does not settle."""
    spans = np.linalg.norm(mapping[:2, :2] * np.array(moving.pixels.shape[1::-1])[:, None], axis=0)
    size = np.min([fixed.size_for(_WORKING_AREA), fixed.pixels.shape[1::-1], spans], axis=0).astype(int)
    if size.min() < SMALLEST_SIDE:
        return None
    moving_size = np.linalg.norm(np.linalg.inv(mapping[:2, :2]) * size[:, None], axis=0)
    planes = _planes(moving, np.rint(moving_size).clip(min=1).astype(int))
    stride = 2 if size.prod() > _FEWEST_TO_THIN else 1
    sample, block = np.s_[..., ::stride, ::stride], _BLOCK // stride
    colours = np.stack(list(map(_smoothed, _planes(fixed, size))))[sample]
    y, x = (np.indices((size[::-1] - 2 * _MARGIN).tolist())[sample] + _MARGIN + 0.5) / size[::-1, None, None]

    def covered(by: Array) -> Array:
        across, down = (by[axis, 0] * x + by[axis, 1] * y + by[axis, 2] - 0.5 for axis in range(2))
        return np.asarray(np.maximum(np.abs(across), np.abs(down)) < 0.5 - 2 / size.min())

    tones, brightness = ToneFit(colours, covered(mapping)), planes.mean(axis=0)
    for attempt in range(_STEPS):
        seen = _seen_through(mapping, brightness, size)
        grey, gradient = seen[sample], np.array(np.gradient(seen))[sample]
        detail = (gradient**2).sum(axis=0)
        if attempt == 1:
            unfit = outliers(_block_rms(tones.residual(grey) ** 2, block), _block_rms(detail, block))
            if unfit.any():
                tones.count_only(covered(mapping) & ~by_pixel(unfit, grey.shape, block))
        down, across = gradient * -size[::-1, None, None]
        shifts = np.stack([across * x, across * y, across, down * x, down * y, down]).reshape(6, -1)
        step = tones.solve(grey, shifts)[:6].reshape(2, 3)
        mapping = mapping @ (np.eye(3) + np.vstack([step, np.zeros(3)]))
        shift = np.abs(SQUARE @ step.T * size).max()
        if shift < _SETTLED_SHIFT or (attempt > 1 and shift > _HOPELESS_SHIFT):
            break
    if not shift < _MOST_SHIFT:
        return None
    warped = np.stack([_seen_through(mapping, plane, size)[sample] for plane in planes])
    return Overlay(mapping, colours, warped, covered(mapping), detail, stride)
