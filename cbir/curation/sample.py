"""Choosing the pictures to label next: a typical one from each leaf of a tree that has no label yet."""

import numpy as np

from cbir.retrieval.graph import Graph
from etree.codebook import refine
from etree.growth import Growth, grow
from etree.index import FlatIndex
from etree.jit import Array

_PLACE_WEIGHT = 0.7  # Beside looks. Leaves then end more often where kinds do.
_ROUNDS, _BEAM = 4, 8


def _spread_out(offers: Array, sizes: Array, known: Array, count: int) -> list[int]:
    """Pick, one by one, the offer of a large leaf that lies far from the known and the picked."""
    gaps, picked = FlatIndex.build(known).search(offers, 1)[0][:, 0] ** 2, []
    squares = (offers**2).sum(axis=1)
    for _ in range(count):
        picked.append(best := int((sizes * gaps).argmax()))
        gaps = np.minimum(gaps, (squares + squares[best] - 2 * (offers @ offers[best])).clip(min=0))
        gaps[best] = -1
    return picked


def sample(graph: Graph, allow: Array, has_labels: Array, count: int, n_jobs: int) -> Array:
    """Return up to `count` allowed rows of different files and contents, the most useful first."""
    snapshot, rng = graph.snapshot, np.random.default_rng(0)
    rows = snapshot.different(np.flatnonzero(allow))
    is_known = np.isin(snapshot.identities(rows), snapshot.identities(np.flatnonzero(has_labels)))
    if is_known.all():
        return rows[:0]
    points = np.hstack([graph.points(rows), _PLACE_WEIGHT * graph.places(rows)])
    tree = grow(points, Growth(n_leaves=count + int(is_known.sum())), rng).tree
    nearest = refine(tree, points, _ROUNDS, rng, n_jobs).nearest(points, 1, _BEAM, n_jobs)
    distances, leaves = (found[:, 0] for found in nearest)
    sizes, n_known = np.bincount(leaves), np.bincount(leaves, is_known)

    # The leaves take turns, each from its middle outwards. One that has labels has had its first turns.
    order = np.lexsort((distances, leaves))
    order = order[~is_known[order]]
    homes = leaves[order]
    turns = np.arange(len(order)) - np.searchsorted(homes, homes) + n_known[homes]
    firsts = np.flatnonzero(turns == 0)
    if len(firsts) > count:  # By size alone, one kind could take several turns and another none.
        picked = _spread_out(points[order[firsts]], sizes[homes[firsts]], points[is_known], count)
        turns[firsts[picked]] = np.arange(-count, 0)
    ranked = rows[order[np.lexsort((-sizes[homes], turns))]]
    # A video's labels apply to all its shots.
    return ranked[np.sort(np.unique(snapshot.catalogue.owners[ranked], return_index=True)[1])][:count]
