"""A trained tree with its routing table: refinement, and the search for nearest leaves."""

from typing import NamedTuple

import numpy as np

from etree.arrayfile import Arrays, expect, group_of, prefixed
from etree.codes import Table, check_table, pack, stack
from etree.exact import exact_search
from etree.growth import Tree
from etree.jit import Array, aligned_copy, kernel
from etree.projection import PANEL, Projection, make_projection, principal_axes, project
from etree.search import EVERY_ROW, search, searchable
from etree.threads import joined, over_slices, serial_blas

_ROUTING_WIDTH = 128
_FRONTIER_ROUNDS = 2
_TRAINING_BEAM = 6


class Codebook(NamedTuple):
    """Leaf prototypes and the two-level table that leads to them: root, frontier, leaves."""

    prototypes: Array
    table: Table
    projection: Projection | None  # None if the rows are the table's points already.

    def nearest(self, rows: Array, k: int, beam: int, n_jobs: int = 1) -> tuple[Array, Array]:
        """Return the squared distances and numbers of the k nearest leaves to float32 rows.

        `beam` frontier nodes are opened. If they hold fewer than k leaves, the last ids are -1.
        """
        arrays = searchable(self.table, self.projection, self.prototypes)
        widths = np.array([beam, k + 1 + beam // 4])

        def answer(part: slice) -> tuple[Array, Array]:
            return search(arrays, rows[part], k, widths, EVERY_ROW, 0.0)[:2]

        distances, leaves = joined(over_slices(answer, len(rows), n_jobs))
        return distances, leaves

    def to_arrays(self) -> Arrays:
        """Flatten for a file, without the projection."""
        return {"prototypes": self.prototypes, **prefixed("table", self.table._asdict())}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Codebook":
        """Restore a codebook of points, raising ValueError if the arrays do not fit together."""
        prototypes, table = arrays["prototypes"], Table(**group_of("table", arrays))
        expect(prototypes, np.float32, len(prototypes), prototypes.shape[1] // PANEL * PANEL)
        check_table(table, prototypes.shape[1])
        return cls(prototypes, table, None)


@kernel
def _move_to_means(centres: Array, rows: Array, owners: Array) -> None:
    """Move each centre to the mean of the rows that it owns, if there are any."""
    sums, counts = np.zeros(centres.shape), np.zeros(len(centres))
    for row, owner in enumerate(owners):
        counts[owner] += 1
        for column in range(rows.shape[1]):
            sums[owner, column] += rows[row, column]
    for owner, count in enumerate(counts):
        for column in range(rows.shape[1] if count else 0):
            centres[owner, column] = sums[owner, column] / count


def _cut_trunk(tree: Tree) -> Array:
    """Number each leaf's ancestor on a frontier of about twice the root of their count."""
    leaves = tree.leaves
    sizes = (tree.n_children == 0).astype(np.int64)
    for depth in range(tree.depth.max(), 0, -1):
        nodes = np.flatnonzero(tree.depth == depth)
        np.add.at(sizes, tree.parent[nodes], sizes[nodes])
    ancestors = leaves
    while True:
        parents = tree.parent[ancestors]
        climbs = (parents >= 0) & (sizes[parents] <= max(1.1 * len(leaves) ** 0.5, 16))
        if not climbs.any():
            return np.unique(ancestors, return_inverse=True)[1]
        ancestors = np.where(climbs, parents, ancestors)


def _routing_table(points: Array, owners: Array) -> tuple[Table, Array]:
    """Attach leaves, which have moved since they split off, to their nearest frontier nodes."""
    frontier = np.zeros((owners.max() + 1, points.shape[1]), np.float32)
    for _ in range(_FRONTIER_ROUNDS):
        _move_to_means(frontier, points, owners)
        used, owners = np.unique(exact_search(frontier, points, 1)[1][:, 0], return_inverse=True)
        frontier = frontier[used]
    root = np.median(frontier, axis=0, keepdims=True)
    top = pack(root, frontier, np.zeros(len(frontier), np.int64), np.arange(len(frontier)))
    return stack(top, pack(frontier, points, owners, np.arange(len(points))), 0), owners


def refine(
    tree: Tree, rows: Array, rounds: int, rng: np.random.Generator, n_jobs: int = 1, *, rotated: bool = False
) -> Codebook:
    """Run k-means rounds on a tree's leaves, assigning rows by the tree's own search.

    `rotated` says that the rows came out of a `Projection` and need no other.
    """
    prototypes = aligned_copy(tree.prototypes[tree.leaves])
    owners = _cut_trunk(tree)
    projection = None
    if not rotated:
        with serial_blas():
            projection = make_projection(*principal_axes(prototypes, _ROUTING_WIDTH, rng), rng)
    for remaining in range(rounds, -1, -1):
        points = prototypes if projection is None else project(projection, prototypes)
        table, owners = _routing_table(points, owners)
        codebook = Codebook(prototypes, table, projection)
        if remaining:
            _move_to_means(prototypes, rows, codebook.nearest(rows, 1, _TRAINING_BEAM, n_jobs)[1][:, 0])
    return codebook
