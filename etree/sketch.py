"""The search for queries that the tree cannot serve: a scan of two-bit codes of every row.

The codes keep every dimension and are turned at random, so their error has a known size whatever
the query. A row is measured if its estimate, less that error, beats the k-th best. So the recall
needs no calibration.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from etree import simd
from etree.arrayfile import Arrays, expect, group_of, prefixed
from etree.distance import product, rerank
from etree.jit import Array, Float, inner, kernel
from etree.lookup_codes import block_dots, prepare
from etree.projection import Projection, check_projection, make_projection, project
from etree.selection import INFINITE, STRIDE, gather, pad, rough_threshold
from etree.simd import LANES
from etree.storage import batches, decoded, dimensions
from etree.table import LOOKUP_BITS, NOISE, Table, check_table, estimates
from etree.threads import joined, over_slices
from etree.trunk import Packer

_DIMENSIONS = range(192, 2049)  # Shorter rows are as quick to scan exactly, and longer ones slow to turn.
_CODE_AGREEMENT = 0.8825  # Of a Gaussian with its two-bit code: a scale times this is |y| / sqrt(width).
# In deviations of the error. Most neighbours lie well inside the k-th measure that a first pass finds.
_HEAD_START = 0.5
_BIAS_FLOOR = 1 - 2.0**-8  # Rounding to bfloat16 must not raise a lower bound.
_QUERIES_AT_ONCE, _LINES_AT_ONCE = 16, 2048  # They share codes while those are in the cache.
_QUERIES_A_TASK = 64


class Sketch(NamedTuple):
    """The map of a query, the rows' codes, and a distance from the origin that few rows exceed."""

    projection: Projection
    table: Table
    radius: Array

    def search(
        self, rows: Array, queries: Array, k: int, recall: float, allow: Array, by_product: bool, n_jobs: int
    ) -> tuple[Array, Array]:
        """Return the measures and numbers of the k nearest rows. `allow` is a mask, or empty."""
        origin, optimism = (
            self.projection.origin,
            max(NormalDist().inv_cdf(recall) - _HEAD_START, 0) * NOISE[LOOKUP_BITS],
        )
        projection = self.projection._replace(origin=np.zeros_like(origin)) if by_product else self.projection

        def answer(part: slice) -> tuple[Array, Array]:
            batch = queries[part]
            if by_product:  # Scores are kept above 0, as selection needs.
                bases = 2 * np.linalg.norm(batch, axis=1) * self.radius
                shifts = bases + 2 * (batch * origin).sum(axis=1)
            else:
                bases = ((batch - origin) ** 2).sum(axis=1)
                shifts = np.zeros_like(bases)
            aims = project(projection, batch), bases, shifts, np.float32(optimism * _CODE_AGREEMENT)
            return _search(self.table, aims, rows, batch, k, allow, by_product)

        measures, found = joined(over_slices(answer, len(queries), n_jobs, _QUERIES_A_TASK))
        return measures, found

    def to_arrays(self) -> Arrays:
        """Flatten for a file."""
        parts = prefixed("projection", self.projection._asdict()) | prefixed("table", self.table._asdict())
        return parts | {"radius": self.radius}

    @classmethod
    def from_arrays(cls, arrays: Arrays, rows: Array) -> "Sketch":
        """Restore a sketch, raising ValueError if the arrays do not fit together."""
        projection, table = Projection(**group_of("projection", arrays)), Table(**group_of("table", arrays))
        check_projection(projection, dimensions(rows))
        check_table(table, projection.width)
        expect(
            table.blocks, np.int32, -(-len(rows) // LANES), projection.width * LOOKUP_BITS // 32 + 1, LANES
        )
        expect(arrays["radius"], np.float32, 1)
        return cls(projection, table, arrays["radius"])


def build_sketch(
    rows: Array, sample: Array, origin: Array, axes: Array, by_product: bool, n_jobs: int
) -> Sketch:
    """Sketch the rows, given a sample of them with its middle and all of its principal axes."""
    variances = np.median(((sample - origin) @ axes) ** 2, axis=0) + 1e-30
    # Sharing each axis's spread evenly between row and query leaves the least error for a query of
    # any direction. The floor is for rows that the sample did not foresee.
    weights = (variances / variances.mean() + 0.01) ** 0.25
    weights /= weights.max()
    of_rows, of_queries = (
        make_projection(origin, columns, np.random.default_rng(0)).rounded()
        for columns in (axes * (weights.min() / weights), axes * weights)
    )
    packer = Packer(np.zeros((1, of_rows.width), np.float32), np.array([len(rows)]), LOOKUP_BITS, by_product)
    for part in batches(*rows.shape):
        batch = decoded(rows[part])
        points = project(of_rows, batch, n_jobs) / weights.min()
        lengths = _BIAS_FLOOR * ((batch - origin) ** 2).sum(axis=1) - (points**2).sum(axis=1)
        packer.add(points, np.zeros((len(batch), 1), np.int32), 0, part.start, lengths * (not by_product))
    radius = 4 * np.median(np.linalg.norm(sample - origin, axis=1), keepdims=True)
    return Sketch(of_queries, packer.table, radius)


def is_worth_sketching(rows: Array) -> bool:
    """Say whether a sketch would be several times quicker to scan than the rows."""
    return dimensions(rows) in _DIMENSIONS and rows.dtype != np.uint8


@inner
def _bound(
    blocks: Array,
    run: range,
    turn: tuple[int, int],
    weights: Array,
    terms: tuple[Float, Float, Float],
    scores: Array,
) -> None:
    """Score a run of blocks. The queries that take turns on it each fetch a part of the next run."""
    size, (step, lift, base) = blocks.shape[1] * LANES, terms
    fetching = run.start + turn[0]
    for block in run:
        ahead = block + len(run) if block == fetching else block
        fetching += turn[1] * (block == fetching)
        dots = block_dots(blocks, block * size, ahead * size, weights) + lift
        simd.store(scores, block * LANES, estimates(blocks, (block + 1) * size - LANES, dots, step, base))


@kernel
def _search(
    table: Table,
    aims: tuple[Array, Array, Array, Float],
    rows: Array,
    queries: Array,
    k: int,
    allow: Array,
    by_product: bool,
) -> tuple[Array, Array]:
    points, bases, shifts, optimism = aims
    blocks, n_rows = table.blocks, len(rows)
    measures, ids = np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64)
    at_once, room = min(len(queries), _QUERIES_AT_ONCE), n_rows + 2 * STRIDE
    scores, chosen = np.empty((at_once, room), np.int32), np.empty(room, np.int32)
    weights, steps = np.empty((at_once, 8 * points.shape[1]), np.int8), np.empty(at_once, np.float32)
    run_length = _LINES_AT_ONCE // blocks.shape[1]
    for first in range(0, len(queries), _QUERIES_AT_ONCE):
        together = range(first, min(first + at_once, len(queries)))
        for turn, query in enumerate(together):
            steps[turn] = prepare(table, points, query, weights[turn])
        for start in range(0, len(blocks), run_length):
            for turn, query in enumerate(together):
                lift = optimism * np.sqrt(product(points, query, points, query)) / steps[turn]
                run = range(start, min(start + run_length, len(blocks)))
                _bound(
                    blocks,
                    run,
                    (turn, len(together)),
                    weights[turn],
                    (steps[turn], lift, bases[query]),
                    scores[turn],
                )
        for turn, query in enumerate(together):
            for row in range(len(allow)):
                scores[turn, row] = scores[turn, row] if allow[row] else INFINITE
            pad(scores[turn], n_rows)
            # The best estimates give a k-th measure, which then says what else could beat it.
            limit = rough_threshold(scores[turn], n_rows, 4 * k, chosen)[1]
            for _ in range(2):
                found = chosen[: gather(scores[turn], n_rows, min(limit, INFINITE - 1), chosen)]
                rerank(rows, found, queries, query, by_product, measures[query], ids[query])
                limit = max(limit, int(np.float32(measures[query, -1] + shifts[query]).view(np.int32)))
    return measures, ids
