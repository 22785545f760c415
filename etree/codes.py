"""Groups of points, stored as 4-bit residuals from the group's centre and scanned 16 at a time.

One format serves every level of a search: the root's members are frontier nodes, a frontier
node's members are leaves, and a leaf's members are rows.

A block holds 16 members, one in each lane of an int32 vector. Each of its first `width / 8`
vectors packs eight coordinates of the residual r. The last holds two bfloat16 numbers: a scale s
with r ~ s * (code - 7.5), and a bias |r|^2. For a query q and a centre c,

    |q - c - r|^2 ~ |q - c|^2 + bias - 2 s (q - c) . (code - 7.5)

with q - c rounded to eight bits. As in RaBitQ (Gao and Long), s makes the estimate unbiased.
"""

from typing import NamedTuple

import numpy as np

from etree import simd
from etree.arrayfile import expect, expect_offsets
from etree.jit import Array, Float, aligned_copy, aligned_zeros, inner, kernel
from etree.simd import LANES

_MIDDLE = np.float32(7.5)
_STEP = 0.335  # Of the standard deviation: the best 16 even levels for a Gaussian.
_EMPTY_LANE = 0x7F800000  # An infinite bias and a scale of zero.
_ROUNDER = np.float32(1.5 * 2**23)  # Adding it leaves the nearest integer in the low bits.
_LINES_AHEAD = 112


class Table(NamedTuple):
    """Groups and their members."""

    centres: Array  # (n_groups, width) float32
    starts: Array  # (n_groups + 1,) int32: each group's first block
    blocks: Array  # (n_blocks, width / 8 + 1, LANES) int32
    members: Array  # (n_blocks * LANES,) int32; an empty lane holds -1


@inner
def _bfloat16(value: Float) -> int:
    return int((np.float32(value).view(np.int32) + 0x8000) >> 16)


@kernel
def _encode(table: Table, points: Array, extra_bias: Array, groups: Array, members: Array) -> None:
    width = points.shape[1]
    filled = np.zeros(len(table.centres), np.int64)
    levels = np.empty(width, np.uint8)
    packed = levels.view(np.int32)
    for entry in range(len(groups)):
        group, member = groups[entry], members[entry]
        slot = table.starts[group] * LANES + filled[group]
        filled[group] += 1
        energy = agreement = np.float32(0)
        for column in range(width):
            energy += (points[member, column] - table.centres[group, column]) ** 2
        per_step = np.float32(1 / (_STEP * np.sqrt(energy / width) + 1e-30))
        for column in range(width):
            residual = points[member, column] - table.centres[group, column]
            level = np.floor(min(max(residual * per_step + np.float32(8), np.float32(0)), np.float32(15)))
            levels[column] = np.int32(level)
            agreement += residual * (level - _MIDDLE)
        block, lane = slot // LANES, slot % LANES
        for word in range(width // 8):
            table.blocks[block, word, lane] = packed[2 * word] | packed[2 * word + 1] << 4
        scale = energy / agreement if agreement > 0 else 0.0
        bias = energy + extra_bias[member]
        table.blocks[block, -1, lane] = _bfloat16(bias) << 16 | _bfloat16(scale)
        table.members[slot] = member


def pack(
    centres: Array, points: Array, groups: Array, members: Array, extra_bias: Array | None = None
) -> Table:
    """Make a table in which group `groups[i]` holds `points[members[i]]`.

    `extra_bias`, one number a point, is added to every estimate of that point's distance.
    """
    blocks_per_group = -(-np.bincount(groups, minlength=len(centres)) // LANES)
    starts = np.concatenate([[0], np.cumsum(blocks_per_group)]).astype(np.int32)
    blocks = aligned_zeros((starts[-1], centres.shape[1] // 8 + 1, LANES), np.int32)
    blocks[:, -1] = _EMPTY_LANE
    table = Table(aligned_copy(centres), starts, blocks, np.full(len(blocks) * LANES, -1, "i4"))
    if extra_bias is None:
        extra_bias = np.zeros(len(points), np.float32)
    _encode(table, points, extra_bias, groups.astype(np.int64), members.astype(np.int64))
    return table


def stack(upper: Table, lower: Table, first_group: int) -> Table:
    """Put a level below a table: the members of its groups from `first_group` on are `lower`'s."""
    members = np.concatenate([upper.members, lower.members])
    last_level = members[upper.starts[first_group] * LANES : len(upper.members)]
    last_level[last_level >= 0] += len(upper.centres)
    blocks = aligned_zeros((len(upper.blocks) + len(lower.blocks), *upper.blocks.shape[1:]), "i4")
    return Table(
        aligned_copy(np.concatenate([upper.centres, lower.centres])),
        np.concatenate([upper.starts[:-1], lower.starts + upper.starts[-1]]),
        np.concatenate([upper.blocks, lower.blocks], out=blocks),
        members,
    )


def check_table(table: Table, width: int) -> None:
    """Raise ValueError unless a table from a file keeps `scan` within its arrays."""
    n_groups, n_blocks = len(table.centres), len(table.blocks)
    expect(table.centres, np.float32, n_groups, width)
    expect(table.starts, np.int32, n_groups + 1)
    expect(table.blocks, np.int32, n_blocks, width // 8 + 1, LANES)
    expect(table.members, np.int32, n_blocks * LANES)
    expect_offsets(table.starts, n_blocks)
    if not n_groups:
        raise ValueError("the table has no root")


@inner
def _aim(centres: Array, group: int, points: Array, point: int, weights: Array) -> tuple[Float, Float, Float]:
    """Round q - c into `weights`; return |q - c|^2, the rounding step and the weights' sum."""
    width = centres.shape[1]
    energy = high = low = simd.full(0, np.float32)
    for at in range(0, width, LANES):
        gap = simd.load(points, point * width + at) - simd.load(centres, group * width + at)
        energy, high, low = energy + gap * gap, simd.maximum(high, gap), simd.minimum(low, gap)
    step = simd.largest(simd.maximum(high, low * -1)) * np.float32(1 / 127) + np.float32(1e-30)
    per_step = np.float32(1) / step
    weight_sum = simd.full(0, np.int32)
    for at in range(0, width, LANES):
        gap = simd.load(points, point * width + at) - simd.load(centres, group * width + at)
        rounded = simd.reinterpret(gap * per_step + _ROUNDER, np.int32)
        simd.store(weights, at, simd.convert(rounded, np.int8))
        weight_sum = weight_sum + rounded
    # Whole panels hold a multiple of 32 rounders, whose low 16 bits are all zero.
    return simd.total(energy), step, np.float32(np.int16(simd.total(weight_sum)))


@inner
def scan(
    table: Table, groups: Array, points: Array, point: int, weights: Array, visited: Array, scores: Array
) -> None:
    """Estimate the squared distance from a point to every member of the groups.

    The numbers of the blocks read are left in `visited`, and the estimates,
    16 to a block and infinite in empty lanes, in `scores` as the bits of float32 values.
    """
    width, blocks = points.shape[1], table.blocks
    block_size = blocks.shape[1] * LANES
    n_visited = 0
    for group in groups:
        for block in range(table.starts[group], table.starts[group + 1]):
            visited[n_visited] = block
            n_visited += 1
    lead = _LINES_AHEAD // blocks.shape[1] + 1
    for ahead in range(min(lead, n_visited)):
        for at in range(0, block_size, LANES):
            simd.prefetch(blocks, visited[ahead] * block_size + at)

    done = 0
    for turn, group in enumerate(groups):
        upcoming = groups[min(turn + 2, len(groups) - 1)]
        for at in range(0, width, LANES):
            simd.prefetch(table.centres, upcoming * width + at)
        distance, step, weight_sum = _aim(table.centres, group, points, point, weights)
        for block in range(table.starts[group], table.starts[group + 1]):
            at = block * block_size
            ahead = visited[min(done + lead, n_visited - 1)] * block_size
            a = b = c = d = simd.full(0, np.int32)
            for column in range(0, width, 32):
                for line in range(4):
                    simd.prefetch(blocks, ahead + line * LANES)
                a = simd.dot_nibbles(a, simd.load(blocks, at), weights, column)
                b = simd.dot_nibbles(b, simd.load(blocks, at + LANES), weights, column + 8)
                c = simd.dot_nibbles(c, simd.load(blocks, at + 2 * LANES), weights, column + 16)
                d = simd.dot_nibbles(d, simd.load(blocks, at + 3 * LANES), weights, column + 24)
                at += 4 * LANES
                ahead += 4 * LANES
            simd.prefetch(blocks, ahead)
            factors = simd.load(blocks, at)
            scale = simd.reinterpret(factors << 16, np.float32) * (np.float32(-2) * step)
            bias = simd.reinterpret(factors & -0x10000, np.float32) + distance
            dot = simd.convert((a + b) + (c + d), np.float32) - _MIDDLE * weight_sum
            score = simd.maximum(dot * scale + bias, 0)
            simd.store(scores, done * LANES, simd.reinterpret(score, np.int32))
            done += 1
