"""A segment's dense codes: a `TreeIndex`, and cosine similarity."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from cbir.errors import CbirError
from cbir.features.vectors import BYTE_LENGTH, unit_length
from etree.arrayfile import Arrays, expect, group_of, prefixed
from etree.index import TreeIndex
from etree.jit import Array

_ROUNDING_SLACK = 0.15  # Of a squared length: what rounding a thousand numbers to bytes can change.
_RECALL = 0.95


def _squared_norms(matrix: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", matrix, matrix, dtype=np.float32))


def _have_byte_length(squared_norms: Array) -> bool:
    """Say whether byte vectors are all as long as `as_bytes` makes them, or zero."""
    return bool((np.abs(squared_norms[squared_norms > 0] / BYTE_LENGTH**2 - 1) < _ROUNDING_SLACK).all())


def unit_rows(codes: Sequence[Array]) -> Array:
    """Stack codes as float32 rows of length 1."""
    return unit_length(np.array(codes, np.float32))


@dataclass(frozen=True)
class DenseIndex:
    """A vector a row, all of about one length, so that the nearest also have the largest cosine.

    A zero vector says nothing: its similarity to everything is 0.
    """

    index: TreeIndex
    squared_norms: Array
    holds_bytes: bool
    merges_alone: ClassVar[bool] = False

    @classmethod
    def build(cls, codes: Sequence[Array], model: Arrays) -> Self:
        """Index one vector a row."""
        matrix = np.stack(list(codes))
        holds_bytes = matrix.dtype == np.uint8 and _have_byte_length(_squared_norms(matrix))
        if not holds_bytes:
            matrix = unit_length(matrix.astype(np.float32))
        return cls(TreeIndex.build(matrix), _squared_norms(matrix), holds_bytes)

    @classmethod
    def from_arrays(cls, arrays: Arrays, model: Arrays, n_rows: int) -> Self:
        """Restore an index, raising ValueError if the arrays do not fit together."""
        expect(arrays["energy"], np.float32, n_rows)
        index = TreeIndex.from_arrays(group_of("index", arrays))
        stored = cls(index, arrays["energy"], bool(arrays["holds_bytes"][0]))
        if stored.holds_bytes and not _have_byte_length(stored.squared_norms):  # Format 1 allowed that.
            return cls.build(stored.codes(np.arange(n_rows)), model)
        return stored

    def to_arrays(self) -> Arrays:
        """Flatten for a file."""
        own = {"energy": self.squared_norms, "holds_bytes": np.array([self.holds_bytes], np.uint8)}
        return own | prefixed("index", self.index.to_arrays())

    @property
    def width(self) -> int:
        """The length of a vector."""
        return self.index.n_dimensions

    def codes(self, rows: Array) -> list[Array]:
        """Return the vectors of these rows."""
        return list(self.index.vectors(rows).astype(np.uint8 if self.holds_bytes else np.float32, copy=False))

    def search(
        self, queries: Sequence[Array], count: int, allow: Array, exact: bool, tfidf: bool
    ) -> tuple[Array, Callable[[Array], Array]]:
        """Return the nearest allowed rows, and a function from rows to their cosines."""
        matrix = np.array(queries, np.float32)
        if matrix.shape[1:] != (self.width,):
            raise CbirError(
                f"a query has {matrix[0].size} numbers where the index has {self.width}; "
                "after changing a feature, run `cbir rebuild`"
            )
        lengths = np.sqrt(_squared_norms(matrix))[:, None]
        length = BYTE_LENGTH if self.holds_bytes else 1
        matrix *= length / np.maximum(lengths, 1e-30)
        own_norms = (lengths > 0) * np.float32(length**2)

        def cosines(rows: Array) -> Array:
            dots = (own_norms + self.squared_norms[rows] - self.index.distances(matrix, rows) ** 2) / 2
            products = np.sqrt(own_norms * self.squared_norms[rows])
            return np.asarray(dots / np.where(products > 0, products, np.inf))

        telling = allow & (self.squared_norms > 0)
        allow = telling if np.count_nonzero(telling) >= count else allow
        return self.index.search(matrix, count, 1.0 if exact else _RECALL, allow)[1], cosines
