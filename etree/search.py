"""The one search kernel: down a table's levels on several paths, then an exact rerank."""

import numpy as np

from etree import simd
from etree.codes import Table, scan
from etree.distance import offer, prefetch_row, sort_heap, squared_distance
from etree.jit import Array, inner, kernel
from etree.projection import Projection, project_into
from etree.selection import STRIDE, gather, pad, rough_threshold
from etree.simd import LANES

EVERY_ROW = np.empty(0, np.bool_)
_NO_PROJECTION = Projection(np.empty(0, np.float32), np.empty((0, 0, 0), np.float32))
_PROJECTED_AT_ONCE = 16
_ROWS_AHEAD = 4
_CHOSEN, _SCORES, _VISITED, _SPARE = range(4)  # The rows of the scratch array.


# Plain tuples: numba types those in C, and named ones two microseconds later in Python.
Searchable = tuple[Array, ...]
# Squared distances and ids, (n_queries, k); how many queries met too few rows, so that their last
# ids are -1; and in all, the groups opened, blocks scanned and rows reranked.
Found = tuple[Array, Array, int, tuple[int, int, int]]


def searchable(table: Table, projection: Projection | None, rows: Array) -> Searchable:
    """Bundle what `search` reads. With no projection, queries are points of the table already."""
    return (*table, *(projection or _NO_PROJECTION), rows)


@inner
def _best_members(table: Table, n_blocks: int, wanted: int, bound: int, scratch: Array) -> int:
    """Choose about `wanted` of the members just scanned, each once; return how many."""
    chosen, scores, visited, spare = scratch[_CHOSEN], scratch[_SCORES], scratch[_VISITED], scratch[_SPARE]
    pad(scores, n_blocks * LANES)
    limit = rough_threshold(scores, n_blocks * LANES, wanted, spare)
    found = gather(scores, n_blocks * LANES, limit, chosen)
    for turn in range(found):
        chosen[turn] = visited[chosen[turn] // LANES] * LANES + chosen[turn] % LANES
        simd.prefetch(table.members, chosen[turn])

    # A row lies in two leaves. An open-addressed set, never half full, drops the repeats.
    size = LANES
    while size < 8 * found and 2 * size <= len(spare):
        size *= 2
    for at in range(0, size, LANES):
        simd.store(spare, at, simd.full(-1, np.int32))
    kept = 0
    for turn in range(found):
        member = table.members[chosen[turn]]
        slot = (member * 0x9E3779B1 >> 16) & (size - 1)
        while (spare[slot] + 1) * (spare[slot] - member):
            slot = (slot + 1) & (size - 1)
        chosen[kept] = member
        kept += (spare[slot] != member) & (member >= 0) & (member < bound)
        spare[slot] = member
    return kept


@inner
def _keep_allowed(chosen: Array, count: int, allow: Array) -> int:
    kept = 0
    for turn in range(count):
        chosen[kept] = chosen[turn]
        kept += allow[chosen[turn]]
    return kept


@inner
def _rerank(rows: Array, queries: Array, query: int, chosen: Array, distances: Array, ids: Array) -> None:
    for row in chosen:  # Starts every page walk at once.
        simd.prefetch(rows, row * rows.shape[1])
    for row in chosen[:_ROWS_AHEAD]:
        prefetch_row(rows, row)
    for at in range(len(ids)):
        distances[at], ids[at] = np.inf, -1
    for turn, row in enumerate(chosen):
        if turn + _ROWS_AHEAD < len(chosen):
            prefetch_row(rows, chosen[turn + _ROWS_AHEAD])
        offer(distances, ids, squared_distance(rows, row, queries, query), row)
    sort_heap(distances, ids)


@inner
def _count_blocks(table: Table, groups: Array) -> int:
    count = 0
    for group in groups:
        count += table.starts[group + 1] - table.starts[group]
    return count


@kernel
def search(
    arrays: Searchable, queries: Array, k: int, widths: Array, allow: Array, least_share: float
) -> Found:
    """Find the k rows nearest to each query, keeping about `widths[level]` members a level.

    `allow` is a mask over the rows, which should admit `least_share` of a query's shortlist.
    """
    table, (origin, axes, rows) = Table(*arrays[:4]), arrays[4:]
    distances, ids = np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64)
    n_short = n_opened = n_scanned = n_reranked = 0
    weights = np.empty(table.centres.shape[1], np.int8)
    centred = np.empty((4, queries.shape[1]), np.float32)
    points = np.empty((_PROJECTED_AT_ONCE, len(weights)), np.float32) if len(axes) else queries
    scratch = np.empty((4, 4096), np.int32)
    for query in range(len(queries)):
        point = query % _PROJECTED_AT_ONCE if len(axes) else query
        if len(axes) and not point:
            project_into(origin, axes, queries[query : query + _PROJECTED_AT_ONCE], centred, points)
        scratch[_CHOSEN, 0], count = 0, 1
        for level, wanted in enumerate(widths):
            n_blocks = _count_blocks(table, scratch[_CHOSEN, :count])
            if 4 * (n_blocks * LANES + STRIDE) > scratch.shape[1]:
                larger = np.empty((4, 8 * (n_blocks * LANES + STRIDE)), np.int32)
                for turn in range(count):
                    larger[_CHOSEN, turn] = scratch[_CHOSEN, turn]
                scratch = larger
            n_opened += count
            n_scanned += n_blocks
            scan(table, scratch[_CHOSEN, :count], points, point, weights, scratch[_VISITED], scratch[_SCORES])
            bound = len(rows) if level == len(widths) - 1 else len(table.centres)
            count = _best_members(table, n_blocks, wanted, bound, scratch)
        kept = _keep_allowed(scratch[_CHOSEN], count, allow) if len(allow) else count
        kept = kept if kept >= least_share * count else 0
        n_short += kept < k
        n_reranked += kept
        _rerank(rows, queries, query, scratch[_CHOSEN, :kept], distances[query], ids[query])
    return distances, ids, n_short, (n_opened, n_scanned, n_reranked)
