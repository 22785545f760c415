"""Groups of points, stored as short codes of their residuals from the group's centre.

One layout serves every level of a search: the root's members are trunk nodes, a trunk node's are
lower nodes or leaves, and a leaf's are rows.

A block holds the codes of 16 members, then two bfloat16 numbers for each: a scale s, with which the
residual r ~ s * code, and a bias of about |r|^2. For a query q and a centre c,

    |q - c - r|^2 ~ |q - c|^2 + bias - 2 s (q - c) . code

As in RaBitQ (Gao and Long), s makes the estimate unbiased. `etree.dot_codes` spends four bits on a
coordinate, and `etree.lookup_codes` two.
"""

from typing import NamedTuple

import numpy as np

from etree import simd
from etree.arrayfile import expect, expect_offsets
from etree.jit import Array, Float, aligned_copy, aligned_zeros, inner
from etree.simd import LANES
from etree.storage import BFLOAT16, as_bfloat16

DOT_BITS, LOOKUP_BITS = 4, 2
# An estimate's standard deviation, over 2 |q - c| |r| / sqrt(width).
NOISE = {DOT_BITS: 0.108, LOOKUP_BITS: 0.365}
_EMPTY_LANE = 0x7F800000  # An infinite bias and a scale of zero.
_STEPS = np.arange(LANES, dtype=np.int32)
_LINES_AHEAD = 48  # About what memory delivers while one line is on its way.

# The points and which of them is the query; what `prepare` wrote and returned; and the ceiling.
Query = tuple[Array, int, Array, Float, Float]
# Stored rows and some of their numbers. A scan computes more than it reads, so it fetches them meanwhile.
Errand = tuple[Array, Array]


class Table(NamedTuple):
    """Groups and their members."""

    centres: Array  # (n_groups, width): float32 with four-bit codes, else bfloat16
    starts: Array  # (n_groups + 1,) int32: each group's first block
    blocks: Array  # (n_blocks, width * bits / 32 + 1, LANES) int32
    members: Array  # (n_blocks * LANES,) int32; an empty lane holds -1


def empty_table(centres: Array, sizes: Array, bits: int) -> Table:
    """Make a table with room for so many members in each group."""
    starts = np.concatenate([[0], np.cumsum(-(-sizes // LANES))]).astype(np.int32)
    blocks = aligned_zeros((starts[-1], centres.shape[1] * bits // 32 + 1, LANES), np.int32)
    blocks[:, -1] = _EMPTY_LANE
    stored = aligned_copy(centres if bits == DOT_BITS else as_bfloat16(centres))
    return Table(stored, starts, blocks, np.full(len(blocks) * LANES, -1, np.int32))


def check_table(table: Table, width: int) -> None:
    """Raise ValueError unless a table from a file keeps a scan within its arrays."""
    n_groups, n_blocks = len(table.centres), len(table.blocks)
    dtype, bits = (BFLOAT16, LOOKUP_BITS) if table.centres.dtype == BFLOAT16 else (np.float32, DOT_BITS)
    expect(table.centres, dtype, n_groups, width)
    expect(table.starts, np.int32, n_groups + 1)
    expect(table.blocks, np.int32, n_blocks, width * bits // 32 + 1, LANES)
    expect(table.members, np.int32, n_blocks * LANES)
    expect_offsets(table.starts, n_blocks)
    if not n_groups:
        raise ValueError("the table has no root")


@inner
def _bfloat16(value: Float) -> int:
    return int((np.float32(value).view(np.int32) + 0x8000) >> 16)


@inner
def rounded_to_bfloat16(value: Float) -> Float:
    """Return what a block would keep of a number."""
    return np.int32(_bfloat16(value) << 16).view(np.float32)


@inner
def set_factors(table: Table, slot: int, scale: Float, bias: Float) -> None:
    """Store the two numbers that follow a member's code."""
    table.blocks[slot // LANES, -1, slot % LANES] = _bfloat16(bias) << 16 | _bfloat16(scale)


@inner
def estimates(blocks: Array, at: int, dots: simd.Vector, step: Float, distance: Float) -> simd.Vector:
    """Return a block's scores from its factors at `at`, and (q - c) . code in units of `step`."""
    factors = simd.load(blocks, at)
    scale = simd.reinterpret(factors << 16, np.float32) * (np.float32(-2) * step)
    bias = simd.reinterpret(factors & -0x10000, np.float32) + distance
    return simd.reinterpret(simd.maximum(dots * scale + bias, 0), np.int32)


@inner
def list_blocks(table: Table, groups: Array, visited: Array) -> tuple[int, int]:
    """List the groups' blocks and start fetching the first; return how many are listed, and fetched."""
    n_visited, n_lines = 0, table.blocks.shape[1]
    for group in groups:
        for block in range(table.starts[group], table.starts[group + 1], LANES):  # Seldom twice.
            simd.store(visited, n_visited, simd.load(_STEPS, 0) + block)
            n_visited += min(table.starts[group + 1] - block, LANES)
    lead = _LINES_AHEAD // n_lines + 1
    for block in visited[: min(lead, n_visited)]:
        for line in range(n_lines):
            simd.prefetch(table.blocks, (block * n_lines + line) * LANES)
    return n_visited, lead


@inner
def centre_distance(table: Table, group: int, points: Array, point: int, ceiling: Float) -> Float:
    """Return |q - c|^2. A ceiling above 0 takes the place of |c|^2 in it, to rank by inner product."""
    width = table.centres.shape[1]
    even = odd = simd.full(0, np.float32)
    for at in range(0, width, 2 * LANES):
        left, right = simd.load(points, point * width + at), simd.load(points, point * width + at + LANES)
        first, second = (
            simd.load_floats(table.centres, group * width + at),
            simd.load_floats(table.centres, group * width + at + LANES),
        )
        if ceiling:
            even, odd = even + left * (left - first * 2), odd + right * (right - second * 2)
        else:
            even, odd = even + (left - first) * (left - first), odd + (right - second) * (right - second)
    return simd.total(even + odd) + ceiling
