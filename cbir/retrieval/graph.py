"""The collection's neighbour graph, kept as a cache that follows updates.

Each different picture is a node. Random signs that are diffused along the edges give it a *place*:
a short vector whose cosine to another says how much their neighbourhoods overlap. Pictures of one
kind so come together even where they do not look alike, as long as a chain of lookalikes links them.

Pictures that come later are attached to the graph, until they are so many that it is built anew.
The very latest are attached apart from the others, so that adding one never costs much.
"""

import itertools
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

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
from etree.jit import Array, kernel
from etree.threads import serial_blas

_WIDTH = 64  # Of a place. Wider ones rank no better.
_STEPS, _STAYING = 8, 0.2  # Longer walks blur kinds together.
_MOST_CHANGE = 0.1  # The share of pictures that may have come or gone since the graph was built.
_MOST_RECENT = 2000  # So many are attached in a fifth of a second.
_FEWEST_PICTURES = 200  # With fewer, a walk of a few steps reaches them all.
_SAMPLE, _CHUNK = 2048, 2048


class _Part(NamedTuple):
    """Nodes that were placed together, in the order of their identities."""

    identities: Array
    tree: TreeIndex
    places: Array
    reach: Array


def _different(identities: Array) -> Array:
    """Do what `np.unique` does, several times as fast."""
    ordered = np.sort(identities)
    return np.asarray(ordered[np.append(True, ordered[1:] != ordered[:-1])])


@kernel
def _lacking(identities: Array, known: Array) -> Array:
    """Return those of some identities that are not among others. Both are in order."""
    lacking, count, at = np.empty_like(identities), 0, 0
    for identity in identities:
        while at < len(known) and known[at] < identity:
            at += 1
        if at == len(known) or known[at] != identity:
            lacking[count] = identity
            count += 1
    return lacking[:count].copy()


def _gathered(parts: Sequence[Array], nodes: Array) -> Array:
    """Index several arrays as if they were one, without joining them."""
    values, start = parts[0].take(nodes, axis=0, mode="clip").astype(np.float32), 0
    for earlier, part in itertools.pairwise(parts):
        start += len(earlier)
        values[nodes >= start] = part.take(nodes[nodes >= start] - start, axis=0, mode="clip")
    return values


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
        self._parts: list[_Part] = []
        left = _different(snapshot.identities(np.flatnonzero(snapshot.present)))
        key = cache_key([column.provenance for column in self.columns])

        def is_current(arrays: Arrays) -> bool:
            n_new = len(_lacking(left, arrays["identities"]))
            n_gone = len(arrays["identities"]) - (len(left) - n_new)
            return n_new + n_gone <= _MOST_CHANGE * len(left)

        def has_most(arrays: Arrays) -> bool:
            return len(_lacking(left, arrays["identities"])) <= _MOST_RECENT

        built = cache.get("graph", key, lambda: self._build(left), is_current, kept=1)
        self.key = cache_key(key, built["identities"])  # Places under one key can be compared.
        self._layout, left = group_of("layout", built), self._add(built, left, cache)
        key = self.key
        if len(left) > _MOST_RECENT:
            attached = cache.get("attached", key, lambda: self._attach(left), has_most, kept=1)
            key, left = cache_key(key, attached["identities"]), self._add(attached, left, cache)
        if len(left):
            self._add(
                cache.get("recent", cache_key(key, left), lambda: self._attach(left), kept=1), left, cache
            )

    def _add(self, arrays: Arrays, identities: Array, cache: Cache) -> Array:
        """Take on more nodes, and return the identities that they lack."""
        with cache.interpreting():
            index = TreeIndex.from_arrays(group_of("index", arrays))
        self._parts.append(_Part(arrays["identities"], index, arrays["places"], arrays["reach"]))
        return _lacking(identities, arrays["identities"])

    def _rows_of(self, identities: Array) -> Array:
        """Return a present row for each of some identities."""
        rows = np.flatnonzero(self.snapshot.present)
        return self.snapshot.different(rows[np.isin(self.snapshot.identities(rows), identities)])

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

    def _build(self, identities: Array) -> Arrays:
        rows = self._rows_of(identities)
        with serial_blas():
            sample = fit_joining(self.columns, stored_codes(self.columns, rows[:_SAMPLE]))
            self._layout = fit_reduction(sample.vectors) | prefixed("joining", sample.recipe)
        index = self._index(rows)[1]
        neighbours = Neighbours.within(index, self._n_jobs)
        return _arrays(identities, index, neighbours, _diffused(neighbours)) | prefixed(
            "layout", self._layout
        )

    def _attach(self, identities: Array) -> Arrays:
        """Diffuse with the old places held fixed. Newcomers of a new kind settle on a place of their own."""
        points, index = self._index(self._rows_of(identities))
        found = _nearest(
            points, [*(part.tree for part in self._parts), index], self._n_jobs, N_NEIGHBOURS + 1
        )
        neighbours = Neighbours(found.cosines[:, 1:], found.nodes[:, 1:])
        own = _Part(identities, index, unit_length(_signs(len(points))), neighbours.reach)
        parts = [*self._parts, own]
        reach = _gathered([part.reach for part in parts], neighbours.nodes)
        for _ in range(_STEPS):
            around = neighbours.average(_gathered([part.places for part in parts], neighbours.nodes), reach)
            own.places[:] = unit_length(_STAYING * own.places + (1 - _STAYING) * around)
        return _arrays(identities, index, neighbours, own.places)

    def _of_rows(self, rows: Array, read: Callable[[_Part, Array], Array]) -> Array:
        """Read a vector for each present row, from the part that has its node."""
        identities = self.snapshot.identities(rows)
        first, *others = self._parts
        vectors = read(first, first.identities.searchsorted(identities).clip(max=len(first.identities) - 1))
        for part in others:
            nodes = part.identities.searchsorted(identities)
            is_there = part.identities.take(nodes, mode="clip") == identities
            vectors[is_there] = read(part, nodes[is_there])
        return vectors

    def points(self, rows: Array) -> Array:
        """Return some present rows' features, joined into short vectors of length 1."""
        return unit_length(
            self._of_rows(rows, lambda part, nodes: part.tree.vectors(nodes).astype(np.float32))
        )

    def places(self, rows: Array) -> Array:
        """Return some present rows' places."""
        return self._of_rows(rows, lambda part, nodes: part.places[nodes].astype(np.float32))

    def overlaps(self, places: Array, rows: Array) -> Array:
        """Return the cosine of each place to those of the present rows in its line of `rows`."""
        return np.asarray((self.places(rows) @ places[:, :, None])[..., 0])

    def place(self, codes: Codes) -> Array:
        """Place any pictures by their neighbours."""
        found = _nearest(self._points(codes), [part.tree for part in self._parts], 1)
        places = _gathered([part.places for part in self._parts], found.nodes)
        return unit_length(
            found.average(places, _gathered([part.reach for part in self._parts], found.nodes))
        )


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
