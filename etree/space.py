"""Checking users' vectors, and mapping each metric onto distances or products in float32."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from etree.jit import Array, kernel
from etree.storage import LARGEST_FLOAT16, STORAGES, batches, fits_bytes, stored

METRICS = ("euclidean", "cosine", "hellinger", "inner_product")
LARGEST_VALUE = 1e16  # Squared distances must fit float32.
_EUCLIDEAN, _COSINE, _HELLINGER, _INNER_PRODUCT = range(4)
_FEWEST_ROWS_FOR_ORIGIN = 16
# For each storage: how many spreads from zero a column lies before it is shifted, and the largest
# spread, or its inverse, that is left unscaled. Fewer digits need both sooner.
_FAR = {"lossless": 64, "float16": 4, "int8": 0}
_USUAL = {"lossless": 1e9, "float16": 256, "int8": 1e9}
FLOAT32 = np.dtype(np.float32)


def real_matrix(vectors: Any, name: str) -> Array:
    """Return vectors as a matrix of any real type. An array, such as a memory map, is not copied."""
    matrix = np.asarray(vectors)
    if matrix.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be a dense array of real numbers, not of {matrix.dtype}")
    if matrix.ndim != 2 or not matrix.shape[1]:
        raise ValueError(f"{name} must have the shape (n_rows, n_dimensions), not {matrix.shape}")
    return matrix


def as_matrix(vectors: Any, name: str) -> Array:
    """Return vectors as a matrix of the kind that kernels take, copying only if it is not."""
    matrix = np.asarray(vectors)
    if matrix.dtype is FLOAT32 and matrix.ndim == 2 and matrix.size and matrix.flags.carray:
        return matrix
    matrix = real_matrix(matrix, name)
    return np.require(matrix, "f4" if np.can_cast(matrix.dtype, np.float32) else "f8", ["C", "A", "W"])


@kernel
def embed_rows(matrix: Array, metric: int, origin: Array, unit: float, largest: float) -> tuple[Array, int]:
    """Return the embedded rows, and the first row that has no place in the space, or -1."""
    rows, values = np.empty(matrix.shape, np.float32), np.empty(matrix.shape[1])
    per_unit, keeps_length = 1 / unit, metric in (_EUCLIDEAN, _INNER_PRODUCT)
    for row in range(len(matrix)):
        mass, n_bad = 0.0, 0
        if metric == _HELLINGER:  # The root of a negative value is NaN, and is caught below.
            for column in range(matrix.shape[1]):
                values[column] = np.sqrt(np.float64(matrix[row, column]))
        else:
            for column in range(matrix.shape[1]):
                values[column] = matrix[row, column]
        for column in range(0 if keeps_length else matrix.shape[1]):
            mass += values[column] ** 2
        scale = 1.0 if keeps_length else 1 / np.sqrt(mass)
        for column in range(matrix.shape[1]):
            value = np.float32((values[column] * scale - origin[column]) * per_unit)
            rows[row, column] = value
            n_bad += not abs(value) <= np.float32(largest)
        if n_bad or not scale:
            return rows, row
    return rows, -1


@kernel
def finish_distances(measures: Array, metric: int, unit: float) -> None:
    """Turn measures into distances, in place."""
    is_linear = metric in (_COSINE, _INNER_PRODUCT)
    factor = np.float32(unit if metric == _EUCLIDEAN else unit / np.sqrt(2))
    for row in range(len(measures)):
        for column in range(measures.shape[1]):
            value = measures[row, column]
            measures[row, column] = value * (unit * unit / 2) if is_linear else np.sqrt(value) * factor


class Space(NamedTuple):
    """A metric, with a shift and a scale that keep the storage precise on data far from 0 or 1."""

    metric: str
    origin: Array  # (n_dimensions,) float64
    unit: float  # A power of two.
    storage: str

    @classmethod
    def fit(cls, matrix: Array, metric: str, storage: str = STORAGES[0]) -> "Space":
        """Choose the space for vectors like these."""
        for name, value, choices in (("metric", metric, METRICS), ("storage", storage, STORAGES)):
            if not isinstance(value, str) or value not in choices:
                raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
        space = cls(metric, np.zeros(matrix.shape[1]), 1.0, storage)
        sample = as_matrix(matrix[:: len(matrix) // 256 + 1], "X")
        if len(sample) < _FEWEST_ROWS_FOR_ORIGIN or not np.isfinite(sample).all():
            return space
        if metric in ("cosine", "hellinger"):
            sample, bad_row = embed_rows(sample, METRICS.index(metric), space.origin, 1.0, LARGEST_VALUE)
            if bad_row >= 0:
                return space
        if fits_bytes(sample):
            return space
        low, middle, high = np.quantile(sample.astype(np.float64), [0.1, 0.5, 0.9], axis=0)
        is_far, spread = np.abs(middle) > _FAR[storage] * (high - low), (high - low).max()
        origin = np.where(is_far, middle, 0) * (spread > 0)
        if metric == "inner_product":  # A shift would change the ranking.
            origin, spread = space.origin, np.abs([low, high]).max()
        extreme = spread > 0 and not 1 / _USUAL[storage] < spread < _USUAL[storage]
        return cls(metric, origin, float(2 ** np.rint(np.log2(spread))) if extreme else 1.0, storage)

    @property
    def by_product(self) -> bool:
        """Whether rows are ranked by inner product, and not by distance."""
        return self.metric == "inner_product"

    def embed(self, matrix: Array, name: str, first_row: int = 0, largest: float = LARGEST_VALUE) -> Array:
        """Return float32 rows whose measures order as the metric's distances do."""
        if matrix.shape[1] != len(self.origin):
            raise ValueError(f"{name} has {matrix.shape[1]} dimensions, but the index has {len(self.origin)}")
        rows, bad_row = embed_rows(matrix, METRICS.index(self.metric), self.origin, self.unit, largest)
        if bad_row >= 0:
            raise ValueError(f"row {first_row + bad_row} of {name} {self._fault(matrix[bad_row], largest)}")
        return rows

    def store(self, matrix: Array, name: str) -> Array:
        """Embed a matrix of any real type into its stored form, a batch at a time."""
        largest = LARGEST_FLOAT16 if self.storage == "float16" else LARGEST_VALUE

        def read() -> Iterator[Array]:
            for part in batches(*matrix.shape) if len(matrix) else [slice(0, 0)]:
                yield self.embed(as_matrix(matrix[part], name), name, part.start, largest)

        return stored(read, (len(matrix), len(self.origin)), self.storage)

    def restore(self, rows: Array) -> Array:
        """Undo the shift and the scale."""
        return rows * self.unit + self.origin if self.unit != 1 or self.origin.any() else rows

    def _fault(self, vector: Array, largest: float) -> str:
        if not np.isfinite(vector).all():
            return "holds NaN or infinity"
        if self.metric == "hellinger" and (vector < 0).any():
            return "holds a negative value, so it has no hellinger distance"
        if self.metric in ("cosine", "hellinger") and not vector.any():
            return f"is all zeros, so it has no {self.metric} distance"
        return f"is out of range: in {self.storage} storage, values may reach {largest * self.unit:.1e}"

    def distances(self, measures: Array) -> Array:
        """Turn measures between embedded rows into the metric's distances, in place."""
        finish_distances(measures, METRICS.index(self.metric), self.unit)
        return measures
