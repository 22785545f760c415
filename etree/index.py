"""The public indexes: checked arguments and a list of shards."""

import dataclasses
import functools
import math
import os
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from etree.arguments import name_methods_after, number, whole_number
from etree.arrayfile import Arrays, expect, group_of, prefixed, read_arrays, reporting_damage, write_arrays
from etree.durable import LOCKS_OPEN_FILES, StrPath
from etree.exact import paired_distances
from etree.jit import Array, aligned_copy
from etree.keys import are_strings, as_keys, check_distinct
from etree.planner import Planner
from etree.shard import Shard
from etree.shortcut import make_shortcut
from etree.space import FLOAT32, METRICS, Space, as_matrix, real_matrix
from etree.storage import STORAGES, batches, decoded, stored
from etree.threads import thread_count

FORMAT = 2
_SIZE_RATIO = 4  # Each shard is at least this many times larger than the next.
_SMALLEST_SHARD = 256
_MOST_REMOVED = 0.25
_SHORTCUTS = 16
_FIRST_RADIUS_COUNT, _RADIUS_GROWTH = 10, 8


class FlatIndex:
    """Exact nearest neighbours by a scan of every row. Make one with `build` or `load`.

    Ids count rows from 0 in order of adding and are never reused. If rows are given keys, those
    take the place of ids in every method. Any number of threads may search, also while one thread
    adds or removes.
    """

    def __init__(self, space: Space, shards: list[Shard], n_ids: int, seed: int) -> None:
        self._n_ids, self._seed = n_ids, seed
        self._mapped_file: str | None = None
        self._hold(space, shards)

    def _hold(self, space: Space, shards: list[Shard]) -> None:
        self._space, self._shards = space, shards
        self._shortcuts = functools.lru_cache(_SHORTCUTS)(functools.partial(make_shortcut, space, shards))

    def __init_subclass__(cls) -> None:
        name_methods_after(cls, FlatIndex)

    @classmethod
    def build(
        cls,
        X: npt.ArrayLike,
        metric: str = "euclidean",
        n_jobs: int | None = 1,
        random_state: int = 0,
        *,
        storage: str = "lossless",
        keys: npt.ArrayLike | None = None,
    ) -> Self:
        """Index a copy of the vectors.

        Parameters
        ----------
        X : array of shape (n_rows, n_dimensions)
            There may be no rows. A memory map is read a batch at a time.
        metric : {"euclidean", "cosine", "hellinger", "inner_product"}
            Cosine distance is 1 - cos. Hellinger distance, from 0 to 1, is
            |sqrt(p) - sqrt(q)| / sqrt(2) for non-negative rows scaled to sum to 1.
            The distance by inner product is -q.x, so that the largest product comes first.
        n_jobs : int or None
            Threads; -1 or None for all cores. The result does not depend on it.
        random_state : int
            The same seed gives the same index.
        storage : {"lossless", "float16", "int8"}
            The last two round the vectors, and distances are then to the rounded ones.
        keys : sequence of whole numbers or of strings, optional
            A different one for each row.
        """
        matrix = real_matrix(X, "X")
        index = cls(Space.fit(matrix, metric, storage), [], 0, whole_number("random_state", random_state, 0))
        index._add(matrix, n_jobs, keys)
        return index

    def __len__(self) -> int:
        return sum(map(len, self._shards))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self)} x {self.n_dimensions}, {self.metric}>"

    @property
    def metric(self) -> str:
        """The name of the distance."""
        return self._space.metric

    @property
    def storage(self) -> str:
        """How the vectors are held."""
        return self._space.storage

    @property
    def ids(self) -> Array:
        """The ids, or keys, of the rows in the index, in order of adding."""
        return _names_of(self._shards)

    @property
    def n_dimensions(self) -> int:
        """The length of a vector."""
        return len(self._space.origin)

    @property
    def n_ids(self) -> int:
        """How many rows were ever added: the length of an `allow` mask."""
        return self._n_ids

    @property
    def nbytes(self) -> int:
        """The size of everything that the index holds, the vectors included."""
        return sum(array.nbytes for array in self.to_arrays().values())

    def search(
        self,
        Q: npt.ArrayLike,
        k: int = 10,
        recall: float = 0.95,
        allow: npt.ArrayLike | None = None,
        n_jobs: int | None = 1,
    ) -> tuple[Array, Array]:
        """Find the nearest rows to each query.

        Parameters
        ----------
        Q : array of shape (n_queries, n_dimensions), or one vector
        k : int
            Neighbours a query; fewer come back only if fewer rows are eligible.
        recall : float
            The share of the true neighbours to find, on average over queries. Those that are
            unlike the rows take longer. 1.0 is exact, as a `FlatIndex` always is.
        allow : boolean array of shape (n_ids,), or a sequence of keys, optional
            Only these rows are eligible.
        n_jobs : int or None
            Threads; -1 or None for all cores.

        Returns
        -------
        distances, ids : arrays of shape (n_queries, min(k, eligible)), 1-D for one vector
            Distances are exact and ascending.
        """
        given = np.asarray(Q)
        is_one = given.ndim == 1
        # Usual arguments skip the calls that check them, which would cost a tenth of one query.
        has_plain_types = type(k) is int and type(recall) is float
        if not (has_plain_types and k >= 1 and 0 < recall <= 1):
            k, recall = whole_number("k", k, 1), number("recall", recall, 0, 1, above=True)
        if type(n_jobs) is not int or n_jobs < 1:
            n_jobs = thread_count(n_jobs)
        if allow is None and given.dtype is FLOAT32 and (is_one or given.shape[:-1] == (1,)):
            shortcut = self._shortcuts(k, recall)
            if found := shortcut and shortcut(given if is_one else given[0]):
                return found if is_one else (found[0][None], found[1][None])
        shards, space = self._shards, self._space
        queries = space.embed(as_matrix(given[None] if is_one else given, "Q"), "Q")
        mask = None if allow is None else self._mask(allow)
        measures, ids = _search_shards(shards, queries, k, recall, mask, n_jobs)
        distances = space.distances(measures)
        return (distances[0], ids[0]) if is_one else (distances, ids)

    def search_radius(
        self,
        Q: npt.ArrayLike,
        radius: float,
        recall: float = 0.95,
        allow: npt.ArrayLike | None = None,
        n_jobs: int | None = 1,
    ) -> tuple[Any, Any]:
        """Find the rows at a distance of at most `radius`. The other arguments are those of `search`.

        Returns
        -------
        distances, ids : lists with an array for each query, or those arrays for one vector
            Distances are exact and ascending.
        """
        radius, given = number("radius", radius, -math.inf, math.inf), np.asarray(Q)
        queries = as_matrix(given[None] if given.ndim == 1 else given, "Q")
        distances: list[Any] = [None] * len(queries)
        ids, pending, k = distances.copy(), np.arange(len(queries)), _FIRST_RADIUS_COUNT
        while len(pending):
            for part in batches(len(pending), k):
                found = self.search(queries[pending[part]], k, recall, allow, n_jobs)
                for query, near, names in zip(pending[part], *found, strict=True):
                    if len(near) < k or near[-1] > radius:
                        distances[query], ids[query] = near[near <= radius], names[near <= radius]
            pending, k = pending[[ids[query] is None for query in pending]], k * _RADIUS_GROWTH
        return (distances[0], ids[0]) if given.ndim == 1 else (distances, ids)

    def neighbour_graph(
        self, k: int = 10, recall: float = 0.95, n_jobs: int | None = 1
    ) -> tuple[Array, Array]:
        """Find the nearest other rows to every row. The arguments are those of `search`.

        Returns
        -------
        distances, ids : arrays of shape (n_rows, min(k, n_rows - 1))
            Their rows are in the order of the attribute `ids`.
        """
        k, recall = whole_number("k", k, 1), number("recall", recall, 0, 1, above=True)
        shards, n_jobs = self._shards, thread_count(n_jobs)
        own = _names_of(shards)
        shape, done = (len(own), max(min(k, len(own) - 1), 0)), 0
        measures, ids = np.empty(shape, np.float32), np.empty(shape, own.dtype)
        for rows in _living_rows(shards):
            part, done = slice(done, done + len(rows)), done + len(rows)
            found, names = _search_shards(shards, rows, k + 1, recall, None, n_jobs)
            # Copies, or longer rows by product, may crowd a row out of its own answer.
            others = np.argsort(names == own[part, None], axis=1, kind="stable")[:, : shape[1]]
            measures[part], ids[part] = (np.take_along_axis(array, others, 1) for array in (found, names))
        return self._space.distances(measures), ids

    def vectors(self, ids: npt.ArrayLike) -> Array:
        """Return the rows with these ids; for cosine and hellinger, in their normalised form."""
        wanted = self._as_names(ids)
        rows = np.empty((*wanted.shape, self.n_dimensions), np.float32)
        for shard, positions, present in self._locate(wanted):
            rows[present] = decoded(shard.rows[positions[present]])
        return self._space.restore(rows)

    def distances(self, Q: npt.ArrayLike, ids: npt.ArrayLike) -> Array:
        """Return the exact distance from each query to each id in its row of `ids`."""
        queries, wanted = self._space.embed(as_matrix(Q, "Q"), "Q"), self._as_names(ids)
        if wanted.ndim != 2 or len(wanted) != len(queries):
            raise ValueError(f"ids must have one row for each query, not the shape {wanted.shape}")
        measures = np.empty(wanted.shape, np.float32)
        for shard, positions, present in self._locate(wanted):
            found = paired_distances(shard.rows, positions, queries, self._space.by_product)
            np.copyto(measures, found, where=present)
        return self._space.distances(measures)

    @property
    def _has_keys(self) -> bool:
        return any(shard.keys is not None for shard in self._shards)

    def _as_names(self, given: npt.ArrayLike) -> Array:
        """Return ids, or keys of the kind that the index has."""
        if not self._has_keys:
            ids = np.asarray(given)
            if ids.size and ids.dtype.kind not in "iu":
                raise TypeError(f"ids must be whole numbers, not {ids.dtype}")
            return ids.astype(np.int64)
        keys, own = as_keys(given, "keys"), self._shards[0].names
        if keys.size and are_strings(keys) != are_strings(own):
            raise TypeError(
                f"keys must be {'strings' if are_strings(own) else 'whole numbers'}, as the index's are"
            )
        return keys

    def _locate(self, names: Array) -> list[tuple[Shard, Array, Array]]:
        """Return each shard with the names' positions in it and a mask of those that it holds."""
        places = [(shard, *shard.locate(names)) for shard in self._shards]
        known = sum((present for *_, present in places), np.zeros(names.shape, bool))
        if not known.all():
            absent = names[~known][:1].tolist()[0]
            raise ValueError(f"{'the key' if self._has_keys else 'id'} {absent!r} is not in the index")
        return places

    def _mask(self, allow: npt.ArrayLike) -> Array:
        mask = np.asarray(allow)
        if mask.dtype != bool and self._has_keys:
            mask = np.zeros(self._n_ids, bool)
            for shard, positions, present in self._locate(self._as_names(allow)):
                mask[shard.ids[positions[present]]] = True
        if mask.dtype != bool or mask.shape != (self._n_ids,):
            raise ValueError(
                f"allow must be a boolean mask over all {self._n_ids} ids, not {mask.dtype} {mask.shape}"
            )
        return np.require(mask, requirements=["C", "W"])

    def _new_keys(self, given: npt.ArrayLike | None, n_rows: int) -> Array | None:
        if self._shards and self._has_keys != (given is not None):
            raise ValueError(
                f"the index's rows have {'' if self._has_keys else 'no '}keys, and new rows must too"
            )
        if given is None:
            return None
        keys = self._as_names(given) if self._shards else as_keys(given, "keys")
        if keys.shape != (n_rows,):
            raise ValueError(
                f"keys must be a sequence of {n_rows}, one for each row, not of shape {keys.shape}"
            )
        check_distinct(keys)
        for shard in self._shards:
            if len(taken := keys[shard.locate(keys)[1]]):
                raise ValueError(
                    f"the key {taken[:1].tolist()[0]!r} is in the index already; remove it first"
                )
        return keys

    def add(self, X: npt.ArrayLike, n_jobs: int | None = 1, *, keys: npt.ArrayLike | None = None) -> Array:
        """Add vectors and return their ids. Give keys if the other rows have them."""
        return self._add(real_matrix(X, "X"), n_jobs, keys).names.copy()

    def _add(self, matrix: Array, n_jobs: int | None, keys: npt.ArrayLike | None) -> Shard:
        n_jobs, keys = thread_count(n_jobs), self._new_keys(keys, len(matrix))
        refit = not self._shards and matrix.shape[1] == self.n_dimensions
        space = Space.fit(matrix, self.metric, self.storage) if refit else self._space
        ids = np.arange(self._n_ids, self._n_ids + len(matrix))
        added = Shard(Planner(space.store(matrix, "X"), space.by_product), ids, keys)
        shards, merging = list(self._shards), [added]
        while shards and len(shards[-1]) < max(_SIZE_RATIO * sum(map(len, merging)), _SMALLEST_SHARD):
            merging.insert(0, shards.pop())
        if len(added):
            shards.append(self._merged(merging, n_jobs))
            self._n_ids += len(added)
            self._hold(space, shards)
        return added

    def remove(self, ids: npt.ArrayLike, n_jobs: int | None = 1) -> None:
        """Remove rows. An id that is not in the index is an error, and nothing is removed."""
        n_jobs, shards = thread_count(n_jobs), []
        for shard, positions, present in self._locate(self._as_names(ids).ravel()):
            alive = np.ones(len(shard.ids), bool) if shard.alive is None else shard.alive.copy()
            alive[positions[present]] = False
            shards.append(dataclasses.replace(shard, alive=alive) if present.any() else shard)
        shards = [
            self._merged([shard], n_jobs) if len(shard) < (1 - _MOST_REMOVED) * len(shard.ids) else shard
            for shard in shards
            if len(shard)
        ]
        self._hold(self._space, shards)

    def _merged(self, shards: list[Shard], n_jobs: int) -> Shard:
        first = shards[0]
        if len(shards) == 1 and first.alive is None:
            return dataclasses.replace(first, planner=self._planner(first.rows, n_jobs))
        ids = np.concatenate([shard.ids[shard.living] for shard in shards])
        rows = stored(lambda: _living_rows(shards), (len(ids), self.n_dimensions), self.storage)
        return Shard(self._planner(rows, n_jobs), ids, None if first.keys is None else _names_of(shards))

    def _planner(self, rows: Array, n_jobs: int) -> Planner:
        return Planner(rows, self._space.by_product)

    def to_arrays(self) -> Arrays:
        """Return the whole state as named arrays, for storing inside another file."""
        space = self._space
        arrays = {
            "settings": np.array([METRICS.index(space.metric), len(self._shards), self._n_ids, self._seed]),
            "storage": np.array([STORAGES.index(space.storage)]),
            "origin": space.origin,
            "unit": np.array([space.unit]),
        }
        for position, shard in enumerate(self._shards):
            arrays |= prefixed(f"shard{position}", shard.to_arrays())
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Undo `to_arrays`, without copying."""
        metric, n_shards, n_ids, seed = arrays["settings"].tolist()
        storage = STORAGES[arrays["storage"][0] if "storage" in arrays else 0]  # Format 1 had no choice.
        space = Space(METRICS[metric], arrays["origin"], float(arrays["unit"][0]), storage)
        expect(space.origin, np.float64, len(space.origin))
        shards = [
            Shard.from_arrays(group_of(f"shard{position}", arrays), len(space.origin), space.by_product)
            for position in range(n_shards)
        ]
        if any(shard.ids[-1] >= n_ids for shard in shards):
            raise ValueError("ids are out of range")
        return cls(space, shards, n_ids, seed)

    def _leave_the_file(self) -> None:
        """Move into memory, since Windows replaces no file that is mapped."""
        copy = self.from_arrays({name: aligned_copy(array) for name, array in self.to_arrays().items()})
        self._hold(copy._space, copy._shards)
        self._mapped_file = None

    def save(self, path: StrPath) -> None:
        """Write one HDF5 file. An older file is replaced only once the new one is whole."""
        for shard in self._shards:
            shard.planner.renew()
        if LOCKS_OPEN_FILES and os.path.realpath(path) == self._mapped_file:
            self._leave_the_file()
        write_arrays(path, self.to_arrays(), {"kind": type(self).__name__, "format": FORMAT})

    @classmethod
    def load(cls, path: StrPath, *, verify: bool = False) -> Self:
        """Map a saved index into memory. `verify` reads all of it to check the checksums."""
        arrays, header = read_arrays(path, verify=verify)
        if header.get("kind") != cls.__name__:
            raise ValueError(f"{path} holds no {cls.__name__}; its kind is {header.get('kind')}")
        if header.get("format") not in range(1, FORMAT + 1):
            raise ValueError(f"{path} has format {header.get('format')}; upgrade etree-cbir to read it")
        with reporting_damage(path):
            index = cls.from_arrays(arrays)
        index._mapped_file = os.path.realpath(path)
        return index

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (type(self), self.to_arrays())


class TreeIndex(FlatIndex):
    """Nearest neighbours through an Evolving Tree, at a recall that each search chooses.

    Small indexes, selective filters and data that no partition helps are scanned exactly,
    whenever that is cheaper.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(5000, 8))
    >>> distances, ids = TreeIndex.build(X).search(X[:2], k=3)
    >>> ids[:, 0].tolist(), distances[:, 0].tolist()
    ([0, 1], [0.0, 0.0])
    """

    def _planner(self, rows: Array, n_jobs: int) -> Planner:
        return Planner.with_tree(rows, self._space.by_product, self._seed, n_jobs)


def _names_of(shards: list[Shard]) -> Array:
    return np.concatenate([np.empty(0, np.int64), *(shard.names[shard.living] for shard in shards)])


def _living_rows(shards: list[Shard]) -> Iterator[Array]:
    for shard in shards:
        living = shard.living
        for part in batches(len(living), shard.rows.shape[1]):
            yield decoded(shard.rows[living[part]])


def _search_shards(
    shards: list[Shard], queries: Array, k: int, recall: float, allow: Array | None, n_jobs: int
) -> tuple[Array, Array]:
    results = [shard.search(queries, k, recall, allow, n_jobs) for shard in shards]
    if len(results) == 1:
        return results[0]
    measures = np.hstack([np.empty((len(queries), 0), np.float32), *(found[0] for found in results)])
    ids = np.hstack([np.empty((len(queries), 0), np.int64), *(found[1] for found in results)])
    order = np.argsort(measures, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(measures, order, 1), np.take_along_axis(ids, order, 1)


def _unpickle(kind: type[FlatIndex], arrays: Arrays) -> FlatIndex:
    return kind.from_arrays({name: aligned_copy(array) for name, array in arrays.items()})
