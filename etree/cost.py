"""The cost model, which chooses between the tree and a scan, and what codes to keep.

Costs are nanoseconds on one core of a recent x86 processor. Only their ratios matter. They are
counted and not timed, since a clock would make the same seed give another index.
"""

from etree.jit import CACHE_LINE, Array
from etree.table import Table

# An exact scan either reads every row for each query, or multiplies and shares the reading out.
_READ_ROW, _READ_BYTE = 3, 0.02
_MULTIPLY_ROW, _MULTIPLY_COORDINATE = 0.25, 0.01
_SHARED_READINGS = 4  # Preparing rows for the multiplication costs as much as reading them so often.

# A rerank fetches rows from anywhere in memory, so each starts with a cache miss.
_RERANK_ROW, _RERANK_BYTE = 40, 0.04

_PROJECT_ENTRY = 0.015  # One multiplication of a query's projection, between a batch's cost and one query's.
_OPEN_GROUP = 20  # Measuring the query against a node.
_SCAN_BLOCK = 4  # A block holds the codes of 16 rows ...
_SCAN_CACHED, _SCAN_UNCACHED = 1.1, 1.6  # ... and each of its lines costs this.
_CACHED_BYTES = 16 << 20  # Up to so many, the codes stay in the processor's cache.
_SKETCH_SHORTLIST = 20  # Rows measured for each neighbour wanted.

# Before a tree exists: what one more bit in every code costs in the upper levels, and in the leaves.
_UPPER_LEVELS, _LEAVES = 1.5, 1.2e-4
_BITS_BESIDE_CODE = 80  # A member's factors and its selection cost as much.
_NOISY_ROUTING = 0.25  # Codes that need a longer shortlist also open more leaves, by this power of it.
_SPARE_RERANKS = 1.5  # A margin keeps more rows than the shortest list that would do.


def rerank_cost(rows: Array) -> float:
    """Return the cost of measuring one row exactly."""
    return _RERANK_ROW + _RERANK_BYTE * rows.shape[1] * rows.itemsize


def block_cost(table: Table) -> float:
    """Return the cost of scanning one block."""
    per_line = _SCAN_CACHED if table.blocks.nbytes < _CACHED_BYTES else _SCAN_UNCACHED
    return _SCAN_BLOCK + per_line * (table.blocks.shape[1] - 1)


def _projection_cost(rows: Array, width: int) -> float:
    return _PROJECT_ENTRY * rows.shape[1] * width


def search_cost(rows: Array, table: Table, groups: float, blocks: float, reranked: float) -> float:
    """Return the cost of one query from the work that it did."""
    descent = _OPEN_GROUP * groups + block_cost(table) * blocks
    return float(_projection_cost(rows, table.centres.shape[1]) + descent + rerank_cost(rows) * reranked)


def codes_cost(rows: Array, intrinsic_dimension: float, widths: Array, bits: int, shortlists: Array) -> Array:
    """Estimate a query's cost with codes of each width, which need these shortlists.

    The rows that it scans grow with the root of their number, and with the square of the
    intrinsic dimension: the higher that is, the less the nearest rows stand out.
    """
    per_bit = _UPPER_LEVELS + _LEAVES * intrinsic_dimension**2 * len(rows) ** 0.5
    scanning = per_bit * (widths * bits + _BITS_BESIDE_CODE) * shortlists**_NOISY_ROUTING / 2
    return (
        scanning + _PROJECT_ENTRY * rows.shape[1] * widths + _SPARE_RERANKS * shortlists * rerank_cost(rows)
    )


def sketch_cost(rows: Array, sketch: Table, k: int) -> float:
    """Return the cost of one query that scans a sketch."""
    scanning = _SCAN_CACHED * sketch.blocks.nbytes / CACHE_LINE
    return _projection_cost(rows, rows.shape[1]) + scanning + rerank_cost(rows) * _SKETCH_SHORTLIST * k


def exact_cost(rows: Array, count: int, n_queries: float) -> float:
    """Return the cost for each query of a batch that scans `count` rows."""
    reading = _READ_ROW + _READ_BYTE * rows.shape[1] * rows.itemsize
    multiplying = _MULTIPLY_ROW + _MULTIPLY_COORDINATE * rows.shape[1]
    return count * min(reading, multiplying + _SHARED_READINGS * reading / n_queries)
