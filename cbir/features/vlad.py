"""The dense word vector, which finds the same kind of picture.

Dense descriptors go to the leaves of a small Evolving Tree. Each leaf sums their residuals, as in
VLAD, and their squared residuals, as in a Fisher vector. The sums for texture and for colour are
normalised, joined and reduced by PCA.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from cbir.features.base import Feature
from cbir.features.grids import colour_grids, texture_grids
from cbir.features.vectors import unit_length
from cbir.images.load import Picture
from etree.arrayfile import Arrays, group_of, prefixed
from etree.codebook import refine
from etree.growth import Growth, grow
from etree.jit import Array, kernel
from etree.projection import principal_axes
from etree.threads import over_slices, serial_blas

DIMENSIONS = 384
_AREA = 192 * 128
_SHORTEST_SIDE = 32
_TRAINING_PICTURES = 400
_TRAINING_ROWS = 100_000
_MOST_PCA_PICTURES = 4096
_HEIGHT_WEIGHT = 1.5  # Of the first component's spread: sky lies above grass.


class _Part(NamedTuple):
    grids: Callable[[Array], list[Array]]
    n_components: int
    n_words: int
    weight: float


_PARTS = {"texture": _Part(texture_grids, 47, 64, 0.6), "colour": _Part(colour_grids, 23, 128, 0.8)}


class _Words(NamedTuple):
    """The model of one part."""

    axes: Array  # (descriptor length, width): the components; the last column is for the height
    offset: Array  # (width,)
    height_scale: Array  # (1,)
    centres: Array  # (n_words, width)
    precisions: Array  # (n_words, width): 1 / standard deviation
    rarities: Array  # (n_words,): 1 / sqrt(share of all descriptors)

    def points(self, grids: list[Array]) -> Array:
        """Reduce descriptors, and append how high in the picture each lies."""
        pieces = []
        for grid in grids:
            points = (
                grid.reshape(-1, grid.shape[2]).astype(np.float32, copy=False) @ self.axes
            ).reshape(*grid.shape[:2], -1)
            points[..., -1] = (
                ((np.arange(len(grid)) + 0.5) / len(grid) - 0.5) * self.height_scale
            )[:, None]
            pieces.append(points.reshape(-1, len(self.offset)))
        return np.concatenate(pieces) - self.offset

    def nearest(self, points: Array) -> Array:
        """Return each point's word. With so few, one matrix product beats any search."""
        closeness = points @ self.centres.T
        closeness -= (self.centres**2).sum(axis=1) / 2
        return np.asarray(closeness.argmax(axis=1))


@kernel
def _moments(points: Array, words: Array, centres: Array, precisions: Array) -> Array:
    """Sum r and (r^2 - 1) / sqrt(2) per word, for residuals r in standard deviations."""
    sums = np.zeros((len(centres), 2, points.shape[1]), np.float32)
    for row, word in enumerate(words):
        for column in range(points.shape[1]):
            residual = (points[row, column] - centres[word, column]) * precisions[word, column]
            sums[word, 0, column] += residual
            sums[word, 1, column] += (residual * residual - np.float32(1)) * np.float32(0.5**0.5)
    return sums


def _statistics(pixels: Array, part: _Part, words: _Words) -> Array:
    points = words.points(part.grids(pixels))
    sums = _moments(points, words.nearest(points), words.centres, words.precisions).reshape(
        len(words.centres), -1
    )
    # Roots, of each number and of each word's length, keep repeated structure from dominating.
    sums = np.copysign(np.sqrt(np.abs(sums) * words.rarities[:, None]), sums)
    sums /= np.sqrt(np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-9))
    return unit_length(sums.ravel()) * np.float32(part.weight)


def _fit_words(
    sample: Sequence[Array], part: _Part, rng: np.random.Generator, n_jobs: int
) -> _Words:
    def some_columns(pixels: Array) -> list[Array]:
        """Thin each grid out; its rows stay, as they give the height."""
        return [
            grid[:, rng.permutation(grid.shape[1])[: grid.shape[1] // thinning + 1]]
            for grid in part.grids(pixels)
        ]

    thinning = max(
        len(sample) * sum(grid[..., 0].size for grid in part.grids(sample[0])) // _TRAINING_ROWS, 1
    )
    grids = [grid for pixels in sample for grid in some_columns(pixels)]
    descriptors = np.concatenate([grid.reshape(-1, grid.shape[2]) for grid in grids])
    axes = principal_axes(descriptors, descriptors.shape[1], rng)[1][:, : part.n_components]
    spreads = (descriptors @ axes).std(axis=0)
    # Halfway to whitening. The floor keeps the empty colour channels of grey pictures quiet.
    scales = 1 / np.sqrt(np.maximum(spreads, spreads[0] / 100) + 1e-3)
    axes = np.pad(axes * scales, ((0, 0), (0, 1))).astype(np.float32)
    height_scale = np.array([_HEIGHT_WEIGHT * (spreads[0] + 1e-3) * scales[0]], np.float32)
    nothing = np.empty(0, np.float32)
    words = _Words(
        axes,
        descriptors.mean(axis=0, dtype=np.float64).astype("f4") @ axes,
        height_scale,
        nothing,
        nothing,
        nothing,
    )

    points = words.points(grids)
    tree, _ = grow(points, Growth(n_leaves=part.n_words), rng)
    words = words._replace(centres=refine(tree, points, 5, rng, n_jobs).prototypes)
    owners = words.nearest(points)
    counts = np.bincount(owners, minlength=len(words.centres))[:, None] + 1
    squares = (points - words.centres[owners]) ** 2
    variances = (
        np.column_stack([np.bincount(owners, column, len(counts)) for column in squares.T]) / counts
    )
    deviations = np.sqrt(variances) + 0.02 * points.std(axis=0) + 0.002 * height_scale
    return words._replace(
        precisions=(1 / deviations).astype("f4"),
        rarities=np.sqrt(len(points) / counts[:, 0]).astype("f4"),
    )


def _long_vectors(raws: Sequence[Array], model: Arrays) -> Array:
    parts = [(part, _Words(**group_of(name, model))) for name, part in _PARTS.items()]
    return np.stack(
        [np.concatenate([_statistics(pixels, *part) for part in parts]) for pixels in raws]
    )


class Vlad(Feature):
    """Statistics of dense visual words, as one short vector."""

    name = "vlad"
    weight = 2.0
    fits = True

    def extract(self, pictures: Sequence[Picture]) -> list[Array]:
        """Return small copies of the pictures, which take less room than their descriptors."""
        sizes = (
            np.clip(picture.size_for(_AREA), _SHORTEST_SIDE, _AREA // _SHORTEST_SIDE)
            for picture in pictures
        )
        return [
            picture.resized(*size.tolist()) for picture, size in zip(pictures, sizes, strict=True)
        ]

    def fit(self, sample: Sequence[Array], n_jobs: int) -> Arrays:
        """Grow the words of each part, then find the principal components of their statistics."""
        rng = np.random.default_rng(0)
        sample = [sample[at] for at in rng.permutation(len(sample))[:_MOST_PCA_PICTURES]]
        parts = list(_PARTS.items())

        def fit_part(which: slice) -> Arrays:
            name, part = parts[which.start]
            words = _fit_words(sample[:_TRAINING_PICTURES], part, np.random.default_rng(0), 1)
            return prefixed(name, words._asdict())

        with serial_blas():
            model = {
                name: array
                for found in over_slices(fit_part, len(parts), n_jobs, 1)
                for name, array in found.items()
            }
            vectors = np.concatenate(
                over_slices(
                    lambda some: _long_vectors(sample[some], model), len(sample), n_jobs, 32
                )
            )
            axes = principal_axes(vectors, min(DIMENSIONS, len(sample)), rng)[1]
        return model | {
            "mean": vectors.mean(axis=0),
            "axes": np.ascontiguousarray(axes, np.float32),
        }

    def encode(self, raws: Sequence[Array], model: Arrays) -> list[Array]:
        """Return each picture's vector."""
        return list((_long_vectors(raws, model) - model["mean"]) @ model["axes"])
