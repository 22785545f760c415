"""The choice, for each search and then for each query, between the tree, the sketch and an exact scan."""

import functools
from typing import NamedTuple

import numpy as np

from etree.arrayfile import Arrays, group_of, prefixed
from etree.building import build_partition
from etree.calibration import HIGHEST_RECALL, effort_for
from etree.cost import exact_cost, sketch_cost
from etree.exact import exact_search
from etree.jit import Array
from etree.partition import Partition
from etree.search import EVERY_ROW, SHORT, UNLIKE, Searchable, search, searchable
from etree.threads import joined, over_slices

_SMALLEST_PARTITION = 2048
_WIDENING = 4
_CAUTION = 1.3  # Near a tie the scan wins, as its cost is surer.
_QUERIES_A_TASK = 256
_REMEMBERED_PLANS = 64
_SCANS_BEFORE_RENEWAL = 2000  # They cost about as much as a build.


class Descent(NamedTuple):
    """The arguments of the search kernel."""

    arrays: Searchable
    limits: tuple[float, ...]


def _descend(descent: Descent, queries: Array, k: int, allow: Array, part: slice) -> tuple[Array, Array]:
    return search(descent.arrays, queries[part], k, allow, descent.limits)[:2]


class Planner:
    """Searches stored rows. Without a partition, every search is an exact scan.

    Format 1 stored a partition whose recall did not hold for every query. It is `outdated`: the
    rows are scanned instead, until that has cost as much as building a new one.
    """

    def __init__(
        self, rows: Array, by_product: bool, partition: Partition | None = None, outdated: bool = False
    ) -> None:
        self.rows, self._by_product, self.partition, self._outdated = rows, by_product, partition, outdated
        self._descents: dict[tuple[int, int, float, int, int], Descent | None] = {}
        self._n_scans = 0

    @classmethod
    def with_tree(cls, rows: Array, by_product: bool, seed: int, n_jobs: int) -> "Planner":
        """Partition the rows, if they are enough to gain by it."""
        if len(rows) < _SMALLEST_PARTITION:
            return cls(rows, by_product)
        return cls(rows, by_product, build_partition(rows, by_product, np.random.default_rng(seed), n_jobs))

    def renew(self, n_jobs: int = 1) -> None:
        """Replace an outdated partition."""
        if self._outdated:
            self._outdated = False  # Other threads go on scanning meanwhile.
            self.partition = self.with_tree(self.rows, self._by_product, 0, n_jobs).partition
            self._descents = {}

    def _sketch_cost(self, k: int, recall: float) -> float:
        sketch = self.partition and recall <= HIGHEST_RECALL and self.partition.sketch
        return _CAUTION * sketch_cost(self.rows, sketch.table, k) if sketch else np.inf

    def _plan(self, k: int, widening: int, recall: float, count: int, batch_bits: int) -> Descent | None:
        share = count / len(self.rows)
        # The k nearest allowed rows are expected among this many nearest rows of any kind.
        reach = widening * k / share * (1.5 - share / 2)
        if not self.partition or not (effort := effort_for(self.partition.curves, reach, recall)):
            return None
        scanning = min(exact_cost(self.rows, count, 2**batch_bits / 2), self._sketch_cost(k, recall))
        if _CAUTION * effort.cost > scanning:
            return None
        arrays = searchable(self.partition.table, self.partition.projection, self.rows, effort.levels)
        # A query that is given up on may be the only one, and would then share its scan with no other.
        budget = min(exact_cost(self.rows, count, 1), self._sketch_cost(k, recall), 4 * scanning)
        # Where allowed rows are rarer around a query than elsewhere, this effort proves nothing.
        return Descent(arrays, self.partition.limits(self.rows, budget, least_share=0.75 * k / reach))

    def descent(self, k: int, recall: float, count: int, n_queries: int, widening: int = 1) -> Descent | None:
        """Return how to search the tree, or None if a scan is surer or cheaper."""
        descents, key = self._descents, (k, widening, recall, count, n_queries.bit_length())
        try:
            return descents[key]
        except KeyError:
            if len(descents) > _REMEMBERED_PLANS:
                descents.clear()
            descent = descents[key] = self._plan(*key)
            return descent

    def _scan(
        self, queries: Array, k: int, recall: float, mask: Array | None, count: int, n_jobs: int
    ) -> tuple[Array, Array]:
        if self._outdated and recall <= HIGHEST_RECALL:
            self._n_scans += len(queries)
            if self._n_scans > _SCANS_BEFORE_RENEWAL:
                self.renew(n_jobs)
                return self.search(queries, k, recall, mask, count, n_jobs)
        sketch = self.partition and self.partition.sketch
        if (
            sketch
            and len(queries)
            and self._sketch_cost(k, recall) < exact_cost(self.rows, count, len(queries))
        ):
            allow = EVERY_ROW if mask is None else mask
            return sketch.search(self.rows, queries, k, recall, allow, self._by_product, n_jobs)
        subset = None if mask is None else np.flatnonzero(mask)
        return exact_search(self.rows, queries, k, subset, n_jobs, self._by_product)

    def search(
        self,
        queries: Array,
        k: int,
        recall: float,
        mask: Array | None,
        count: int,
        n_jobs: int,
        widening: int = 1,
    ) -> tuple[Array, Array]:
        """Return the measures and numbers of k of the `count` rows that the mask admits."""
        if not (descent := self.descent(k, recall, count, len(queries), widening)):
            return self._scan(queries, k, recall, mask, count, n_jobs)
        allow = EVERY_ROW if mask is None else mask
        if len(queries) == 1:
            measures, rows, n_unanswered, _ = search(descent.arrays, queries, k, allow, descent.limits)
            if not n_unanswered:
                return measures, rows
        else:
            task = functools.partial(_descend, descent, queries, k, allow)
            measures, rows = joined(over_slices(task, len(queries), n_jobs, _QUERIES_A_TASK))
        if len(short := np.flatnonzero(rows[:, -1] == SHORT)):
            measures[short], rows[short] = self.search(
                queries[short], k, recall, mask, count, n_jobs, widening * _WIDENING
            )
        if len(unlike := np.flatnonzero(rows[:, -1] == UNLIKE)):
            measures[unlike], rows[unlike] = self._scan(queries[unlike], k, recall, mask, count, n_jobs)
        return measures, rows

    def to_arrays(self) -> Arrays:
        """Flatten the partition for a file."""
        if self._outdated:
            return {"partition/outdated": np.ones(1, np.uint8)}
        return prefixed("tree", self.partition.to_arrays() if self.partition else {})

    @classmethod
    def from_arrays(cls, arrays: Arrays, rows: Array, by_product: bool) -> "Planner":
        """Undo `to_arrays`."""
        stored = group_of("tree", arrays)
        partition = Partition.from_arrays(stored, rows) if stored else None
        return cls(rows, by_product, partition, outdated=bool(group_of("partition", arrays)))
