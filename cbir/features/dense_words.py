"""A small vocabulary of dense descriptors, and a picture's statistics over it.

Each leaf sums its descriptors' residuals, as in VLAD, and their squares, as in a Fisher vector.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from etree import simd
from etree.codebook import refine
from etree.growth import Growth, grow
from etree.jit import Array, kernel
from etree.projection import Projection, as_projection, principal_axes, project
from etree.simd import LANES

_TRAINING_ROWS = 50_000
_WORDS_AT_ONCE = 4 * LANES
_HEIGHT_WEIGHT = 1.5  # Of the first component's spread: sky lies above grass.


class View(NamedTuple):
    """A picture at the standard size."""

    pixels: Array
    fineness: float  # The weight of its finest grids, from 0 to 1.


class Part(NamedTuple):
    """A kind of descriptor, and how much room it gets."""

    grids: Callable[[Array, bool], list[Array]]
    n_components: int
    n_words: int
    weight: float


class DenseWords(NamedTuple):
    """The model of one part. A point has the components, and then its height in the picture."""

    origin: Array
    axes: Array  # With `origin`, the projection of a descriptor.
    height_scale: Array  # (1,)
    centres: Array  # (n_words, width)
    precisions: Array  # (n_words, width): 1 / standard deviation
    rarities: Array  # (n_words,): 1 / sqrt(share of all descriptors)


@kernel
def _set_heights(points: Array, n_lines: int, column: int, height_scale: Array) -> None:
    per_line = len(points) // n_lines
    for line in range(n_lines):
        height = ((line + 0.5) / n_lines - 0.5) * height_scale[0]
        for row in range(line * per_line, (line + 1) * per_line):
            points[row, column] = height


def _points(grid: Array, projection: Projection, column: int, height_scale: Array) -> Array:
    points = project(projection, grid.reshape(-1, grid.shape[2]))
    _set_heights(points, len(grid), column, height_scale)
    return points


@kernel
def _nearest_words(points: Array, centres: Array) -> Array:
    """Compare each point with every word: with so few, that beats any search."""
    width, room = centres.shape[1], -(-len(centres) // _WORDS_AT_ONCE) * _WORDS_AT_ONCE
    columns = np.zeros((width + 1, room), np.float32)  # -2 c, and |c|^2 in the last row
    for word in range(room):
        columns[width, word] = 0 if word < len(centres) else np.inf
        for column in range(width if word < len(centres) else 0):
            columns[column, word] = -2 * centres[word, column]
            columns[width, word] += centres[word, column] ** 2
    words = np.empty(len(points), np.int64)
    for row in range(len(points)):
        least, best = np.float32(np.inf), 0
        for first in range(0, room, _WORDS_AT_ONCE):
            at = width * room + first
            a, b = simd.load(columns, at), simd.load(columns, at + LANES)
            c, d = simd.load(columns, at + 2 * LANES), simd.load(columns, at + 3 * LANES)
            for column in range(width):
                at, value = column * room + first, points[row, column]
                a = a + simd.load(columns, at) * value
                b = b + simd.load(columns, at + LANES) * value
                c = c + simd.load(columns, at + 2 * LANES) * value
                d = d + simd.load(columns, at + 3 * LANES) * value
            low = simd.smallest(simd.minimum(simd.minimum(a, b), simd.minimum(c, d)))
            mask = simd.at_most(a, low) | simd.at_most(b, low) << LANES
            mask |= simd.at_most(c, low) << 2 * LANES | simd.at_most(d, low) << 3 * LANES
            best = first + simd.lowest_bit(mask) if low < least else best
            least = min(low, least)
        words[row] = best
    return words


@kernel
def _add_moments(points: Array, words: Array, centres: Array, precisions: Array, sums: Array) -> None:
    """Sum r and (r^2 - 1) / sqrt(2) per word, for residuals r in standard deviations."""
    for row in range(len(words)):
        word = np.uint64(words[row])
        for column in range(centres.shape[1]):
            residual = (points[row, column] - centres[word, column]) * precisions[word, column]
            sums[word, 0, column] += residual
            sums[word, 1, column] += (residual * residual - np.float32(1)) * np.float32(0.5**0.5)


@kernel
def _normalise(sums: Array, rarities: Array, length: float) -> None:
    """Roots, of each number and of each word's length, keep repeated structure from dominating."""
    norms = np.empty(len(sums), np.float32)
    for word, line in enumerate(sums):
        squared = np.float32(0)
        for at in range(len(line)):
            squared += abs(line[at]) * rarities[word]
            line[at] = np.copysign(np.sqrt(abs(line[at]) * rarities[word]), line[at])
        norms[word] = np.sqrt(squared)
    for word, line in enumerate(sums):
        line *= np.float32(length / np.sqrt(max(norms[word] * norms.sum(), 1e-30)))


def statistics(view: View, part: Part, words: DenseWords) -> Array:
    """Return a picture's normalised sums, as one long vector."""
    sums: Array = np.zeros((len(words.centres), 2, words.centres.shape[1]), np.float32)
    for number, grid in enumerate(part.grids(view.pixels, view.fineness > 0)):
        points = _points(grid, Projection(words.origin, words.axes), part.n_components, words.height_scale)
        _add_moments(points, _nearest_words(points, words.centres), words.centres, words.precisions, sums)
        if number == 0 and 0 < view.fineness < 1:
            sums *= view.fineness
    _normalise(sums.reshape(len(sums), -1), words.rarities, part.weight)
    return sums.ravel()


def _training_grids(sample: Sequence[View], part: Part, rng: np.random.Generator) -> list[Array]:
    """Take some columns of every grid. All rows stay, as they give the height."""
    per_picture = sum(grid[..., 0].size for grid in part.grids(sample[0].pixels, sample[0].fineness > 0))
    thinning = max(len(sample) * per_picture // _TRAINING_ROWS, 1)
    return [
        grid.take(rng.permutation(grid.shape[1])[: grid.shape[1] // thinning + 1], axis=1)
        for view in sample
        for grid in part.grids(view.pixels, view.fineness > 0)
    ]


def fit_words(sample: Sequence[View], part: Part, rng: np.random.Generator) -> DenseWords:
    """Learn the projection and the words from some pictures."""
    grids = _training_grids(sample, part, rng)
    descriptors = np.concatenate([grid.reshape(-1, grid.shape[2]) for grid in grids])
    origin, axes = principal_axes(descriptors, descriptors.shape[1], rng)
    spreads = (descriptors[::8] @ axes[:, : part.n_components]).std(axis=0) + 1e-3
    # Halfway to whitening. The floor keeps the empty colour channels of grey pictures quiet.
    scales = 1 / np.sqrt(np.maximum(spreads, spreads[0] / 100))
    projection = as_projection(origin, axes[:, : part.n_components] * scales)
    height_scale = np.array([_HEIGHT_WEIGHT * spreads[0] * scales[0]], np.float32)
    padded = np.concatenate([_points(grid, projection, part.n_components, height_scale) for grid in grids])
    points = padded[:, : part.n_components + 1].copy()

    tree = grow(points, Growth(n_leaves=part.n_words), rng).tree
    centres = refine(tree, points, 5, rng).prototypes
    owners = _nearest_words(points, centres)
    counts = np.bincount(owners, minlength=len(centres)) + 1
    squares = (points - centres[owners]) ** 2
    variances = np.stack([np.bincount(owners, column, len(counts)) for column in squares.T]) / counts
    deviations = np.sqrt(variances.T) + 0.02 * points.std(axis=0) + 0.002 * height_scale
    precisions = np.ascontiguousarray(1 / deviations, np.float32)
    rarities = np.sqrt(len(points) / counts).astype(np.float32)
    return DenseWords(*projection, height_scale, centres, precisions, rarities)
