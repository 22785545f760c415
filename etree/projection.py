"""Projection onto the leading principal components, turned to share their variance evenly."""

from typing import NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from etree import simd
from etree.arrayfile import expect
from etree.jit import Array, Float, aligned_copy, inner, kernel
from etree.packed import multiply_add
from etree.simd import LANES
from etree.threads import over_slices

PANEL = 2 * LANES  # Points have a multiple of this many coordinates.
MAX_WIDTH = 512
SAMPLE_ROWS = 4096
ROWS_AT_ONCE = 6  # Their sums fill the registers of AVX2.
_INT16_LENGTH = 32000  # Two vectors this long have a product that fits int32.


class Projection(NamedTuple):
    """The map from a row x to its point, (x - origin) @ axes."""

    origin: Array  # (n_dimensions,) float32
    axes: Array  # (width / PANEL, n_dimensions, PANEL) float32, or see `rounded`

    @property
    def width(self) -> int:
        """The number of coordinates of a point."""
        return len(self.axes) * PANEL

    def rounded(self) -> "Projection":
        """Round axes of length up to 1 to int16, which is twice as fast and good to four digits.

        An int32 then holds the entries of two dimensions, and rows are rounded likewise.
        """
        axes = np.pad(np.rint(self.axes * _INT16_LENGTH), ((0, 0), (0, len(self.origin) % 2), (0, 0)))
        pairs = aligned_copy(axes.reshape(len(axes), -1, 2, PANEL).swapaxes(2, 3), np.int16)
        return self._replace(axes=pairs.view(np.int32).reshape(len(axes), -1, PANEL))


def principal_axes(rows: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return the rows' middle and up to `count` orthonormal columns, by falling variance."""
    sample = rows[rng.permutation(len(rows))[:SAMPLE_ROWS]].astype(np.float32)
    origin = np.median(sample[:256], axis=0)
    sample -= origin
    lengths = np.linalg.norm(sample, axis=1, keepdims=True)
    sample /= np.maximum(lengths, 2 * np.median(lengths) + 1e-30)  # Outliers must not steer.
    sample -= sample.mean(axis=0)
    return origin, leading_axes(sample, count, rng)


def leading_axes(sample: Array, count: int, rng: np.random.Generator) -> Array:
    """Return up to `count` orthonormal columns, along which the rows' squares are largest first."""
    if sample.shape[1] <= 2 * count:
        return np.linalg.eigh(sample.T @ sample)[1][:, ::-1][:, :count]
    basis = rng.standard_normal((sample.shape[1], count + count // 4), np.float32)
    for _ in range(2):  # Subspace iteration: a full decomposition is cubic in the dimension.
        basis = np.linalg.qr(sample.T @ (sample @ basis))[0]
    sample = sample @ basis
    return np.asarray(basis @ np.linalg.eigh(sample.T @ sample)[1][:, ::-1][:, :count])


def make_projection(origin: Array, components: Array, rng: np.random.Generator) -> Projection:
    """Project onto orthonormal columns, then rotate at random within whole panels.

    After the rotation one step size suits every coordinate, which makes short codes least noisy.
    """
    kept = components.shape[1]
    width = -(-kept // PANEL) * PANEL
    rotation = np.linalg.qr(rng.standard_normal((width, width)))[0][:kept]
    return as_projection(origin, components @ rotation)


def as_projection(origin: Array, columns: Array) -> Projection:
    """Lay any matrix out for `project`, with columns of zeros up to a whole panel."""
    axes = np.pad(columns, ((0, 0), (0, -columns.shape[1] % PANEL))).reshape(len(origin), -1, PANEL)
    return Projection(origin.astype(np.float32), aligned_copy(axes.swapaxes(0, 1), np.float32))


def check_projection(projection: Projection, n_dimensions: int) -> None:
    """Raise ValueError unless a projection from a file fits rows of this dimension."""
    expect(projection.origin, np.float32, n_dimensions)
    dtype, depth = (
        (np.int32, -(-n_dimensions // 2)) if projection.axes.dtype == np.int32 else (np.float32, n_dimensions)
    )
    expect(projection.axes, dtype, max(len(projection.axes), 1), depth, PANEL)


@inner
def _centre_floats(origin: Array, rows: Array, row: int, centred: Array, turn: int) -> Float:
    for column in range(rows.shape[1]):
        centred[turn, column] = rows[row, column] - origin[column]
    return np.float32(1)


@inner
def _centre_pairs(origin: Array, rows: Array, row: int, centred: Array, turn: int) -> Float:
    squared, halves = np.float32(1e-36), centred[turn].view(np.int16)
    for column in range(rows.shape[1]):
        squared += (rows[row, column] - origin[column]) ** 2
    step = np.sqrt(squared) / np.float32(_INT16_LENGTH)
    per_step, centred[turn, -1] = np.float32(1) / step, 0
    for column in range(rows.shape[1]):
        halves[column] = np.int32(np.rint((rows[row, column] - origin[column]) * per_step))
    return step / np.float32(_INT16_LENGTH)


def _centre(origin: Array, rows: Array, row: int, centred: Array, turn: int) -> Float:
    """Write a row less the origin in the form of the axes; return the unit of their products."""


@overload(_centre, jit_options={"forceinline": True, "_nrt": False})
def _centre_for_type(origin, rows, row, centred, turn):  # type: ignore[no-untyped-def]  # numba compares annotations
    centre = _centre_floats if centred.dtype == types.float32 else _centre_pairs
    return lambda origin, rows, row, centred, turn: centre(origin, rows, row, centred, turn)


@inner
def _project_six(axes: Array, centred: Array, points: Array, first: int) -> None:
    depth, width = axes.shape[1], points.shape[1]
    for start in range(0, width, LANES):
        a = b = c = d = e = f = simd.full(0, axes.dtype)
        at = start // PANEL * depth * PANEL + start % PANEL
        for column in range(depth):
            entries = simd.load(axes, at + column * PANEL)
            a, b = multiply_add(a, entries, centred[0, column]), multiply_add(b, entries, centred[1, column])
            c, d = multiply_add(c, entries, centred[2, column]), multiply_add(d, entries, centred[3, column])
            e, f = multiply_add(e, entries, centred[4, column]), multiply_add(f, entries, centred[5, column])
        for turn, sums in enumerate((a, b, c, d, e, f)):
            simd.store(points, (first + turn) * width + start, simd.convert(sums, np.float32))


@inner
def _project_one(axes: Array, centred: Array, points: Array, row: int) -> None:
    depth = axes.shape[1]
    for panel in range(len(axes)):
        a0 = a1 = b0 = b1 = simd.full(0, axes.dtype)
        for column in range(depth):
            at = (panel * depth + column) * PANEL
            # Two pairs of sums take turns, so that neither waits for its last addition.
            a0, b0 = b0, multiply_add(a0, simd.load(axes, at), centred[0, column])
            a1, b1 = b1, multiply_add(a1, simd.load(axes, at + LANES), centred[0, column])
        at = row * points.shape[1] + panel * PANEL
        simd.store(points, at, simd.convert(a0 + b0, np.float32))
        simd.store(points, at + LANES, simd.convert(a1 + b1, np.float32))


@inner
def project_into(
    origin: Array, axes: Array, rows: Array, centred: Array, units: Array, points: Array
) -> None:
    """Write the rows' points. `centred`, like the axes, and `units` are room for `ROWS_AT_ONCE` rows."""
    first = 0
    while first < len(rows):
        count = ROWS_AT_ONCE if first + ROWS_AT_ONCE <= len(rows) else 1
        for turn in range(count):
            units[turn] = _centre(origin, rows, first + turn, centred, turn)
        if count == 1:
            _project_one(axes, centred, points, first)
        else:
            _project_six(axes, centred, points, first)
        for turn in range(count):
            for at in range((first + turn) * points.shape[1], (first + turn + 1) * points.shape[1], LANES):
                simd.store(points, at, simd.load(points, at) * units[turn])
        first += count


@kernel
def _project(origin: Array, axes: Array, rows: Array) -> Array:
    points = np.empty((len(rows), len(axes) * PANEL), np.float32)
    centred, units = np.empty((ROWS_AT_ONCE, axes.shape[1]), axes.dtype), np.empty(ROWS_AT_ONCE, np.float32)
    project_into(origin, axes, rows, centred, units, points)
    return points


def project(projection: Projection, rows: Array, n_jobs: int = 1) -> Array:
    """Return the points of float32 or uint8 rows."""
    if n_jobs == 1:
        return _project(projection.origin, projection.axes, rows)
    return np.concatenate(over_slices(lambda part: project(projection, rows[part]), len(rows), n_jobs))
