"""The cost model, which chooses between the tree and a scan, and how many components to keep.

Costs are nanoseconds on one core of a recent x86 processor. Only their ratios matter. They are
counted and not timed, since a clock would make the same seed give another index.
"""

import math

from etree.jit import Array

# An exact scan either reads every row for each query, or multiplies and shares the reading out.
_READ_ROW, _READ_BYTE = 3, 0.02
_MULTIPLY_ROW, _MULTIPLY_COORDINATE = 0.25, 0.01
_SHARED_READINGS = 4  # Preparing rows for the multiplication costs as much as reading them so often.

# A rerank fetches rows from anywhere in memory, so each starts with a cache miss.
_RERANK_ROW, _RERANK_BYTE = 35, 0.03

_PROJECT_ENTRY = 0.012  # One multiplication of the query's projection.
_OPEN_GROUP = 40  # Quantising the query's residual to a node.
_SCAN_BLOCK = 4  # A block holds the codes of 16 rows ...
_SCAN_CACHED, _SCAN_UNCACHED = 0.09, 0.2  # ... and each of its coordinates costs this.
_CACHED_CODES = 16 << 20  # Up to so many coordinates in all, the codes stay in the processor's cache.

# Before a tree exists: a kept coordinate's cost in the upper levels, and in the leaves.
_UPPER_LEVELS, _LEAVES = 6, 4e-4


def rerank_cost(rows: Array) -> float:
    """Return the cost of measuring one row exactly."""
    return _RERANK_ROW + _RERANK_BYTE * rows.shape[1] * rows.itemsize


def search_cost(rows: Array, width: int, groups: float, blocks: float, reranked: float) -> float:
    """Return the cost of one query from the work that it did. `width` counts the kept components."""
    per_coordinate = _SCAN_CACHED if len(rows) * width < _CACHED_CODES else _SCAN_UNCACHED
    projecting = _PROJECT_ENTRY * rows.shape[1] * width
    scanning = (_SCAN_BLOCK + width * per_coordinate) * blocks
    return float(projecting + _OPEN_GROUP * groups + scanning + rerank_cost(rows) * reranked)


def coordinate_cost(rows: Array, intrinsic_dimension: float) -> float:
    """Estimate what each kept component adds to a query.

    The rows that a query scans grow with the root of their number, and with the square of the
    intrinsic dimension: the higher that is, the less the nearest rows stand out.
    """
    scanning = _LEAVES * intrinsic_dimension**2 * len(rows) ** 0.5
    return _UPPER_LEVELS + scanning + _PROJECT_ENTRY * rows.shape[1]


def largest_batch_for(cost: float, rows: Array, count: int) -> float:
    """Return up to how many queries a search of this cost each beats scanning `count` rows."""
    reading = _READ_ROW + _READ_BYTE * rows.shape[1] * rows.itemsize
    multiplying = _MULTIPLY_ROW + _MULTIPLY_COORDINATE * rows.shape[1]
    if cost > count * reading:
        return 0
    if cost <= count * multiplying:
        return math.inf
    return _SHARED_READINGS * reading / (cost / count - multiplying)
