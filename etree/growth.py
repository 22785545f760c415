"""The Evolving Tree of Pakkanen, Iivarinen and Oja: online growth and tree distances."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from etree import simd
from etree.arguments import number, whole_number
from etree.distance import squared_distance
from etree.jit import Array, aligned_zeros, inner, kernel
from etree.simd import LANES
from etree.storage import batches

NEGLIGIBLE_PULL = 1e-3
# Vectors closer than this share of their squared length are beyond what float32 updates can part.
RESOLUTION = 1e-12
_ROWS_FOR_CENTRE = 8192
_HITS_PER_LEAF = 120  # What a tree of a given size is shown while it grows.
_STREAM_THRESHOLD = 30  # Lower than a fit uses, as a stream shows each row only once.
_SHORTEST_EPOCH = 20  # Hits per wanted leaf; a small data set is repeated to reach it.
_UNSEEN, _VARIED = -math.inf, math.inf


class Rows(Protocol):
    """Float32 rows: a matrix, or something that makes those that are asked for."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of rows, and their length."""

    def __getitem__(self, chosen: Array, /) -> Array: ...


class Tree(NamedTuple):
    """Nodes in order of creation; node 0 is the root, and siblings are consecutive."""

    prototypes: Array  # (n_nodes, n_dimensions) float32
    parent: Array  # int32, -1 at the root
    first_child: Array  # int32
    n_children: Array  # int32, 0 at a leaf
    depth: Array  # int32

    @property
    def leaves(self) -> Array:
        """The leaves' node numbers."""
        return np.flatnonzero(self.n_children == 0)


@dataclass(frozen=True)
class Growth:
    """How a tree grows. `EvolvingTree` documents each setting."""

    n_leaves: int | None = None
    split_threshold: float | None = None
    fanout: int = 4
    decay: float = 0.9
    learning_rate: float = 0.1
    sigma: float = 0.4
    cooling: float = 0.0
    min_growth: float = 0.05
    max_epochs: int = 100
    max_depth: int = 64

    def __post_init__(self) -> None:
        if self.n_leaves is not None:
            whole_number("n_leaves", self.n_leaves, 1)
        if self.split_threshold is not None:
            number("split_threshold", self.split_threshold, 1, math.inf)
        whole_number("fanout", self.fanout, 2)
        number("decay", self.decay, 0, 1)
        number("learning_rate", self.learning_rate, 0, 1, above=True)
        number("sigma", self.sigma, 0, 100)
        number("cooling", self.cooling, 0, 100)
        number("min_growth", self.min_growth, 0, math.inf)
        whole_number("max_epochs", self.max_epochs, 1)
        whole_number("max_depth", self.max_depth, 1)


class _Counters(NamedTuple):
    hits: Array  # float64 per node
    witness: Array  # A digest of the first row that a leaf won; _VARIED once it has won a different one.
    size: Array  # [nodes, leaves]


@inner
def _best_matching_unit(tree: Tree, rows: Array, row: int) -> int:
    node = 0
    while tree.n_children[node]:
        first = tree.first_child[node]
        least, best = np.float32(np.inf), first
        for child in range(first, first + tree.n_children[node]):
            distance = squared_distance(tree.prototypes, child, rows, row)
            best = child if distance < least else best
            least = min(distance, least)
        node = best
    return node


@kernel
def best_matching_units(tree: Tree, rows: Array) -> Array:
    """Return the node at which each row ends by always stepping to the nearest child."""
    nodes = np.empty(len(rows), np.int64)
    for row in range(len(rows)):
        nodes[row] = _best_matching_unit(tree, rows, row)
    return nodes


@inner
def _move(prototypes: Array, node: int, rows: Array, row: int, pull: float) -> None:
    width = rows.shape[1]
    at = 0
    while at + LANES <= width:
        old = simd.load(prototypes, node * width + at)
        new = old + (simd.load(rows, row * width + at) - old) * pull
        simd.store(prototypes, node * width + at, new)
        at += LANES
    while at < width:
        prototypes[node, at] += (rows[row, at] - prototypes[node, at]) * pull
        at += 1


@inner
def _pull_leaves(tree: Tree, winner: int, rows: Array, row: int, pulls: Array, stack: Array) -> None:
    """Move each leaf at tree distance d from the winner towards the row by `pulls[d]`."""
    _move(tree.prototypes, winner, rows, row, pulls[0])
    came_from = winner
    for ascent in range(1, min(len(pulls), tree.depth[winner] + 1)):
        ancestor = tree.parent[came_from]
        stack[0, 0], stack[0, 1] = ancestor, ascent
        pending = 1
        while pending:
            pending -= 1
            node, distance = stack[pending, 0], stack[pending, 1]  # That of the node's children.
            first = tree.first_child[node]
            for child in range(first, first + tree.n_children[node]):
                if child == came_from:
                    continue
                if not tree.n_children[child]:
                    _move(tree.prototypes, child, rows, row, pulls[distance])
                elif distance + 1 < len(pulls):
                    stack[pending, 0], stack[pending, 1] = child, distance + 1
                    pending += 1
        came_from = ancestor


@inner
def _note_variety(witness: Array, leaf: int, rows: Array, row: int) -> None:
    if witness[leaf] != _VARIED:
        digest = length = 0.0
        for column in range(rows.shape[1]):
            # Uneven weights, so that rows which differ seldom agree.
            digest += rows[row, column] * ((column + 1) ** 2 * 0x9E3779B1 & 0xFFFF) / 0xFFFF
            length += np.float64(rows[row, column]) ** 2
        if witness[leaf] == _UNSEEN:
            witness[leaf] = digest
        elif (digest - witness[leaf]) ** 2 > RESOLUTION * length:
            witness[leaf] = _VARIED


@inner
def _split(tree: Tree, size: Array, leaf: int, n_children: int) -> None:
    tree.first_child[leaf], tree.n_children[leaf] = size[0], n_children
    for child in range(size[0], size[0] + n_children):
        tree.parent[child], tree.depth[child] = leaf, tree.depth[leaf] + 1
        for column in range(tree.prototypes.shape[1]):
            tree.prototypes[child, column] = tree.prototypes[leaf, column]
    size[0] += n_children
    size[1] += n_children - 1


@kernel
def _present(
    tree: Tree, counters: _Counters, rows: Array, pulls: Array, threshold: float, limits: tuple[int, int, int]
) -> None:
    """Train on the rows in turn. The tree must have room for every split."""
    fanout, max_leaves, max_depth = limits
    stack = np.empty((max(fanout, tree.n_children.max()) * len(pulls) + 1, 2), np.int64)
    for row in range(len(rows)):
        leaf = _best_matching_unit(tree, rows, row)
        _pull_leaves(tree, leaf, rows, row, pulls, stack)
        counters.hits[leaf] += 1
        _note_variety(counters.witness, leaf, rows, row)
        if counters.hits[leaf] >= threshold and counters.witness[leaf] == _VARIED:
            room = max_leaves - counters.size[1]
            if room > 0 and tree.depth[leaf] < max_depth:
                _split(tree, counters.size, leaf, min(fanout, room + 1))


def _pulls(settings: Growth, epoch: float) -> Array:
    """Return alpha * exp(-d^2 / (2 sigma^2)) for each tree distance d at which it matters."""
    cooled = math.exp(-settings.cooling * epoch)
    distances = np.arange(2 * settings.max_depth)
    with np.errstate(divide="ignore", invalid="ignore"):
        weights = np.exp(-(distances**2) / (2 * (settings.sigma * cooled) ** 2))
    weights[0] = 1
    return (settings.learning_rate * cooled * weights[weights >= NEGLIGIBLE_PULL]).astype("f4")


def _with_room(tree: Tree, counters: _Counters, n_nodes: int) -> tuple[Tree, _Counters]:
    if n_nodes <= len(tree.parent):
        return tree, counters

    def enlarged(array: Array, fill: float = 0) -> Array:
        larger = aligned_zeros((n_nodes + len(array) // 4, *array.shape[1:]), array.dtype)
        larger[: len(array)] = array
        if fill:
            larger[len(array) :] = fill
        return larger

    hits, witness = enlarged(counters.hits), enlarged(counters.witness, _UNSEEN)
    return Tree(*map(enlarged, tree)), _Counters(hits, witness, counters.size)


class Sapling:
    """A tree with the counts that let it grow on. It starts as one node, at the rows' centre."""

    def __init__(self, rows: Rows) -> None:
        sample = rows[np.arange(0, rows.shape[0], rows.shape[0] // _ROWS_FOR_CENTRE + 1)]
        centre = sample.mean(axis=0, dtype=np.float64, keepdims=True).astype(np.float32)
        self._tree = Tree(centre, *(np.array([start], np.int32) for start in (-1, 0, 0, 0)))
        self._counters = _Counters(np.zeros(1), np.array([_UNSEEN]), np.array([1, 1]))
        self._epochs = 0.0
        self.history: list[int] = []  # The number of leaves after each call of `train`.

    @property
    def tree(self) -> Tree:
        """A view of the nodes so far."""
        return Tree(*(array[: self._counters.size[0]] for array in self._tree))

    def train(
        self, rows: Rows, order: Array, settings: Growth, threshold: float, max_leaves: int, share: float = 1
    ) -> None:
        """Show the tree these rows, which make up a share of an epoch."""
        fanout, pulls = settings.fanout, _pulls(settings, self._epochs)
        for part in batches(len(order), rows.shape[1]):
            batch, (n_nodes, n_leaves) = rows[order[part]], self._counters.size
            splits = min(
                n_leaves + len(batch) / threshold, len(batch), (max_leaves - n_leaves) / (fanout - 1)
            )
            room = n_nodes + fanout * (max(int(splits), 0) + 1)
            self._tree, self._counters = _with_room(self._tree, self._counters, room)
            limits = (fanout, max_leaves, settings.max_depth)
            _present(self._tree, self._counters, batch, pulls, float(threshold), limits)
        self._counters.hits[:] *= settings.decay**share
        self._epochs += share
        self.history.append(int(self._counters.size[1]))

    def learn_batch(self, rows: Array, n_seen: int, settings: Growth, rng: np.random.Generator) -> None:
        """Train once on a stream's latest rows, which bring it to `n_seen`."""
        threshold, max_leaves = settings.split_threshold or _STREAM_THRESHOLD, settings.n_leaves or n_seen
        self.train(rows, rng.permutation(len(rows)), settings, threshold, max_leaves, len(rows) / n_seen)


def grow(rows: Rows, settings: Growth, rng: np.random.Generator) -> Sapling:
    """Grow a tree from nothing.

    With a threshold alone, growth ends as published: when an epoch adds less than `min_growth`.
    With `n_leaves`, it ends at that size, or when no leaf holds two different rows.
    """
    n_rows, wanted, sapling = rows.shape[0], settings.n_leaves, Sapling(rows)
    max_leaves = min(wanted or n_rows, n_rows)
    threshold = settings.split_threshold or _HITS_PER_LEAF * (settings.fanout - 1) / 2
    epoch_size = max_leaves * _SHORTEST_EPOCH if settings.split_threshold is None else n_rows
    upcoming, n_leaves = np.empty(0, np.int64), 1
    for _ in range(settings.max_epochs):
        while len(upcoming) < epoch_size:
            upcoming = np.concatenate([upcoming, rng.permutation(n_rows)])
        sapling.train(rows, upcoming[:epoch_size], settings, threshold, max_leaves)
        upcoming, before, n_leaves = upcoming[epoch_size:], n_leaves, sapling.history[-1]
        stalled = n_leaves < before * (1 + settings.min_growth)
        if n_leaves == max_leaves or (stalled and (wanted is None or threshold < 1)):
            break
        if stalled:
            threshold /= 2
    return sapling


def tree_distances(tree: Tree, first: Array, second: Array) -> Array:
    """Return the hops between nodes, less one: 0 for a node and itself, 1 for siblings."""
    first, second = np.broadcast_arrays(first, second)
    hops = np.zeros(first.shape, np.int64)
    while (apart := first != second).any():
        climbs = apart & (tree.depth[first] >= tree.depth[second])
        first = np.where(climbs, tree.parent[first], first)
        second = np.where(apart & ~climbs, tree.parent[second], second)
        hops += apart
    return np.maximum(hops - 1, 0)
