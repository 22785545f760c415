"""One query in one compiled call. The usual path takes three, which with Python cost half a search."""

from collections.abc import Callable

import numpy as np

from etree.jit import Array, kernel
from etree.search import Searchable, search
from etree.shard import Shard
from etree.space import LARGEST_VALUE, METRICS, Space, embed_rows, finish_distances

# From a float32 vector to its distances and names, or to None if it needs the usual path after all.
Shortcut = Callable[[Array], tuple[Array, Array] | None]


@kernel
def _search_one(
    arrays: Searchable,
    origin: Array,
    vector: Array,
    k: int,
    metric: int,
    unit: float,
    limits: tuple[float, ...],
) -> tuple[Array, Array]:
    queries, bad_row = embed_rows(vector.reshape(1, -1), metric, origin, unit, LARGEST_VALUE)
    if bad_row < 0:
        measures, rows, n_unanswered, _ = search(arrays, queries, k, np.empty(0, np.bool_), limits)
        if not n_unanswered:
            finish_distances(measures, metric, unit)
            return measures[0], rows[0]
    return np.empty(0, np.float32), np.empty(0, np.int64)


def make_shortcut(space: Space, shards: list[Shard], k: int, recall: float) -> Shortcut | None:
    """Return a shortcut, if the index is one whole shard whose tree serves this search."""
    if len(shards) != 1 or (shard := shards[0]).alive is not None or k > len(shard):
        return None
    if not (descent := shard.planner.descent(k, recall, len(shard), 1)):
        return None
    (arrays, limits), origin, metric, unit = descent, space.origin, METRICS.index(space.metric), space.unit
    names = None if shard.is_named_by_row else shard.names

    def answer(vector: Array) -> tuple[Array, Array] | None:
        if vector.shape != origin.shape or not vector.flags.carray:
            return None
        found = _search_one(arrays, origin, vector, k, metric, unit, limits)
        if not len(found[1]):
            return None
        return found if names is None else (found[0], names[found[1]])

    return answer
