"""Projection onto the leading principal components, turned to share their variance evenly."""

from typing import NamedTuple

import numpy as np

from etree import simd
from etree.arrayfile import expect
from etree.jit import Array, aligned_copy, inner, kernel
from etree.simd import LANES

PANEL = 2 * LANES  # Points have a multiple of this many coordinates.
MAX_WIDTH = 512
_SAMPLE_ROWS = 4096


class Projection(NamedTuple):
    """The map from a row x to its point, (x - origin) @ axes."""

    origin: Array  # (n_dimensions,) float32
    axes: Array  # (width / PANEL, n_dimensions, PANEL) float32

    @property
    def width(self) -> int:
        """The number of coordinates of a point."""
        return len(self.axes) * PANEL


def principal_axes(rows: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return the rows' middle and up to `count` orthonormal columns, by falling variance."""
    sample = rows[rng.permutation(len(rows))[:_SAMPLE_ROWS]].astype(np.float32)
    origin = np.median(sample[:256], axis=0)
    sample -= origin
    lengths = np.linalg.norm(sample, axis=1, keepdims=True)
    sample /= np.maximum(lengths, 2 * np.median(lengths) + 1e-30)  # Outliers must not steer.
    sample -= sample.mean(axis=0)
    if rows.shape[1] <= 2 * count:
        return origin, np.linalg.eigh(sample.T @ sample)[1][:, ::-1][:, :count]
    basis = rng.standard_normal((rows.shape[1], count + count // 4), np.float32)
    for _ in range(2):  # Subspace iteration: a full decomposition is cubic in the dimension.
        basis = np.linalg.qr(sample.T @ (sample @ basis))[0]
    sample = sample @ basis
    return origin, basis @ np.linalg.eigh(sample.T @ sample)[1][:, ::-1][:, :count]


def make_projection(origin: Array, components: Array, rng: np.random.Generator) -> Projection:
    """Project onto orthonormal columns, then rotate at random within whole panels.

    After the rotation one step size suits every coordinate, which makes 4-bit codes least noisy.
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
    expect(projection.axes, np.float32, max(len(projection.axes), 1), n_dimensions, PANEL)


@inner
def _project_four(axes: Array, centred: Array, points: Array, first: int) -> None:
    width = points.shape[1]
    for panel in range(len(axes)):
        a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = simd.full(0, np.float32)
        for column in range(axes.shape[1]):
            at = (panel * axes.shape[1] + column) * PANEL
            left, right = simd.load(axes, at), simd.load(axes, at + LANES)
            a0, a1 = a0 + left * centred[0, column], a1 + right * centred[0, column]
            b0, b1 = b0 + left * centred[1, column], b1 + right * centred[1, column]
            c0, c1 = c0 + left * centred[2, column], c1 + right * centred[2, column]
            d0, d1 = d0 + left * centred[3, column], d1 + right * centred[3, column]
        at = first * width + panel * PANEL
        for left, right in ((a0, a1), (b0, b1), (c0, c1), (d0, d1)):
            simd.store(points, at, left)
            simd.store(points, at + LANES, right)
            at += width


@inner
def _project_one(axes: Array, centred: Array, points: Array, row: int) -> None:
    n_dimensions = axes.shape[1]
    for panel in range(len(axes)):
        a0 = a1 = b0 = b1 = simd.full(0, np.float32)
        for column in range(n_dimensions):
            at = (panel * n_dimensions + column) * PANEL
            # Two pairs of sums take turns, so that neither waits for its last addition.
            a0, b0 = b0, a0 + simd.load(axes, at) * centred[0, column]
            a1, b1 = b1, a1 + simd.load(axes, at + LANES) * centred[0, column]
        simd.store(points, row * points.shape[1] + panel * PANEL, a0 + b0)
        simd.store(points, row * points.shape[1] + panel * PANEL + LANES, a1 + b1)


@inner
def project_into(origin: Array, axes: Array, rows: Array, centred: Array, points: Array) -> None:
    """Write the rows' points; `centred` is float32 room for four rows."""
    first = 0
    while first < len(rows):
        count = 4 if first + 4 <= len(rows) else 1
        for offset in range(count):
            for column in range(rows.shape[1]):
                centred[offset, column] = rows[first + offset, column] - origin[column]
        if count == 4:
            _project_four(axes, centred, points, first)
        else:
            _project_one(axes, centred, points, first)
        first += count


@kernel
def _project(origin: Array, axes: Array, rows: Array) -> Array:
    points = np.empty((len(rows), len(axes) * PANEL), np.float32)
    project_into(origin, axes, rows, np.empty((4, rows.shape[1]), np.float32), points)
    return points


def project(projection: Projection, rows: Array) -> Array:
    """Return the points of float32 or uint8 rows."""
    return _project(projection.origin, projection.axes, rows)
