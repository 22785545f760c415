"""Exact distances between rows, and the heap that keeps the nearest."""

import numpy as np

from etree import simd
from etree.jit import CACHE_LINE, Array, Float, inner
from etree.simd import LANES


@inner
def squared_distance(rows: Array, row: int, queries: Array, query: int) -> Float:
    """Return |rows[row] - queries[query]|^2 from differences, so that nothing cancels.

    `rows` is float32 or uint8, and `queries` float32.
    """
    width = rows.shape[1]
    left, right = row * width, query * width
    even = odd = simd.full(0, np.float32)
    at = 0
    while at + 2 * LANES <= width:
        gap = simd.convert(simd.load(rows, left + at), np.float32) - simd.load(queries, right + at)
        even = even + gap * gap
        at += LANES
        gap = simd.convert(simd.load(rows, left + at), np.float32) - simd.load(queries, right + at)
        odd = odd + gap * gap
        at += LANES
    if at + LANES <= width:
        gap = simd.convert(simd.load(rows, left + at), np.float32) - simd.load(queries, right + at)
        even = even + gap * gap
        at += LANES
    result = simd.total(even + odd)
    while at < width:
        rest = np.float32(rows[row, at]) - queries[query, at]
        result += rest * rest
        at += 1
    return result


@inner
def prefetch_row(rows: Array, row: int) -> None:
    """Start fetching every cache line of a row."""
    width = rows.shape[1]
    at, end = row * width, (row + 1) * width
    while at < end:
        simd.prefetch(rows, at)
        at += CACHE_LINE // rows.itemsize
    simd.prefetch(rows, end - 1)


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
