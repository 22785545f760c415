"""An immutable run of an index's rows, and the choice between tree search and exact scan."""

import functools
from dataclasses import dataclass, field

import numpy as np

from etree.arrayfile import Arrays, expect, group_of, prefixed
from etree.calibration import Effort, effort_for
from etree.exact import exact_search, scan_cost
from etree.jit import Array
from etree.partition import Partition
from etree.projection import project
from etree.search import EVERY_ROW, search
from etree.threads import joined, over_slices

_WIDENING = 4
_REMEMBERED_EFFORTS = 64


@dataclass(frozen=True)
class Shard:
    """Rows with their ids. Without a partition, every search is an exact scan."""

    rows: Array  # (n_rows, n_dimensions) float32 or uint8
    ids: Array  # (n_rows,) int64, rising
    partition: Partition | None
    alive: Array | None = None  # None until a row is removed.
    _efforts: dict[tuple[float, float], Effort | None] = field(default_factory=dict, compare=False)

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
        first, gapless = self.ids.item(0), self._gapless
        if allow is not None:
            mask = allow[first : first + count] if gapless else allow[self.ids]
            mask = mask if self.alive is None else mask & self.alive
        if mask is not None:
            count = int(np.count_nonzero(mask))
        if not count:
            return np.empty((len(queries), 0), np.float32), np.empty((len(queries), 0), np.int64)
        k, share = min(k, count), count / len(self.ids)
        # The k nearest allowed rows are expected among this many nearest rows of any kind.
        reach = k / share * (1.5 - share / 2)
        distances, rows = self._search(queries, k, reach, recall, mask, count, n_jobs)
        return distances, rows if gapless and not first else self.ids[rows]

    def _effort(self, reach: float, recall: float) -> Effort | None:
        if self.partition is None:
            return None
        effort = self._efforts.get((reach, recall))
        if effort is None:
            if len(self._efforts) > _REMEMBERED_EFFORTS:
                self._efforts.clear()
            effort = self._efforts[reach, recall] = effort_for(self.partition.curves, reach, recall)
        return effort

    def _search(
        self, queries: Array, k: int, reach: float, recall: float, mask: Array | None, count: int, n_jobs: int
    ) -> tuple[Array, Array]:
        partition, effort = self.partition, self._effort(reach, recall)
        if not partition or not effort or 1.3 * effort.cost > scan_cost(self.rows, count, len(queries) or 1):
            subset = None if mask is None else np.flatnonzero(mask)
            return exact_search(self.rows, queries, k, subset, n_jobs)

        # Where allowed rows are rarer around a query than elsewhere, this effort proves nothing.
        allow, least_share = EVERY_ROW if mask is None else mask, 0.75 * k / reach

        def answer(part: slice) -> tuple[Array, Array, Array]:
            batch = queries[part]
            points = project(partition.projection, batch)
            found = search(partition.table, self.rows, batch, points, k, effort.widths, allow, least_share)
            return (found.distances, found.ids, found.short + part.start if part.start else found.short)

        distances, rows, short = joined(over_slices(answer, len(queries), n_jobs))
        if len(short):
            wider = self._search(queries[short], k, reach * _WIDENING, recall, mask, count, n_jobs)
            distances[short], rows[short] = wider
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
