"""Finders: indexes over many segments at once, which propose the rows that are worth scoring.

A finder depends only on data files, which never change, so it is a cache. The first covers most of
a column, the next most of what came later, and so on, until the rest is few enough to be scanned.
Each is built anew when a fifth of its rows would differ, so that growth costs little for each picture.
"""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from cbir.store.cache import Cache
from cbir.store.segments import Segments
from cbir.work import Progress, no_progress
from etree.arrayfile import Arrays, group_of, prefixed
from etree.jit import Array

MOST_ROWS = 1 << 20  # Bounds the memory of a build; postings number rows in 20 bits.
_MOST_CHANGE = 0.2
_LAYOUT = "2"  # A new version of the package leaves these caches alone, unless this changes.
_PAIRS_AT_ONCE = 1 << 21


class Finder(Protocol):
    """An index of one feature's codes."""

    n_proposed: ClassVar[int]  # The fewest rows that a search asks it for.
    most_scanned: ClassVar[int]  # So few rows need none.

    @classmethod
    def build(cls, blocks: Sequence[Any], n_jobs: int) -> Self:
        """Index the rows of some blocks, numbered through."""

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Restore a finder, raising ValueError if the arrays do not fit together."""

    def to_arrays(self) -> Arrays:
        """Flatten for a file."""

    def propose(self, asked: Any, count: int, allow: Array) -> Array:
        """Return `count` likely rows for each query. At least so many are allowed."""


class _Tier(NamedTuple):
    """A finder, and where the segments that it was built from lie now."""

    finder: Finder
    starts: Array  # Of each segment among the finder's rows, and then their total.
    firsts: Array  # Each segment's first row in the snapshot; -1 if it has gone.

    def _own(self, allow: Array) -> Array:
        """Turn a mask of the snapshot's rows into one of the finder's."""
        spans = zip(self.firsts.tolist(), np.diff(self.starts).tolist(), strict=True)
        return np.concatenate(
            [allow[first : first + size] if first >= 0 else np.zeros(size, bool) for first, size in spans]
        )

    def propose(self, asked: Any, count: int, allow: Array) -> Array | None:
        own = self._own(allow)
        if not (count := min(count, int(np.count_nonzero(own)))):
            return None
        found = self.finder.propose(asked, count, own)
        members = self.starts.searchsorted(found, side="right") - 1
        return np.asarray(found + (self.firsts - self.starts[:-1])[members])


class Finders:
    """The finders of one column of a snapshot. Without a cache there are none, and every row is scanned."""

    def __init__(self, name: str, kind: type[Finder], segments: Segments, cache: Cache | None) -> None:
        self._name, self._kind, self._segments, self._cache = name, kind, segments, cache
        self._opened: tuple[dict[str, _Tier], list[int]] | None = None

    def _size(self, numbers: Sequence[int]) -> int:
        return sum(self._segments[number].size for number in numbers)

    def _files(self, numbers: Sequence[int]) -> Array:
        names = (self._segments[number].code_file(self._name) for number in numbers)
        return np.array([int(name.removesuffix(".h5"), 16) for name in names], np.uint64)

    def _build(self, numbers: list[int], progress: Progress) -> Arrays:
        assert self._cache
        progress(stage := f"Growing the tree of {self._name}", 0, 1)
        sizes = np.array([self._segments[number].size for number in numbers])
        count = np.count_nonzero(np.cumsum(sizes) <= MOST_ROWS)
        blocks = [self._segments[number].block(self._name) for number in numbers[:count]]
        finder = self._kind.build(blocks, self._cache.n_jobs)
        progress(stage, 1, 1)
        members = {"files": self._files(numbers[:count]), "sizes": sizes[:count]}
        return members | prefixed("finder", finder.to_arrays())

    def _serves(self, numbers: list[int], arrays: Arrays) -> bool:
        sizes, wanted = arrays["sizes"], min(self._size(numbers), MOST_ROWS)
        covered = sizes[np.isin(arrays["files"], self._files(numbers))].sum()
        return bool((sizes.sum() - covered) + (wanted - covered) <= _MOST_CHANGE * wanted)

    def _open(self, progress: Progress) -> tuple[dict[str, _Tier], list[int]]:
        """Return the finders by their kind in the cache, and the segments that none covers."""
        left = [number for number, segment in enumerate(self._segments) if segment.has_codes(self._name)]
        tiers: dict[str, _Tier] = {}
        while self._cache and self._size(left) > self._kind.most_scanned:
            kind = f"finder.{self._name}.{len(tiers)}"
            make = functools.partial(self._build, left, progress)
            serves = functools.partial(self._serves, left)
            arrays = self._cache.get(kind, _LAYOUT, make, serves, kept=1)
            numbers = dict(zip(self._files(left).tolist(), left, strict=True))
            members = [numbers.pop(file, None) for file in arrays["files"].tolist()]
            firsts = [-1 if number is None else self._segments.span(number).start for number in members]
            with self._cache.interpreting():
                finder = self._kind.from_arrays(group_of("finder", arrays))
            tiers[kind] = _Tier(finder, np.cumsum([0, *arrays["sizes"]]), np.array(firsts))
            left = list(numbers.values())
        return tiers, left

    def prepare(self, progress: Progress) -> list[str]:
        """Build the finders that are missing or outgrown, and return their kinds in the cache."""
        self._opened = self._opened or self._open(progress)
        return list(self._opened[0])

    def _scan(self, asked: Any, n_queries: int, count: int, rows: Array, tfidf: bool) -> Array:
        """Score each of some rows, and return the best."""
        best, scores = np.empty((n_queries, 0), np.int64), np.empty((n_queries, 0), np.float32)
        step = _PAIRS_AT_ONCE // n_queries + 1
        for number, places, local in self._segments.split(rows):
            block = self._segments[number].block(self._name)
            for at in range(0, len(local), step):
                part = slice(at, at + step)
                askers = np.repeat(np.arange(n_queries), len(local[part]))
                pairs = np.tile(local[part], n_queries)
                scores = np.hstack([scores, block.scores(asked, askers, pairs, tfidf).reshape(n_queries, -1)])
                best = np.hstack([best, np.tile(rows[places[part]], (n_queries, 1))])
                if best.shape[1] > count:
                    kept = np.argpartition(-scores, count - 1, axis=1)[:, :count]
                    best, scores = np.take_along_axis(best, kept, 1), np.take_along_axis(scores, kept, 1)
        return best

    def propose(self, asked: Any, n_queries: int, count: int, allow: Array, tfidf: bool) -> Array:
        """Return for each query the best `count` allowed rows of each finder, and of the rest."""
        if tfidf or np.count_nonzero(allow) <= self._kind.most_scanned:
            return self._scan(asked, n_queries, count, np.flatnonzero(allow), tfidf)
        tiers, uncovered = self._opened = self._opened or self._open(no_progress)
        found = [tier.propose(asked, count, allow) for tier in tiers.values()]
        spans = map(self._segments.span, uncovered)
        rest = np.concatenate(
            [np.empty(0, np.int64), *(np.flatnonzero(allow[span]) + span.start for span in spans)]
        )
        scanned = self._scan(asked, n_queries, count, rest, False)
        return np.hstack([scanned, *(rows for rows in found if rows is not None)])
