"""Choosing keepers among copies. Each spare is compared with its own keeper, never through another."""

import functools
import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from cbir.duplicates.ancestry import Verdict, compare
from cbir.duplicates.contents import Contents, identity
from cbir.duplicates.neighbours import Neighbours
from cbir.duplicates.results import Duplicates, Member
from cbir.errors import CbirError
from cbir.images.original import Original
from cbir.store.files import File
from cbir.work import Progress, in_batches

_OPEN_FILES = 2  # A keeper and one other, for each thread; a camera's photo takes 80 MB.
_BATCH = 8


class Judgement(NamedTuple):
    """The better of two copies, and why."""

    winner: int
    reason: str
    note: str  # About the other.
    is_spare: bool = True  # Unless the other holds something besides the picture.


def open_original(file: File) -> Original | None:
    """Read a file whole. What cannot be read now cannot be called a copy."""
    try:
        return Original(file.path, file.fingerprint.content)
    except (OSError, CbirError):
        return None


def verdict_on(first: Original | None, second: Original | None) -> Verdict:
    """Compare two files, either of which may turn out to be unreadable."""
    try:
        return compare(first, second) if first and second else Verdict.NEITHER
    except CbirError:
        return Verdict.NEITHER


def _on_quality(keeper: Original, other: Original) -> tuple[str, str]:
    if keeper.area > other.area:
        return "it has the most detail", "a smaller copy"
    if keeper.area < other.area:
        return "the larger file was enlarged from it", "an enlarged copy"
    if keeper.encoding.coarseness < other.encoding.coarseness:
        return "it is the least compressed", "a more compressed copy"
    return "the other was saved from it", "saved again"


class _Judge:
    """Compares contents, and remembers what it found."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self.judgements: dict[frozenset[int], Judgement | None] = {}

    def _among_equals(self, originals: dict[int, Original]) -> tuple[int, str]:
        def merit(row: int) -> tuple[bool, int]:
            return originals[row].holds_more is not None, originals[row].n_metadata

        standings = {row: self._contents.standing(self._contents.best(row)) for row in originals}
        best, other = sorted(sorted(originals, key=standings.__getitem__), key=merit, reverse=True)
        if merit(best) != merit(other):
            return best, "it has the most metadata"
        return best, standings[best].advantage(standings[other])

    def judge(
        self, first: int, second: int, original_of: Callable[[int], Original | None]
    ) -> Judgement | None:
        """Return the better of two contents, or None if they are not copies."""
        if (pair := frozenset((first, second))) not in self.judgements:
            self.judgements[pair] = self._compared(first, second, original_of)
        return self.judgements[pair]

    def _compared(
        self, first: int, second: int, original_of: Callable[[int], Original | None]
    ) -> Judgement | None:
        files = self._contents.best(first), self._contents.best(second)
        one, other = original_of(first), original_of(second)
        if not one or not other or (verdict := verdict_on(one, other)) is Verdict.NEITHER:
            return None
        originals = {first: one, second: other}
        is_another_shot = files[0].taken and files[1].taken and files[0].taken != files[1].taken
        if is_another_shot and files[0].fingerprint.pixels != files[1].fingerprint.pixels:
            return None  # A scene in which nothing has moved.
        if verdict is Verdict.EITHER:
            (winner, reason), note = self._among_equals(originals), "the same pixels"
        else:
            winner = first if verdict is Verdict.FIRST else second
            reason, note = _on_quality(originals[winner], originals[first + second - winner])
        if extra := originals[first + second - winner].holds_more:
            return Judgement(winner, reason, f"{note}, but it also holds {extra}", is_spare=False)
        return Judgement(winner, reason, note)


class Copies:
    """The keepers among some contents, each with the contents that it makes spare."""

    def __init__(self, contents: Contents, n_jobs: int, progress: Progress) -> None:
        self._contents, self._n_jobs, self._progress = contents, n_jobs, progress
        self._judge = _Judge(contents)
        self._neighbours: dict[int, dict[int, None]] = defaultdict(dict)
        self.spares: dict[int, list[int]] = {}  # By keeper.
        self._find()

    def _find(self) -> None:
        """Among many copies, each finds only a few. So new keepers ask again, among what is not spare."""
        rows, column = self._contents.stills(), self._contents.snapshot.thumbnails
        thumbnails = dict(zip(rows.tolist(), column.codes(rows), strict=True))
        search = Neighbours(thumbnails, self._contents.best, column, self._n_jobs, self._progress)
        asking = self.unspared = rows
        while self._connect(search.pairs(asking, self.unspared)):
            before, self.spares = self.spares, {}
            for found in in_batches(
                self._settle, self._components(), self._n_jobs, self._progress, "Comparing copies", _BATCH
            ):
                self.spares |= found
            self.unspared = np.setdiff1d(rows, [row for spares in self.spares.values() for row in spares])
            asking = np.array(
                [row for row, spares in self.spares.items() if spares != before.get(row)], np.int64
            )

    def _connect(self, pairs: Iterable[tuple[int, int]]) -> bool:
        """Add pairs to compare, and say whether any is new."""
        new = [(first, second) for first, second in pairs if second not in self._neighbours[first]]
        for first, second in new:
            self._neighbours[first][second] = self._neighbours[second][first] = None
        return bool(new)

    def _components(self) -> list[set[int]]:
        sets = DisjointSet(self._neighbours)
        for row, others in self._neighbours.items():
            for other in others:
                sets.merge(row, other)
        return list(sets.subsets())

    def _settle(self, components: Sequence[set[int]]) -> list[dict[int, list[int]]]:
        return list(map(self._keepers_in, components))

    def _keepers_in(self, component: set[int]) -> dict[int, list[int]]:
        """Take the likeliest keeper, replace it for as long as a copy beats it, and go on with the rest."""
        original_of = functools.lru_cache(_OPEN_FILES)(lambda row: open_original(self._contents.best(row)))

        def promise(row: int) -> tuple[int, int, int]:
            file = self._contents.best(row)
            return -math.prod(file.size), -file.stamp.size, file.stamp.modified

        free, waiting, found = set(component), deque(sorted(component, key=promise)), dict[int, list[int]]()
        while waiting:
            if (keeper := waiting[0]) not in free:
                waiting.popleft()
                continue
            deposed = set[int]()
            while True:
                spares, better = self._spares_of(keeper, free, deposed, original_of)
                if better is None:
                    break
                deposed.add(keeper)
                keeper = better
            free -= {keeper, *spares}
            found[keeper] = spares
        doubtful = {
            spare
            for keeper, spares in found.items()
            for spare in spares
            if any(
                self._is_rival(other, spare, original_of)
                for other in self._neighbours[spare]
                if other in found and other != keeper
            )
        }
        sure = {
            keeper: [spare for spare in spares if spare not in doubtful] for keeper, spares in found.items()
        }
        return {keeper: spares for keeper, spares in sure.items() if spares}

    def _is_rival(self, other: int, spare: int, original_of: Callable[[int], Original | None]) -> bool:
        """A file that a second keeper explains too is too faint to tell whose copy it is, if anyone's."""
        judgement = self._judge.judge(other, spare, original_of)
        return judgement is not None and judgement.winner == other

    def _spares_of(
        self, keeper: int, free: set[int], deposed: set[int], original_of: Callable[[int], Original | None]
    ) -> tuple[list[int], int | None]:
        """Spread out from a keeper through its spares; return them, or else a copy that beats it."""
        reached, seen = [keeper], {keeper}
        for row in reached:
            for other in self._neighbours[row]:
                if other in seen or other not in free:
                    continue
                seen.add(other)
                judgement = self._judge.judge(keeper, other, original_of)
                if judgement and judgement.is_spare:
                    if judgement.winner == keeper:
                        reached.append(other)
                    elif other not in deposed:
                        return [], other
        return reached[1:], None

    def not_spare(self) -> dict[tuple[int, int], str]:
        """Return the copies that hold something more, as (better, other), with a note on the other."""
        unspared = set(self.unspared.tolist())
        return {
            (judgement.winner, min(pair - {judgement.winner})): judgement.note
            for pair, judgement in self._judge.judgements.items()
            if judgement and not judgement.is_spare and pair <= unspared
        }

    def groups(self) -> list[Duplicates]:
        """Return a group for each keeper that has identical files or copies."""
        spared = {row for spares in self.spares.values() for row in spares}
        keepers = (row for row in self._contents.rows if row not in spared)
        return [
            self._group(row) for row in keepers if row in self.spares or len(self._contents.files(row)) > 1
        ]

    def _group(self, row: int) -> Duplicates:
        contents = self._contents
        keeper, *identical = contents.files(row)
        others = [(file, "identical") for file in identical]
        reasons = []
        for spare in self.spares.get(row, ()):
            if judgement := self._judge.judgements[frozenset((row, spare))]:
                others += [(file, judgement.note) for file in contents.files(spare)]
                reasons.append(judgement.reason)
        if identical:
            reasons.append(contents.standing(keeper).advantage(contents.standing(identical[0])))
        members, spare_paths = [Member.of(keeper, "", bool(contents.must_stay(keeper)))], []
        for file, note in others:
            obstacle = contents.must_stay(file)
            members.append(Member.of(file, f"{note}, but {obstacle}" if obstacle else note, bool(obstacle)))
            if not obstacle and identity(file.path) != identity(keeper.path):
                spare_paths.append(file.name)
        kind = "copy" if row in self.spares else "identical"
        return Duplicates.of(kind, members, "; ".join(dict.fromkeys(reasons)), spare_paths)
