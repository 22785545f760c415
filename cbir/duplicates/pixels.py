"""The last word on a suspected copy or crop: do the pixels agree once they are laid together?

One least-squares fit finds both a small correction to the alignment and a tone curve from one
picture's colours to the other's brightness. A copy leaves nothing unexplained in any block. A
second shot of the scene does, or else it is framed a little differently.
"""

import numpy as np
from PIL import Image

from cbir.features.sift.scale_space import SMALLEST_SIDE, blur
from cbir.images.load import Picture
from etree.jit import Array

SQUARE = np.array([[0.0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1]])  # Its corners, homogeneous.
_WORKING_AREA = 224 * 168
_STEPS = 5
_SPARSE = np.s_[..., ::2, ::2]  # After the blur, these pixels are enough to align by.
_HOPELESS_SHIFT = 1.0  # Pixels. A true match has nearly settled after one step.
_BLOCK = 12
_MARGIN = 3
_FRAME_TOLERANCE = 0.003  # Of a side: about two pixels in 640.
_MOST_SHEAR = 0.02
_MOST_MISFIT, _MOST_BLOCK_MISFIT = 0.5, 1.2
_KNOTS = (-0.75, -0.45, -0.15, 0.15, 0.4, 0.65)
_NOISE = 3.0  # Grey levels that compression may change in a flat block.


def _planes(image: Image.Image) -> Array:
    return np.stack([blur(np.array(band, np.float32), 1.0) for band in image.split()])[
        :, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN
    ]


def _tone_terms(planes: Array) -> Array:
    """Span the usual edits: a bent or clipped curve for each channel, and mixes of channels."""
    colours = planes.reshape(3, -1) / 128 - 1
    bends = [np.maximum(colours - knot, 0) for knot in _KNOTS]
    mixes = [colours * np.roll(colours, 1, axis=0), colours.max(axis=0), colours.min(axis=0)]
    return np.vstack([np.ones_like(colours[0]), colours, *bends, *mixes])


def _solve(terms: Array, target: Array) -> Array:
    terms = terms.astype(np.float64)
    gram = terms @ terms.T
    return np.linalg.solve(gram + np.diag(1e-7 * np.diag(gram) + 1e-6), terms @ target)


def _block_rms(values: Array) -> Array:
    rows, columns = (
        np.linspace(0, side, max(side // _BLOCK, 1), endpoint=False).astype(int) for side in values.shape
    )
    sums = np.add.reduceat(np.add.reduceat(values**2, rows, axis=0), columns, axis=1)
    return np.asarray(np.sqrt(sums * sums.size / values.size))


def _misfit(source: Array, target: Array) -> tuple[float, float]:
    """Return what a tone curve leaves of the target, against its detail: overall, and at worst."""
    terms, grey = _tone_terms(source), target.mean(axis=0)
    residual = _block_rms(grey - (_solve(terms, grey.ravel()) @ terms).reshape(grey.shape))
    detail = _block_rms(np.hypot(*np.gradient(grey)))
    overall = np.sqrt((residual**2).mean() / ((detail**2).mean() + 1e-9))
    return float(overall), float((residual / (detail + _NOISE)).max())


def _align(inner: Picture, outer: Picture, mapping: Array) -> tuple[Array, Array, Array] | None:
    """Refine a map between unit squares; return it with both pictures in the inner one's frame."""
    spans = np.linalg.norm(mapping[:2, :2] * np.array(outer.pixels.shape[1::-1])[:, None], axis=0)
    size = np.minimum(np.minimum(inner.size_for(_WORKING_AREA), inner.pixels.shape[1::-1]), spans).astype(int)
    if size.min() < SMALLEST_SIDE:
        return None
    fixed = _planes(Image.fromarray(inner.resized(*size)))
    outer_size = np.maximum(
        np.rint(np.linalg.norm(np.linalg.inv(mapping[:2, :2]) * size[:, None], axis=0)), 1
    ).astype(int)
    moving = Image.fromarray(outer.resized(*outer_size))
    y, x = (np.indices(fixed.shape[1:])[_SPARSE].reshape(2, -1) + _MARGIN + 0.5) / size[::-1, None]
    terms = _tone_terms(fixed[_SPARSE])
    for attempt in range(_STEPS):
        in_pixels = (mapping[:2] * outer_size[:, None] / [*size, 1]).ravel()
        warped = _planes(
            moving.transform(tuple(size), Image.Transform.AFFINE, tuple(in_pixels), Image.Resampling.BICUBIC)
        )
        grey = warped.mean(axis=0)
        down, across = (
            slope[_SPARSE].ravel() * side for slope, side in zip(np.gradient(grey), size[::-1], strict=True)
        )
        shifts = [-slope * place for slope in (across, down) for place in (x, y, 1)]
        step = _solve(np.vstack([shifts, terms]), grey[_SPARSE].ravel())[:6].reshape(2, 3)
        mapping = mapping @ (np.eye(3) + np.vstack([step, np.zeros(3)]))
        if (largest_shift := np.abs(SQUARE @ step.T * size).max()) < 0.1:
            break
        if attempt and largest_shift > _HOPELESS_SHIFT:
            return None
    return (mapping, fixed, warped) if largest_shift < 0.5 else None


def overhang(mapping: Array) -> float:
    """Return how far a mapped unit square reaches beyond the unit square."""
    return float(np.abs((SQUARE @ mapping.T)[:, :2] - 0.5).max() - 0.5)


def _is_rigid(outer: Picture, mapping: Array) -> bool:
    """A crop is scaled and turned. Shear means that the camera has moved."""
    in_pixels = mapping[:2, :2] * np.array(outer.region[2:])[:, None]
    axes = in_pixels / np.linalg.norm(in_pixels, axis=0)
    return bool(abs(axes[:, 0] @ axes[:, 1]) < _MOST_SHEAR)


def relation(first: Picture, second: Picture, mapping: Array) -> str | None:
    """Return "copy", "crop" or None. `mapping` roughly takes the first's unit square into the second's."""
    if abs(np.linalg.det(mapping)) > 1:
        first, second, mapping = second, first, np.linalg.inv(mapping)
    if (aligned := _align(first, second, mapping)) is None:
        return None
    mapping, fixed, warped = aligned
    tolerance = max(_FRAME_TOLERANCE, 0.7 / min(*first.pixels.shape[:2], *second.pixels.shape[:2]))
    outward, inward = overhang(mapping), overhang(np.linalg.inv(mapping))
    if min(outward, inward) > tolerance or not _is_rigid(second, mapping):
        return None
    misfits = _misfit(fixed, warped), _misfit(warped, fixed)
    if not any(overall < _MOST_MISFIT and worst < _MOST_BLOCK_MISFIT for overall, worst in misfits):
        return None
    return "copy" if max(outward, inward) <= tolerance else "crop"
