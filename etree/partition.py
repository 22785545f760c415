"""Building the searchable structure over a fixed set of rows."""

from typing import NamedTuple

import numpy as np

from etree.arrayfile import Arrays, expect, group_of, prefixed
from etree.calibration import COST, NEIGHBOUR_COUNTS, SAMPLE_ROWS, TRUE_NEIGHBOURS, calibrate, informative
from etree.codebook import Codebook, refine
from etree.codes import Table, check_table, pack, stack
from etree.cost import coordinate_cost, rerank_cost
from etree.distance import squared_distance
from etree.exact import exact_search
from etree.growth import Growth, grow
from etree.jit import Array, kernel
from etree.projection import (
    MAX_WIDTH,
    PANEL,
    Projection,
    check_projection,
    make_projection,
    principal_axes,
    project,
)
from etree.search import EVERY_ROW, Found, search, searchable
from etree.threads import joined, over_slices, serial_blas

_ROWS_PER_LEAF = 48
_REFINEMENT_ROUNDS = 2
_PLACEMENT_BEAM = 12
_SECOND_LEAF_CHOICES = 7
_SOAR_WEIGHT = 1.5
_FEWEST_SPILLED_DIMENSIONS = 24  # Below this a second copy costs memory and finds little.
_DROPPED_SHARE = 0.5  # Neighbours agree on about half of what the projection drops.
_FEWEST_QUERIES = 50  # With fewer, measured recall says little.
_SHORTLIST_RECALL = 0.98  # The rerank may lose only part of what a recall of 0.95 allows.
_SHORTLIST_MARGIN = 2  # Four-bit codes lengthen the shortlist that exact coordinates would need.


class Partition(NamedTuple):
    """A three-level table (frontier, leaves, rows) with its calibration curves."""

    projection: Projection
    table: Table
    curves: list[Array]

    def to_arrays(self) -> Arrays:
        """Flatten for a file."""
        return {
            **prefixed("projection", self.projection._asdict()),
            **prefixed("table", self.table._asdict()),
            **{f"curve{k}": curve for k, curve in zip(NEIGHBOUR_COUNTS, self.curves, strict=True)},
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays, n_dimensions: int) -> "Partition":
        """Restore a partition, raising ValueError if the arrays do not fit together."""
        projection = Projection(**group_of("projection", arrays))
        table = Table(**group_of("table", arrays))
        curves = [arrays[f"curve{k}"] for k in NEIGHBOUR_COUNTS]
        check_projection(projection, n_dimensions)
        check_table(table, projection.width)
        for curve in curves:
            expect(curve, np.float64, max(len(curve), 1), 5)
            if not ((curve[:, COST:] >= 1) & (curve[:, COST:] < 1e15)).all():
                raise ValueError("the calibration is out of range")
        return cls(projection, table, curves)


def _choose_width(rows: Array, queries: Array, neighbours: Array, origin: Array, axes: Array) -> int:
    """Choose how many components to keep: more cost in the scan, fewer in the rerank.

    Each width is tried on the task itself, of picking a query's 10 nearest from its 100 nearest.
    """
    others = rows[neighbours[:, 1 : NEIGHBOUR_COUNTS[-1] + 1]] - origin
    coordinates = others @ axes
    kept = np.cumsum(coordinates**2, axis=2)
    dropped = (others**2).sum(axis=2, keepdims=True) - kept
    gaps = np.cumsum((coordinates - ((queries - origin) @ axes)[:, None]) ** 2, axis=2)
    # In d dimensions, ten times the neighbours lie within 10^(2/d) times the squared distance.
    near, far = np.maximum(gaps[:, [NEIGHBOUR_COUNTS[0] - 1, -1], -1], 1e-30).T
    intrinsic_dimension = 2 * np.log(10) / max(np.median(np.log(far) - np.log(near)), 0.1)
    per_coordinate = coordinate_cost(rows, intrinsic_dimension)
    costs = {axes.shape[1]: np.inf}
    for width in [*range(PANEL, axes.shape[1], PANEL), axes.shape[1]]:
        estimates = gaps[..., width - 1] + _DROPPED_SHARE * dropped[..., width - 1]
        ranks = estimates.argsort(axis=1).argsort(axis=1)[:, : NEIGHBOUR_COUNTS[0]]
        shortlist = np.quantile(ranks, _SHORTLIST_RECALL)
        if shortlist < 0.5 * others.shape[1]:  # Beyond that, rows outside the 100 would intrude.
            costs[width] = width * per_coordinate + _SHORTLIST_MARGIN * shortlist * rerank_cost(rows)
    return min(costs, key=costs.__getitem__)


@kernel
def _second_leaves(prototypes: Array, distances: Array, leaves: Array) -> Array:
    """Choose for each row a second leaf, near it but in another direction than the first.

    This is the rule of SOAR (Sun et al., 2023): queries that miss one leaf then tend to hit the
    other. With residuals r and s, it minimises |s|^2 + weight * (r.s)^2 / |r|^2.
    """
    second = np.full(len(leaves), -1)
    for row in range(len(leaves)):
        least, first = np.inf, np.float64(distances[row, 0])
        for choice in range(1, leaves.shape[1] if first > 0 else 0):
            if leaves[row, choice] >= 0:
                apart = squared_distance(prototypes, leaves[row, choice], prototypes, leaves[row, 0])
                overlap = (first + distances[row, choice] - apart) / 2
                loss = distances[row, choice] + _SOAR_WEIGHT * overlap**2 / first
                if loss < least:
                    least, second[row] = loss, leaves[row, choice]
    return second


def _place(codebook: Codebook, points: Array, bias: Array, spill: bool, n_jobs: int) -> Table:
    """Add a level of rows below the codebook's leaves."""
    k = 1 + _SECOND_LEAF_CHOICES * spill
    distances, leaves = codebook.nearest(points, k, _PLACEMENT_BEAM, n_jobs)
    homes = np.stack([leaves[:, 0], _second_leaves(codebook.prototypes, distances, leaves)], 1)
    members = np.nonzero(homes >= 0)[0]
    bottom = pack(codebook.prototypes, points, homes[homes >= 0], members, bias)
    return stack(codebook.table, bottom, 1)


def _project_rows(projection: Projection, rows: Array, n_jobs: int) -> tuple[Array, Array]:
    """Return the rows' points, and the bias that stands in for what the projection drops."""

    def convert(part: slice) -> tuple[Array, Array]:
        batch = np.asarray(rows[part], np.float32)
        points = project(projection, batch)
        if projection.width >= rows.shape[1]:
            return points, np.zeros(len(batch), np.float32)
        batch = batch - projection.origin
        squared_norms = np.einsum("ij,ij->i", batch, batch)
        dropped = squared_norms - np.einsum("ij,ij->i", points, points)
        # Far from the origin that difference is rounding noise, which would drown the codes.
        return points, np.where(dropped > 1e-4 * squared_norms, _DROPPED_SHARE * dropped, 0)

    points, bias = joined(over_slices(convert, len(rows), n_jobs, 1024))
    return points, bias


def build_partition(rows: Array, rng: np.random.Generator, n_jobs: int) -> Partition | None:
    """Partition a few thousand or more rows. Return None if they are nearly all copies."""
    order = rng.permutation(len(rows))
    n_held_out = min(SAMPLE_ROWS, len(rows) // 4)
    queries = rows[order[:n_held_out]].astype(np.float32)
    truth, neighbours = exact_search(rows, queries, TRUE_NEIGHBOURS, n_jobs=n_jobs)
    useful = informative(queries, truth)
    if useful.sum() < _FEWEST_QUERIES:
        return None
    queries, truth, neighbours = queries[useful], truth[useful], neighbours[useful]

    with serial_blas():
        origin, axes = principal_axes(rows, MAX_WIDTH, rng)
        width = _choose_width(rows, queries[:100], neighbours[:100], origin, axes)
        projection = make_projection(origin, axes[:, :width], rng)
    points, bias = _project_rows(projection, rows, n_jobs)
    training = points[np.sort(order[n_held_out:])]
    tree, _ = grow(training, Growth(n_leaves=len(rows) // _ROWS_PER_LEAF), rng)
    codebook = refine(tree, training, _REFINEMENT_ROUNDS, rng, n_jobs, rotated=True)
    table = _place(codebook, points, bias, rows.shape[1] >= _FEWEST_SPILLED_DIMENSIONS, n_jobs)

    def try_sample(count: int, k: int, widths: Array) -> Found:
        return search(searchable(table, projection, rows), queries[:count], k, widths, EVERY_ROW, 0.0)

    curves = [calibrate(try_sample, truth, rows, projection.width, k) for k in NEIGHBOUR_COUNTS]
    return Partition(projection, table, curves)
