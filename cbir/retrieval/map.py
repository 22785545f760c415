"""The collection as an Evolving Tree that a person can walk down."""

from dataclasses import dataclass

import numpy as np

from cbir.errors import GoneError, UsageError
from cbir.features.vectors import unit_length
from cbir.retrieval.results import Hit, hits_of
from cbir.store.cache import Cache, cache_key
from cbir.store.labels import Labels
from cbir.store.snapshot import Snapshot
from etree.arrayfile import Arrays
from etree.growth import Growth, best_matching_units, grow
from etree.jit import Array
from etree.projection import principal_axes

_FANOUT = 8
_PICTURES_PER_LEAF = 12
_DIMENSIONS = 48
_SAMPLE = 2048
_PREVIEWS = 6
_SHOWN_LABELS = 3


@dataclass(frozen=True)
class Branch:
    """A node of the map: how many pictures lie below it, the most typical, and their labels."""

    node: int
    size: int
    images: list[Hit]
    labels: dict[str, int]


@dataclass(frozen=True)
class MapNode(Branch):
    """A node with the way to it from the root, and its branches, the largest first."""

    trail: list[int]
    children: list[Branch]
    version: str  # Node numbers hold only within one version of the map.


def _points(snapshot: Snapshot, rows: Array, rng: np.random.Generator) -> Array:
    columns = snapshot.dense_or_thumbnails(snapshot.choose(None))

    def joined(some: Array) -> Array:
        return np.hstack([column.points(column.codes(some)) * (column.weight or 1) for column in columns])

    origin, axes = principal_axes(joined(rng.permutation(rows)[:_SAMPLE]), _DIMENSIONS, rng)
    return np.concatenate(
        [(joined(some) - origin) @ axes for some in np.array_split(rows, len(rows) // _SAMPLE + 1)],
        dtype=np.float32,
    )


def _build(snapshot: Snapshot) -> Arrays:
    """Order the rows so that those below any node are consecutive."""
    rows, rng = np.flatnonzero(snapshot.present), np.random.default_rng(0)
    points = _points(snapshot, rows, rng)
    tree = grow(points, Growth(n_leaves=len(rows) // _PICTURES_PER_LEAF + 1, fanout=_FANOUT), rng).tree
    leaves = best_matching_units(tree, points)
    sizes, starts = np.bincount(leaves, minlength=len(tree.parent)), np.zeros(len(tree.parent), np.int64)
    for node in range(len(sizes) - 1, 0, -1):  # A child is always created after its parent.
        sizes[tree.parent[node]] += sizes[node]
    for node in np.flatnonzero(tree.n_children)[np.argsort(tree.first_child[tree.n_children > 0])]:
        children = slice(tree.first_child[node], tree.first_child[node] + tree.n_children[node])
        starts[children] = starts[node] + np.cumsum(sizes[children]) - sizes[children]
    order = np.argsort(starts[leaves], kind="stable")
    return {
        "rows": rows[order],
        "points": points[order],
        "lengths": np.linalg.norm(points[order], axis=1).clip(min=1e-30),
        "parent": tree.parent,
        "starts": starts,
        "sizes": sizes,
    }


def _branch(snapshot: Snapshot, labels: Labels, tree: Arrays, node: int, shown: slice) -> Branch:
    span = slice(tree["starts"][node], tree["starts"][node] + tree["sizes"][node])
    rows, points = tree["rows"][span], tree["points"][span]
    closeness = points @ unit_length(points.mean(axis=0)) / tree["lengths"][span]
    typical = np.argsort(-closeness)[shown]
    images = hits_of(snapshot, labels, rows[typical], closeness[typical])
    commonest = list(labels.counts(snapshot.catalogue.owners[rows]).items())[:_SHOWN_LABELS]
    return Branch(node, len(rows), images, dict(commonest))


def map_node(
    snapshot: Snapshot, labels: Labels, cache: Cache, node: int, version: str | None, shown: slice
) -> MapNode:
    """Describe a node, with some of its pictures in order of typicality."""
    if not snapshot.present.any():
        return MapNode(0, 0, [], {}, [], [], "")
    key = cache_key(snapshot.manifest.segments, np.packbits(snapshot.present))
    if version not in (None, key):
        raise GoneError("the map was drawn anew when the index changed")
    tree = cache.get("map", key, lambda: _build(snapshot))
    parent, sizes = tree["parent"], tree["sizes"]
    if not 0 <= node < len(sizes) or not sizes[node]:
        raise UsageError(f"the map has no node {node}; it changes when the index does")
    trail, below = [node], node
    while parent[trail[0]] >= 0:
        trail.insert(0, int(parent[trail[0]]))
    while len(children := np.flatnonzero((parent == below) & (sizes > 0))) == 1:  # No choice to offer.
        below = children[0]
    branches = [
        _branch(snapshot, labels, tree, int(child), slice(_PREVIEWS))
        for child in children[np.argsort(-sizes[children], kind="stable")]
    ]
    trail = [
        step
        for step, above in zip(trail, [-1, *trail], strict=False)
        if above < 0 or sizes[above] > sizes[step]
    ]
    return MapNode(
        **vars(_branch(snapshot, labels, tree, node, shown)), trail=trail[:-1], children=branches, version=key
    )
