"""Judging labels by their names alone, with a model that embeds text.

A cosine between a picture and a text means little by itself. It is compared with the picture's
cosines to a hundred other things that it could show, so that the answer may be none of the labels.
"""

from collections.abc import Sequence

import numpy as np

from cbir.store.cache import Cache, cache_key
from cbir.store.columns import Column
from cbir.tagging.linear import sigmoid
from cbir.work import Progress, in_batches
from etree.jit import Array

_LISTED = """
    person, child, face, crowd, hand, dog, cat, bird, fish, horse, cow, insect, snake, wild animal,
    flower, tree, forest, grass, mountain, sea, river, beach, desert, snow, sky, sunset, night, field,
    rock, city, street, house, tower, bridge, church, ruin, room, kitchen, office, shop, car, truck, bus,
    train, boat, aeroplane, bicycle, food, fruit, cake, drink, bottle, cup, table, chair, bed, lamp, book,
    computer, phone, camera, clock, tool, machine, toy, ball, instrument, clothes, shoe, hat, bag, jewellery,
    coin, box, painting, drawing, cartoon, statue, map, chart, document, screenshot, logo, sign, pattern,
    texture, x-ray, microscope slide, satellite image, outer space, sport, concert, wedding, fire, cloth,
    wall, floor, something blurry, noise, nothing
"""
_OTHER_THINGS = [thing.strip() for thing in _LISTED.split(",")]
# Log-odds by a name's standing and by its lead over the best rival. They were fitted to Corel-5K's training
# photos with five candidates at a time, of which none applied to half of the photos.
_PER_STANDING, _PER_LEAD, _OFFSET = 1.25, 0.6, -3.4


class NameJudge:
    """Compares pictures with names, whose vectors are cached one by one."""

    def __init__(self, column: Column, n_jobs: int, cache: Cache | None, progress: Progress) -> None:
        self.column, self._n_jobs, self._cache, self._progress = column, n_jobs, cache, progress

    def _point(self, name: str) -> Array:
        def embed() -> bytes:
            return bytes(self.column.points(self.column.encode_texts([name.replace("_", " ")])).data)

        key = cache_key(self.column.state.codes_id, name)
        return np.frombuffer(self._cache.file(key, embed) if self._cache else embed(), np.float32)

    def points(self, names: Sequence[str]) -> Array:
        """Return the vectors of the names, and then those of the other things."""
        texts = [*names, *_OTHER_THINGS]
        found = in_batches(
            lambda some: list(map(self._point, some)), texts, self._n_jobs, self._progress, "Reading names"
        )
        return np.array(list(found))


def standings(pictures: Array, points: Array) -> Array:
    """Return by how many standard deviations each name fits each picture better than other things do."""
    named, things = np.hsplit(pictures @ points.T, [-len(_OTHER_THINGS)])
    return np.asarray(
        (named - things.mean(axis=1, keepdims=True)) / (things.std(axis=1, keepdims=True) + 1e-9)
    )


def by_standing(standings: Array) -> Array:
    """Return each name's probability, with no regard to its rivals."""
    return sigmoid(_PER_STANDING * standings + _OFFSET)


def among_rivals(standings: Array) -> Array:
    """Return each name's probability, where the names are what a user wants to tell apart."""
    leads = standings - standings.max(axis=1, keepdims=True)
    return sigmoid(_PER_STANDING * standings + _PER_LEAD * leads + _OFFSET)
