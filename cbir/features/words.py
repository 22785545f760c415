"""SIFT keypoints as visual words, from a vocabulary grown by the Evolving Tree."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cbir.features.base import Feature
from cbir.features.keypoints import (
    ANGLE,
    ANGLE_SCALE,
    PLACE_SCALE,
    SHRINK_SCALE,
    X,
    end_to_end,
    make_keypoints,
    places_of,
)
from cbir.features.sift.describe import mirroring
from cbir.features.sift.extract import sift
from cbir.images.load import Picture
from cbir.images.resize import resized
from etree.arrayfile import Arrays, expect, group_of, prefixed
from etree.codebook import Codebook, refine
from etree.growth import Growth, grow
from etree.jit import Array
from etree.projection import Projection, check_projection, make_projection, principal_axes, project
from etree.threads import over_slices

MAX_WORDS = 20_000
DESCRIPTORS_PER_WORD = 64  # With far fewer, a word's signatures would split true matches.
SIGNATURE_BITS = 128
BEAM = 8
_PLACE_BYTES = 8
_EXTRA_WORDS, _EXPANDED = 2, 200  # For so many keypoints. Expanding all takes far longer, and gains little.
_SMALL_PICTURE = 320 * 240
_LARGE_PICTURE = 512 * 384  # The fine keypoints of a larger one are seldom among the strongest.


class Vocabulary(NamedTuple):
    """The model of a `Words` feature."""

    projection: Projection
    codebook: Codebook
    idf: Array
    spread: Array  # (1,): the root mean square of a residual's coordinates

    def to_arrays(self) -> Arrays:
        """Flatten for a file."""
        projection = prefixed("projection", self.projection._asdict())
        return {**projection, **self.codebook.to_arrays(), "idf": self.idf, "spread": self.spread}

    @classmethod
    def from_arrays(cls, model: Arrays) -> "Vocabulary":
        """Restore a vocabulary, raising ValueError if the arrays do not fit together."""
        projection, codebook = Projection(**group_of("projection", model)), Codebook.from_arrays(model)
        check_projection(projection, len(projection.origin))
        expect(codebook.prototypes, np.float32, len(model["idf"]), projection.width)
        return cls(projection, codebook, model["idf"], model["spread"])

    def keypoints(self, points: Array, words: Array, places: Array) -> Array:
        """Record on which side of its word each point lies, coordinate by coordinate."""
        signatures = np.packbits(points > self.codebook.prototypes[words], axis=1).view("<i8")
        return make_keypoints(signatures, words, places)

    def points(self, keypoints: Array) -> Array:
        """Undo `keypoints`, as far as signatures allow."""
        sides = np.unpackbits(keypoints["signature"].astype("<i8").view(np.uint8), axis=1)
        step = np.float32(self.spread[0])
        return np.asarray(
            self.codebook.prototypes.take(keypoints["word"], axis=0, mode="clip")
            + (sides * (2 * step) - step)
        )

    def encode(self, points: Array, places: Array) -> Array:
        """Give each point its word and its signature."""
        return self.keypoints(points, self.codebook.nearest(points, 1, BEAM)[1][:, 0], places)

    def encode_raws(self, raws: Sequence[Array]) -> list[Array]:
        """Encode what `Words.extract` gave for some pictures."""
        rows = np.concatenate(raws)
        places = rows[:, :_PLACE_BYTES].copy().view("<u2")
        keypoints = self.encode(project(self.projection, _descriptors(rows)), places)
        return np.split(keypoints, np.cumsum([len(raw) for raw in raws[:-1]], dtype=int))


def _descriptors(raw: Array) -> Array:
    return raw[:, _PLACE_BYTES:].copy()


def _training_rows(sample: Sequence[Array], count: int, rng: np.random.Generator) -> Array:
    """Draw about `count` raw rows, from every picture alike. There is always at least one."""
    share = count / max(sum(map(len, sample)), 1)
    drawn = np.concatenate([raw[rng.random(len(raw)) < share] for raw in sample])
    return drawn if len(drawn) else np.zeros((1, drawn.shape[1]), np.uint8)


@dataclass
class Words(Feature):
    """Keypoints with signatures, which find the same object, scene or crop."""

    name: str
    space: str  # One of `sift.extract.SPACES`.
    kind = "keypoints"
    weight = 0.5
    floor = 0.0015
    fits = True

    def extract(self, pictures: Sequence[Picture]) -> list[Array]:
        """Return a row of bytes for each keypoint: its place, then its descriptor."""
        return [self._raw(picture) for picture in pictures]

    def _raw(self, picture: Picture) -> Array:
        area = picture.pixels.size // 3
        # Doubling finds keypoints in fine detail, which is all that a small picture has.
        wanted = min(4 * area, _SMALL_PICTURE) if area < 0.9 * _SMALL_PICTURE else min(area, _LARGE_PICTURE)
        pixels = picture.grey_levels if self.space == "grey" else picture.pixels
        if wanted != area:
            pixels = resized(pixels, *picture.size_for(wanted))
        frames, descriptors = sift(pixels, self.space)
        side = max(pixels.shape[:2])
        places = np.column_stack(
            [
                (frames[:, :2] + 0.5) / side * PLACE_SCALE,
                -np.log2(frames[:, 2] / side) * SHRINK_SCALE,
                frames[:, 3] * ANGLE_SCALE,
            ]
        )
        return np.hstack([np.rint(places).astype("<u2").view(np.uint8), descriptors])

    def fit(self, sample: Sequence[Array], n_jobs: int) -> Arrays:
        """Learn the model."""
        return self.fit_encode(sample, n_jobs)[0]

    def fit_encode(self, sample: Sequence[Array], n_jobs: int) -> tuple[Arrays, list[Array]]:
        """Grow a vocabulary sized to the sample, and weight its words by their rarity."""
        rng = np.random.default_rng(0)
        n_words = int(np.clip(sum(map(len, sample)) // DESCRIPTORS_PER_WORD, 1, MAX_WORDS))
        rows = _training_rows(sample, (n_words + 1) * DESCRIPTORS_PER_WORD, rng)
        projection = make_projection(*principal_axes(rows[:, _PLACE_BYTES:], SIGNATURE_BITS, rng), rng)
        points = np.empty((len(rows), SIGNATURE_BITS), np.float32)
        over_slices(
            lambda part: np.copyto(points[part], project(projection, _descriptors(rows[part]))),
            len(rows),
            n_jobs,
        )
        tree = grow(points, Growth(n_leaves=n_words), rng).tree
        codebook = refine(tree, points, 2, rng, n_jobs, rotated=True)
        squared = codebook.nearest(points[:: len(points) // 4096 + 1].copy(), 1, BEAM)[0]
        spread = np.sqrt([squared.mean() / SIGNATURE_BITS])
        vocabulary = Vocabulary(projection, codebook, np.ones(len(codebook.prototypes), np.float32), spread)
        found = over_slices(lambda some: vocabulary.encode_raws(sample[some]), len(sample), n_jobs, 16)
        codes = [code for some in found for code in some]
        words = np.concatenate([np.unique(code["word"]) for code in codes])
        n_pictures = np.bincount(words, minlength=len(vocabulary.idf))
        idf = np.log1p((len(sample) + 1) / (n_pictures + 0.5)).astype(np.float32)
        return vocabulary._replace(idf=idf).to_arrays(), codes

    def encode(self, raws: Sequence[Array], model: Arrays) -> list[Array]:
        """Give each keypoint its word and its signature."""
        return Vocabulary.from_arrays(model).encode_raws(raws)

    def mirrored(self, codes: Sequence[Array], aspects: Sequence[float], model: Arrays) -> list[Array]:
        """Return about the codes of the pictures' mirror images. Mirroring only permutes a descriptor."""
        vocabulary, mirrored = Vocabulary.from_arrays(model), []
        origin = vocabulary.projection.origin
        axes = vocabulary.projection.axes.swapaxes(0, 1).reshape(len(origin), -1)
        order = mirroring(len(origin))
        mixing, shift = axes[order].T @ axes, (origin[order] - origin) @ axes
        for keypoints, aspect in zip(codes, aspects, strict=True):
            places = places_of(keypoints).astype(np.int64)
            places[:, X] = (round(min(aspect, 1) * PLACE_SCALE) - places[:, X]).clip(min=0)
            places[:, ANGLE] = (ANGLE_SCALE // 2 - places[:, ANGLE]) % ANGLE_SCALE
            mirrored.append(vocabulary.encode(vocabulary.points(keypoints) @ mixing + shift, places))
        return mirrored

    def as_queries(self, codes: Sequence[Array], model: Arrays) -> list[Array]:
        """Append the strongest keypoints under the next nearest words too, where its match may have fallen.

        The descriptor is rebuilt from the signature, so a stored picture queries like a new one.
        """
        vocabulary = Vocabulary.from_arrays(model)
        strongest, starts = end_to_end([keypoints[:_EXPANDED] for keypoints in codes])
        points = vocabulary.points(strongest)
        words = vocabulary.codebook.nearest(points, 1 + _EXTRA_WORDS, BEAM // 2)[1]
        owners, choices = np.nonzero((words != strongest["word"][:, None]) & (words >= 0))
        extras = vocabulary.keypoints(points[owners], words[owners, choices], places_of(strongest)[owners])
        each = np.split(extras, owners.searchsorted(starts[1:-1]))
        return [end_to_end(both)[0] for both in zip(codes, each, strict=True)]
