"""The collection's neighbour graph, kept as a cache that follows updates.

Each different picture is a node. Random signs that are diffused along the edges give it a *place*:
a short vector whose cosine to another says how much their neighbourhoods overlap. Pictures of one
kind so come together even where they do not look alike, as long as a chain of lookalikes links them.

Pictures that come later are attached to the graph, until they are so many that it is built anew.
"""

import threading
from collections.abc import Sequence

import numpy as np

from cbir.features.vectors import unit_length
from cbir.retrieval.edges import N_NEIGHBOURS, Neighbours
from cbir.retrieval.joining import Codes, fit_joining, fit_reduction, joined, reduced, stored_codes
from cbir.store.cache import Cache, cache_key
from cbir.store.columns import Column, dense
from cbir.store.snapshot import Snapshot
from cbir.work import Progress, in_batches, no_progress
from etree.arrayfile import Arrays, group_of, prefixed
from etree.index import TreeIndex
from etree.jit import Array
from etree.threads import serial_blas

_WIDTH = 64  # Of a place. Wider ones rank no better.
_STEPS, _STAYING = 8, 0.2  # Longer walks blur kinds together.
_MOST_CHANGE = 0.1  # The share of pictures that may have come or gone since the graph was built.
_FEWEST_PICTURES = 200  # With fewer, a walk of a few steps reaches them all.
_SAMPLE, _CHUNK = 2048, 2048


def _signs(count: int) -> Array:
    return np.random.default_rng(count).choice(np.array([-1, 1], np.float32), (count, _WIDTH))


def _diffused(neighbours: Neighbours) -> Array:
    adjacency = neighbours.adjacency()
    roots = np.sqrt(adjacency.sum(axis=1) + 1e-9, dtype=np.float32)[:, None]
    steady, places = unit_length(roots.T), _signs(len(roots))
    places -= steady.T @ (steady @ places)  # Every walk ends in this state, which tells no node from another.
    for _ in range(_STEPS):
        places = _STAYING * places + (1 - _STAYING) / roots * (adjacency @ (places / roots))
    return unit_length(places)


def _arrays(identities: Array, index: TreeIndex, neighbours: Neighbours, places: Array) -> Arrays:
    own = {"identities": identities, "reach": neighbours.reach, "places": places.astype(np.float16)}
    return own | prefixed("index", index.to_arrays())


def _nearest(points: Array, indexes: Sequence[TreeIndex], n_jobs: int, k: int = N_NEIGHBOURS) -> Neighbours:
    """Search indexes whose nodes are numbered through."""
    found = [Neighbours.around(points, index, n_jobs, k) for index in indexes]
    starts = np.cumsum([0, *map(len, indexes[:-1])])
    cosines = np.hstack([one.cosines for one in found])
    nodes = np.hstack([one.nodes + start for one, start in zip(found, starts, strict=True)])
    order = np.argsort(-cosines, axis=1, kind="stable")[:, :k]
    return Neighbours(np.take_along_axis(cosines, order, 1), np.take_along_axis(nodes, order, 1))


class Graph:
    """The graph of one snapshot, which must have a present row."""

    def __init__(
        self, snapshot: Snapshot, cache: Cache, n_jobs: int, progress: Progress = no_progress
    ) -> None:
        self.snapshot, self._n_jobs, self._progress = snapshot, n_jobs, progress
        self.columns: Sequence[Column] = snapshot.dense_or_thumbnails(snapshot.choose(None))
        present = np.flatnonzero(snapshot.present)
        identities, first, content = np.unique(
            snapshot.identities(present), return_index=True, return_inverse=True
        )
        rows, key = present[first], cache_key([column.provenance for column in self.columns])

        def is_current(arrays: Arrays) -> bool:
            changes = np.setxor1d(identities, arrays["identities"], assume_unique=True)
            return len(changes) <= _MOST_CHANGE * len(identities)

        built = cache.get("graph", key, lambda: self._build(identities, rows), is_current)
        self.key = cache_key(key, built["identities"])  # Places under one key can be compared.
        self._layout, parts = group_of("layout", built), [built]
        self._indexes = [TreeIndex.from_arrays(group_of("index", built))]
        self._places, self._reach = built["places"], built["reach"]
        nodes = built["identities"].searchsorted(identities)
        is_new = built["identities"].take(nodes, mode="clip") != identities
        if is_new.any():
            key = cache_key(self.key, identities[is_new])
            parts.append(cache.get("attached", key, lambda: self._attach(identities[is_new], rows[is_new])))
            nodes[is_new] = len(self._places) + np.arange(np.count_nonzero(is_new))
            self._indexes.append(TreeIndex.from_arrays(group_of("index", parts[1])))
            self._places, self._reach = (
                np.concatenate([one[name] for one in parts]) for name in ("places", "reach")
            )
        self._node_of_row = np.zeros(len(snapshot.present), np.int64)
        self._node_of_row[present] = nodes[content]

    def _points(self, codes: Codes) -> Array:
        return reduced(joined(self.columns, codes, group_of("joining", self._layout)), self._layout)

    def _index(self, rows: Array) -> tuple[Array, TreeIndex]:
        def points_of(some: Array) -> list[Array]:
            return [self._points(stored_codes(self.columns, some))]

        # In the order of the rows, so that each batch reads one part of one segment.
        order, points = np.argsort(rows), np.empty((len(rows), self._layout["axes"].shape[1]), np.float32)
        found = in_batches(points_of, rows[order], self._n_jobs, self._progress, "Linking lookalikes", _CHUNK)
        points[order] = np.concatenate(list(found))
        return points, TreeIndex.build(points, n_jobs=self._n_jobs, storage="int8")

    def _build(self, identities: Array, rows: Array) -> Arrays:
        with serial_blas():
            sample = fit_joining(self.columns, stored_codes(self.columns, rows[:_SAMPLE]))
            self._layout = fit_reduction(sample.vectors) | prefixed("joining", sample.recipe)
        index = self._index(rows)[1]
        neighbours = Neighbours.within(index, self._n_jobs)
        return _arrays(identities, index, neighbours, _diffused(neighbours)) | prefixed(
            "layout", self._layout
        )

    def _attach(self, identities: Array, rows: Array) -> Arrays:
        """Diffuse with the old places held fixed. Newcomers of a new kind settle on a place of their own."""
        points, index = self._index(rows)
        found = _nearest(points, [*self._indexes, index], self._n_jobs, N_NEIGHBOURS + 1)
        neighbours, start = Neighbours(found.cosines[:, 1:], found.nodes[:, 1:]), len(self._places)
        places = np.concatenate([self._places, unit_length(_signs(len(rows)))], dtype=np.float32)
        reach = np.concatenate([self._reach, neighbours.reach])
        for _ in range(_STEPS):
            moved = _STAYING * places[start:] + (1 - _STAYING) * neighbours.average(places, reach)
            places[start:] = unit_length(moved)
        return _arrays(identities, index, neighbours, places[start:])

    def points(self, rows: Array) -> Array:
        """Return some present rows' features, joined into short vectors of length 1."""
        nodes, n_built = self._node_of_row[rows], len(self._indexes[0])
        points = np.empty((len(rows), self._indexes[0].n_dimensions), np.float32)
        points[nodes < n_built] = self._indexes[0].vectors(nodes[nodes < n_built])
        points[nodes >= n_built] = self._indexes[-1].vectors(nodes[nodes >= n_built] - n_built)
        return unit_length(points)

    def places(self, rows: Array) -> Array:
        """Return some present rows' places."""
        return np.asarray(self._places[self._node_of_row[rows]], np.float32)

    def place(self, codes: Codes) -> Array:
        """Place any pictures by their neighbours."""
        return unit_length(_nearest(self._points(codes), self._indexes, 1).average(self._places, self._reach))


class Graphs:
    """Keeps the graph of the latest snapshot open."""

    def __init__(self, cache: Cache, n_jobs: int) -> None:
        self._cache, self._n_jobs, self._lock = cache, n_jobs, threading.Lock()
        self._latest: Graph | None = None

    def of(self, snapshot: Snapshot, progress: Progress = no_progress) -> Graph:
        """Return a snapshot's graph, building it if no one has."""
        with self._lock:
            if self._latest is None or self._latest.snapshot is not snapshot:
                self._latest = Graph(snapshot, self._cache, self._n_jobs, progress)
            return self._latest

    def if_telling(self, snapshot: Snapshot, progress: Progress = no_progress) -> Graph | None:
        """Return the graph, unless the collection is small, or an update would keep outdating it."""
        has_dense = any(column.weight for column in dense(snapshot.ready.values()))
        is_telling = len(snapshot) >= _FEWEST_PICTURES and has_dense and snapshot.is_finished
        return self.of(snapshot, progress) if is_telling else None

    def for_ranking(self, snapshot: Snapshot, progress: Progress = no_progress) -> Graph | None:
        """Return the graph if it helps to rank. A single feature keeps its plain order."""
        n_features = sum(bool(column.weight) for column in snapshot.ready.values())
        return self.if_telling(snapshot, progress) if n_features > 1 else None
