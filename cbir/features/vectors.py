"""The block for dense codes: a `TreeIndex`, and cosine similarity."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from etree.arrayfile import Arrays, expect, group_of, prefixed
from etree.index import TreeIndex
from etree.jit import Array

_BYTE_LENGTH = 255


def unit_length(vectors: Array) -> Array:
    """Scale vectors along their last axis to length 1. Zeros stay zeros."""
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30))


def _energy(matrix: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", matrix, matrix, dtype=np.float32))


def as_bytes(vector: Array) -> Array:
    """Round a non-negative vector's direction to bytes, which take a quarter of the room."""
    return np.rint(unit_length(vector) * _BYTE_LENGTH).astype(np.uint8)


def mean_code(codes: Sequence[Array]) -> Array:
    """Return the code of an average picture."""
    mean = _stacked(codes).mean(axis=0, dtype=np.float32)
    return as_bytes(mean) if codes[0].dtype == np.uint8 else mean


def _stacked(codes: Sequence[Array]) -> Array:
    """Give codes about one length, so that the nearest also have the largest cosine."""
    matrix = np.stack(list(codes))
    return matrix if matrix.dtype == np.uint8 else unit_length(matrix.astype(np.float32))


@dataclass(frozen=True)
class Vectors:
    """A vector a row. A zero vector says nothing: its similarity to everything is 0."""

    index: TreeIndex
    energy: Array  # The squared length of each row.
    holds_bytes: bool

    @classmethod
    def build(cls, codes: Sequence[Array], model: Arrays) -> Self:
        """Index one vector a row."""
        matrix = _stacked(codes)
        return cls(TreeIndex.build(matrix), _energy(matrix), matrix.dtype == np.uint8)

    @classmethod
    def from_arrays(cls, arrays: Arrays, model: Arrays, n_rows: int) -> Self:
        """Restore a block, raising ValueError if the arrays do not fit together."""
        expect(arrays["energy"], np.float32, n_rows)
        index = TreeIndex.from_arrays(group_of("index", arrays))
        return cls(index, arrays["energy"], bool(arrays["holds_bytes"][0]))

    def to_arrays(self) -> Arrays:
        """Flatten for a file."""
        kind = np.array([self.holds_bytes], np.uint8)
        return {"energy": self.energy, "holds_bytes": kind, **prefixed("index", self.index.to_arrays())}

    def matrix(self, rows: Array) -> Array:
        """Return the vectors of these rows, in the type in which they were given."""
        vectors = self.index.vectors(rows)
        return vectors.astype(np.uint8 if self.holds_bytes else np.float32, copy=False)

    def codes(self, rows: Array) -> list[Array]:
        """Return the vectors of these rows."""
        return list(self.matrix(rows))

    def search(
        self, queries: Sequence[Array], count: int, allow: Array, exact: bool, tfidf: bool
    ) -> tuple[Array, Callable[[Array], Array]]:
        """Return the nearest allowed rows, and a function from rows to their cosines."""
        matrix = _stacked(queries).astype(np.float32, copy=False)
        energy = _energy(matrix)[:, None]

        def cosines(rows: Array) -> Array:
            dots = (energy + self.energy[rows] - self.index.distances(matrix, rows) ** 2) / 2
            lengths = np.sqrt(energy * self.energy[rows])
            return np.asarray(dots / np.where(lengths > 0, lengths, np.inf))

        telling = allow & (self.energy > 0)
        allow = telling if np.count_nonzero(telling) >= count else allow
        return self.index.search(matrix, count, 1.0 if exact else 0.95, allow)[1], cosines
