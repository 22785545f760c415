"""Finding the rows that share keypoints with a query, among up to a million.

Only each picture's strongest keypoints are listed, under their words. As in the Evolving Tree, a word
whose list grows past a threshold splits: its postings are clustered into cells by their signatures.
A query keypoint then votes in the few cells nearest to it, so its work hardly grows with the collection.
"""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np

from cbir.features.keypoints import WORD_LIMIT
from cbir.store.keypoints import Asked, KeypointBlock
from etree import simd
from etree.arrayfile import Arrays, expect, expect_offsets
from etree.distance import offer
from etree.jit import Array, inner, kernel
from etree.threads import over_slices

_ROW_BITS = 20  # A posting is a row in its low bits, and as much of a signature as fits above.
_ROW_MASK = (1 << _ROW_BITS) - 1
_LISTED = 200  # Keypoints of each picture. With 128, one more small crop in a hundred is lost.
_ROOM = 4_000_000  # Postings that a small collection may have, by listing more, which finds weaker matches.
_CELL = 96  # Postings on average, which balances finding a cell against reading it.
_TRAINING_SHARE, _ROUNDS = 4, 2  # Cells are learnt from every fourth posting.
_EFFORT = 0.25  # Of n cells, 1 + effort * sqrt(n) are read. Three times as many find no more.
_MOST_PROBES = 8
_FARTHEST = 15  # Of a posting's 44 bits. Unrelated keypoints of one word differ in about 20.
_VOTES = (np.maximum(1 - np.arange(65) / (_FARTHEST + 2), 0) ** 2).astype(np.float32)
_AHEAD = 6  # Cells.


class Lists(NamedTuple):
    """Postings by word, and within a word by cell."""

    first_cells: Array  # (WORD_LIMIT + 1,)
    centres: Array  # (n_cells, 2): signatures, without the bits that a row takes in a posting
    starts: Array  # (n_cells + 1,)
    postings: Array


@kernel
def _count_listed(keypoints: Array, starts: Array, n_listed: int) -> Array:
    counts = np.zeros(WORD_LIMIT, np.int64)
    for row in range(len(starts) - 1):
        for keypoint in keypoints[starts[row] : min(starts[row + 1], starts[row] + n_listed)]:
            counts[keypoint.word] += 1
    return counts


@kernel
def _list(
    keypoints: Array, starts: Array, n_listed: int, first_row: int, ends: Array, postings: Array, rests: Array
) -> None:
    """Append postings under their words, and keep the second halves of their signatures beside them."""
    for row in range(len(starts) - 1):
        for keypoint in keypoints[starts[row] : min(starts[row + 1], starts[row] + n_listed)]:
            at = ends[keypoint.word]
            ends[keypoint.word] += 1
            postings[at] = keypoint.signature[0] & ~_ROW_MASK | first_row + row
            rests[at] = keypoint.signature[1]


@inner
def _rank_of(centres: Array, cell: int, first: int, second: int) -> int:
    """Return a number that orders cells by their distance, and has the cell in its low half."""
    centre = centres[np.uint64(cell)]
    distance = simd.count_bits(centre[0] ^ first & ~_ROW_MASK) + simd.count_bits(centre[1] ^ second)
    return int(distance << 32 | cell)


@inner
def _nearest_cell(centres: Array, first: int, second: int) -> int:
    best = 1 << 62
    for cell in range(len(centres)):
        best = min(best, _rank_of(centres, cell, first, second))
    return best & 0xFFFFFFFF


@inner
def _recentre(centres: Array, postings: Array, rests: Array, balances: Array) -> None:
    """One round of k-means for bits: each becomes what most of its cell has."""
    balances[:] = 0
    for at in range(0, len(postings), _TRAINING_SHARE):
        first, second = postings[at], rests[at]
        balance = balances[_nearest_cell(centres, first, second)]
        for bit in range(64):
            balance[0, bit] += (first >> bit & 1) * 2 - 1
            balance[1, bit] += (second >> bit & 1) * 2 - 1
    for cell in range(len(centres)):
        for half in range(2):
            for bit in range(0 if half else _ROW_BITS, 64):
                if balances[cell, half, bit] * (1 - 2 * (centres[cell, half] >> bit & 1)) > 0:
                    centres[cell, half] ^= 1 << bit


@kernel
def _split(postings: Array, rests: Array, centres: Array, sizes: Array) -> None:
    """Cluster one word's postings, and order them by cell."""
    for cell in range(len(centres)):
        seed = cell * len(postings) // len(centres)
        centres[cell, 0], centres[cell, 1] = postings[seed] & ~_ROW_MASK, rests[seed]
    balances = np.empty((len(centres), 2, 64), np.int32)
    for _ in range(_ROUNDS):
        _recentre(centres, postings, rests, balances)
    cells = np.empty(len(postings), np.int64)
    for at in range(len(postings)):
        cells[at] = _nearest_cell(centres, postings[at], rests[at])
        sizes[cells[at]] += 1
    ends, unordered = np.cumsum(sizes) - sizes, postings.copy()
    for at in range(len(cells)):
        postings[ends[cells[at]]] = unordered[at]
        ends[cells[at]] += 1


@inner
def _route(lists: Lists, keypoint: Array, ranks: Array) -> int:
    """Put a keypoint's nearest cells into `ranks`, and return how many."""
    start, end = lists.first_cells[keypoint["word"]], lists.first_cells[keypoint["word"] + 1]
    count = min(int(_EFFORT * np.sqrt(end - start)) + 1, int(end - start), _MOST_PROBES)
    first, second = keypoint["signature"][0], keypoint["signature"][1]
    for at in range(count):
        ranks[at] = 1 << 62
    for cell in range(start, end):
        rank, at = _rank_of(lists.centres, cell, first, second), count - 1
        if rank < ranks[at]:
            while at and rank < ranks[at - 1]:
                ranks[at] = ranks[at - 1]
                at -= 1
            ranks[at] = rank
    return count


@inner
def _prefetch(array: Array, start: int, end: int) -> None:
    for at in range(start, min(end, start + 128), 8):
        simd.prefetch(array, at)


@inner
def _vote(
    lists: Lists, keypoints: Array, weights: Array, probes: Array, close: Array, votes: Array, voted: Array
) -> int:
    """Add to the rows' votes, list those that have any, and return how many."""
    n_probes, n_voted, n_close, ranks = 0, 0, np.uint64(0), close[:_MOST_PROBES]
    for number, keypoint in enumerate(keypoints):
        upcoming = np.int64(keypoints[min(number + 3, len(keypoints) - 1)].word)
        _prefetch(lists.centres, 2 * lists.first_cells[upcoming], 2 * lists.first_cells[upcoming + 1])
        for rank in ranks[: _route(lists, keypoint, ranks)]:
            probes[n_probes, 0], probes[n_probes, 1] = number, rank & 0xFFFFFFFF
            simd.prefetch(lists.starts, rank & 0xFFFFFFFF)
            n_probes += 1
    for probe in range(n_probes):
        upcoming = probes[min(probe + _AHEAD, n_probes - 1), 1]
        _prefetch(lists.postings, lists.starts[upcoming], lists.starts[upcoming + 1])
        number, cell = probes[probe, 0], probes[probe, 1]
        signature = keypoints[number].signature[0]
        for posting in lists.postings[lists.starts[cell] : lists.starts[cell + 1]][
            : len(close) - int(n_close) - 1
        ]:
            close[n_close] = posting
            n_close += np.uint64(simd.count_bits((posting ^ signature) & ~_ROW_MASK) <= _FARTHEST)
        if probe + 1 == n_probes or probes[probe + 1, 0] != number:
            # A keypoint that matches many rows, such as a plain corner, says little of each.
            weight = weights[number] / np.sqrt(np.float32(n_close + 1))
            for posting in close[: int(n_close)]:
                row = np.uint64(posting & len(votes) - 1)
                voted[n_voted] = row
                n_voted += votes[row] == 0 and n_voted + 1 < len(voted)
                votes[row] += weight * _VOTES[simd.count_bits((posting ^ signature) & ~_ROW_MASK)]
            n_close = np.uint64(0)
    return n_voted


@kernel
def _propose(lists: Lists, asked: Asked, allow: Array, room: int, best: Array) -> None:
    votes, voted = np.zeros(room, np.float32), np.empty(room + 1, np.int64)
    close, tallies = np.empty(1 << 14, np.int64), np.empty(best.shape[1], np.float32)
    for query in range(len(best)):
        start, end = asked.starts[query], asked.starts[query + 1]
        probes = np.empty(((end - start) * _MOST_PROBES, 2), np.int64)
        n_voted = _vote(
            lists, asked.keypoints[start:end], asked.weights[start:end], probes, close, votes, voted
        )
        tallies[:] = np.inf
        for row in voted[:n_voted]:
            if -votes[row] < tallies[0] and row < len(allow) and allow[row]:
                offer(tallies, best[query], -votes[row], row)
        spare = 0  # Rows without a vote make up the number.
        for at in range(len(tallies)):
            while tallies[at] == np.inf and spare < len(allow):
                if allow[spare] and not votes[spare]:
                    tallies[at], best[query, at] = 0, spare
                spare += 1
        for row in voted[:n_voted]:
            votes[row] = 0


class Postings:
    """The finder of a column of keypoints."""

    n_proposed: ClassVar[int] = 32  # What keypoints find at all is nearly always among their first few.
    most_scanned: ClassVar[int] = 1024  # Scoring so many in full takes about as long as a search.

    def __init__(self, lists: Lists) -> None:
        self._lists = lists

    @classmethod
    def build(cls, blocks: Sequence[KeypointBlock], n_jobs: int) -> Self:
        """List the rows of some blocks, numbered through."""
        n_listed = max(_LISTED, _ROOM // sum(map(len, blocks)))
        counts = np.stack([_count_listed(block.keypoints, block.starts, n_listed) for block in blocks])
        totals, first_rows = counts.sum(axis=0), np.cumsum([0, *map(len, blocks)])
        edges, first_cells = (np.concatenate([[0], np.cumsum(n)]) for n in (totals, -(-totals // _CELL)))
        ends = edges[:-1] + np.cumsum(counts, axis=0) - counts
        postings, rests = np.empty(edges[-1], np.int64), np.empty(edges[-1], np.int64)
        centres, sizes = np.zeros((first_cells[-1], 2), np.int64), np.zeros(first_cells[-1] + 1, np.int64)
        words = np.flatnonzero(totals)

        def list_blocks(some: slice) -> None:
            for block, first_row, own_ends in zip(blocks[some], first_rows[some], ends[some], strict=True):
                _list(block.keypoints, block.starts, n_listed, first_row, own_ends, postings, rests)

        def split_words(some: slice) -> None:
            for word in words[some].tolist():
                own, cells = slice(*edges[word : word + 2]), slice(*first_cells[word : word + 2])
                _split(postings[own], rests[own], centres[cells], sizes[1:][cells])

        over_slices(list_blocks, len(blocks), n_jobs, 1)
        over_slices(split_words, len(words), n_jobs, 256)
        return cls(Lists(first_cells, centres, np.cumsum(sizes), postings))

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Restore postings, raising ValueError if the arrays do not fit together."""
        lists = Lists(*(arrays[name] for name in Lists._fields))
        expect(lists.first_cells, np.int64, WORD_LIMIT + 1)
        expect_offsets(lists.first_cells, len(lists.centres))
        expect(lists.centres, np.int64, len(lists.centres), 2)
        expect(lists.starts, np.int64, len(lists.centres) + 1)
        expect(lists.postings, np.int64, len(lists.postings))
        return cls(lists)

    def to_arrays(self) -> Arrays:
        """Flatten for a file."""
        return self._lists._asdict()

    def propose(self, asked: Asked, count: int, allow: Array) -> Array:
        """Return for each query the `count` allowed rows with most votes."""
        best = np.zeros((len(asked.starts) - 1, count), np.int64)
        _propose(self._lists, asked, allow, 1 << (len(allow) - 1).bit_length(), best)
        return best
