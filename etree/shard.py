"""An immutable run of an index's rows, and the choice between tree search and exact scan."""

import functools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from etree.arrayfile import Arrays, expect, group_of, prefixed
from etree.calibration import effort_for
from etree.cost import largest_batch_for
from etree.exact import exact_search
from etree.jit import Array
from etree.partition import Partition
from etree.search import EVERY_ROW, Searchable, search, searchable
from etree.threads import joined, over_slices

_WIDENING = 4
_CAUTION = 1.3  # Near a tie the exact scan wins, as its cost is surer.
_QUERIES_A_TASK = 256
_REMEMBERED_PLANS = 64


class _Plan(NamedTuple):
    largest_batch: float  # Larger ones are scanned exactly.
    arrays: Searchable
    widths: Array
    least_share: float


def _search_slice(plan: _Plan, queries: Array, k: int, allow: Array, part: slice) -> tuple[Array, Array]:
    return search(plan.arrays, queries[part], k, plan.widths, allow, plan.least_share)[:2]


@dataclass(frozen=True)
class Shard:
    """Rows with their ids. Without a partition, every search is an exact scan."""

    rows: Array  # (n_rows, n_dimensions) float32 or uint8
    ids: Array  # (n_rows,) int64, rising
    partition: Partition | None
    alive: Array | None = None  # None until a row is removed.
    _plans: dict[tuple[int, int, float, int], _Plan | None] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.ids) if self.alive is None else int(np.count_nonzero(self.alive))

    def locate(self, ids: Array) -> tuple[Array, Array]:
        """Return a row for each id, and a mask of the ids that this shard does hold."""
        rows = ids - self.ids[0] if self._gapless else np.searchsorted(self.ids, ids)
        rows = rows.clip(0, len(self.ids) - 1)
        present = self.ids[rows] == ids
        return rows, present if self.alive is None else present & self.alive[rows]

    @functools.cached_property
    def _gapless(self) -> bool:
        return bool(self.ids[-1] - self.ids[0] == len(self.ids) - 1)

    def search(
        self, queries: Array, k: int, recall: float, allow: Array | None, n_jobs: int
    ) -> tuple[Array, Array]:
        """Return squared distances and ids of up to k rows a query. `allow` is over ids."""
        mask, count = self.alive, len(self.ids)
        if allow is not None:
            mask = allow[self.ids[0] : self.ids[-1] + 1] if self._gapless else allow[self.ids]
            mask = mask if self.alive is None else mask & self.alive
        if mask is not None and not (count := int(np.count_nonzero(mask))):
            return np.empty((len(queries), 0), np.float32), np.empty((len(queries), 0), np.int64)
        distances, rows = self._search(queries, k if k < count else count, 1, recall, mask, count, n_jobs)
        return distances, rows if self._counts_from_zero else self.ids[rows]

    @functools.cached_property
    def _counts_from_zero(self) -> bool:
        return bool(self.ids[-1] == len(self.ids) - 1)

    def _plan(self, k: int, widening: int, recall: float, count: int) -> _Plan | None:
        """Return how to search the tree, or None if only an exact scan will do."""
        share = count / len(self.ids)
        # The k nearest allowed rows are expected among this many nearest rows of any kind.
        reach = widening * k / share * (1.5 - share / 2)
        if not self.partition or not (effort := effort_for(self.partition.curves, reach, recall)):
            return None
        arrays = searchable(self.partition.table, self.partition.projection, self.rows)
        largest_batch = largest_batch_for(_CAUTION * effort.cost, self.rows, count)
        # Where allowed rows are rarer around a query than elsewhere, this effort proves nothing.
        return _Plan(largest_batch, arrays, effort.widths, least_share=0.75 * k / reach)

    def _search(
        self,
        queries: Array,
        k: int,
        widening: int,
        recall: float,
        mask: Array | None,
        count: int,
        n_jobs: int,
    ) -> tuple[Array, Array]:
        try:
            plan = self._plans[key := (k, widening, recall, count)]
        except KeyError:
            if len(self._plans) > _REMEMBERED_PLANS:
                self._plans.clear()
            plan = self._plans[key] = self._plan(*key)
        if plan is None or len(queries) > plan.largest_batch:
            return exact_search(self.rows, queries, k, None if mask is None else np.flatnonzero(mask), n_jobs)
        allow = EVERY_ROW if mask is None else mask
        _, arrays, widths, least_share = plan
        if len(queries) == 1:
            distances, rows, any_short, _ = search(arrays, queries, k, widths, allow, least_share)
        else:
            task = functools.partial(_search_slice, plan, queries, k, allow)
            distances, rows = joined(over_slices(task, len(queries), n_jobs, _QUERIES_A_TASK))
            any_short = True
        if any_short and len(short := np.flatnonzero(rows[:, -1] < 0)):
            distances[short], rows[short] = self._search(
                queries[short], k, widening * _WIDENING, recall, mask, count, n_jobs
            )
        return distances, rows

    def to_arrays(self) -> Arrays:
        """Flatten for a file."""
        alive = {} if self.alive is None else {"alive": self.alive.view(np.uint8)}
        partition = self.partition.to_arrays() if self.partition else {}
        return {"rows": self.rows, "ids": self.ids, **alive, **prefixed("partition", partition)}

    @classmethod
    def from_arrays(cls, arrays: Arrays, n_dimensions: int) -> "Shard":
        """Restore a shard, raising ValueError if the arrays do not fit together."""
        rows, ids = arrays["rows"], arrays["ids"]
        expect(rows, np.uint8 if rows.itemsize == 1 else np.float32, max(len(ids), 1), n_dimensions)
        expect(ids, np.int64, len(rows))
        if ids[0] < 0 or (ids[1:] <= ids[:-1]).any():
            raise ValueError("ids are out of order")
        alive = arrays["alive"].reshape(len(ids)) != 0 if "alive" in arrays else None
        stored = group_of("partition", arrays)
        return cls(rows, ids, Partition.from_arrays(stored, n_dimensions) if stored else None, alive)
