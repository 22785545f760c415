"""Redrawing part of a picture at another size, in each of the ways that programs do it."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from PIL import Image

from etree.jit import Array

Edges = tuple[int, int, int, int]  # Left, top, right and bottom of a tile.
Resampler = Callable[[Edges], Array]  # Gives the tile's pixels.

_FILTER = Image.Resampling
_AVERAGING = (_FILTER.LANCZOS, _FILTER.BICUBIC, _FILTER.BILINEAR, _FILTER.BOX, _FILTER.HAMMING)
_POINTWISE = (_FILTER.NEAREST, _FILTER.BILINEAR, _FILTER.BICUBIC)  # They skip pixels, as OpenCV's do.
_SPANNING = (
    _FILTER.LANCZOS,
    _FILTER.BILINEAR,
    _FILTER.BOX,
)  # Most other filters are near a mixture of these.
_SHARES = (-0.6, 1.3)  # Beyond these, a mixture would sharpen or blur.


def _averaging(image: Image.Image, size: tuple[int, int], method: Image.Resampling) -> Resampler:
    def draw(edges: Edges) -> Array:
        left, top, right, bottom = edges
        box = np.minimum(np.multiply(edges, image.size * 2) / (size * 2), image.size * 2)
        return np.asarray(image.resize((right - left, bottom - top), method, tuple(box)))

    return draw


def _pointwise(image: Image.Image, size: tuple[int, int], method: Image.Resampling) -> Resampler:
    across, down = image.width / size[0], image.height / size[1]

    def draw(edges: Edges) -> Array:
        left, top, right, bottom = edges
        matrix = (across, 0, left * across, 0, down, top * down)
        return np.asarray(
            image.transform((right - left, bottom - top), Image.Transform.AFFINE, matrix, method)
        )

    return draw


def _unchanged(image: Image.Image) -> Resampler:
    return lambda edges: np.asarray(image.crop(edges))


def _mixed(ways: Sequence[Resampler], shares: Array) -> Resampler:
    def draw(edges: Edges) -> Array:
        return np.clip(sum(way(edges) * share for way, share in zip(ways, shares, strict=True)), 0, 255)

    return draw


def resamplers(image: Image.Image, size: tuple[int, int], probe: Edges, seen: Array) -> Iterator[Resampler]:
    """Yield ways of bringing an image to a size, the commonest first. The last is fitted to a tile `seen`."""
    if image.size == size:
        yield _unchanged(image)
        return
    yield from (_averaging(image, size, method) for method in _AVERAGING)
    is_shrinking = size[0] < image.width or size[1] < image.height  # Otherwise no pixel is skipped anyway.
    yield from (
        _pointwise(image, size, method) for method in (_POINTWISE if is_shrinking else _POINTWISE[:1])
    )
    factor = round(image.width / size[0])
    if factor > 1 and tuple(math.ceil(side / factor) for side in image.size) == size:
        yield _unchanged(image.reduce(factor))  # Whole blocks, of which the last may overhang.
    ways = [_averaging(image, size, method) for method in _SPANNING]
    first, *others = (way(probe).astype(np.float32).ravel() for way in ways)
    shares = np.linalg.lstsq(np.transpose(others) - first[:, None], seen.ravel() - first)[0].clip(*_SHARES)
    yield _mixed(ways, np.array([1 - shares.sum(), *shares], np.float32))
