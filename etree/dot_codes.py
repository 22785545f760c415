"""Four-bit codes, multiplied by q - c rounded to eight bits.

They stay precise however small a group is beside the whole. Each lane of a line packs eight
coordinates of one member, whose code is the nibble less 7.5.
"""

import numpy as np

from etree import simd
from etree.jit import Array, Float, inner, kernel
from etree.packed import dot_nibbles
from etree.simd import LANES
from etree.table import Errand, Query, Table, centre_distance, estimates, list_blocks, set_factors

_MIDDLE = np.float32(7.5)
_STEP = 0.335  # Of the standard deviation: the best 16 even levels for a Gaussian.


@kernel
def encode(table: Table, slots: Array, residuals: Array, centres: Array, biases: Array) -> None:
    """Write the residuals' codes into these slots."""
    width = residuals.shape[1]
    levels = np.empty(width, np.uint8)
    packed = levels.view(np.int32)
    for entry, slot in enumerate(slots):
        energy = agreement = np.float32(0)
        for column in range(width):
            energy += residuals[entry, column] ** 2
        per_step = np.float32(1 / (_STEP * np.sqrt(energy / width) + 1e-30))
        for column in range(width):
            residual = residuals[entry, column]
            level = np.floor(min(max(residual * per_step + np.float32(8), np.float32(0)), np.float32(15)))
            levels[column] = np.int32(level)
            agreement += residual * (level - _MIDDLE)
        for word in range(width // 8):
            table.blocks[slot // LANES, word, slot % LANES] = packed[2 * word] | packed[2 * word + 1] << 4
        set_factors(table, slot, energy / agreement if agreement > 0 else 0.0, biases[entry])


@inner
def _aim(centres: Array, group: int, points: Array, point: int, weights: Array) -> tuple[Float, Float]:
    """Round q - c into `weights`; return the rounding step and the weights' sum."""
    width = centres.shape[1]
    high = low = simd.full(0, np.float32)
    for at in range(0, width, LANES):
        gap = simd.load(points, point * width + at) - simd.load(centres, group * width + at)
        high, low = simd.maximum(high, gap), simd.minimum(low, gap)
    step = simd.largest(simd.maximum(high, low * -1)) * np.float32(1 / 127) + np.float32(1e-30)
    per_step = np.float32(1) / step
    weight_sum = simd.full(0, np.int32)
    for at in range(0, width, LANES):
        gap = simd.load(points, point * width + at) - simd.load(centres, group * width + at)
        rounded = simd.reinterpret(gap * per_step + simd.ROUNDER, np.int32)
        simd.store(weights, at, simd.convert(rounded, np.int8))
        weight_sum = weight_sum + rounded
    # Whole panels hold a multiple of 32 rounders, whose low 16 bits are all zero.
    return step, np.float32(np.int16(simd.total(weight_sum)))


@inner
def prepare(table: Table, points: Array, point: int, weights: Array) -> Float:
    """Do nothing: these codes round the query anew for each group."""
    return np.float32(0)


@inner
def scan(table: Table, groups: Array, query: Query, errand: Errand, visited: Array, scores: Array) -> None:
    """Estimate the squared distance from a query to every member of the groups.

    The numbers of the blocks read are left in `visited`, and the estimates,
    16 to a block and infinite in empty lanes, in `scores` as the bits of float32 values.
    """
    points, point, weights, _, ceiling = query
    width, blocks = points.shape[1], table.blocks
    block_size = blocks.shape[1] * LANES
    n_visited, lead = list_blocks(table, groups, visited)
    done = 0
    for turn, group in enumerate(groups):
        upcoming = groups[min(turn + 2, len(groups) - 1)]
        for at in range(0, width, LANES):
            simd.prefetch(table.centres, upcoming * width + at)
        distance = centre_distance(table, group, points, point, ceiling)
        step, weight_sum = _aim(table.centres, group, points, point, weights)
        for block in range(table.starts[group], table.starts[group + 1]):
            at = block * block_size
            ahead = visited[min(done + lead, n_visited - 1)] * block_size
            a = b = c = d = simd.full(0, np.int32)
            for column in range(0, width, 32):
                for line in range(4):
                    simd.prefetch(blocks, ahead + line * LANES)
                a = dot_nibbles(a, simd.load(blocks, at), weights, column)
                b = dot_nibbles(b, simd.load(blocks, at + LANES), weights, column + 8)
                c = dot_nibbles(c, simd.load(blocks, at + 2 * LANES), weights, column + 16)
                d = dot_nibbles(d, simd.load(blocks, at + 3 * LANES), weights, column + 24)
                at += 4 * LANES
                ahead += 4 * LANES
            simd.prefetch(blocks, ahead)
            dots = simd.convert((a + b) + (c + d), np.float32) - _MIDDLE * weight_sum
            simd.store(scores, done * LANES, estimates(blocks, at, dots, step, distance))
            done += 1
