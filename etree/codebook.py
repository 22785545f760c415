"""A trained tree with its routing table: refinement, and the search for nearest leaves."""

from typing import NamedTuple

import numpy as np

from etree.arrayfile import Arrays, expect, group_of, prefixed
from etree.distance import squared_distance
from etree.growth import Rows, Tree
from etree.jit import Array, aligned_copy, kernel
from etree.projection import PANEL, Projection, make_projection, principal_axes, project
from etree.search import EVERY_ROW, UNLIMITED, search, searchable
from etree.storage import batches
from etree.table import DOT_BITS, Table, check_table
from etree.threads import joined, over_slices, serial_blas
from etree.trunk import Level, centre_trunk, cut, pack_levels

_ROUTING_WIDTH = 128
_TRAINING_BEAM = 6
_PLACEMENT_BEAM = 12
_SECOND_LEAF_CHOICES = 7
_SOAR_WEIGHT = 1.5
_MOST_LEVELS = 8


class Codebook(NamedTuple):
    """Leaf prototypes and the table that leads to them, through the trunk."""

    prototypes: Array
    table: Table
    n_levels: int
    projection: Projection | None  # None if the rows are the table's points already.

    def nearest(self, rows: Array, k: int, beam: int, n_jobs: int = 1) -> tuple[Array, Array]:
        """Return the squared distances and numbers of the k nearest leaves to float32 rows.

        `beam` nodes are opened at each level. If they hold fewer than k leaves, the last ids are -1.
        """
        counts = [*[beam] * (self.n_levels - 1), k + 1 + beam // 4 + k // 3]
        effort = np.array([counts, [0] * self.n_levels], np.float64)
        arrays = searchable(self.table, self.projection, self.prototypes, effort)

        def answer(part: slice) -> tuple[Array, Array]:
            return search(arrays, rows[part], k, EVERY_ROW, UNLIMITED)[:2]

        distances, leaves = joined(over_slices(answer, len(rows), n_jobs))
        return distances, leaves

    def homes(self, rows: Array, spill: bool, n_jobs: int = 1) -> tuple[Array, Array]:
        """Return each row's squared distance to its nearest leaf, and that leaf with another or -1."""
        distances, leaves = self.nearest(rows, 1 + _SECOND_LEAF_CHOICES * spill, _PLACEMENT_BEAM, n_jobs)
        homes = np.stack([leaves[:, 0], second_leaves(self.prototypes, distances, leaves)], 1)
        return distances[:, 0], homes.astype(np.int32)

    def to_arrays(self) -> Arrays:
        """Flatten for a file, without the projection."""
        own = {"prototypes": self.prototypes, "levels": np.array([self.n_levels])}
        return own | prefixed("table", self.table._asdict())

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Codebook":
        """Restore a codebook of points, raising ValueError if the arrays do not fit together."""
        prototypes, table = arrays["prototypes"], Table(**group_of("table", arrays))
        expect(prototypes, np.float32, len(prototypes), prototypes.shape[1] // PANEL * PANEL)
        check_table(table, prototypes.shape[1])
        n_levels = int(arrays["levels"][0]) if "levels" in arrays else 2  # As in all of format 1.
        if not 1 <= n_levels <= _MOST_LEVELS:
            raise ValueError("the number of levels is out of range")
        return cls(prototypes, table, n_levels, None)


@kernel
def second_leaves(prototypes: Array, distances: Array, leaves: Array) -> Array:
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


def _codebook(
    prototypes: Array, points: Array, levels: list[Level], projection: Projection | None
) -> Codebook:
    """Make the codebook whose leaves are the last of the levels."""
    table = pack_levels(points, levels, DOT_BITS, np.zeros(len(points), np.float32)).table
    return Codebook(aligned_copy(prototypes[levels[-1].nodes]), table, len(levels), projection)


def linked_levels(tree: Tree, points: Array, spill: bool = False) -> list[Level]:
    """Cut the trunk. A node that has strayed nearer to another than to its ancestor is listed there too.

    With `spill`, the other nodes get a second home as well.
    """
    levels = cut(tree)
    for depth in range(1, len(levels)):
        nodes, ancestors = levels[depth].nodes, levels[depth].homes[:, 0]
        nearest, second = _codebook(points, points, levels[:depth], None).homes(points[nodes], spill)[1].T
        levels[depth] = Level(
            nodes, np.stack([ancestors, np.where(nearest == ancestors, second, nearest)], 1)
        )
    return levels


@kernel
def _add_to_means(means: Array, counts: Array, rows: Array, owners: Array) -> None:
    for row, owner in enumerate(owners):
        counts[owner] += 1
        share = np.float32(1 / counts[owner])
        for column in range(rows.shape[1]):
            old = means[owner, column] if counts[owner] > 1 else rows[row, column]
            means[owner, column] = old + (rows[row, column] - old) * share


def refine(
    tree: Tree, rows: Rows, rounds: int, rng: np.random.Generator, n_jobs: int = 1, *, rotated: bool = False
) -> Codebook:
    """Refine a tree in place: k-means rounds on its leaves, with the trunk following them.

    Rows are assigned by the tree's own search. `rotated` says that they came out of a
    `Projection` and need no other.
    """
    leaves, projection = tree.leaves, None
    counts = np.zeros(len(leaves), np.int64)
    if not rotated:
        with serial_blas():
            projection = make_projection(*principal_axes(tree.prototypes[leaves], _ROUTING_WIDTH, rng), rng)
    for remaining in range(rounds, -1, -1):
        centre_trunk(tree, counts + 1)
        points = tree.prototypes if projection is None else project(projection, tree.prototypes)
        codebook = _codebook(tree.prototypes, points, linked_levels(tree, points), projection)
        if remaining:
            means, counts = codebook.prototypes.copy(), np.zeros(len(leaves), np.int64)
            for part in batches(*rows.shape):
                batch = rows[np.arange(part.start, part.stop)]
                _add_to_means(
                    means, counts, batch, codebook.nearest(batch, 1, _TRAINING_BEAM, n_jobs)[1][:, 0]
                )
            tree.prototypes[leaves] = means
    return codebook
