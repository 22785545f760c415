"""The one search kernel: down a table's levels on several paths, then an exact rerank.

At each level a query keeps a count of the best members, and also all that lie within a margin. A
query with no clear favourite, or far from everything, therefore widens its own search.
"""

from typing import NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from etree import dot_codes, lookup_codes, simd
from etree.distance import product, rerank, squared_distance
from etree.jit import Array, Float, inner, kernel
from etree.projection import ROWS_AT_ONCE, Projection, project_into
from etree.selection import INFINITE, STRIDE, gather, pad, rough_threshold
from etree.simd import LANES
from etree.table import Errand, Query, Table

EVERY_ROW = np.empty(0, np.bool_)
COUNT, MARGIN = range(2)  # The rows of an effort, which has a column for each level.
SHORT, UNLIKE = -1, -2  # The last id of a query that met too few rows, or that the tree gave up on.
_NO_PROJECTION = Projection(np.empty(0, np.float32), np.empty((0, 0, 0), np.float32))
_PROJECTED_AT_ONCE = 4 * ROWS_AT_ONCE
# What the projection drops of a query is hidden from every level, so it counts more than the rest.
_DROPPED_WEIGHT = np.float32(3)
_TELLING_NEIGHBOUR = 10
_CHOSEN, _SCORES, _VISITED, _SPARE, _WAITING = range(5)  # The rows of the scratch array.


class Limits(NamedTuple):
    """What a search assumes, and when it gives up on a query."""

    ceiling: float = 0.0  # Above 0, rank by inner product; it is twice the points' squared length.
    usual: float = 0.0  # The remoteness beyond which margins grow faster.
    farthest: float = np.inf  # Of a tenth neighbour, for the calibration to vouch for a query.
    most_blocks: float = np.inf
    most_reranked: float = np.inf
    least_share: float = 0.0  # Of a shortlist, that a filter should admit.


# Plain tuples: numba types those in C, and named ones two microseconds later in Python.
UNLIMITED = tuple(Limits())
Searchable = tuple[Array, ...]
# Measures and ids, (n_queries, k); how many queries are SHORT or UNLIKE; and in all, the groups
# opened, blocks scanned and rows reranked.
Found = tuple[Array, Array, int, tuple[int, int, int]]


def searchable(table: Table, projection: Projection | None, rows: Array, effort: Array) -> Searchable:
    """Bundle what `search` reads. With no projection, queries are points of the table already."""
    origin, axes = projection or _NO_PROJECTION
    return (*table, origin[None], axes, rows, effort)


def _prepare(table: Table, points: Array, point: int, weights: Array) -> Float:
    """Call the `prepare` of the table's kind of codes."""


def _scan(table: Table, groups: Array, query: Query, errand: Errand, visited: Array, scores: Array) -> None:
    """Call the `scan` of the table's kind of codes."""


@overload(_prepare, jit_options={"forceinline": True, "_nrt": False})
def _prepare_for_type(table, points, point, weights):  # type: ignore[no-untyped-def]  # numba compares annotations
    prepare = dot_codes.prepare if table[0].dtype == types.float32 else lookup_codes.prepare
    return lambda table, points, point, weights: prepare(table, points, point, weights)


@overload(_scan, jit_options={"forceinline": True, "_nrt": False})
def _scan_for_type(table, groups, query, errand, visited, scores):  # type: ignore[no-untyped-def]
    scan = dot_codes.scan if table[0].dtype == types.float32 else lookup_codes.scan
    return lambda table, groups, query, errand, visited, scores: scan(
        table, groups, query, errand, visited, scores
    )


@inner
def _distinct_members(table: Table, found: int, bound: int, scratch: Array) -> int:
    """Turn the chosen places among the scores into members, each once; return how many."""
    chosen, visited, spare = scratch[_CHOSEN], scratch[_VISITED], scratch[_SPARE]
    for turn in range(found):
        chosen[turn] = visited[chosen[turn] // LANES] * LANES + chosen[turn] % LANES
        simd.prefetch(table.members, chosen[turn])

    # A member may have two homes. An open-addressed set, never half full, drops the repeats.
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
def _limit(
    scratch: Array, n_blocks: int, effort: Array, level: int, dropped: Float, usual: float
) -> tuple[Float, int]:
    """Return a level's lowest score, and the bits of the highest that it keeps."""
    scores, count = scratch[_SCORES], n_blocks * LANES
    pad(scores, count)
    lowest, limit = rough_threshold(scores, count, int(effort[COUNT, level]), scratch[_SPARE])
    # The nearest row may be a copy of the query, and says nothing of the others.
    anchor = np.int32(limit if level == effort.shape[1] - 1 else lowest).view(np.float32)
    # The error of a node as a guide, and of a code as an estimate, grow with the root of this. Less is
    # known of remote queries, so their margins grow in proportion.
    remoteness = anchor + _DROPPED_WEIGHT * dropped
    reach = anchor + effort[MARGIN, level] * np.sqrt(remoteness * max(remoteness, usual))
    return np.int32(lowest).view(np.float32), max(
        limit, min(int(np.float32(reach).view(np.int32)), INFINITE - 1)
    )


@inner
def _fit_point(origin: Array, queries: Array, query: int, points: Array, point: int, ceiling: Float) -> Float:
    """Return the squared length that a query's point lacks. By product, make it half as long as the rows."""
    whole = squared_distance(origin, 0, queries, query)
    dropped = max(whole - product(points, point, points, point), np.float32(0))
    if not (ceiling and whole):
        return dropped
    factor = np.float32(np.sqrt(ceiling / 8 / np.float64(whole)))
    for column in range(points.shape[1]):
        points[point, column] *= factor
    return dropped * factor * factor


@inner
def _keep_allowed(chosen: Array, count: int, allow: Array, allowed: Array) -> int:
    kept = 0
    for turn in range(count):
        allowed[kept] = chosen[turn]
        kept += allow[chosen[turn]] if len(allow) else True
    return kept


@inner
def _count_blocks(table: Table, groups: Array) -> int:
    count = 0
    for group in groups:
        count += table.starts[group + 1] - table.starts[group]
    return count


@kernel
def _enlarged(scratch: Array, length: int) -> Array:
    larger = np.empty((len(scratch), length + length // 2), np.int32)
    for row in range(len(scratch)):
        for at in range(scratch.shape[1]):
            larger[row, at] = scratch[row, at]
    return larger


@kernel
def search(arrays: Searchable, queries: Array, k: int, allow: Array, limits: tuple[float, ...]) -> Found:
    """Find the k rows nearest to each query. `allow` is a mask over the rows, or empty."""
    table, (origin, axes, rows, effort) = Table(*arrays[:4]), arrays[4:]
    _, usual, farthest, most_blocks, most_reranked, least_share = limits
    ceiling, by_product = np.float32(limits[0]), limits[0] > 0
    last, width = effort.shape[1] - 1, table.centres.shape[1]
    measures, ids = np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64)
    n_unanswered = n_opened = n_scanned = n_reranked = 0
    weights = np.empty(8 * width, np.int8)
    centred, units = np.empty((ROWS_AT_ONCE, axes.shape[1]), axes.dtype), np.empty(ROWS_AT_ONCE, np.float32)
    points = np.empty((_PROJECTED_AT_ONCE, width), np.float32) if len(axes) else queries
    scratch = np.empty((5, 16384), np.int32)
    # Each turn takes one query down the tree, which fetches the rows that the one before then measures.
    waiting, n_waiting = -1, 0
    for query in range(len(queries) + 1):
        count = UNLIKE
        if query < len(queries):
            point, dropped, lowest = query, np.float32(0), np.float32(0)
            if len(axes):
                point = query % _PROJECTED_AT_ONCE
                if not point:
                    upcoming = queries[query : query + _PROJECTED_AT_ONCE]
                    project_into(origin[0], axes, upcoming, centred, units, points)
                dropped = _fit_point(origin, queries, query, points, point, ceiling)
            aimed = points, point, weights, _prepare(table, points, point, weights), ceiling
            scratch[_CHOSEN, 0], count = 0, 1
            for level in range(last + 1):
                n_blocks = _count_blocks(table, scratch[_CHOSEN, :count])
                if n_blocks > most_blocks or (level == last and lowest + dropped > farthest):
                    count = UNLIKE
                    break
                if n_blocks * LANES + STRIDE > scratch.shape[1]:
                    scratch = _enlarged(scratch, n_blocks * LANES + STRIDE)
                n_opened += count
                n_scanned += n_blocks
                errand = rows, scratch[_WAITING, : n_waiting if level == last else 0]
                _scan(table, scratch[_CHOSEN, :count], aimed, errand, scratch[_VISITED], scratch[_SCORES])
                lowest, limit = _limit(scratch, n_blocks, effort, level, dropped, usual)
                bound = len(rows) if level == last else len(table.centres)
                count = gather(scratch[_SCORES], n_blocks * LANES, limit, scratch[_CHOSEN])
                if 4 * count > scratch.shape[1]:
                    scratch = _enlarged(scratch, 4 * count)
                count = _distinct_members(table, count, bound, scratch)

        if waiting >= 0:
            shortlist = scratch[_WAITING, :n_waiting]
            rerank(rows, shortlist, queries, waiting, by_product, measures[waiting], ids[waiting])
            if n_waiting >= k and measures[waiting, min(k, _TELLING_NEIGHBOUR) - 1] > farthest:
                ids[waiting, -1] = UNLIKE
            n_unanswered += ids[waiting, -1] < 0
            n_reranked += n_waiting

        waiting, n_waiting = -1, 0
        if 0 <= count <= most_reranked:
            waiting, n_allowed = query, _keep_allowed(scratch[_CHOSEN], count, allow, scratch[_WAITING])
            n_waiting = n_allowed if n_allowed >= least_share * count else 0
        elif query < len(queries):
            ids[query, -1] = UNLIKE
            n_unanswered += 1
    return measures, ids, n_unanswered, (n_opened, n_scanned, n_reranked)
