"""An immutable run of an index's rows, with their ids and keys."""

import functools
from dataclasses import dataclass

import numpy as np

from etree.arrayfile import Arrays, expect
from etree.jit import Array
from etree.keys import keys_from_array, keys_to_array
from etree.planner import Planner
from etree.storage import FLOAT16, STEP_BYTES


@dataclass(frozen=True)
class Shard:
    """Rows, and the planner that searches them."""

    planner: Planner
    ids: Array  # (n_rows,) int64, rising
    keys: Array | None  # If the user gave any, they take the place of the ids in every answer.
    alive: Array | None = None  # None until a row is removed.

    def __len__(self) -> int:
        return len(self.ids) if self.alive is None else int(np.count_nonzero(self.alive))

    @property
    def rows(self) -> Array:
        """The rows in their stored form, those that were removed included."""
        return self.planner.rows

    @property
    def names(self) -> Array:
        """What the user calls each row: its key, or else its id."""
        return self.ids if self.keys is None else self.keys

    @property
    def living(self) -> Array:
        """The numbers of the rows that were not removed."""
        return np.arange(len(self.ids)) if self.alive is None else np.flatnonzero(self.alive)

    def locate(self, names: Array) -> tuple[Array, Array]:
        """Return a row for each name, and a mask of the names that this shard does hold."""
        last = len(self.ids) - 1
        if self.keys is not None:
            rows = self._key_order[np.searchsorted(self.keys, names, sorter=self._key_order).clip(0, last)]
        else:
            rows = (names - self.ids[0] if self._gapless else np.searchsorted(self.ids, names)).clip(0, last)
        present = np.asarray(self.names[rows] == names)
        return rows, present if self.alive is None else present & self.alive[rows]

    @functools.cached_property
    def _key_order(self) -> Array:
        return np.argsort(self.names)

    @functools.cached_property
    def _gapless(self) -> bool:
        return bool(self.ids[-1] - self.ids[0] == len(self.ids) - 1)

    @functools.cached_property
    def is_named_by_row(self) -> bool:
        """Whether the names are simply 0, 1, 2 ..."""
        return self.keys is None and bool(self.ids[-1] == len(self.ids) - 1)

    def search(
        self, queries: Array, k: int, recall: float, allow: Array | None, n_jobs: int
    ) -> tuple[Array, Array]:
        """Return the measures and names of up to k rows a query. `allow` is over ids."""
        mask, count = self.alive, len(self.ids)
        if allow is not None:
            mask = allow[self.ids[0] : self.ids[-1] + 1] if self._gapless else allow[self.ids]
            mask = mask if self.alive is None else mask & self.alive
        if mask is not None and not (count := int(np.count_nonzero(mask))):
            return np.empty((len(queries), 0), np.float32), np.empty((len(queries), 0), self.names.dtype)
        measures, rows = self.planner.search(queries, k if k < count else count, recall, mask, count, n_jobs)
        return measures, rows if self.is_named_by_row else self.names[rows]

    def to_arrays(self) -> Arrays:
        """Flatten for a file."""
        alive = {} if self.alive is None else {"alive": self.alive.view(np.uint8)}
        keys = {} if self.keys is None else {"keys": keys_to_array(self.keys)}
        return {"rows": self.rows, "ids": self.ids, **keys, **alive, **self.planner.to_arrays()}

    @classmethod
    def from_arrays(cls, arrays: Arrays, n_dimensions: int, by_product: bool) -> "Shard":
        """Restore a shard, raising ValueError if the arrays do not fit together."""
        rows, ids = arrays["rows"], arrays["ids"]
        dtype = rows.dtype if rows.dtype in (np.uint8, np.int8, FLOAT16) else np.float32
        expect(rows, dtype, max(len(ids), 1), n_dimensions + STEP_BYTES * (dtype == np.int8))
        expect(ids, np.int64, len(rows))
        if ids[0] < 0 or (ids[1:] <= ids[:-1]).any():
            raise ValueError("ids are out of order")
        alive = arrays["alive"].reshape(len(ids)) != 0 if "alive" in arrays else None
        keys = keys_from_array(arrays["keys"]).reshape(len(ids)) if "keys" in arrays else None
        return cls(Planner.from_arrays(arrays, rows, by_product), ids, keys, alive)
