"""Grouping the duplicates within an index."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from cbir.duplicates.confirm import Link, confirm
from cbir.duplicates.files import KINDS, Duplicates, by_content, largest_first, stills_among, unedited
from cbir.duplicates.suspects import Lookalikes, Suspect, each_pair_once, overlapping
from cbir.retrieval.query import Query, from_rows
from cbir.store.columns import Column, with_keypoints
from cbir.store.snapshot import Snapshot
from cbir.work import Progress, in_batches
from etree.jit import Array

_BATCH = 128


def _joined(rows: Iterable[int], links: Iterable[Link], loosest: str) -> DisjointSet:
    sets = DisjointSet(rows)
    for link in links:
        if KINDS.index(link.kind) <= KINDS.index(loosest):
            sets.merge(link.first, link.second)
    return sets


class _Linker:
    """Gathers links between pictures of different content."""

    def __init__(self, snapshot: Snapshot, rows: Array, n_jobs: int, progress: Progress) -> None:
        self._snapshot, self._rows, self._n_jobs, self._progress = snapshot, rows, n_jobs, progress
        self._copies = DisjointSet(rows.tolist())
        self.links: list[Link] = []

    def _link(
        self,
        stage: str,
        rows: Array,
        columns: list[Column],
        ask: Callable[[dict[int, Query]], Iterator[Suspect]],
    ) -> None:
        def suspects_of(batch: Array) -> list[Suspect]:
            return list(
                ask(dict(zip(batch.tolist(), from_rows(self._snapshot, batch, columns), strict=True)))
            )

        suspects = each_pair_once(in_batches(suspects_of, rows, self._n_jobs, self._progress, stage, _BATCH))
        unsettled = [suspect for suspect in suspects if not self._copies.connected(*suspect[:2])]
        self.links += confirm(unsettled, self._snapshot.path, self._n_jobs, self._progress, every_pair=False)
        self._copies = _joined(self._rows.tolist(), self.links, "copy")

    def link_copies(self) -> None:
        """Among many copies, each finds only a few. So the first of each group asks again, among firsts."""
        asking = firsts = self._rows
        while len(asking):
            lookalikes = Lookalikes(self._snapshot, firsts, self._n_jobs)
            self._link("Finding copies", asking, [self._snapshot.thumbnails], lookalikes.suspects)
            groups = [self._copies[row] for row in firsts.tolist()]
            _, places, n_merged = np.unique(groups, return_index=True, return_counts=True)
            asking, firsts = firsts[places[n_merged > 1]], firsts[places]

    def link_crops(self) -> None:
        """Search with each picture's rarest keypoints."""
        snapshot, allow = self._snapshot, self._snapshot.mask(self._rows)
        if column := with_keypoints(snapshot.ready.values()):
            self._link(
                "Finding crops", self._rows, [column], lambda some: overlapping(snapshot, some, allow, True)
            )


def find_groups(snapshot: Snapshot, allow: Array, n_jobs: int, progress: Progress) -> list[Duplicates]:
    """Return the groups of each kind. A looser group is listed only if it joins tighter ones."""
    contents = by_content(snapshot, unedited(snapshot, allow))
    linker = _Linker(snapshot, stills_among(snapshot, contents), n_jobs, progress)
    linker.link_copies()
    linker.link_crops()
    found, listed = [], set()
    for kind in KINDS:
        for group in map(frozenset, _joined(contents, linker.links, kind).subsets()):
            rows = [row for first in group for row in contents[first]]
            if len(rows) > 1 and group not in listed and len(paths := largest_first(snapshot, rows)) > 1:
                listed.add(group)
                found.append(Duplicates(paths, kind))
    return sorted(found, key=lambda group: (KINDS.index(group.kind), group.paths))
