"""Made-up collections: scenes that spell out what they show, and textures of ten kinds."""

import colorsys
import itertools
import zlib

import numpy as np
from PIL import Image

from cbir import Feature

ANIMALS, PLACES = ["dog", "cow", "fish", "bird"], ["road", "lawn", "snow", "sand"]


def _direction(text):
    return np.random.default_rng(zlib.crc32(text.encode())).normal(size=256)


def scene(animal, place, number):
    return Image.new("RGB", (8, 8), (ANIMALS.index(animal), PLACES.index(place), number))


def write_scenes(folder, count=10):
    folder.mkdir()
    for what in itertools.product(ANIMALS, PLACES, range(count)):
        scene(*what).save(folder / "{}-{}-{}.bmp".format(*what))
    return folder


class Scenes(Feature):
    """Embeds a scene as the sum of its two words, and noise."""

    name = "scenes"

    def extract(self, pictures):
        colours = (picture.pixels[0, 0].tolist() for picture in pictures)
        return [
            _direction(ANIMALS[animal]) + _direction(PLACES[place]) + _direction(f"{animal} {place} {number}")
            for animal, place, number in colours
        ]

    def embed_text(self, texts):
        return list(map(_direction, texts))


def texture(kind, seed, side=64):
    """Grain in one of ten pairs of colours and sizes, with the variety that photos of one kind have."""
    rng = np.random.default_rng([kind, seed])
    hues = (kind / 10 + np.array([0, 0.07 + 0.1 * (kind % 3)]) + rng.normal(0, 0.012, 2)) % 1
    colours = [
        colorsys.hsv_to_rgb(hue, rng.uniform(0.5, 0.8), value)
        for hue, value in zip(hues, (0.9, 0.35), strict=True)
    ]
    cells = rng.random((6 + kind % 4 * 3, 6 + kind % 5 * 3)) < rng.uniform(0.4, 0.6)
    image = Image.fromarray((255 * np.array(colours)[cells.astype(int)]).astype(np.uint8))
    return image.resize((side, side), Image.Resampling.NEAREST)


def scan(seed):
    """A grey disc on black, which is like no texture."""
    rng, (y, x) = np.random.default_rng(seed), np.indices((64, 64)) - 32
    return Image.fromarray(
        ((np.hypot(x, y) < rng.uniform(20, 30)) * rng.uniform(90, 250, (64, 64))).astype(np.uint8)
    )


def write_textures(folder, count=30):
    """Return each path's kind."""
    folder.mkdir(exist_ok=True)
    kinds = {}
    for kind, seed in itertools.product(range(10), range(count)):
        texture(kind, seed).save(path := folder / f"{kind}-{seed}.png")
        kinds[str(path)] = f"kind{kind}"
    return kinds
