"""The public indexes: checked arguments and a list of shards."""

import dataclasses
import os
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from etree.arguments import number, whole_number
from etree.arrayfile import Arrays, expect, group_of, prefixed, read_arrays, reporting_damage, write_arrays
from etree.durable import LOCKS_OPEN_FILES, StrPath
from etree.exact import paired_distances
from etree.jit import Array, aligned_copy
from etree.partition import Partition, build_partition
from etree.shard import Shard
from etree.space import METRICS, Space, as_matrix, compact
from etree.threads import thread_count

FORMAT = 1
_SIZE_RATIO = 4  # Each shard is at least this many times larger than the next.
_SMALLEST_SHARD = 256
_SMALLEST_PARTITION = 2048
_MOST_REMOVED = 0.25


class FlatIndex:
    """Exact nearest neighbours by a scan of every row. Make one with `build` or `load`.

    Ids count rows from 0 in order of adding and are never reused. Any number of threads may
    search, also while one thread adds or removes.
    """

    def __init__(self, space: Space, shards: list[Shard], n_ids: int, seed: int) -> None:
        self._space, self._shards, self._n_ids, self._seed = space, shards, n_ids, seed
        self._mapped_file: str | None = None

    @classmethod
    def build(
        cls, X: npt.ArrayLike, metric: str = "euclidean", n_jobs: int | None = 1, random_state: int = 0
    ) -> Self:
        """Index a copy of the vectors.

        Parameters
        ----------
        X : array of shape (n_rows, n_dimensions)
            There may be no rows.
        metric : {"euclidean", "cosine", "hellinger"}
            Cosine distance is 1 - cos. Hellinger distance, from 0 to 1, is
            |sqrt(p) - sqrt(q)| / sqrt(2) for non-negative rows scaled to sum to 1.
        n_jobs : int or None
            Threads; -1 or None for all cores. The result does not depend on it.
        random_state : int
            The same seed gives the same index.
        """
        matrix = as_matrix(X, "X")
        index = cls(Space.fit(matrix, metric), [], 0, whole_number("random_state", random_state, 0))
        index.add(matrix, n_jobs)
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
            The share of the true neighbours to find, on average over queries that resemble the
            indexed rows. 1.0 is exact, as a `FlatIndex` always is.
        allow : boolean array of shape (n_ids,), optional
            Only these ids are eligible.
        n_jobs : int or None
            Threads; -1 or None for all cores.

        Returns
        -------
        distances, ids : arrays of shape (n_queries, min(k, eligible)), 1-D for one vector
            Distances are exact and ascending.
        """
        shards, space, given = self._shards, self._space, np.asarray(Q)
        is_one = given.ndim == 1
        queries = space.embed(as_matrix(given[None] if is_one else given, "Q"), "Q")
        # Usual arguments skip the calls that check them, which would cost a tenth of one query.
        has_plain_types = type(k) is int and type(recall) is float
        if not (has_plain_types and k >= 1 and 0 < recall <= 1):
            k, recall = whole_number("k", k, 1), number("recall", recall, 0, 1, above=True)
        if type(n_jobs) is not int or n_jobs < 1:
            n_jobs = thread_count(n_jobs)
        mask = None if allow is None else self._mask(allow)
        if len(shards) == 1:
            squared, ids = shards[0].search(queries, k, recall, mask, n_jobs)
        else:
            results = [shard.search(queries, k, recall, mask, n_jobs) for shard in shards]
            squared, ids = _best_of(results, len(queries), k)
        distances = space.distances(squared)
        return (distances[0], ids[0]) if is_one else (distances, ids)

    def vectors(self, ids: npt.ArrayLike) -> Array:
        """Return the rows with these ids; for cosine and hellinger, in their normalised form."""
        wanted = np.asarray(ids)
        rows = np.empty((*wanted.shape, self.n_dimensions), np.float32)
        for shard, positions, present in self._locate(wanted):
            rows[present] = shard.rows[positions[present]]
        return self._space.restore(rows)

    def distances(self, Q: npt.ArrayLike, ids: npt.ArrayLike) -> Array:
        """Return the exact distance from each query to each id in its row of `ids`."""
        queries, wanted = self._space.embed(as_matrix(Q, "Q"), "Q"), np.asarray(ids)
        if wanted.ndim != 2 or len(wanted) != len(queries):
            raise ValueError(f"ids must have one row for each query, not the shape {wanted.shape}")
        squared = np.empty(wanted.shape, np.float32)
        for shard, positions, present in self._locate(wanted):
            np.copyto(squared, paired_distances(shard.rows, positions, queries), where=present)
        return self._space.distances(squared)

    def _locate(self, ids: Array) -> list[tuple[Shard, Array, Array]]:
        """Return each shard with the ids' positions in it and a mask of those that it holds."""
        if ids.size and ids.dtype.kind not in "iu":
            raise TypeError(f"ids must be whole numbers, not {ids.dtype}")
        places = [(shard, *shard.locate(ids.astype(np.int64))) for shard in self._shards]
        known = sum((present for *_, present in places), np.zeros(ids.shape, bool))
        if not known.all():
            raise ValueError(f"id {ids[~known][0]} is not in the index")
        return places

    def _mask(self, allow: npt.ArrayLike) -> Array:
        mask = np.asarray(allow)
        if mask.dtype != bool or mask.shape != (self._n_ids,):
            raise ValueError(
                f"allow must be a boolean mask over all {self._n_ids} ids, not {mask.dtype} {mask.shape}"
            )
        return np.require(mask, requirements=["C", "W"])

    def add(self, X: npt.ArrayLike, n_jobs: int | None = 1) -> Array:
        """Add vectors and return their ids."""
        matrix, n_jobs = as_matrix(X, "X"), thread_count(n_jobs)
        refit = not self._shards and matrix.shape[1] == self.n_dimensions
        space = Space.fit(matrix, self.metric) if refit else self._space
        added = Shard(space.embed(matrix, "X"), np.arange(len(matrix)) + self._n_ids, None)
        shards, merging = list(self._shards), [added]
        while shards and len(shards[-1]) < max(_SIZE_RATIO * sum(map(len, merging)), _SMALLEST_SHARD):
            merging.insert(0, shards.pop())
        if len(added):
            shards.append(self._merged(merging, n_jobs))
            self._space, self._n_ids, self._shards = space, self._n_ids + len(added), shards
        return added.ids.copy()

    def remove(self, ids: npt.ArrayLike, n_jobs: int | None = 1) -> None:
        """Remove rows. An id that is not in the index is an error, and nothing is removed."""
        n_jobs, shards = thread_count(n_jobs), []
        for shard, positions, present in self._locate(np.ravel(ids)):
            alive = np.ones(len(shard.ids), bool) if shard.alive is None else shard.alive.copy()
            alive[positions[present]] = False
            shards.append(dataclasses.replace(shard, alive=alive) if present.any() else shard)
        self._shards = [
            self._merged([shard], n_jobs) if len(shard) < (1 - _MOST_REMOVED) * len(shard.ids) else shard
            for shard in shards
            if len(shard)
        ]

    def _merged(self, shards: list[Shard], n_jobs: int) -> Shard:
        living = [slice(None) if shard.alive is None else shard.alive for shard in shards]
        pieces = [shard.rows[kept] for shard, kept in zip(shards, living, strict=True)]
        ids = np.concatenate([shard.ids[kept] for shard, kept in zip(shards, living, strict=True)])
        rows = compact(pieces[0] if len(pieces) == 1 else np.concatenate(pieces))
        return Shard(rows, ids, self._partition(rows, n_jobs))

    def _partition(self, rows: Array, n_jobs: int) -> Partition | None:
        return None

    def to_arrays(self) -> Arrays:
        """Return the whole state as named arrays, for storing inside another file."""
        space = self._space
        arrays = {
            "settings": np.array([METRICS.index(space.metric), len(self._shards), self._n_ids, self._seed]),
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
        space = Space(METRICS[metric], arrays["origin"], float(arrays["unit"][0]))
        expect(space.origin, np.float64, len(space.origin))
        shards = [
            Shard.from_arrays(group_of(f"shard{position}", arrays), len(space.origin))
            for position in range(n_shards)
        ]
        if any(shard.ids[-1] >= n_ids for shard in shards):
            raise ValueError("ids are out of range")
        return cls(space, shards, n_ids, seed)

    def _leave_the_file(self) -> None:
        """Move into memory, since Windows replaces no file that is mapped."""
        copy = self.from_arrays({name: aligned_copy(array) for name, array in self.to_arrays().items()})
        self._space, self._shards, self._mapped_file = copy._space, copy._shards, None

    def save(self, path: StrPath) -> None:
        """Write one HDF5 file. An older file is replaced only once the new one is whole."""
        if LOCKS_OPEN_FILES and os.path.realpath(path) == self._mapped_file:
            self._leave_the_file()
        write_arrays(path, self.to_arrays(), {"kind": type(self).__name__, "format": FORMAT})

    @classmethod
    def load(cls, path: StrPath, *, verify: bool = False) -> Self:
        """Map a saved index into memory. `verify` reads all of it to check the checksums."""
        arrays, header = read_arrays(path, verify=verify)
        if header.get("kind") != cls.__name__:
            raise ValueError(f"{path} holds no {cls.__name__}; its kind is {header.get('kind')}")
        if header.get("format") != FORMAT:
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

    def _partition(self, rows: Array, n_jobs: int) -> Partition | None:
        if len(rows) < _SMALLEST_PARTITION:
            return None
        return build_partition(rows, np.random.default_rng(self._seed), n_jobs)


def _best_of(results: list[tuple[Array, Array]], n_queries: int, k: int) -> tuple[Array, Array]:
    squared = np.hstack([np.empty((n_queries, 0), np.float32), *(found[0] for found in results)])
    ids = np.hstack([np.empty((n_queries, 0), np.int64), *(found[1] for found in results)])
    order = np.argsort(squared, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(squared, order, 1), np.take_along_axis(ids, order, 1)


def _unpickle(kind: type[FlatIndex], arrays: Arrays) -> FlatIndex:
    return kind.from_arrays({name: aligned_copy(array) for name, array in arrays.items()})
