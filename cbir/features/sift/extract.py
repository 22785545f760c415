"""The stages of SIFT in order, and the colour spaces that it describes."""

from typing import NamedTuple

import numpy as np

from cbir.features.histogram import hue_of
from cbir.features.sift.describe import LENGTH, describe_frames, orient
from cbir.features.sift.detect import LEVEL, RESPONSE, find_extrema
from cbir.features.sift.scale_space import BASE_SIGMA, INTERVALS, octaves
from etree.jit import Array, kernel

SPACES = ("grey", "rgb", "hsv", "opponent")
MAX_KEYPOINTS = 600  # At 24 bytes each. A thousand find objects and crops no better.
_GREY, _RGB, _HSV, _OPPONENT = range(4)
_FAINTEST_GRADIENTS = 0.05  # Summed over a window; below it, a channel is only noise.


class Keypoints(NamedTuple):
    """Keypoints with their descriptors, the strongest first."""

    frames: Array  # (n, 4) float32: x, y, sigma, angle
    descriptors: Array  # (n, 128 a channel) uint8


@kernel
def _convert(pixels: Array, space: int, planes: Array) -> None:
    scale = np.float32(1 / 255)
    for at in range(planes.shape[1]):
        red, green, blue = pixels[3 * at] * scale, pixels[3 * at + 1] * scale, pixels[3 * at + 2] * scale
        if space == _GREY:
            planes[0, at] = np.float32(0.299) * red + np.float32(0.587) * green + np.float32(0.114) * blue
        elif space == _RGB:
            planes[0, at], planes[1, at], planes[2, at] = red, green, blue
        elif space == _HSV:
            value = max(red, green, blue)
            saturation = (value - min(red, green, blue)) / max(value, scale)
            planes[0, at], planes[1, at], planes[2, at] = hue_of(red, green, blue), saturation, value
        else:  # O1 / O3, O2 / O3 and intensity; the offset keeps shadows from amplifying noise.
            intensity = (red + green + blue) / np.float32(3)
            o3 = np.float32(3**0.5) * (intensity + np.float32(0.05))
            planes[0, at] = (red - green) / np.float32(2**0.5) / o3
            planes[1, at] = ((red - blue) + (green - blue)) / np.float32(6**0.5) / o3
            planes[2, at] = intensity


def channels(pixels: Array, space: str) -> Array:
    """Return the float32 planes, (1 or 3, height, width), of grey bytes, or of RGB in one of `SPACES`."""
    if pixels.ndim == 2:
        return np.multiply(pixels[None], 1 / 255, dtype=np.float32)
    planes = np.empty((1 if space == "grey" else 3, *pixels.shape[:2]), np.float32)
    _convert(pixels.ravel(), SPACES.index(space), planes.reshape(len(planes), -1))
    return planes


def _strongest(stacks: list[Array], count: int) -> list[Array]:
    """Find the extrema of every octave, and keep the best `count` of all. Merits replace the responses."""
    extrema = [find_extrema(levels) for levels in stacks]
    # Large keypoints survive blur and shrinking, so size counts beside contrast.
    for octave, found in enumerate(extrema):
        found[:, RESPONSE] *= 2 ** ((octave + found[:, LEVEL] / INTERVALS) / 2)
    ranks = np.argsort(np.argsort(-np.concatenate(extrema)[:, RESPONSE], kind="stable"))
    kept = np.split(ranks < count, np.cumsum([len(found) for found in extrema])[:-1])
    return [found[mask] for found, mask in zip(extrema, kept, strict=True)]


def sift(pixels: Array, space: str = "grey", max_keypoints: int = MAX_KEYPOINTS) -> Keypoints:
    """Detect up to `max_keypoints` on the brightness, and describe them on each channel.

    A blank or tiny picture has none.
    """
    stacks = octaves(channels(pixels, "grey")[0])
    if not stacks:
        width = LENGTH * len(channels(pixels, space))
        return Keypoints(np.empty((0, 4), np.float32), np.empty((0, width), np.uint8))
    # About one extremum in five has a second direction.
    frames = list(map(orient, stacks, _strongest(stacks, max_keypoints * 5 // 6)))
    pyramids = (
        [stacks] if space == "grey" else (octaves(plane, INTERVALS + 1) for plane in channels(pixels, space))
    )
    descriptors = [
        np.concatenate(
            [describe_frames(*octave, _FAINTEST_GRADIENTS) for octave in zip(pyramid, frames, strict=True)]
        )
        for pyramid in pyramids
    ]
    for octave, found in enumerate(frames):
        found[:, LEVEL] = BASE_SIGMA * 2 ** (found[:, LEVEL] / INTERVALS)
        found[:, :3] *= 2**octave
    joined = np.concatenate(frames)
    order = np.argsort(-joined[:, -1], kind="stable")[:max_keypoints]
    return Keypoints(joined[order, :-1], np.hstack(descriptors)[order])
