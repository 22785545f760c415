"""The last word on a suspected copy or crop: do the pixels agree once they are laid together?

One least-squares fit finds both a small correction to the alignment and a tone curve from one
picture's colours to the other's brightness. A copy leaves nothing unexplained in any block. A
second shot of the scene does, or else it is framed a little differently.
"""

import numpy as np

from cbir.duplicates.resample import warp
from cbir.features.sift.scale_space import SMALLEST_SIDE, blur
from cbir.images.load import Picture
from cbir.retrieval.frames import SQUARE, overhangs
from etree.jit import Array

_WORKING_AREA = 224 * 168
_STEPS = 5
_FEWEST_TO_THIN = 100 * 100  # Pixels.
_SETTLED_SHIFT, _MOST_SHIFT = 0.1, 0.5  # Pixels.
_HOPELESS_SHIFT = 1.0  # A true match has nearly settled after one step.
_BLOCK = 12
_MARGIN = 3
_FRAME_TOLERANCE = 0.003  # Of a side: about two pixels in 640.
_MOST_SHEAR = 0.02
_MOST_MISFIT, _MOST_BLOCK_MISFIT = 0.5, 1.2
_KNOTS = np.array([-0.75, -0.45, -0.15, 0.15, 0.4, 0.65], np.float32)
_NOISE = 3.0  # Grey levels that compression may change in a flat block.


def _planes(picture: Picture, size: Array) -> Array:
    return picture.resized(*size).transpose(2, 0, 1).astype(np.float32, order="C")


def _smoothed(plane: Array) -> Array:
    return blur(plane, 1.0)[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]


def _tone_terms(planes: Array) -> Array:
    """Span the usual edits: a bent or clipped curve for each channel, and mixes of channels."""
    colours = planes.reshape(3, -1) / 128 - 1
    bends = np.maximum(colours - _KNOTS[:, None, None], 0)
    mixes = [colours * np.roll(colours, 1, axis=0), colours.max(axis=0), colours.min(axis=0)]
    return np.vstack([np.ones_like(colours[0]), colours, *bends, *mixes], dtype=np.float64)


class _ToneFit:
    """Least squares from one picture's colours to any plane of its size."""

    def __init__(self, planes: Array) -> None:
        self._stride = 2 if planes[0].size > _FEWEST_TO_THIN else 1
        self._terms = _tone_terms(self.sample(planes))
        self._gram = self._terms @ self._terms.T

    def sample(self, planes: Array) -> Array:
        """Return the pixels that count. After the blur, a quarter of them tell as much as all."""
        return planes[..., :: self._stride, :: self._stride]

    def solve(self, grey: Array, extra: Array) -> Array:
        """Return the weights of some extra terms, and then of the tone terms."""
        cross, values = extra @ self._terms.T, self.sample(grey).ravel().astype(np.float64)
        gram = np.block([[extra @ extra.T, cross], [cross.T, self._gram]])
        moments = np.concatenate([extra @ values, self._terms @ values])
        return np.linalg.solve(gram + np.diag(1e-7 * np.diag(gram) + 1e-6), moments)

    def explains(self, grey: Array) -> bool:
        """Say whether a tone curve leaves little of a plane, against its detail: overall, and by block."""
        values, block = self.sample(grey), _BLOCK // self._stride
        fitted = self.solve(grey, self._terms[:0]) @ self._terms
        residual = _block_rms((values - fitted.reshape(values.shape)) ** 2, block)
        detail = _block_rms((self.sample(np.array(np.gradient(grey))) ** 2).sum(axis=0), block)
        overall = np.sqrt((residual**2).mean() / ((detail**2).mean() + 1e-9))
        return bool(overall < _MOST_MISFIT and (residual / (detail + _NOISE)).max() < _MOST_BLOCK_MISFIT)


def _block_rms(squares: Array, block: int) -> Array:
    rows, columns = (
        np.linspace(0, side, max(side // block, 1), endpoint=False).astype(int) for side in squares.shape
    )
    sums = np.add.reduceat(np.add.reduceat(squares, rows, axis=0), columns, axis=1)
    return np.asarray(np.sqrt(sums * sums.size / squares.size))


def _seen_through(mapping: Array, plane: Array, size: Array) -> Array:
    """Return what the unit square covers of a plane, at this size."""
    in_pixels = mapping[:2] * np.array(plane.shape[::-1])[:, None] / [*size, 1]
    return _smoothed(warp(plane, in_pixels, *size))


def _align(tones: _ToneFit, moving: Array, mapping: Array, size: Array) -> Array | None:
    """Refine a map between unit squares by Gauss-Newton steps; None if it does not settle."""
    places = tones.sample(np.indices((size[::-1] - 2 * _MARGIN).tolist())).reshape(2, -1)
    y, x = (places + _MARGIN + 0.5) / size[::-1, None]
    for attempt in range(_STEPS):
        grey = _seen_through(mapping, moving, size)
        down, across = tones.sample(np.array(np.gradient(grey))).reshape(2, -1) * -size[::-1, None]
        shifts = np.stack([across * x, across * y, across, down * x, down * y, down])
        step = tones.solve(grey, shifts)[:6].reshape(2, 3)
        mapping = mapping @ (np.eye(3) + np.vstack([step, np.zeros(3)]))
        shift = np.abs(SQUARE @ step.T * size).max()
        if shift < _SETTLED_SHIFT or (attempt and shift > _HOPELESS_SHIFT):
            break
    return mapping if shift < _MOST_SHIFT else None


def _kind(inner: Picture, outer: Picture, mapping: Array) -> str | None:
    """Judge by the frames alone. A crop is scaled and turned; shear means that the camera has moved."""
    in_pixels = mapping[:2, :2] * np.array(outer.region[2:])[:, None]
    axes = in_pixels / np.linalg.norm(in_pixels, axis=0)
    tolerance = max(_FRAME_TOLERANCE, 0.7 / min(*inner.pixels.shape[:2], *outer.pixels.shape[:2]))
    least, most = sorted(overhangs(mapping))
    if least > tolerance or abs(axes[:, 0] @ axes[:, 1]) > _MOST_SHEAR:
        return None
    return "copy" if most <= tolerance else "crop"


def relation(first: Picture, second: Picture, mapping: Array) -> str | None:
    """Return "copy", "crop" or None. `mapping` roughly takes the first's unit square into the second's."""
    inner, outer = first, second
    if abs(np.linalg.det(mapping)) > 1:
        inner, outer, mapping = second, first, np.linalg.inv(mapping)
    spans = np.linalg.norm(mapping[:2, :2] * np.array(outer.pixels.shape[1::-1])[:, None], axis=0)
    size = np.min([inner.size_for(_WORKING_AREA), inner.pixels.shape[1::-1], spans], axis=0).astype(int)
    if size.min() < SMALLEST_SIDE:
        return None
    outer_size = np.linalg.norm(np.linalg.inv(mapping[:2, :2]) * size[:, None], axis=0)
    moving = _planes(outer, np.rint(outer_size).clip(min=1).astype(int))
    fixed = np.stack(list(map(_smoothed, _planes(inner, size))))
    tones, grey = _ToneFit(fixed), moving.mean(axis=0)
    aligned = _align(tones, grey, mapping, size)
    if aligned is None or not (kind := _kind(inner, outer, aligned)):
        return None
    if tones.explains(_seen_through(aligned, grey, size)):
        return kind
    # The edit may have gone the other way, as from colour to grey.
    warped = np.stack([_seen_through(aligned, plane, size) for plane in moving])
    return kind if _ToneFit(warped).explains(fixed.mean(axis=0)) else None
