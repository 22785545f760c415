"""The searchable structure over a fixed set of rows, and its stored form."""

from typing import NamedTuple

import numpy as np

from etree.arrayfile import Arrays, expect, group_of, prefixed
from etree.calibration import COST, EFFORT
from etree.cost import block_cost, rerank_cost
from etree.jit import Array
from etree.probes import NEIGHBOUR_COUNTS
from etree.projection import Projection, check_projection
from etree.search import COUNT, Limits
from etree.sketch import Sketch
from etree.storage import dimensions
from etree.table import Table, check_table

_MOST_BLOCKS = 2.0**18  # Their scores already take a thread about 100 MB.


class Partition(NamedTuple):
    """A table from the trunk down to the rows, its calibration, and perhaps a sketch to fall back on."""

    projection: Projection  # Of a query.
    table: Table
    ceiling: float  # These three are as in `Limits`.
    usual: float
    farthest: float
    curves: list[Array]
    sketch: Sketch | None

    def limits(self, rows: Array, budget: float, least_share: float = 0.0) -> tuple[float, ...]:
        """Return limits under which a query gives up once a step would cost more than the budget."""
        work = min(budget / block_cost(self.table), _MOST_BLOCKS), budget / rerank_cost(rows)
        return tuple(Limits(self.ceiling, self.usual, self.farthest, *work, least_share))

    def to_arrays(self) -> Arrays:
        """Flatten for a file."""
        return {
            **prefixed("projection", self.projection._asdict()),
            **prefixed("table", self.table._asdict()),
            "limits": np.array([self.ceiling, self.usual, self.farthest]),
            **{f"curve{k}": curve for k, curve in zip(NEIGHBOUR_COUNTS, self.curves, strict=True)},
            **prefixed("sketch", self.sketch.to_arrays() if self.sketch else {}),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays, rows: Array) -> "Partition":
        """Restore a partition, raising ValueError if the arrays do not fit together."""
        projection, table = Projection(**group_of("projection", arrays)), Table(**group_of("table", arrays))
        curves, sketch = [arrays[f"curve{k}"] for k in NEIGHBOUR_COUNTS], group_of("sketch", arrays)
        check_projection(projection, dimensions(rows))
        check_table(table, projection.width)
        for curve in curves:
            expect(curve, np.float64, max(len(curve), 1), max(curves[0].shape[1], 6))
            counts = curve[:, EFFORT].reshape(len(curve), 2, -1)[:, COUNT]
            if (
                not ((curve[:, COST:] > 0) & (curve[:, COST:] < 1e30)).all()
                or not 1 <= counts.min() <= counts.max() < 1e15
            ):
                raise ValueError("the calibration is out of range")
        ceiling, usual, farthest = map(float, arrays["limits"])
        return cls(
            projection,
            table,
            ceiling,
            usual,
            farthest,
            curves,
            Sketch.from_arrays(sketch, rows) if sketch else None,
        )
