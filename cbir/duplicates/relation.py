"""Whether two pictures are the same one, edited or cut, and which was made from which.

A variant or a crop leaves nothing unexplained but what was drawn over it. Another shot of the scene
does, or else it is framed in a way that no editor would. Nothing here makes a file spare.
"""

from typing import NamedTuple

import numpy as np

from cbir.duplicates.alignment import Overlay, ToneFit, align, by_pixel, outliers
from cbir.duplicates.resample import warp
from cbir.features.sift.scale_space import SMALLEST_SIDE, blur
from cbir.images.load import Picture
from cbir.retrieval.frames import ORIENTATIONS, is_concentric, overhangs
from etree.jit import Array

_FRAME_TOLERANCE = 0.003  # Of a side: about two pixels in 640.
_MOST_SHEAR = 0.02
_UPRIGHT, _EXACTLY_UPRIGHT = 0.3, 0.06  # Degrees.
_LEAST_TILT = 0.4
_LEAST_ZOOM = 0.03  # Of a side, for a crop that was enlarged to its old size.
_MOST_MISFIT = 0.5  # The residual against the detail, over the blocks that fit.
_MOST_COVERED = 0.3  # The share of the detail that a caption or a watermark may hide.
_CHANGED = 10  # Grey levels, after a blur of ...
_SPECK = 0.7  # ... this many pixels, which removes the ringing of compression.
_EDGE_NOISE = 0.2  # The share of a common edge that resampling may change.
_LEAST_BALANCE, _LEAST_EDGE_BALANCE = 0.15, 0.33
_MOST_SHARED_EDGES = 0.5  # Recolouring leaves them where they were.
_UNCHANGED_SHARE, _SAME_TONE = 0.7, 5  # So many pixels differ by less than so many levels.
_BLANK_CORNERS = 32  # Grey levels between four corners that were filled in.
_SEAM = 2.5  # How much stronger than its surroundings the edge of a pasted picture is.
_GREY = 2.0  # The spread between channels that compression leaves in a grey picture.


class Relation(NamedTuple):
    """How the second picture stands to the first."""

    kind: str  # "variant" or "crop"
    how: str  # In a few words, for a person.
    direction: int = 0  # 1 if the second was made from the first, -1 for the reverse, 0 if nothing tells.
    same_frame: bool = True

    def reversed(self) -> "Relation":
        """Swap the two pictures."""
        return self._replace(direction=-self.direction)


def _turn(mapping: Array, outer: Picture) -> tuple[float, float]:
    """Return a map's degrees from the nearest quarter turn, and the cosine between its axes."""
    in_pixels = mapping[:2, :2] * np.array(outer.region[2:])[:, None]
    axes = in_pixels / np.linalg.norm(in_pixels, axis=0)
    degrees = np.degrees(np.arctan2(axes[1], axes[0]))
    return float(abs(np.mean((degrees + 45) % 90 - 45))), float(abs(axes[:, 0] @ axes[:, 1]))


def _is_rearranged(first: Array, second: Array) -> bool:
    """Tell other words or a subject that has moved from something drawn on top, given two aligned planes.

    Only then do the changed pixels go both ways, with as many edges as before but in other places.
    """
    difference = blur(first - second, _SPECK)
    rows, columns = np.nonzero(np.abs(difference[1:-1, 1:-1]) > _CHANGED)
    edges = [
        np.hypot(
            grey[rows + 2, columns + 1] - grey[rows, columns + 1],
            grey[rows + 1, columns + 2] - grey[rows + 1, columns],
        )
        for grey in (first, second)
    ]
    changes = difference[rows + 1, columns + 1]
    changes = np.where(np.abs(changes) > _CHANGED + _EDGE_NOISE * np.minimum(*edges), changes, 0)
    less, more = sorted([changes.clip(min=0).sum(), -changes.clip(max=0).sum()])
    before, after = (strengths[changes != 0] for strengths in edges)
    weaker, stronger = sorted([before.sum(), after.sum()])
    have_moved = np.minimum(before, after).sum() < _MOST_SHARED_EDGES * np.maximum(before, after).sum()
    return bool(less > _LEAST_BALANCE * more and weaker > _LEAST_EDGE_BALANCE * stronger and have_moved)


def _laid_together(inner: Picture, outer: Picture, mapping: Array) -> tuple[Array, Array]:
    """Return both pictures' brightness in the inner frame, in all the detail that both have at hand."""
    size = inner.size_for(min(inner.pixels.size, outer.pixels.size * abs(np.linalg.det(mapping))) / 3)
    outer_size = np.rint(np.linalg.norm(np.linalg.inv(mapping[:2, :2]) * np.c_[list(size)], axis=0)).astype(
        int
    )
    return inner.grey(*size), warp(
        outer.grey(*outer_size), mapping[:2] * outer_size[:, None] / [*size, 1], *size
    )


def _have_one_tone(first: Array, second: Array) -> bool:
    return bool(np.quantile(np.abs(first.astype(np.float32) - second), _UNCHANGED_SHARE) < _SAME_TONE)


def _corners(picture: Picture) -> Array:
    return picture.pixels[[0, 0, -1, -1], [0, -1, 0, -1]].astype(np.int16)


def _are_in_one_series(first: Picture, second: Picture) -> bool:
    """Spot two pages of one form, or two shots from a tripod, before the work of aligning them."""
    if first.pixels.shape != second.pixels.shape or min(first.pixels.shape[:2]) < SMALLEST_SIDE:
        return False
    size = first.pixels.shape[1::-1]
    is_alike = _have_one_tone(first.pixels[::8, ::8], second.pixels[::8, ::8])
    is_filled_in = np.abs(_corners(first) - _corners(second)).max() > _BLANK_CORNERS  # As by a slight turn.
    return is_alike and not is_filled_in and _is_rearranged(first.grey(*size), second.grey(*size))


def _explained(overlay: Overlay) -> Array | None:
    """Return the blocks that were drawn over, if a tone curve explains the rest of the moving picture."""
    grey, tones = overlay.moving.mean(axis=0), ToneFit(overlay.fixed, overlay.inside)
    detail = overlay.block_rms(overlay.detail)
    for is_last in (False, True):
        residual = tones.residual(grey)
        errors = overlay.block_rms(residual**2)
        unfit = outliers(errors, detail)
        if is_last or not unfit.any():
            break
        tones.count_only(overlay.inside & ~by_pixel(unfit, grey.shape, overlay.block))
    misfit = np.sqrt((errors[~unfit] ** 2).sum() / ((detail[~unfit] ** 2).sum() + 1e-9))
    is_hidden = max(detail[unfit].sum() / (detail.sum() + 1e-9), unfit.mean()) > _MOST_COVERED
    if misfit >= _MOST_MISFIT or is_hidden:
        return None
    return unfit


def _squared_gradient(planes: Array, stride: float) -> Array:
    return np.asarray((np.array(np.gradient(planes.mean(axis=0), stride)) ** 2).sum(axis=0))


def _covered_blocks(overlay: Overlay) -> Array | None:
    unfit = _explained(overlay)
    if unfit is None:  # The edit may have gone the other way, as from colour to grey.
        detail = _squared_gradient(overlay.fixed, overlay.stride)
        unfit = _explained(overlay._replace(fixed=overlay.moving, moving=overlay.fixed, detail=detail))
    return unfit


def _is_pasted(outer: Picture, mapping: Array) -> bool:
    """Say whether the outer picture has a seam all round the inner: a border, a window or a collage."""
    width, height = outer.pixels.shape[1::-1]
    in_pixels = mapping[:2] * [[width], [height]]
    across, down = np.linalg.norm(in_pixels[:, :2], axis=0).round().astype(int)
    reach = 6  # Pixels on either side of an edge.
    grey, seams = outer.grey(width, height), []
    for turns in range(4):
        length, depth = (down, across) if turns % 2 else (across, down)
        # From a strip's pixels to the inner's unit square, with this side turned to the top.
        placing = np.linalg.inv(ORIENTATIONS[turns]) @ [
            [1 / length, 0, 0],
            [0, 1 / depth, -reach / depth],
            [0, 0, 1],
        ]
        beyond = mapping @ placing @ [length / 2, reach / 2, 1]
        if np.abs(beyond[:2] - 0.5).max() < 0.5:  # Otherwise that side is the outer's own.
            strip = warp(grey, in_pixels @ placing, length, 2 * reach)
            steps = np.abs(strip[2:] - strip[:-2]).mean(axis=1)
            seams.append(steps[reach - 2 : reach].max() > _SEAM * np.median(steps) + 1)
    return bool(seams) and np.mean(seams) > 0.5


def _is_grey(planes: Array) -> bool:
    return bool(np.ptp(planes, axis=0).mean() < _GREY)


def _same_frame(overlay: Overlay, unfit: Array) -> Relation:
    """Describe the moving picture against the fixed one."""
    greys = _is_grey(overlay.fixed), _is_grey(overlay.moving)
    if greys[0] != greys[1]:
        return Relation("variant", "grey", 1 if greys[1] else -1)
    if unfit.any():
        edges = (
            overlay.block_rms(_squared_gradient(planes, overlay.stride))[unfit].sum()
            for planes in (overlay.fixed, overlay.moving)
        )
        return Relation("variant", "drawn over", 1 if next(edges) < next(edges) else -1)
    if np.linalg.det(overlay.mapping) < 0:
        return Relation("variant", "mirrored")
    return Relation("variant", "recoloured or retouched" if overlay.mapping[0, 0] > 0.5 else "turned")


def _tilted(inner: Picture, outer: Picture, is_inside: bool) -> Relation | None:
    """Turning a picture leaves blank corners, unless it is then cut smaller."""
    inner_spread, outer_spread = (np.ptp(_corners(picture), axis=0).max() for picture in (inner, outer))
    if min(inner_spread, outer_spread) > _BLANK_CORNERS:
        return Relation("variant", "tilted", -1) if is_inside else None
    return Relation("variant", "tilted", 1 if outer_spread < inner_spread else -1)


def _relate(inner: Picture, outer: Picture, mapping: Array) -> Relation | None:
    overlay = align(inner, outer, mapping)
    if overlay is None:
        return None
    tolerance = max(_FRAME_TOLERANCE, 0.7 / min(*inner.pixels.shape[:2], *outer.pixels.shape[:2]))
    outward, inward = overhangs(overlay.mapping)
    tilt, shear = _turn(overlay.mapping, outer)
    is_same_frame = max(outward, inward) <= tolerance
    is_tilted = tilt > _LEAST_TILT and is_concentric(overlay.mapping, tolerance / 2)
    # Shots from one camera have one size, and a hand cannot zoom without turning.
    is_zoomed = tilt < _EXACTLY_UPRIGHT and inward > _LEAST_ZOOM
    is_cut = outward <= tolerance and (inner.size != outer.size or is_zoomed)
    if shear > _MOST_SHEAR or not (is_same_frame or is_tilted or is_cut):
        return None
    if (unfit := _covered_blocks(overlay)) is None:
        return None
    is_mostly_blank = np.median(overlay.detail) < 1  # As a page is, whose few words hardly count so far.
    is_untoned = (is_same_frame or is_mostly_blank) and _have_one_tone(overlay.fixed, overlay.moving)
    if is_untoned and _is_rearranged(*_laid_together(inner, outer, overlay.mapping)):
        return None
    if is_same_frame:
        return _same_frame(overlay, unfit)
    if is_tilted:
        return _tilted(inner, outer, outward <= tolerance)
    if tilt < _UPRIGHT and _is_pasted(outer, overlay.mapping):
        return Relation("variant", "bordered or pasted in", 1, same_frame=False)
    return Relation("crop", "cut out", -1, same_frame=False)


def relation(first: Picture, second: Picture, mapping: Array) -> Relation | None:
    """Judge two pictures. `mapping` roughly takes the first's unit square into the second's."""
    if first.taken and second.taken and first.taken != second.taken and first.size == second.size:
        return None  # Two shots from one camera.
    if np.abs(mapping - np.eye(3)).max() < 3 * _FRAME_TOLERANCE and _are_in_one_series(first, second):
        return None
    if abs(np.linalg.det(mapping)) <= 1:
        return _relate(first, second, mapping)
    found = _relate(second, first, np.linalg.inv(mapping))
    return found and found.reversed()
