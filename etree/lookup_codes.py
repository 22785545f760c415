"""Two-bit codes, scanned by table lookups as in quick ADC (Andre, Kermarrec and Le Scouarnec).

A nibble stands for two coordinates, and picks one of 16 sums that are worked out once a
query. Those are sums of q and not of q - c, so each bias has 2 s c . code added.

A line holds eight nibbles of each member. Byte b of its quarter i belongs to member
b / 2 + 8 (b % 2); the low half of that byte is nibble i, and the high half nibble i + 4.
"""

import numpy as np

from etree import simd
from etree.distance import prefetch_row, product
from etree.jit import CACHE_LINE, Array, Float, inner, kernel
from etree.packed import add_quarters, look_up, odd_bytes
from etree.simd import LANES
from etree.table import (
    Errand,
    Query,
    Table,
    centre_distance,
    estimates,
    list_blocks,
    rounded_to_bfloat16,
    set_factors,
)

# Lloyd and Max's four levels for a Gaussian, and the boundary between the outer and the inner ones.
_INNER, _OUTER, _BOUNDARY = np.float32(0.453), np.float32(1.51), np.float32(0.982)
# What a nibble's first and second coordinate are, under each of its 16 values.
_LEVELS = np.array([-_INNER, _INNER, -_OUTER, _OUTER])[[np.arange(16) & 3, np.arange(16) >> 2],]
_LARGEST_SUM = np.float32(
    7
)  # Of a nibble, in deviations of a turned coordinate. One in a thousand is clipped.
_CENTRES_AHEAD, _ERRAND_LINES = 4, 4
_MIDDLE = np.float32(31)  # Entries run from 0 to twice this, so that a byte holds the sum of four.


@kernel
def encode(table: Table, slots: Array, residuals: Array, centres: Array, biases: Array) -> None:
    """Write the residuals' codes into these slots."""
    width, octets = residuals.shape[1], table.blocks.view(np.uint8)
    digits = np.empty(width, np.uint8)
    for entry, slot in enumerate(slots):
        energy = agreement = overlap = np.float32(0)
        for column in range(width):
            energy += residuals[entry, column] ** 2
        boundary = _BOUNDARY * np.sqrt(energy / np.float32(width))
        for column in range(width):
            residual = residuals[entry, column]
            digits[column] = (residual > 0) + 2 * (abs(residual) > boundary)
            size = _OUTER if abs(residual) > boundary else _INNER
            level = size if residual > 0 else -size
            agreement += residual * level
            overlap += centres[entry, column] * level
        octet = 2 * (slot % 8) + slot % LANES // 8
        for nibble in range(width // 2):
            value = digits[2 * nibble] | digits[2 * nibble + 1] << 2
            octets[slot // LANES, nibble // 8, nibble % 4 * LANES + octet] |= value << (nibble & 4)
        scale = rounded_to_bfloat16(energy / agreement if agreement > 0 else 0.0)
        set_factors(table, slot, scale, biases[entry] + 2 * scale * overlap)


@inner
def prepare(table: Table, points: Array, point: int, weights: Array) -> Float:
    """Write a point's lookup tables into `weights`, and return their rounding step."""
    width, squared = points.shape[1], product(points, point, points, point)
    step = np.sqrt(squared / np.float32(width)) * (_LARGEST_SUM / _MIDDLE) + np.float32(1e-30)
    first, second = simd.load(_LEVELS, 0) / step, simd.load(_LEVELS, LANES) / step
    for nibble in range(width // 2):
        sums = first * points[point, 2 * nibble] + second * points[point, 2 * nibble + 1]
        rounded = simd.minimum(simd.maximum(sums, -_MIDDLE), _MIDDLE) + (simd.ROUNDER + _MIDDLE)
        simd.store(weights, nibble * LANES, simd.convert(simd.reinterpret(rounded, np.int32), np.int8))
    return step


@inner
def _look_up_line(blocks: Array, at: int, weights: Array, line: int) -> simd.Vector:
    codes = simd.load(blocks, at + line * LANES)
    low = look_up(weights, 8 * line * LANES, codes & 0x0F0F0F0F)
    return low + look_up(weights, (8 * line + 4) * LANES, codes >> 4 & 0x0F0F0F0F)


@inner
def block_dots(blocks: Array, at: int, ahead: int, weights: Array) -> simd.Vector:
    """Return q . code, in rounding steps, for the block at one position; fetch that at another."""
    n_lines = blocks.shape[1] - 1
    # Whole words add up with carries between their bytes, which the odd bytes' sums then undo.
    words = odd = simd.full(0, np.int32)
    for line in range(0, n_lines, 2):
        simd.prefetch(blocks, ahead + line * LANES)
        simd.prefetch(blocks, ahead + (line + 1) * LANES)
        octets = _look_up_line(blocks, at, weights, line) + _look_up_line(blocks, at, weights, line + 1)
        words, odd = words + octets, odd + odd_bytes(octets)
    simd.prefetch(blocks, ahead + n_lines * LANES)
    return simd.convert(add_quarters(words - (odd << 8), odd), np.float32) - _MIDDLE * 8 * n_lines


@inner
def scan(table: Table, groups: Array, query: Query, errand: Errand, visited: Array, scores: Array) -> None:
    """Estimate squared distances, as `dot_codes.scan` does."""
    (points, point, weights, step, ceiling), (rows, wanted), blocks = query, errand, table.blocks
    for group in groups[:_CENTRES_AHEAD]:
        prefetch_row(table.centres, group)
    n_visited, lead = list_blocks(table, groups, visited)

    # Each block's distance waits where its scores will go, so that one loop serves all groups.
    done, distances = 0, scores[n_visited * (LANES - 1) :].view(np.float32)
    for turn, group in enumerate(groups):
        prefetch_row(table.centres, groups[min(turn + _CENTRES_AHEAD, len(groups) - 1)])
        distance, end = (
            centre_distance(table, group, points, point, ceiling),
            done + table.starts[group + 1] - table.starts[group],
        )
        for at in range(done, end, LANES):
            simd.store(distances, at, simd.full(distance, np.float32))
        done = end

    block_size, line, fetching, column = blocks.shape[1] * LANES, CACHE_LINE // rows.itemsize, 0, 0
    for done in range(n_visited):
        if fetching < len(wanted):
            for ahead in range(_ERRAND_LINES):
                simd.prefetch_once(rows, wanted[fetching] * rows.shape[1] + column + ahead * line)
            column += _ERRAND_LINES * line
            fetching += column >= rows.shape[1]
            column *= column < rows.shape[1]
        at, ahead = visited[done] * block_size, visited[min(done + lead, n_visited - 1)] * block_size
        dots = block_dots(blocks, at, ahead, weights)
        simd.store(
            scores, done * LANES, estimates(blocks, at + block_size - LANES, dots, step, distances[done])
        )
