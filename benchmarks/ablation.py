"""What the tree's trunk, its neighbourhood updates and its decay each earn, at equal build time.

Every variant gets as many k-means rounds as fit into the time that the shipped training takes.
Its cost is that of the cheapest search with a recall@10 of 0.95, by the index's own cost model,
which unlike a clock repeats exactly.
"""

import argparse
import itertools
import time
from collections.abc import Callable

import numpy as np
import vector_sets
from threadpoolctl import threadpool_limits

from cbir.cli.console import note, print_table
from etree.building import REFINEMENT_ROUNDS, build_uncalibrated
from etree.codebook import Codebook, refine
from etree.cost import search_cost
from etree.exact import exact_search
from etree.growth import Growth, Rows, Tree, grow
from etree.jit import Array, aligned_copy
from etree.probes import make_probes
from etree.search import EVERY_ROW, UNLIMITED, search, searchable

Start = Callable[[Rows, int, np.random.Generator], Tree]


def evolving(**settings: float) -> Start:
    return lambda points, n_leaves, rng: grow(points, Growth(n_leaves, **settings), rng).tree


def shuffled_trunk(points: Rows, n_leaves: int, rng: np.random.Generator) -> Tree:
    tree = evolving()(points, n_leaves, rng)
    tree.prototypes[tree.leaves] = rng.permutation(tree.prototypes[tree.leaves])
    return tree


def two_levels(branches: Array, leaves: Array, owners: Array) -> Tree:
    used, owners = np.unique(owners, return_inverse=True)
    n_children = np.concatenate([[len(used)], np.bincount(owners), np.zeros(len(leaves), int)])
    prototypes = np.vstack([branches[:1], branches[used], leaves[owners.argsort(kind="stable")]])
    parent = np.concatenate([[-1], np.zeros(len(used), int), 1 + np.sort(owners)])
    links = parent, 1 + np.cumsum(n_children) - n_children, n_children, np.sign(parent) + 1
    return Tree(prototypes, *(column.astype(np.int32) for column in links))


def k_means(rows: Array, count: int, rounds: int, rng: np.random.Generator) -> tuple[Array, Array]:
    centres = rows[rng.choice(len(rows), count, replace=False)]
    for _ in range(rounds):
        owners = exact_search(centres, rows, 1)[1][:, 0]
        centres = np.array([rows[owners == at].mean(axis=0) for at in np.unique(owners)])
    return centres, exact_search(centres, rows, 1)[1][:, 0]


def random_start(points: Rows, n_leaves: int, rng: np.random.Generator) -> Tree:
    """Random rows as leaves, under a trunk that k-means makes of them."""
    leaves = points[rng.choice(points.shape[0], n_leaves, replace=False)]
    branches, owners = k_means(leaves, int(3 * n_leaves**0.5), 3, rng)
    return two_levels(branches, leaves, owners)


def hierarchical_k_means(points: Rows, n_leaves: int, rng: np.random.Generator) -> Tree:
    rows = points[np.arange(points.shape[0])]
    branches = k_means(rows[::8].copy(), int(3 * n_leaves**0.5), 5, rng)[0]
    owners = exact_search(branches, rows, 1)[1][:, 0]
    parts = [rows[owners == at] for at in np.unique(owners)]
    leaves = [k_means(part, max(round(n_leaves * len(part) / len(rows)), 1), 3, rng)[0] for part in parts]
    return two_levels(branches, np.vstack(leaves), np.repeat(np.unique(owners), list(map(len, leaves))))


VARIANTS = {
    "as shipped": evolving(),
    "trunk shuffled": shuffled_trunk,
    "no neighbourhood": evolving(sigma=0),
    "sigma 0.55": evolving(sigma=0.55),
    "sigma 0.7": evolving(sigma=0.7),
    "no decay": evolving(decay=1),
    "decay 0.7": evolving(decay=0.7),
    "random start": random_start,
    "hierarchical k-means": hierarchical_k_means,
}


class TimedTrainer:
    """Refines until the time of its first training has passed."""

    def __init__(self) -> None:
        self.start, self.seconds = evolving(), None

    def __call__(
        self, points: Rows, n_leaves: int, rng: np.random.Generator, _: int
    ) -> tuple[Tree, Codebook]:
        began = time.process_time()
        tree = self.start(points, n_leaves, rng)
        started = time.process_time() - began
        if self.seconds is None:
            codebook = refine(tree, points, REFINEMENT_ROUNDS, rng, rotated=True)
            self.seconds = time.process_time() - began
            self.round_seconds = (self.seconds - started) / REFINEMENT_ROUNDS
            return tree, codebook
        rounds = max(round((self.seconds - started) / self.round_seconds), 1)
        return tree, refine(tree, points, rounds, rng, rotated=True)


def least_cost(partition, rows: Array, queries: Array, limits: Array) -> float:
    """Try a grid of counts for the top level and the shortlist, and interpolate along the leaves'."""

    def trial(counts: tuple[int, ...]) -> tuple[float, float]:
        arrays = searchable(partition.table, partition.projection, rows, np.array([counts, (0, 0, 0)], float))
        measures, _, _, work = search(arrays, queries, 10, EVERY_ROW, UNLIMITED)
        return (measures <= limits).mean(), search_cost(rows, partition.table, *np.divide(work, len(queries)))

    costs = []
    for nodes, shortlist in itertools.product((10, 20, 40), (35, 60)):
        trials = [trial((nodes, 8, shortlist))]
        while trials[-1][0] < 0.95 and len(trials) < 8:
            trials.append(trial((nodes, int(8 * 1.6 ** len(trials)), shortlist)))
        costs.append(np.interp(0.95, *zip(*trials[-2:], strict=True), right=np.inf))
    return min(costs)


def costs_of(data: vector_sets.VectorSet, seeds: int) -> dict[str, float]:
    rows, queries = aligned_copy(data.base), data.queries[:1000]
    limits, probes = (
        exact_search(rows, queries, 10)[0][:, -1:],
        make_probes(rows, False, np.random.default_rng(0), 1),
    )
    trainer, costs = TimedTrainer(), {}
    for name, trainer.start in VARIANTS.items():
        partitions = (
            build_uncalibrated(rows, probes, False, np.random.default_rng(seed), 1, trainer)[0]
            for seed in range(seeds)
        )
        costs[name] = np.mean([least_cost(partition, rows, queries, limits) for partition in partitions])
        note(f"{name}: {costs[name]:.0f}")
    return {name: float(cost / costs["as shipped"]) for name, cost in costs.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    vector_sets.add_arguments(parser)
    parser.add_argument("--seeds", type=int, default=2)
    parser.set_defaults(sets="fashion|hsv|sentences")
    arguments = parser.parse_args()
    with threadpool_limits(1):
        noise = np.random.default_rng(0).standard_normal((3000, 64), np.float32)
        refine(
            evolving()(noise, 200, np.random.default_rng(0)), noise, 1, np.random.default_rng(0), rotated=True
        )  # Compiles.
        columns = {name: costs_of(data, arguments.seeds) for name, data in vector_sets.chosen_sets(arguments)}
    print_table(
        [
            {"variant": variant} | {name: costs[variant] for name, costs in columns.items()}
            for variant in VARIANTS
        ]
    )
