"""A made-up world whose pictures spell out what they show, and a feature that reads them."""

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
