"""Exact distances between rows, and the heap that keeps the nearest."""

import numpy as np
from numba import types
from numba.extending import overload

from etree import simd
from etree.jit import CACHE_LINE, Array, Float, inner
from etree.simd import LANES
from etree.storage import STEP_BYTES

_ROWS_AHEAD = 4
_CACHED_BYTES = 16 << 20  # Rows that take no more are worth keeping in the cache.


def _step_of(rows: Array, row: int) -> Float:
    """Return what a stored row's values are multiples of. It is 1, at no cost, unless they are int8."""


@overload(_step_of, jit_options={"forceinline": True})
def _step_for_type(rows, row):  # type: ignore[no-untyped-def]  # numba compares annotations
    if rows.dtype == types.int8:
        return lambda rows, row: simd.load_float32(rows, (row + 1) * rows.shape[1] - STEP_BYTES)
    return lambda rows, row: np.float32(1)


@inner
def value_at(rows: Array, row: int, column: int) -> Float:
    """Return one coordinate of a stored row."""
    return simd.load_float(rows, row * rows.shape[1] + column) * _step_of(rows, row)


@inner
def squared_distance(rows: Array, row: int, queries: Array, query: int) -> Float:
    """Return |rows[row] - queries[query]|^2 from differences, so that nothing cancels.

    `rows` is in any stored form, and `queries` float32.
    """
    width, step = queries.shape[1], _step_of(rows, row)
    left, right = row * rows.shape[1], query * width
    even = odd = simd.full(0, np.float32)
    at = 0
    while at + 2 * LANES <= width:
        gap = simd.load_floats(rows, left + at) * step - simd.load(queries, right + at)
        even = even + gap * gap
        at += LANES
        gap = simd.load_floats(rows, left + at) * step - simd.load(queries, right + at)
        odd = odd + gap * gap
        at += LANES
    if at + LANES <= width:
        gap = simd.load_floats(rows, left + at) * step - simd.load(queries, right + at)
        even = even + gap * gap
        at += LANES
    result = simd.total(even + odd)
    while at < width:
        rest = value_at(rows, row, at) - queries[query, at]
        result += rest * rest
        at += 1
    return result


@inner
def product(rows: Array, row: int, queries: Array, query: int) -> Float:
    """Return the inner product of a stored row and a float32 query."""
    width = queries.shape[1]
    even = odd = simd.full(0, np.float32)
    at = 0
    while at + LANES <= width:
        term = simd.load_floats(rows, row * rows.shape[1] + at) * simd.load(queries, query * width + at)
        even, odd = odd, even + term
        at += LANES
    result = simd.total(even + odd) * _step_of(rows, row)
    while at < width:
        result += value_at(rows, row, at) * queries[query, at]
        at += 1
    return result


@inner
def measure(rows: Array, row: int, queries: Array, query: int, by_product: bool) -> Float:
    """Return what a search minimises: the squared distance, or -2 times the inner product."""
    if by_product:
        return np.float32(-2) * product(rows, row, queries, query)
    return squared_distance(rows, row, queries, query)


@inner
def prefetch_row(rows: Array, row: int, once: bool = False) -> None:
    """Start fetching every cache line of a row. `once` keeps it from evicting what is used often."""
    first, last = row * rows.shape[1], (row + 1) * rows.shape[1] - 1
    for at in range(first, last + CACHE_LINE // rows.itemsize, CACHE_LINE // rows.itemsize):
        if once:
            simd.prefetch_once(rows, min(at, last))
        else:
            simd.prefetch(rows, min(at, last))


@inner
def _sink(distances: Array, ids: Array, size: int, distance: Float, row: int) -> None:
    """Put a neighbour in place of the root of a max-heap ordered by (distance, id)."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size:
            child += _precedes(distances[child], ids[child], distances[child + 1], ids[child + 1])
        if not _precedes(distance, row, distances[child], ids[child]):
            break
        distances[at], ids[at] = distances[child], ids[child]
        at = child
    distances[at], ids[at] = distance, row


@inner
def _precedes(distance: Float, row: int, other_distance: Float, other_row: int) -> bool:
    return (distance < other_distance) | ((distance == other_distance) & (row < other_row))


@inner
def offer(distances: Array, ids: Array, distance: Float, row: int) -> None:
    """Keep a neighbour if it beats the heap's worst. An empty heap is filled with infinity."""
    if _precedes(distance, row, distances[0], ids[0]):
        _sink(distances, ids, len(ids), distance, row)


@inner
def sort_heap(distances: Array, ids: Array) -> None:
    """Turn a heap into ascending order."""
    for last in range(len(ids) - 1, 0, -1):
        distance, row = distances[last], ids[last]
        distances[last], ids[last] = distances[0], ids[0]
        _sink(distances, ids, last, distance, row)


@inner
def rerank(
    rows: Array, chosen: Array, queries: Array, query: int, by_product: bool, distances: Array, ids: Array
) -> None:
    """Measure the chosen rows, and leave the nearest in order. Missing ones have an id of -1."""
    once = rows.size * rows.itemsize > _CACHED_BYTES
    for row in chosen:  # Starts every page walk at once.
        simd.prefetch(rows, row * rows.shape[1])
    for row in chosen[:_ROWS_AHEAD]:
        prefetch_row(rows, row, once)
    for at in range(len(ids)):
        distances[at], ids[at] = np.inf, -1
    for turn, row in enumerate(chosen):
        if turn + _ROWS_AHEAD < len(chosen):
            prefetch_row(rows, chosen[turn + _ROWS_AHEAD], once)
        offer(distances, ids, measure(rows, row, queries, query, by_product), row)
    sort_heap(distances, ids)
