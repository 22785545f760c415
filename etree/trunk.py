"""The levels that a search descends: cuts through a tree's trunk, packed into one table."""

import math
from typing import NamedTuple

import numpy as np

from etree import dot_codes, lookup_codes
from etree.growth import Tree
from etree.jit import Array, kernel
from etree.simd import LANES
from etree.storage import batches, decoded
from etree.table import DOT_BITS, Table, empty_table

_SMALLEST_BRANCH = 16  # A block's worth of leaves.
# A level costs recall, so another is added only once the nodes of two would have hundreds of children.
_WIDEST_NODE = 256
_FEWEST_BRANCHED_LEAVES = 128


class Level(NamedTuple):
    """The nodes of one cut, and the nodes of the cut above that list them."""

    nodes: Array  # Their numbers in the tree.
    homes: Array  # (n_nodes, 1 or 2): the position of its ancestor, then of another node or -1


def centre_trunk(tree: Tree, weights: Array) -> None:
    """Move each trunk node to the mean of the leaves below it, which have these weights."""
    totals = np.zeros(len(tree.parent))
    totals[tree.leaves] = weights
    _average_upwards(tree, totals)


@kernel
def _average_upwards(tree: Tree, totals: Array) -> None:
    for node in range(len(totals) - 1, -1, -1):  # Children come after their parents.
        children = range(tree.first_child[node], tree.first_child[node] + tree.n_children[node])
        for child in children:
            totals[node] += totals[child]
            share = totals[child] / totals[node]
            for column in range(tree.prototypes.shape[1]):
                gap = tree.prototypes[child, column] - np.float64(tree.prototypes[node, column])
                tree.prototypes[node, column] += gap * share


def cut(tree: Tree) -> list[Level]:
    """Return the levels from the top down. The last holds the leaves, in order."""
    levels: list[Level] = []
    nodes = tree.leaves
    n_leaves, sizes = len(nodes), (tree.n_children == 0).astype(np.int64)
    for depth in range(tree.depth.max(), 0, -1):
        layer = np.flatnonzero(tree.depth == depth)
        np.add.at(sizes, tree.parent[layer], sizes[layer])
    n_levels = (
        1 if n_leaves < _FEWEST_BRANCHED_LEAVES else max(math.ceil(math.log(n_leaves, _WIDEST_NODE)), 2)
    )
    for height in range(1, n_levels):
        most_leaves, ancestors = max(0.8 * n_leaves ** (height / n_levels), _SMALLEST_BRANCH), nodes
        while (climbs := sizes[tree.parent[ancestors]] <= most_leaves).any():
            ancestors = np.where(climbs, tree.parent[ancestors], ancestors)
        above, homes = np.unique(ancestors, return_inverse=True)
        levels.insert(0, Level(nodes, homes[:, None]))
        nodes = above
    return [Level(nodes, np.zeros((len(nodes), 1), np.int64)), *levels]


def home_sizes(homes: Array, n_groups: int) -> Array:
    """Count the members of each group."""
    sizes = np.zeros(n_groups + 1, np.int64)
    np.add.at(sizes, homes, 1)  # A home of -1 lands in the spare place.
    return sizes[:-1]


@kernel
def _take_slots(table: Table, filled: Array, groups: Array, members: Array) -> Array:
    slots = np.empty(len(groups), np.int64)
    for entry, group in enumerate(groups):
        slots[entry] = table.starts[group] * LANES + filled[group]
        table.members[slots[entry]] = members[entry]
        filled[group] += 1
    return slots


class Packer:
    """Fills a table, a batch of members at a time."""

    def __init__(self, centres: Array, sizes: Array, bits: int, by_product: bool = False) -> None:
        self.table, self._filled = empty_table(centres, sizes, bits), np.zeros(len(sizes), np.int64)
        self._codes, self._by_product = dot_codes if bits == DOT_BITS else lookup_codes, by_product

    def add(self, points: Array, homes: Array, first_home: int, first_member: int, extra: Array) -> None:
        """List points in their homes. `extra`, one number a point, is added to its estimates."""
        for part in batches(len(points), 8 * points.shape[1]):  # These stay in the processor's cache.
            positions, columns = np.nonzero(homes[part] >= 0)
            positions += part.start
            groups = homes[positions, columns].astype(np.int64) + first_home
            centres = decoded(self.table.centres[groups])
            residuals = points[positions] - centres
            # By product, the bias also turns the |c|^2 that a scan leaves out into the point's own.
            biases = np.einsum("ij,ij->i", residuals, -2 * centres if self._by_product else residuals)
            slots = _take_slots(self.table, self._filled, groups, positions + first_member)
            self._codes.encode(self.table, slots, residuals, centres, biases + extra[positions])


def pack_levels(
    points: Array,
    levels: list[Level],
    bits: int,
    extra: Array,
    leaf_sizes: Array | None = None,
    by_product: bool = False,
) -> Packer:
    """Pack the nodes, which have a point and an extra each.

    With `leaf_sizes`, the leaves are the last groups, with room for so many rows.
    Otherwise they are members only, numbered from 0.
    """
    parents = [np.zeros(1, np.int64), *(level.nodes for level in levels)]
    sizes = [home_sizes(level.homes, len(above)) for level, above in zip(levels, parents, strict=False)]
    if leaf_sizes is not None:
        sizes.append(leaf_sizes)
    packer = Packer(points[np.concatenate(parents[: len(sizes)])], np.concatenate(sizes), bits, by_product)
    firsts = np.cumsum([0, *map(len, parents)]).tolist()
    for depth, (nodes, homes) in enumerate(levels):
        first_member = firsts[depth + 1] if depth + 1 < len(sizes) else 0
        packer.add(points[nodes], homes, firsts[depth], first_member, extra[nodes])
    return packer
