"""Building a partition: choose codes, grow and refine a tree, place the rows, and calibrate."""

import math
from collections.abc import Callable

import numpy as np

from etree.calibration import RECALL, calibrate
from etree.code_choice import UNSEEN_SHARE, choose_codes
from etree.codebook import Codebook, linked_levels, refine
from etree.cost import exact_cost, search_cost, sketch_cost
from etree.exact import paired_distances
from etree.growth import Growth, Rows, Tree, grow
from etree.jit import Array
from etree.partition import Partition
from etree.probes import NEIGHBOUR_COUNTS, Probes, make_probes, rounding_loss
from etree.projection import MAX_WIDTH, SAMPLE_ROWS, Projection, make_projection, principal_axes, project
from etree.search import EVERY_ROW, UNLIKE, search, searchable
from etree.sketch import build_sketch, is_worth_sketching
from etree.storage import batches, decoded, dimensions
from etree.table import DOT_BITS, Table
from etree.threads import joined, over_slices, serial_blas
from etree.trunk import Level, home_sizes, pack_levels

# A leaf holds a power of the number of rows, within bounds: beyond the cache, longer runs read faster.
_LEAF_POWER, _ROWS_PER_LEAF = 0.3, (32, 64)
REFINEMENT_ROUNDS = 3
_FEWEST_SPILLED_DIMENSIONS = 24  # Below this a second copy costs memory and finds little.
_SPARE_BYTES = 64 << 20  # With half the rows' size, the most that their points may take up.

# From training points and a number of leaves to a refined tree, with its codebook.
Trainer = Callable[[Rows, int, np.random.Generator, int], tuple[Tree, Codebook]]


class _Points:
    """The rows' points. They are kept if memory allows, and otherwise made whenever they are wanted."""

    def __init__(self, rows: Array, projection: Projection, n_jobs: int) -> None:
        self._rows, self._projection, self._n_jobs, self._kept = rows, projection, n_jobs, None
        self.shape = len(rows), projection.width
        if 4 * math.prod(self.shape) <= rows.nbytes // 2 + _SPARE_BYTES:
            kept = np.empty(self.shape, np.float32)
            for part in batches(*rows.shape):
                kept[part] = self[part]
            self._kept = kept

    def __getitem__(self, chosen: Array | slice) -> Array:
        if self._kept is not None:
            return self._kept[chosen]
        return project(self._projection, decoded(self._rows[chosen]), self._n_jobs)

    def dropped(self, part: slice, points: Array) -> Array:
        """Return the squared length that these rows' points lack."""
        if self.shape[1] >= dimensions(self._rows):
            return np.zeros(len(points), np.float32)
        centred = decoded(self._rows[part]) - self._projection.origin
        whole = np.einsum("ij,ij->i", centred, centred)
        dropped = whole - np.einsum("ij,ij->i", points, points)
        # Far from the origin that difference is rounding noise, which would drown the codes.
        return np.where(dropped > 1e-3 * whole, dropped, 0)


class _Training:
    """Points less those that are held out."""

    def __init__(self, points: _Points, held_out: Array) -> None:
        self._points, self._gaps = points, np.sort(held_out) - np.arange(len(held_out))
        self.shape = points.shape[0] - len(held_out), points.shape[1]

    def __getitem__(self, chosen: Array) -> Array:
        return self._points[chosen + np.searchsorted(self._gaps, chosen, side="right")]


def train_tree(points: Rows, n_leaves: int, rng: np.random.Generator, n_jobs: int) -> tuple[Tree, Codebook]:
    """Grow an Evolving Tree and refine it."""
    tree = grow(points, Growth(n_leaves=n_leaves), rng).tree
    return tree, refine(tree, points, REFINEMENT_ROUNDS, rng, n_jobs, rotated=True)


def _homes(points: _Points, codebook: Codebook, spill: bool, n_jobs: int) -> tuple[Array, Array]:
    """Return the leaves of each row, and each leaf's mean squared distance to its own rows."""
    homes, spreads = np.empty((points.shape[0], 2), np.int32), np.zeros(len(codebook.prototypes))
    for part in batches(*points.shape):
        batch = points[part]
        squared, homes[part] = codebook.homes(batch, spill, n_jobs)
        np.add.at(spreads, homes[part, 0], (squared + points.dropped(part, batch)).astype(np.float64))
    return homes, spreads / np.maximum(home_sizes(homes[:, :1], len(spreads)), 1)


def _spreads_upwards(tree: Tree, levels: list[Level], spreads: Array, sizes: Array) -> Array:
    """From the leaves' squared radii, work out that of every node on a level."""
    of_nodes, weights = np.zeros(len(tree.parent)), sizes + 1
    of_nodes[tree.leaves] = spreads
    for (nodes, homes), above in zip(levels[:0:-1], levels[-2::-1], strict=True):
        owners = homes[:, 0]
        gaps = paired_distances(tree.prototypes, nodes[:, None], tree.prototypes[above.nodes[owners]])
        sums = np.bincount(owners, weights * (gaps[:, 0] + of_nodes[nodes]))
        weights = np.bincount(owners, weights)
        of_nodes[above.nodes] = sums / weights
    return of_nodes


def _table(points: _Points, tree: Tree, homes: Array, spreads: Array, bits: int, by_product: bool) -> Table:
    levels, sizes = linked_levels(tree, tree.prototypes, spill=True), home_sizes(homes, len(spreads))
    share = 0 if by_product else UNSEEN_SHARE
    extra = (share * _spreads_upwards(tree, levels, spreads, sizes)).astype(np.float32)
    packer = pack_levels(tree.prototypes, levels, bits, extra, sizes, by_product)
    first_leaf = len(packer.table.centres) - len(sizes)
    for part in batches(*points.shape):
        batch = points[part]
        packer.add(batch, homes[part], first_leaf, part.start, share * points.dropped(part, batch))
    return packer.table


def _curve(partition: Partition, rows: Array, probes: Probes, k: int, n_levels: int, n_jobs: int) -> Array:
    projection, table, sketch = partition.projection, partition.table, partition.sketch
    budget = sketch_cost(rows, sketch.table, k) if sketch else exact_cost(rows, len(rows), 1)
    limits = partition.limits(rows, budget)

    def try_effort(queries: Array, k: int, effort: Array) -> tuple[Array, Array, float]:
        def answer(part: slice) -> tuple[Array, Array, Array]:
            measures, ids, _, work = search(
                searchable(table, projection, rows, effort), queries[part], k, EVERY_ROW, limits
            )
            return measures, ids[:, -1] == UNLIKE, np.array([work])

        measures, given_up, work = joined(over_slices(answer, len(queries), n_jobs))
        return measures, given_up, search_cost(rows, table, *work.sum(axis=0) / len(queries))

    curve = calibrate(try_effort, probes, k, n_levels, budget / 2)
    curve[:, RECALL] -= rounding_loss(probes, rows, partition.ceiling > 0)
    return curve


def build_uncalibrated(
    rows: Array,
    probes: Probes,
    by_product: bool,
    rng: np.random.Generator,
    n_jobs: int,
    train: Trainer = train_tree,
) -> tuple[Partition, int]:
    """Return a partition that lacks its curves, and its number of levels."""
    sample, sketch = decoded(rows[rng.choice(len(rows), min(SAMPLE_ROWS, len(rows)), replace=False)]), None
    with serial_blas():
        origin, axes = principal_axes(sample, rows.shape[1] if is_worth_sketching(rows) else MAX_WIDTH, rng)
        if is_worth_sketching(rows):
            sketch = build_sketch(rows, sample, origin, axes, by_product, n_jobs)
        width, bits = choose_codes(rows, probes, origin, axes[:, :MAX_WIDTH], by_product)
        projection = make_projection(origin, axes[:, :width], rng)
    projection = projection if bits == DOT_BITS else projection.rounded()
    points = _Points(rows, projection, n_jobs)
    n_leaves = int(len(rows) / np.clip(len(rows) ** _LEAF_POWER, *_ROWS_PER_LEAF))
    tree, codebook = train(_Training(points, probes.held_out), n_leaves, rng, n_jobs)
    homes, spreads = _homes(points, codebook, dimensions(rows) >= _FEWEST_SPILLED_DIMENSIONS, n_jobs)
    n_levels, ceiling = codebook.n_levels + 1, 0.0
    del codebook  # The largest array is yet to come.
    table = _table(points, tree, homes, spreads, bits, by_product)
    if by_product:  # Moving the rows changes no ranking, but moving a query would.
        lengths = ((sample - origin) ** 2).sum(axis=1, dtype=np.float64)
        ceiling = 2 * float(np.quantile(lengths, 0.999)) + 1e-30
        projection = projection._replace(origin=np.zeros_like(origin))
    return Partition(projection, table, ceiling, probes.usual, probes.farthest, [], sketch), n_levels


def build_partition(rows: Array, by_product: bool, rng: np.random.Generator, n_jobs: int) -> Partition | None:
    """Partition a few thousand or more stored rows. Return None if they are nearly all copies."""
    if not (probes := make_probes(rows, by_product, rng, n_jobs)):
        return None
    partition, n_levels = build_uncalibrated(rows, probes, by_product, rng, n_jobs)
    return partition._replace(
        curves=[_curve(partition, rows, probes, k, n_levels, n_jobs) for k in NEIGHBOUR_COUNTS]
    )
