"""A segment's visual words: at each leaf of the vocabulary, the keypoints that fell there.

Two keypoints of one word match to the degree that their signatures agree: with Hamming distance
h of 128 bits and u = 1 - h / 64, they score idf^2 * u^2 where u > 0. That is the selective match
kernel of Tolias, Avrithis and Jegou, except that keypoints are not summed per word, so each keeps
its place for geometric verification. A word that repeats in a picture is damped instead.
"""

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np

from cbir.features.keypoints import KEYPOINT, word_histogram
from etree import simd
from etree.arrayfile import Arrays, expect, expect_offsets
from etree.jit import Array, Float, inner, kernel
from etree.simd import LANES

MATCH = np.dtype([("slot", "i4"), ("distance", "i4"), ("query", "u2", (4,)), ("found", "u2", (4,))])

_AGREEMENT = (np.maximum(1 - np.arange(129) / 64, 0) ** 2).astype(np.float32)
_DAMPING = (1 / np.sqrt(np.maximum(np.arange(256), 1))).astype(np.float32)
_FARTHEST_MATCH = 44
_LINES_AHEAD = 8
_ROW_LIMIT = 1 << 16  # Kernels make room for any 16-bit row, so a damaged file is harmless.


class Lists(NamedTuple):
    """Postings by word, and within a word by row."""

    starts: Array  # (n_words + 1,) int64
    rows: Array  # uint16
    repeats: Array  # uint8: how often the word occurs in that row, up to 255
    signatures: Array  # (n_postings, 2) int64
    places: Array  # (n_postings, 4) uint16


@inner
def hamming(signature: Array, first: int, second: int) -> int:
    """Return the distance from a signature to one given as its two halves."""
    return int(simd.count_bits(signature[0] ^ first) + simd.count_bits(signature[1] ^ second))


@inner
def agreement(distance: int, repeats: int) -> Float:
    """Return the worth of a match with a keypoint whose word occurs so often in its picture."""
    return _AGREEMENT[np.uint64(distance)] * _DAMPING[repeats]


@inner
def _postings_of(lists: Lists, word: int) -> range:
    return range(np.uint64(lists.starts[word]), np.uint64(lists.starts[word + 1]))


@inner
def _prefetch_list(array: Array, start: int, per_line: int) -> None:
    """Lists are short, so the processor's own prefetching would start too late."""
    for line in range(_LINES_AHEAD):
        simd.prefetch(array, start + line * per_line)


@inner
def _lanes_between(rows: Array, at: int, low: int, high: int) -> int:
    """Mask which of the next 16 postings may have a row from `low` to `high`."""
    if at + LANES > len(rows):
        return (1 << len(rows) - at) - 1
    values = simd.convert(simd.load(rows, at), np.float32)
    return simd.at_most(values, high) & ~simd.at_most(values, low - 1)


@kernel
def _insert(lists: Lists, ends: Array, keypoints: Array, row: int, idf: Array, norms: Array) -> None:
    """Append one picture's keypoints, and work out its two norms."""
    for keypoint in keypoints:
        at = ends[keypoint.word]
        ends[keypoint.word] += 1
        lists.rows[at] = row
        for half in range(2):
            lists.signatures[at, half] = keypoint.signature[half]
        for column in range(4):
            lists.places[at, column] = keypoint.place[column]
    for keypoint in keypoints:
        end = start = ends[keypoint.word]
        while start > lists.starts[keypoint.word] and lists.rows[start - 1] == row:
            start -= 1
        for at in range(start, end):
            lists.repeats[at] = min(end - start, 255)
        norms[row, 0] += idf[keypoint.word] ** 2 / (end - start)
        norms[row, 1] += idf[keypoint.word]


@kernel
def _signature_scores(lists: Lists, keypoints: Array, weights: Array, scores: Array) -> None:
    for number, keypoint in enumerate(keypoints):
        upcoming = lists.starts[keypoints[min(number + 2, len(keypoints) - 1)].word]
        _prefetch_list(lists.signatures, 2 * upcoming, 8)
        _prefetch_list(lists.rows, upcoming, 32)
        _prefetch_list(lists.repeats, upcoming, 64)
        first, second, weight = keypoint.signature[0], keypoint.signature[1], weights[number]
        for at in _postings_of(lists, keypoint.word):
            distance = hamming(lists.signatures[at], first, second)
            scores[lists.rows[at]] += weight * agreement(distance, lists.repeats[at])


@kernel
def _overlap_scores(lists: Lists, histogram: Array, idf: Array, masses: Array, scores: Array) -> None:
    """Sum the smaller of two L1-normalised histograms, which is 1 less half their L1 distance."""
    for word in range(len(histogram)):
        if histogram[word] > 0:
            for at in _postings_of(lists, word):
                row = lists.rows[at]
                if row < len(masses):
                    scores[row] += min(histogram[word] / lists.repeats[at], idf[word] / masses[row])


@kernel
def _matches(lists: Lists, keypoints: Array, slots: Array, matches: Array) -> int:
    count = 0
    for number, keypoint in enumerate(keypoints):
        _prefetch_list(lists.rows, lists.starts[keypoints[min(number + 3, len(keypoints) - 1)].word], 32)
        for at in _postings_of(lists, keypoint.word):
            if slots[lists.rows[at]] >= 0 and count < len(matches):
                match = matches[count]
                match.slot = slots[lists.rows[at]]
                match.distance = hamming(lists.signatures[at], keypoint.signature[0], keypoint.signature[1])
                for column in range(4):
                    match.query[column] = keypoint.place[column]
                    match.found[column] = lists.places[at, column]
                count += match.distance <= _FARTHEST_MATCH
    return count


@kernel
def _count_rows(rows: Array, slots: Array, low: int, high: int, counts: Array) -> None:
    for first in range(0, len(rows), LANES):
        mask = _lanes_between(rows, first, low, high)
        while mask:
            slot = slots[rows[first + simd.lowest_bit(mask)]]
            mask &= mask - 1
            if slot >= 0:
                counts[slot] += 1


@kernel
def _collect(lists: Lists, slots: Array, low: int, high: int, ends: Array, keypoints: Array) -> None:
    word = 0
    for first in range(0, len(lists.rows), LANES):
        mask = _lanes_between(lists.rows, first, low, high)
        while mask:
            at = first + simd.lowest_bit(mask)
            mask &= mask - 1
            slot = slots[lists.rows[at]]
            if slot >= 0:
                while lists.starts[word + 1] <= at:
                    word += 1
                keypoint = keypoints[ends[slot]]
                ends[slot] += 1
                keypoint.word = word
                for half in range(2):
                    keypoint.signature[half] = lists.signatures[at, half]
                for column in range(4):
                    keypoint.place[column] = lists.places[at, column]


def _slots(rows: Array) -> Array:
    slots = np.full(_ROW_LIMIT, -1, np.int32)
    slots[rows] = np.arange(len(rows))
    return slots


def query_weights(keypoints: Array, idf: Array) -> tuple[Array, float]:
    """Return each keypoint's weight, and the query's norm."""
    words = keypoints["word"]
    damping = 1 / np.sqrt(np.bincount(words)[words])
    weights = (idf[words] ** 2 * damping).astype(np.float32)
    return weights, float((weights * damping)[keypoints["is_extra"] == 0].sum())


class Postings:
    """The keypoints of up to 65,536 pictures."""

    merges_alone: ClassVar[bool] = True  # A merge takes about a gigabyte.

    def __init__(self, lists: Lists, norms: Array, idf: Array) -> None:
        self._lists, self._norms, self._idf = lists, norms, idf

    @classmethod
    def build(cls, codes: Sequence[Array], model: Arrays) -> Self:
        """Invert one array of keypoints a row."""
        idf = model["idf"]
        counts = np.bincount(np.concatenate([code["word"] for code in codes]), minlength=len(idf))
        starts = np.concatenate([[0], np.cumsum(counts)])
        n = starts[-1]
        lists = Lists(
            starts, np.empty(n, "u2"), np.empty(n, "u1"), np.empty((n, 2), "i8"), np.empty((n, 4), "u2")
        )
        ends, norms = starts.copy(), np.zeros((len(codes), 2), np.float32)
        for row, keypoints in enumerate(codes):
            _insert(lists, ends, keypoints, row, idf, norms)
        return cls(lists, norms, idf)

    @classmethod
    def from_arrays(cls, arrays: Arrays, model: Arrays, n_rows: int) -> Self:
        """Restore postings, raising ValueError if the arrays do not fit together."""
        lists, n = Lists(*(arrays[name] for name in Lists._fields)), len(arrays["rows"])
        expect(lists.starts, np.int64, len(model["idf"]) + 1)
        expect_offsets(lists.starts, n)
        expect(lists.rows, np.uint16, n)
        expect(lists.repeats, np.uint8, n)
        expect(lists.signatures, np.int64, n, 2)
        expect(lists.places, np.uint16, n, 4)
        expect(arrays["norms"], np.float32, n_rows, 2)
        return cls(lists, arrays["norms"], model["idf"])

    def to_arrays(self) -> Arrays:
        """Flatten for a file."""
        return {**self._lists._asdict(), "norms": self._norms}

    @property
    def is_empty(self) -> Array:
        """A mask of the rows that have no keypoint."""
        return np.asarray(self._norms[:, 1] == 0)

    @property
    def width(self) -> int:
        """The number of words."""
        return len(self._idf)

    def codes(self, rows: Array) -> list[Array]:
        """Return the keypoints of these rows, in order of word."""
        slots, counts = _slots(rows), np.zeros(len(rows) + 1, np.int64)
        bounds = int(rows.min(initial=_ROW_LIMIT)), int(rows.max(initial=0))
        _count_rows(self._lists.rows, slots, *bounds, counts[1:])
        starts = np.cumsum(counts)
        keypoints = np.zeros(starts[-1], KEYPOINT)
        _collect(self._lists, slots, *bounds, starts.copy(), keypoints)
        return np.split(keypoints, starts[1:-1]) if len(rows) else []

    def _scores(self, keypoints: Array, tfidf: bool) -> Array:
        scores, n_rows = np.zeros(_ROW_LIMIT, np.float32), len(self._norms)
        if tfidf:
            _overlap_scores(
                self._lists, word_histogram(keypoints, self._idf), self._idf, self._norms[:, 1].copy(), scores
            )
            return scores[:n_rows]
        weights, own_norm = query_weights(keypoints, self._idf)
        _signature_scores(self._lists, keypoints, weights, scores)
        return np.asarray(
            scores[:n_rows] / np.maximum(np.sqrt(own_norm * self._norms[:, 0]), 1e-30), np.float32
        )

    def search(
        self, queries: Sequence[Array], count: int, allow: Array, exact: bool, tfidf: bool
    ) -> tuple[Array, Callable[[Array], Array]]:
        """Score every row; return the best that are allowed, and a function that looks scores up."""
        scores = np.stack([self._scores(keypoints, tfidf) for keypoints in queries])
        allowed = np.flatnonzero(allow)
        best = allowed[np.argpartition(-scores[:, allowed], count - 1, axis=1)[:, :count]]
        return best, lambda rows: np.take_along_axis(scores, rows, axis=1)

    def matches(self, keypoints: Array, rows: Array) -> Array:
        """Pair a query's keypoints with alike ones in these rows; `slot` counts along `rows`."""
        matches = np.empty((len(keypoints) + 64) * len(rows), MATCH)
        return matches[: _matches(self._lists, keypoints, _slots(rows), matches)]
