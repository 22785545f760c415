"""Exact search: blocked BLAS rules rows out, and direct differences decide among the rest.

The expansion |q|^2 + |x|^2 - 2 q.x cancels badly in float32. It is used only as a lower bound,
less its worst rounding error, so the result is that of a direct scan on any data.
"""

import numpy as np

from etree import simd
from etree.distance import measure, offer, prefetch_row, sort_heap, value_at
from etree.jit import Array, inner, kernel
from etree.simd import LANES
from etree.storage import decoded
from etree.threads import joined, over_slices, serial_blas

_BLOCK_ROWS = 1024
_BLOCK_QUERIES = 1024
_FEWEST_BLAS_QUERIES = 6
_ROWS_PER_NEIGHBOUR = 8  # With fewer, most rows would be measured directly anyway.


@inner
def _row(subset: Array, position: int) -> int:
    return int(subset[position]) if len(subset) else position


@kernel
def _scan(rows: Array, subset: Array, queries: Array, by_product: bool, distances: Array, ids: Array) -> None:
    count = len(subset) or len(rows)
    for position in range(count):
        prefetch_row(rows, _row(subset, min(position + 4, count - 1)))
        row = _row(subset, position)
        for query in range(len(queries)):
            distance = measure(rows, row, queries, query, by_product)
            if distance <= distances[query, 0]:
                offer(distances[query], ids[query], distance, row)
    for query in range(len(queries)):
        sort_heap(distances[query], ids[query])


@kernel
def paired_distances(rows: Array, chosen: Array, queries: Array, by_product: bool = False) -> Array:
    """Measure each query against each row in its line of `chosen`."""
    squared = np.empty(chosen.shape, np.float32)
    for query in range(len(chosen)):
        for at in range(chosen.shape[1]):
            prefetch_row(rows, chosen[query, min(at + 3, chosen.shape[1] - 1)])
            squared[query, at] = measure(rows, chosen[query, at], queries, query, by_product)
    return squared


@kernel
def _centre(rows: Array, chosen: Array, centre: Array, by_product: bool, block: Array, floors: Array) -> None:
    """Copy rows less the centre, with their terms of the expansion less any error of it."""
    margin = np.float32((0 if by_product else 1) - (len(centre) + 16) * 2.0**-23)
    for position, row in enumerate(chosen):
        squared_norm = np.float32(0)
        for column in range(len(centre)):
            value = value_at(rows, row, column) - centre[column]
            block[position, column] = value
            squared_norm += value * value
        floors[position] = squared_norm * margin


@kernel
def _sift(
    products: Array,
    floors: tuple[Array, Array],
    rows: Array,
    chosen: Array,
    queries: Array,
    by_product: bool,
    distances: Array,
    ids: Array,
    is_last: bool,
) -> None:
    """Measure the rows whose lower bound could still beat a query's k-th distance."""
    row_floors, query_floors = floors
    for query in range(len(queries)):
        heap, heap_ids = distances[query], ids[query]
        for at in range(0, len(chosen), LANES):
            bounds = simd.load(row_floors, at) - simd.load(products, query * len(chosen) + at) * 2
            mask = simd.at_most(bounds + query_floors[query], heap[0])
            while mask:
                position = at + simd.lowest_bit(mask)
                mask &= mask - 1
                if position < len(chosen):
                    row = chosen[position]
                    offer(heap, heap_ids, measure(rows, row, queries, query, by_product), row)
        if is_last:
            sort_heap(heap, heap_ids)


def _blocked_scan(
    rows: Array, subset: Array, queries: Array, by_product: bool, distances: Array, ids: Array
) -> None:
    sample = decoded(rows[subset[:: len(subset) // 15 + 1]])
    centre = np.zeros_like(sample[0]) if by_product else np.sort(sample, axis=0)[len(sample) // 2]
    centred, query_floors = np.empty_like(queries), np.empty(len(queries), np.float32)
    _centre(queries, np.arange(len(queries)), centre, by_product, centred, query_floors)
    block = np.empty((_BLOCK_ROWS, len(centre)), np.float32)
    row_floors = np.zeros(_BLOCK_ROWS, np.float32)
    products = np.zeros(len(queries) * _BLOCK_ROWS + LANES, np.float32)
    for start in range(0, len(subset), _BLOCK_ROWS):
        chosen = subset[start : start + _BLOCK_ROWS]
        _centre(rows, chosen, centre, by_product, block, row_floors)
        tile = products[: len(queries) * len(chosen)].reshape(len(queries), -1)
        np.matmul(centred, block[: len(chosen)].T, out=tile)
        is_last = start + _BLOCK_ROWS >= len(subset)
        _sift(
            products, (row_floors, query_floors), rows, chosen, queries, by_product, distances, ids, is_last
        )


def exact_search(
    rows: Array,
    queries: Array,
    k: int,
    subset: Array | None = None,
    n_jobs: int = 1,
    by_product: bool = False,
) -> tuple[Array, Array]:
    """Return the measures and numbers of the k nearest rows; lower numbers win ties.

    `rows` is in any stored form and `queries` float32. `subset` lists the rows that count, and k
    is from 1 to their number.
    """
    count = len(rows if subset is None else subset)

    def answer(part: slice) -> tuple[Array, Array]:
        batch = queries[part]
        distances = np.full((len(batch), k), np.inf, np.float32)
        ids = np.full((len(batch), k), -1, np.int64)
        if len(batch) < _FEWEST_BLAS_QUERIES or count < _ROWS_PER_NEIGHBOUR * k:
            _scan(
                rows, np.empty(0, np.int64) if subset is None else subset, batch, by_product, distances, ids
            )
        else:
            with serial_blas():
                _blocked_scan(
                    rows, np.arange(count) if subset is None else subset, batch, by_product, distances, ids
                )
        return distances, ids

    distances, ids = joined(over_slices(answer, len(queries), n_jobs, _BLOCK_QUERIES))
    return distances, ids
