"""A segment's keypoints, picture by picture, and how well they agree with a query's.

Two keypoints of one word match to the degree that their signatures agree: with Hamming distance
h of 128 bits and u = 1 - h / 64, they score idf^2 * u^2 where u > 0. That is the selective match
kernel of Tolias, Avrithis and Jegou, except that keypoints are not summed per word, so each keeps
its place for geometric verification. A word that repeats in a picture is damped instead.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from cbir.features.keypoints import ANGLE, KEYPOINT, SHRINK, WORD_LIMIT, X, Y, end_to_end, word_histogram
from cbir.store import format1
from etree import simd
from etree.arrayfile import Arrays, expect, expect_offsets
from etree.jit import Array, inner, kernel

MATCH = np.dtype([("pair", "i4"), ("distance", "i4"), ("query", "u2", (4,)), ("found", "u2", (4,))])
FARTHEST_MATCH = 44

_AGREEMENT = (np.maximum(1 - np.arange(129) / 64, 0) ** 2).astype(np.float32)
_DAMPING = (1 / np.sqrt(np.maximum(np.arange(1024), 1))).astype(np.float32)
_AHEAD = 96  # Keypoints. The processor's own prefetching stops at each page.


class Asked(NamedTuple):
    """The keypoints of some queries, end to end."""

    keypoints: Array
    starts: Array
    weights: Array  # Of each keypoint, over its query's norm.

    @classmethod
    def of(cls, queries: Sequence[Array], n_own: Sequence[int], idf: Array) -> "Asked":
        """Weigh queries. After the first `n_own` keypoints of each come repeats under other words."""
        keypoints, starts = end_to_end(queries)
        return cls(keypoints, starts, _weights(keypoints, starts, np.array(n_own, np.int64), _padded(idf)))


def _padded(idf: Array) -> Array:
    """Kernels make room for any 16-bit word, so a damaged file is harmless."""
    padded = np.zeros(WORD_LIMIT, np.float32)
    padded[: len(idf)] = idf
    return padded


@inner
def hamming(first: Array, second: Array) -> int:
    """Return the distance between two signatures."""
    return int(simd.count_bits(first[0] ^ second[0]) + simd.count_bits(first[1] ^ second[1]))


@inner
def _count_words(keypoints: Array, repeats: Array, step: int) -> None:
    for keypoint in keypoints:
        repeats[keypoint.word] += step


@kernel
def _weights(keypoints: Array, starts: Array, n_own: Array, idf: Array) -> Array:
    weights, repeats = np.empty(len(keypoints), np.float32), np.zeros(WORD_LIMIT, np.uint16)
    for query in range(len(n_own)):
        start, end, norm = starts[query], starts[query + 1], 1e-30
        _count_words(keypoints[start:end], repeats, 1)
        for at in range(start, end):
            word = keypoints[at].word
            weights[at] = idf[word] ** 2 / np.sqrt(np.float32(repeats[word]))
            norm += idf[word] ** 2 / repeats[word] if at < start + n_own[query] else 0
        _count_words(keypoints[start:end], repeats, -1)
        for at in range(start, end):
            weights[at] /= np.sqrt(norm)
    return weights


@kernel
def _norms(keypoints: Array, starts: Array, idf: Array) -> Array:
    """Return two numbers a row: the sum of idf^2 over its words, and of idf over its keypoints."""
    norms, last_row = np.zeros((len(starts) - 1, 2), np.float32), np.full(WORD_LIMIT, -1, np.int32)
    for row in range(len(norms)):
        for keypoint in keypoints[starts[row] : starts[row + 1]]:
            norms[row, 0] += idf[keypoint.word] ** 2 * (last_row[keypoint.word] != row)
            norms[row, 1] += idf[keypoint.word]
            last_row[keypoint.word] = row
    return norms


@inner
def _turn_to(asked: Asked, askers: Array, pair: int, heads: Array, links: Array) -> None:
    """Chain the keypoints of a pair's query by word, unless the last pair had it too. 0 ends a chain."""
    if pair and askers[pair] == askers[pair - 1]:
        return
    if pair:
        for keypoint in asked.keypoints[asked.starts[askers[pair - 1]] : asked.starts[askers[pair - 1] + 1]]:
            heads[keypoint.word] = 0
    for number, keypoint in enumerate(
        asked.keypoints[asked.starts[askers[pair]] : asked.starts[askers[pair] + 1]]
    ):
        links[number + 1], heads[keypoint.word] = heads[keypoint.word], number + 1


@inner
def _shared(keypoints: Array, heads: Array, shared: Array) -> int:
    """List the keypoints whose words the query has, without a branch that would be mispredicted."""
    count = np.uint64(0)
    for at in range(np.uint64(min(len(keypoints), len(shared)))):
        simd.prefetch(keypoints, at + np.uint64(_AHEAD))
        shared[count] = at
        count += np.uint64(heads[keypoints[at].word] != 0)
    return int(count)


@kernel
def _scores(keypoints: Array, starts: Array, norms: Array, asked: Asked, askers: Array, rows: Array) -> Array:
    heads, repeats = np.zeros(WORD_LIMIT, np.uint16), np.zeros(WORD_LIMIT, np.uint16)
    links, shared = np.empty(WORD_LIMIT, np.uint16), np.empty(WORD_LIMIT - 1, np.uint16)
    scores = np.empty(len(rows), np.float32)
    for pair, row in enumerate(rows):
        _turn_to(asked, askers, pair, heads, links)
        scores[pair] = _score(
            keypoints[starts[row] : starts[row + 1]], asked, askers[pair], heads, links, shared, repeats
        ) / max(np.sqrt(norms[row, 0]), np.float32(1e-30))
    return scores


@inner
def _score(
    own: Array, asked: Asked, asker: int, heads: Array, links: Array, shared: Array, repeats: Array
) -> float:
    count, before, total = _shared(own, heads, shared), asked.starts[asker] - 1, np.float32(0)
    for at in shared[:count]:
        repeats[own[at].word] += 1
    for at in shared[:count]:
        keypoint, worth = own[at], np.float32(0)
        link = heads[keypoint.word]
        while link:
            other = np.uint64(before + link)
            distance = hamming(keypoint.signature, asked.keypoints[other].signature)
            worth += asked.weights[other] * _AGREEMENT[np.uint64(distance)]
            link = links[link]
        total += worth * _DAMPING[np.uint64(min(repeats[keypoint.word], len(_DAMPING) - 1))]
    for at in shared[:count]:
        repeats[own[at].word] = 0
    return float(total)


@kernel
def _overlaps(
    keypoints: Array, starts: Array, norms: Array, histogram: Array, idf: Array, rows: Array
) -> Array:
    """Sum the smaller of two L1-normalised histograms, which is 1 less half their L1 distance."""
    scores, repeats = np.zeros(len(rows), np.float32), np.zeros(WORD_LIMIT, np.uint16)
    for pair, row in enumerate(rows):
        own = keypoints[starts[row] : starts[row + 1]]
        _count_words(own, repeats, 1)
        for keypoint in own:
            word = keypoint.word
            scores[pair] += min(histogram[word], repeats[word] * idf[word] / norms[row, 1])
            repeats[word] = 0
    return scores


@inner
def _copy_place(keypoint: Array, place: Array) -> None:
    place[X], place[Y], place[SHRINK], place[ANGLE] = (
        keypoint["x"],
        keypoint["y"],
        keypoint["shrink"],
        keypoint["angle"],
    )


@kernel
def _matches(
    keypoints: Array, starts: Array, asked: Asked, askers: Array, rows: Array, matches: Array
) -> int:
    heads, links = np.zeros(WORD_LIMIT, np.uint16), np.empty(WORD_LIMIT, np.uint16)
    shared, count, room = np.empty(WORD_LIMIT - 1, np.uint16), 0, len(matches) // len(rows)
    for pair, row in enumerate(rows):
        _turn_to(asked, askers, pair, heads, links)
        own, before, end = (
            keypoints[starts[row] : starts[row + 1]],
            asked.starts[askers[pair]] - 1,
            count + room,
        )
        for at in shared[: _shared(own, heads, shared)]:
            link = heads[own[at].word]
            while link and count < end:
                other = asked.keypoints[before + link]
                distance = hamming(own[at].signature, other.signature)
                if distance <= FARTHEST_MATCH:
                    matches[count].pair, matches[count].distance = pair, distance
                    _copy_place(other, matches[count].query)
                    _copy_place(own[at], matches[count].found)
                    count += 1
                link = links[link]
    return count


class KeypointBlock:
    """The keypoints of some rows, end to end."""

    def __init__(self, keypoints: Array, starts: Array, norms: Array, idf: Array) -> None:
        self.keypoints, self.starts, self._norms, self._idf = keypoints, starts, norms, idf

    @classmethod
    def build(cls, codes: Sequence[Array], model: Arrays) -> Self:
        """Join one array of keypoints a row."""
        keypoints, starts = end_to_end(codes)
        return cls(keypoints, starts, _norms(keypoints, starts, _padded(model["idf"])), model["idf"])

    @classmethod
    def from_arrays(cls, arrays: Arrays, model: Arrays, n_rows: int) -> Self:
        """Restore a block, raising ValueError if the arrays do not fit together."""
        if "keypoints" not in arrays:
            arrays = format1.migrate_postings(arrays, n_rows)
        octets, starts = arrays["keypoints"], arrays["starts"]
        expect(octets, np.uint8, len(octets), KEYPOINT.itemsize)
        expect(starts, np.int64, n_rows + 1)
        expect_offsets(starts, len(octets))
        expect(arrays["norms"], np.float32, n_rows, 2)
        return cls(octets.reshape(-1).view(KEYPOINT), starts, arrays["norms"], model["idf"])

    def to_arrays(self) -> Arrays:
        """Flatten for a file."""
        octets = self.keypoints.view(np.uint8).reshape(-1, KEYPOINT.itemsize)
        return {"starts": self.starts, "norms": self._norms, "keypoints": octets}

    def __len__(self) -> int:
        return len(self._norms)

    @property
    def width(self) -> int:
        """The number of words."""
        return len(self._idf)

    def codes(self, rows: Array) -> list[Array]:
        """Return the keypoints of these rows."""
        spans = zip(self.starts[rows].tolist(), self.starts[rows + 1].tolist(), strict=True)
        return [self.keypoints[start:end] for start, end in spans]

    def scores(self, asked: Asked, askers: Array, rows: Array, tfidf: bool = False) -> Array:
        """Return the similarity of each pair of a query and a row."""
        if not tfidf:
            return _scores(self.keypoints, self.starts, self._norms, asked, askers, rows)
        scores, idf = np.empty(len(rows), np.float32), _padded(self._idf)
        for asker in np.unique(askers):
            histogram = word_histogram(asked.keypoints[asked.starts[asker] : asked.starts[asker + 1]], idf)
            own = askers == asker
            scores[own] = _overlaps(self.keypoints, self.starts, self._norms, histogram, idf, rows[own])
        return scores

    def matches(self, asked: Asked, askers: Array, rows: Array) -> Array:
        """Match the keypoints of each pair of a query and a row, pair after pair."""
        matches = np.empty((np.diff(asked.starts).max() + 64) * len(rows), MATCH)
        return matches[: _matches(self.keypoints, self.starts, asked, askers, rows, matches)]
