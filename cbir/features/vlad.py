"""The dense word vector, which finds the same kind of picture.

The statistics of dense texture words and of dense colour words are joined and reduced by PCA.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from cbir.features.base import Feature
from cbir.features.dense_words import DenseWords, Part, View, fit_words, statistics
from cbir.features.grids import colour_grids, texture_grids
from cbir.features.vectors import as_halves
from cbir.images.load import Picture, scaled_to
from cbir.images.resize import resized
from etree.arrayfile import Arrays, group_of, prefixed
from etree.jit import Array
from etree.projection import leading_axes
from etree.threads import over_slices, serial_blas

DIMENSIONS = 384
_AREA = 192 * 128
_SHORTEST_SIDE = 32
_FADING_ZOOMS = (1.2, 2.4)  # Enlarged by so much, a picture has ever less for the finest grids to see.
_TRAINING_PICTURES = 300
_MOST_PCA_PICTURES = 4096
_PANEL = 256  # Rows of the axes that are widened at once, within the cache.
_PARTS = {"texture": Part(texture_grids, 47, 64, 0.6), "colour": Part(colour_grids, 23, 128, 0.8)}


def _at_standard_size(pixels: Array) -> Array:
    size = np.clip(scaled_to(pixels.shape[1::-1], _AREA), _SHORTEST_SIDE, _AREA // _SHORTEST_SIDE)
    return resized(pixels, *size.tolist())


def _views(raws: Sequence[Array], model: Arrays) -> Iterator[View]:
    for pixels in raws:
        zoom = math.sqrt(_AREA * 3 / pixels.size)
        # A model of format 1 has no such setting, and its codes were made with all grids.
        fineness = np.interp(zoom, model["fading_zooms"], (1, 0)) if "fading_zooms" in model else 1
        is_standard = zoom < 1.01 and min(pixels.shape[:2]) >= _SHORTEST_SIDE
        yield View(pixels if is_standard else _at_standard_size(pixels), float(fineness))


def _long_vectors(raws: Sequence[Array], model: Arrays) -> Array:
    parts = [(part, DenseWords(**group_of(name, model))) for name, part in _PARTS.items()]
    return np.stack(
        [np.concatenate([statistics(view, *part) for part in parts]) for view in _views(raws, model)]
    )


def _principal_axes(centred: Array, rng: np.random.Generator) -> Array:
    """The vectors are longer than they are many, so work on their products with one another."""
    axes = centred.T @ leading_axes(centred @ centred.T, DIMENSIONS, rng)
    lengths = np.linalg.norm(axes, axis=0)
    return np.asarray(axes / np.where(lengths > 1e-3, lengths, np.inf))  # Shorter ones are rounding.


def _reduced(centred: Array, model: Arrays) -> list[Array]:
    axes = model["axes"]
    sums = np.zeros((len(centred), axes.shape[1]), np.float32)
    for at in range(0, len(axes), _PANEL):
        sums += centred[:, at : at + _PANEL] @ axes[at : at + _PANEL].astype(np.float32, copy=False)
    sums *= model.get("steps", 1)  # Format 1 has floats, and no steps.
    return list(as_halves(sums))


class Vlad(Feature):
    """Statistics of dense visual words, as one short vector."""

    name = "vlad"
    weight = 2.0
    fits = True

    def extract(self, pictures: Sequence[Picture]) -> list[Array]:
        """Return small copies of the pictures, which take less room than their descriptors."""
        return [
            one.pixels if one.pixels.size <= 3 * _AREA else _at_standard_size(one.pixels) for one in pictures
        ]

    def fit(self, sample: Sequence[Array], n_jobs: int) -> Arrays:
        """Learn the model."""
        return self.fit_encode(sample, n_jobs)[0]

    def fit_encode(self, sample: Sequence[Array], n_jobs: int) -> tuple[Arrays, list[Array]]:
        """Grow the words of each part, then find the principal components of their statistics."""
        rng, sample, parts = np.random.default_rng(0), sample[:_MOST_PCA_PICTURES], list(_PARTS.items())
        model = {"fading_zooms": np.array(_FADING_ZOOMS)}
        views = list(_views([sample[at] for at in rng.permutation(len(sample))[:_TRAINING_PICTURES]], model))

        def fit_part(which: slice) -> Arrays:
            name, part = parts[which.start]
            return prefixed(name, fit_words(views, part, np.random.default_rng(0))._asdict())

        with serial_blas():
            for words in over_slices(fit_part, len(parts), n_jobs, 1):
                model |= words
            vectors = np.concatenate(
                over_slices(lambda some: _long_vectors(sample[some], model), len(sample), n_jobs, 32)
            )
            model["mean"] = vectors.mean(axis=0)
            vectors -= model["mean"]
            axes = _principal_axes(vectors, rng)
            model["steps"] = np.maximum(np.abs(axes).max(axis=0) / 127, 1e-30).astype(np.float32)
            # As floats, they would be 19 MB.
            model["axes"] = np.ascontiguousarray(np.rint(axes / model["steps"]), np.int8)
            return model, _reduced(vectors, model)

    def encode(self, raws: Sequence[Array], model: Arrays) -> list[Array]:
        """Return each picture's vector."""
        return _reduced(_long_vectors(raws, model) - model["mean"], model)
