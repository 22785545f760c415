"""Checking users' vectors, and mapping each metric onto Euclidean distance in float32."""

from typing import Any, NamedTuple

import numpy as np

from etree.jit import Array, aligned_copy, kernel

METRICS = ("euclidean", "cosine", "hellinger")
LARGEST_VALUE = 1e16  # Squared distances must fit float32.
_EUCLIDEAN, _COSINE, _HELLINGER = range(3)
_FEWEST_ROWS_FOR_ORIGIN = 16
_FLOAT32 = np.dtype(np.float32)


def as_matrix(vectors: Any, name: str) -> Array:
    """Return vectors as a matrix of the kind that kernels take, copying only if it is not."""
    matrix = np.asarray(vectors)
    if matrix.dtype is _FLOAT32 and matrix.ndim == 2 and matrix.size and matrix.flags.carray:
        return matrix
    if matrix.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be a dense array of real numbers, not of {matrix.dtype}")
    if matrix.ndim != 2 or not matrix.shape[1]:
        raise ValueError(f"{name} must have the shape (n_rows, n_dimensions), not {matrix.shape}")
    return np.require(matrix, "f4" if np.can_cast(matrix.dtype, np.float32) else "f8", ["C", "A", "W"])


@kernel
def _embed(matrix: Array, metric: int, origin: Array, unit: float) -> tuple[Array, int]:
    """Return the embedded rows, and the first row that has no place in the space, or -1."""
    rows, values = np.empty(matrix.shape, np.float32), np.empty(matrix.shape[1])
    per_unit = 1 / unit
    for row in range(len(matrix)):
        mass, n_bad = 0.0, 0
        if metric == _HELLINGER:  # The root of a negative value is NaN, and is caught below.
            for column in range(matrix.shape[1]):
                values[column] = np.sqrt(np.float64(matrix[row, column]))
        else:
            for column in range(matrix.shape[1]):
                values[column] = matrix[row, column]
        for column in range(0 if metric == _EUCLIDEAN else matrix.shape[1]):
            mass += values[column] ** 2
        scale = 1.0 if metric == _EUCLIDEAN else 1 / np.sqrt(mass)
        for column in range(matrix.shape[1]):
            value = np.float32((values[column] * scale - origin[column]) * per_unit)
            rows[row, column] = value
            n_bad += not abs(value) <= np.float32(LARGEST_VALUE)
        if n_bad or not scale:
            return rows, row
    return rows, -1


@kernel
def _finish(squared: Array, metric: int, unit: float) -> None:
    factor = np.float32(unit if metric == _EUCLIDEAN else unit / np.sqrt(2))
    for row in range(len(squared)):
        for column in range(squared.shape[1]):
            value = squared[row, column]
            squared[row, column] = value * factor**2 if metric == _COSINE else np.sqrt(value) * factor


class Space(NamedTuple):
    """A metric, with a shift and a scale that keep float32 precise on data far from 0 or 1."""

    metric: str
    origin: Array  # (n_dimensions,) float64
    unit: float  # A power of two.

    @classmethod
    def fit(cls, matrix: Array, metric: str) -> "Space":
        """Choose the space for vectors like these."""
        if metric not in METRICS:
            raise ValueError(f"metric must be one of {', '.join(METRICS)}, not {metric!r}")
        space = cls(metric, np.zeros(matrix.shape[1]), 1.0)
        sample = matrix[:: len(matrix) // 256 + 1]
        if len(sample) < _FEWEST_ROWS_FOR_ORIGIN or not np.isfinite(sample).all() or _fits_bytes(sample):
            return space
        if metric != "euclidean":
            sample, bad_row = _embed(sample.copy(), METRICS.index(metric), space.origin, 1.0)
            if bad_row >= 0:
                return space
        low, middle, high = np.quantile(sample.astype(np.float64), [0.1, 0.5, 0.9], axis=0)
        spread = (high - low).max()
        extreme = spread > 0 and not 1e-9 < spread < 1e9
        origin = np.where(np.abs(middle) > 64 * (high - low), middle, 0) * (spread > 0)
        return cls(metric, origin, float(2 ** np.rint(np.log2(spread))) if extreme else 1.0)

    def embed(self, matrix: Array, name: str) -> Array:
        """Return float32 rows whose Euclidean distances order as the metric's do."""
        if matrix.shape[1] != len(self.origin):
            raise ValueError(f"{name} has {matrix.shape[1]} dimensions, but the index has {len(self.origin)}")
        rows, bad_row = _embed(matrix, METRICS.index(self.metric), self.origin, self.unit)
        if bad_row >= 0:
            raise ValueError(f"row {bad_row} of {name} {self._fault(matrix[bad_row])}")
        return rows

    def restore(self, rows: Array) -> Array:
        """Undo the shift and the scale."""
        return rows * self.unit + self.origin if self.unit != 1 or self.origin.any() else rows

    def _fault(self, vector: Array) -> str:
        if not np.isfinite(vector).all():
            return "holds NaN or infinity"
        if self.metric == "hellinger" and (vector < 0).any():
            return "holds a negative value, so it has no hellinger distance"
        if self.metric != "euclidean" and not vector.any():
            return f"is all zeros, so it has no {self.metric} distance"
        return f"is out of range: values may reach {LARGEST_VALUE * self.unit:.0e}"

    def distances(self, squared: Array) -> Array:
        """Turn squared distances between embedded rows into the metric's, in place."""
        _finish(squared, METRICS.index(self.metric), self.unit)
        return squared


def _fits_bytes(rows: Array) -> bool:
    batches = (rows[start : start + 256] for start in range(0, len(rows), 256))
    with np.errstate(invalid="ignore"):
        return all((batch.astype(np.uint8) == batch).all() for batch in batches)


def compact(rows: Array) -> Array:
    """Return embedded rows as they are stored: as bytes, where that loses nothing."""
    return aligned_copy(rows, np.uint8 if _fits_bytes(rows) else np.float32)
