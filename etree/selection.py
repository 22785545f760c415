"""Choosing the lowest scores without a heap or a sort.

Scores are the bits of non-negative float32 values, which order like the values themselves.
"""

import numpy as np

from etree import simd
from etree.jit import Array, inner
from etree.simd import LANES

INFINITE = 0x7F800000
STRIDE = 4 * LANES  # Arrays of scores need this much room past their end.


@inner
def pad(scores: Array, count: int) -> None:
    """Follow the scores with infinities."""
    for at in range(count, count + STRIDE, LANES):
        simd.store(scores, at, simd.full(INFINITE, np.int32))


@inner
def threshold(scores: Array, count: int, wanted: int) -> tuple[int, int]:
    """Return the lowest of the padded scores, and a limit that admits `wanted` or up to an eighth more."""
    least, most = simd.full(INFINITE, np.int32), simd.full(0, np.int32)
    for at in range(0, count, LANES):
        values = simd.load(scores, at)
        least = simd.minimum(least, values)
        # Adding one to its exponent turns infinity negative, and keeps the rest in order.
        most = simd.maximum(most, values + 0x800000)
    lowest = low = simd.smallest(least)
    high = simd.largest(most) - 0x800000
    while low < high:
        middle = (low + high) >> 1
        admitted = 0
        for at in range(0, count, LANES):
            admitted += simd.count_bits(simd.at_most(simd.load(scores, at), middle))
        if wanted <= admitted <= wanted + (wanted >> 3):
            return int(lowest), int(middle)
        low, high = (middle + 1, high) if admitted < wanted else (low, middle)
    return int(lowest), int(high)


@inner
def rough_threshold(scores: Array, count: int, wanted: int, minima: Array) -> tuple[int, int]:
    """Return the lowest score and a limit that admits at least `wanted`, in one pass over them.

    The scores are dealt into a few times `wanted` buckets, and only the buckets' minima are
    bisected. The lowest scores seldom share a bucket, so few extra pass.
    """
    n_buckets = -(-4 * wanted // LANES) * LANES
    if count < 2 * n_buckets:
        return threshold(scores, count, wanted)
    for bucket in range(0, n_buckets, LANES):
        least = simd.load(scores, bucket)
        at = bucket + n_buckets
        while at < count:
            least = simd.minimum(least, simd.load(scores, at))
            at += n_buckets
        simd.store(minima, bucket, least)
    return threshold(minima, n_buckets, wanted)


@inner
def gather(scores: Array, count: int, limit: int, positions: Array) -> int:
    """List where the padded scores are within the limit; return how many are."""
    found = 0
    for at in range(0, count, STRIDE):
        mask = 0
        for part in range(0, STRIDE, LANES):
            mask |= simd.at_most(simd.load(scores, at + part), limit) << part
        end = found + simd.count_bits(mask)
        while True:  # Writing four at a time, even past the end, avoids most branch misses.
            for _ in range(4):
                positions[found] = at + simd.lowest_bit(mask)
                mask &= mask - 1
                found += 1
            if not mask:
                break
        found = end
    return found
