"""Could one file have been made from another by resampling and compression alone?

The source is redrawn at the target's size, and every block of every frame is compared with what the
target's own compression allows. The limits lie between those of copies by common programs, and of
pictures that differ in one digit, one small subject or one slice.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from cbir.duplicates.resamplers import Edges, Resampler, resamplers
from cbir.duplicates.residual import BLOCK, Residual, joined, residual
from cbir.images.load import UPRIGHT
from cbir.images.original import Frame, Original
from etree.jit import Array

_TILE, _PROBE = 512, 128  # Pixels; multiples of a JPEG's largest unit, so that blocks stay aligned.
_UNIT = 2 * BLOCK
_TO_YCBCR = np.array(
    [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]], np.float32
)
_NEUTRAL = np.array([0, 128, 128], np.float32)[:, None, None]
_UNDO = {**UPRIGHT, 6: UPRIGHT[8], 8: UPRIGHT[6]}  # Only the two quarter turns are not their own inverses.

# A block's excess may be a floor in grey levels, and a share of its contrast.
_EXACT_FLOOR, _FLOOR = 0.3, 1.0
_JPEG_SHARE, _UNKNOWN_CODEC_SHARE, _MOST_RESAMPLED_SHARE = 0.03, 0.15, 0.2
_CHROMA_FLOOR, _CHROMA_SHARE = (
    2,
    0.3,
)  # The first is a multiple of the luma's. Subsampling is not undone exactly.
_OUTLYING = 5  # Times the typical share: where the filter is known exactly, little is forgiven.
_TELLING_CONTRAST = 8
_MOST_MEAN_EXCESS, _MOST_MEAN_SHARE = 0.3, 0.06  # The same, over the whole frame.
_MOST_BIAS = 0.8  # Grey levels by which a plane's mean may move, beyond its rounding.
_DEAD_ZONE = 0.3  # Of a step: some encoders drop coefficients that are a little above half of one.
_WIDEST_UNKNOWN_STEP = 90  # Of codecs whose steps we cannot read; as a WebP of quality 40.
_STEPS_PER_ERROR = 7  # Few of such a codec's errors pass three times a busy block's usual one.
_RECOMPRESSED = 0.88  # With such a codec, only a file this much smaller shows that it was compressed anew.
# If such a codec changed this share of all the contrast, as in a dark picture, too little is left to judge.
_MOST_UNKNOWN_LOSS = 0.65
_MOST_SHIFT = 0.12  # Pixels. Compression alone seems to move a tile by up to 0.05.
_FAINT_SLOPE = 2  # Grey levels a pixel; so gentle a picture shows no shift.
_SURE_EXCESS = 0.002  # Only the very filter that was used leaves so little.
_FEWEST_KEPT = 50


class Fit(NamedTuple):
    """How well a source explains a target."""

    holds: bool
    excess: float = np.inf  # In grey levels, over the whole of the luma.
    difference: float = np.inf  # Likewise.
    offset: float | None = None  # The source's distance from the target's rounded values, in steps.


def _flattened(image: Image.Image) -> Image.Image:
    if image.mode != "RGBA":
        return image
    flat = Image.new("RGB", image.size, "white")
    flat.paste(image, mask=image)
    return flat


def _as_stored_in(source: Frame, target: Frame) -> Image.Image:
    image = source.image
    if source.orientation != target.orientation:
        for turn in (UPRIGHT.get(source.orientation), _UNDO.get(target.orientation)):
            image = image if turn is None else image.transpose(turn)
    return image


def _probe(image: Image.Image) -> Edges:
    """Return a tile with much detail."""
    lefts, tops = (
        np.unique(np.linspace(0, max(side - _PROBE, 0), 4).astype(int) // _UNIT * _UNIT).tolist()
        for side in image.size
    )
    tiles = [
        (left, top, min(left + _PROBE, image.width), min(top + _PROBE, image.height))
        for left, top in itertools.product(lefts, tops)
    ]

    def detail(edges: Edges) -> int:
        grey = np.asarray(image.crop(edges).getchannel("G"))[::2].astype(np.int16)
        return int(np.abs(np.diff(grey)).sum())

    return max(tiles, key=detail)


def _tiles(size: tuple[int, int]) -> Iterator[Edges]:
    for top, left in itertools.product(range(0, size[1], _TILE), range(0, size[0], _TILE)):
        yield left, top, min(left + _TILE, size[0]), min(top + _TILE, size[1])


def _planes(rgb: Array) -> Array:
    mixed = _TO_YCBCR @ rgb.reshape(-1, 3).astype(np.float32, copy=False).T
    return np.asarray(mixed.reshape(3, *rgb.shape[:2]) + _NEUTRAL)


def _subsampled(plane: Array, step: tuple[int, int], round_trip: bool) -> Array:
    """Shrink a chroma plane. A stored one was shrunk and enlarged before, so its prediction must be too."""
    if step == (1, 1):
        return plane
    image = Image.fromarray(plane).reduce(step)
    if round_trip:
        image = image.resize(
            (image.width * step[0], image.height * step[1]), Image.Resampling.BILINEAR
        ).reduce(step)
    return np.asarray(image)


class _Comparison:
    """One frame of a target, beside its redrawn source."""

    def __init__(self, source: Image.Image, target: Image.Image, stored: Original, origin: Original) -> None:
        given = origin.encoding
        self._target, self._encoding, self._ycbcr = target, stored.encoding, stored.ycbcr
        self._probe = _probe(target)
        self._is_resampled = source.size != target.size
        # Files from one camera or program differ by whole steps or not at all.
        self._is_exact = not self._is_resampled and (given == stored.encoding or not stored.encoding.lossy)
        self._steps = np.ones((2, BLOCK, BLOCK))
        self._chroma_step = stored.encoding.chroma_step
        self._slack = np.zeros((2, BLOCK, BLOCK))
        if stored.encoding.tables:
            self._steps = np.reshape(stored.encoding.tables, (2, BLOCK, BLOCK))
            if (
                given.tables
                and not self._is_resampled
                and 1.5 * given.coarseness < stored.encoding.coarseness
            ):
                self._slack = np.reshape(given.tables, (2, BLOCK, BLOCK)) / 2  # Both may stem from a third.
        elif stored.encoding.lossy:
            self._chroma_step = (2, 2)
            self._is_exact &= stored.n_bytes > _RECOMPRESSED * origin.n_bytes
        self._dead_zone = _DEAD_ZONE if stored.encoding.tables and not self._is_exact else 0.0
        self._draw, luma = self._best_resampler(source)
        if stored.encoding.is_opaque and not self._is_exact:
            step = min(_STEPS_PER_ERROR * np.quantile(luma.difference, 0.9) + 2, _WIDEST_UNKNOWN_STEP)
            self._steps *= np.reshape([step, step / 2], (2, 1, 1))

    def _stored(self, edges: Edges) -> Array:
        left, top, right, bottom = edges
        if self._ycbcr is None:
            return _planes(np.asarray(self._target.crop(edges)))
        return self._ycbcr[top:bottom, left:right].transpose(2, 0, 1).astype(np.float32, order="C")

    def _luma(self, stored: Array, predicted: Array) -> Residual:
        return residual(stored[0], predicted[0], self._steps[0], self._slack[0], self._dead_zone)

    def _best_resampler(self, source: Image.Image) -> tuple[Resampler, Residual]:
        """Choose by the excess. The plain difference favours a soft filter, as compression softens too."""
        stored, seen, trials = self._stored(self._probe), np.asarray(self._target.crop(self._probe)), []
        for way in resamplers(source, self._target.size, self._probe, seen):
            luma = self._luma(stored, _planes(way(self._probe)))
            trials.append((_rms(luma.excess), _rms(luma.difference), way, luma))
            if trials[-1][0] < _SURE_EXCESS and _rms(luma.contrast) > _TELLING_CONTRAST:
                break
        return min(trials, key=lambda trial: trial[:2])[2:]

    def _residuals(self, edges: Edges) -> tuple[Residual, Residual, Array]:
        """Return a tile's luma and chroma residuals, and the sum of each plane's differences."""
        stored, predicted = self._stored(edges), _planes(self._draw(edges))
        luma = self._luma(stored, predicted)
        chroma = [
            residual(
                _subsampled(stored[plane], self._chroma_step, round_trip=False),
                _subsampled(predicted[plane], self._chroma_step, round_trip=True),
                self._steps[1],
                self._slack[1],
                self._dead_zone,
            )
            for plane in (1, 2)
        ]
        return luma, joined(chroma), (stored - predicted).sum(axis=(1, 2))

    def _blocks_hold(self, luma: Residual, chroma: Residual, floor: float, share: float) -> bool:
        chroma_share = _CHROMA_SHARE if self._encoding.lossy or self._is_resampled else 0
        return bool(
            (luma.excess <= floor + share * luma.contrast).all()
            and (chroma.excess <= _CHROMA_FLOOR * floor + chroma_share * chroma.contrast).all()
        )

    def _has_moved(self, edges: Edges) -> bool:
        """Guessed steps would forgive a second shot from a steady hand, a fraction of a pixel to the side."""
        if not self._encoding.is_opaque or self._is_resampled:
            return False
        stored, predicted = self._stored(edges)[0], _planes(self._draw(edges))[0]
        return min(stored.shape) > 1 and any(
            abs(np.mean((stored - predicted) * slope)) > _MOST_SHIFT * (np.mean(slope**2) + _FAINT_SLOPE**2)
            for slope in np.gradient(predicted)
        )

    def fit(self) -> Fit:
        """Judge tile by tile, and stop at the first that fails."""
        floor, share = _EXACT_FLOOR if self._is_exact else _FLOOR, 0.0
        if self._encoding.tables or (self._encoding.lossy and not self._is_exact):
            share = _JPEG_SHARE if self._encoding.tables else _UNKNOWN_CODEC_SHARE
        tiles, parts = list(_tiles(self._target.size)), []
        for edges in [self._probe, *tiles] if len(tiles) > 1 else tiles:
            parts.append(self._residuals(edges))
            if not self._blocks_hold(
                *parts[-1][:2], floor, share + _MOST_RESAMPLED_SHARE * self._is_resampled
            ):
                return Fit(False)
        lumas, chromas, sums = zip(*parts[-len(tiles) :], strict=True)
        luma, chroma, excess = joined(lumas), joined(chromas), _rms(joined(lumas).excess)
        most_excess = _MOST_MEAN_EXCESS
        if self._encoding.lossy:
            floor = min(floor, _EXACT_FLOOR + _OUTLYING**2 * excess)
        if self._encoding.tables and not self._is_resampled:
            most_excess = min(most_excess, _JPEG_SHARE * (1 + _rms(luma.contrast) / 2))
        if self._is_resampled:
            telling = luma.contrast > _TELLING_CONTRAST
            typical = np.quantile(luma.excess[telling] / luma.contrast[telling], 0.9) if telling.any() else 0
            share += min(_JPEG_SHARE + _OUTLYING * typical, _MOST_RESAMPLED_SHARE)
            most_excess += _MOST_MEAN_SHARE * _rms(luma.contrast)
        bias = np.abs(sum(sums)) / (self._target.width * self._target.height)
        rounding = self._steps[[0, 1, 1], 0, 0] / 2 / BLOCK if self._encoding.tables else 0.5
        is_washed_out = _rms(luma.difference) > _MOST_UNKNOWN_LOSS * _rms(luma.contrast)
        holds = (
            not (self._encoding.is_opaque and is_washed_out)
            and self._blocks_hold(luma, chroma, floor, share)
            and not any(map(self._has_moved, tiles))
            and excess <= most_excess
            and _rms(chroma.excess)
            <= _MOST_MEAN_EXCESS / 2 + excess + _MOST_MEAN_SHARE * _rms(chroma.contrast)
            and (bias <= _MOST_BIAS + rounding).all()
        )
        n_kept = luma.n_kept.sum() if self._encoding.tables else 0
        offset = float(luma.offset.sum() / n_kept) if n_kept >= _FEWEST_KEPT else None
        return Fit(bool(holds), excess, _rms(luma.difference), offset)


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _fit_frame(source: Frame, target: Frame, source_file: Original, target_file: Original) -> Fit:
    image = _as_stored_in(source, target)
    layers = [(_flattened(image), _flattened(target.image))]
    if target.image.mode == "RGBA":
        if image.mode != "RGBA":
            return Fit(False)
        layers.append((image.getchannel("A").convert("RGB"), target.image.getchannel("A").convert("RGB")))
    fits = []
    for drawn, stored in layers:
        comparison = _Comparison(drawn, stored, target_file, source_file)
        fits.append(comparison.fit())
    return fits[0] if all(fit.holds for fit in fits) else Fit(False)


def derive(source: Original, target: Original) -> Fit:
    """Say whether the target shows nothing but the source, resampled and compressed."""
    if source.n_frames != target.n_frames or target.profile not in (None, source.profile):
        return Fit(False)
    fits = []
    for given, stored in zip(source.frames(in_srgb=target.profile is None), target.frames(), strict=True):
        is_retimed = target.n_frames > 1 and given.duration != stored.duration
        fits.append(Fit(False) if is_retimed else _fit_frame(given, stored, source, target))
        if not fits[-1].holds:
            return fits[-1]
    return max(fits, key=lambda fit: fit.excess)
