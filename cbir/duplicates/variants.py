"""Listing variants and crops with what they came from.

Pictures with one frame form a family. A crop, a border or a collage only points at a family, so it
never joins two of them.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from cbir.duplicates.confirm import Link, confirm
from cbir.duplicates.contents import Contents
from cbir.duplicates.relation import Relation
from cbir.duplicates.results import Duplicates, Member
from cbir.duplicates.suspects import Lookalikes, Suspect, each_pair_once, overlapping
from cbir.retrieval.query import Query, from_rows
from cbir.store.columns import Column, with_keypoints
from cbir.work import Progress, in_batches
from etree.jit import Array

_BATCH = 128


class Variants:
    """The links between some contents, none of which is spare."""

    def __init__(
        self,
        contents: Contents,
        rows: Array,
        known: dict[tuple[int, int], str],
        n_jobs: int,
        progress: Progress,
    ) -> None:
        """`known` has a note for pairs of a better file and another that are settled already."""
        self._contents, self._rows, self._n_jobs, self._progress = contents, rows, n_jobs, progress
        self._families = DisjointSet(rows.tolist())
        self._links: list[Link] = []
        self._add([Link(*pair, Relation("variant", note, 1)) for pair, note in known.items()])
        self._link_by_thumbnails()
        self._link_by_keypoints()

    def _add(self, links: list[Link]) -> None:
        self._links += links
        for first, second, relation in links:
            if relation.same_frame:
                self._families.merge(first, second)

    def _link(
        self, stage: str, rows: Array, column: Column, ask: Callable[[dict[int, Query]], Iterator[Suspect]]
    ) -> None:
        snapshot = self._contents.snapshot

        def suspects_of(batch: Array) -> list[Suspect]:
            return list(ask(dict(zip(batch.tolist(), from_rows(snapshot, batch, [column]), strict=True))))

        suspects = each_pair_once(in_batches(suspects_of, rows, self._n_jobs, self._progress, stage, _BATCH))
        unsettled = [suspect for suspect in suspects if not self._families.connected(*suspect[:2])]
        self._add(confirm(unsettled, snapshot.path, self._n_jobs, self._progress, every_pair=False))

    def _link_by_thumbnails(self) -> None:
        """Among many variants, each finds only a few. So one of each family asks again, among such ones."""
        snapshot = self._contents.snapshot
        asking = firsts = self._rows
        while len(asking):
            lookalikes = Lookalikes(snapshot, firsts, self._n_jobs)
            self._link("Finding variants", asking, snapshot.thumbnails, lookalikes.suspects)
            families = [self._families[row] for row in firsts.tolist()]
            _, places, n_merged = np.unique(families, return_index=True, return_counts=True)
            asking, firsts = firsts[places[n_merged > 1]], firsts[places]

    def _link_by_keypoints(self) -> None:
        """One of each family answers, or a picture's variants would crowd out its crops."""
        snapshot = self._contents.snapshot
        if column := with_keypoints(snapshot.ready.values()):
            heads = np.array(sorted(set(self._heads().values())), np.int64)
            allow = snapshot.mask(heads)
            self._link(
                "Finding crops", heads, column, lambda some: overlapping(snapshot, some, allow, thin=True)
            )

    def _directed(self) -> Iterator[tuple[int, int, Relation]]:
        """Yield (source, product, relation) wherever the pixels tell which was made from which."""
        for first, second, relation in self._links:
            if relation.direction:
                yield (first, second, relation) if relation.direction > 0 else (second, first, relation)

    def _heads(self) -> dict[int, int]:
        """Return for each row the member of its family that the others most likely came from."""
        products = {product for _, product, relation in self._directed() if relation.same_frame}

        def unlikeliness(row: int) -> tuple[bool, bool, bool, int, int, int]:
            file = self._contents.best(row)
            signs = row in products, not self._contents.is_preferred(file), file.taken is None
            return *signs, -math.prod(file.size), file.stamp.modified, -file.stamp.size

        heads: dict[int, int] = {}
        for family in self._families.subsets():
            heads |= dict.fromkeys(family, min(family, key=unlikeliness) if len(family) > 1 else min(family))
        return heads

    def _crops(self, heads: dict[int, int], holders: set[int]) -> dict[int, list[int]]:
        """Put each cropped family under the outermost one that holds it. `holders` are the last choice."""
        sources = defaultdict(list)
        for source, product, relation in self._directed():
            if relation.kind == "crop" and heads[source] != heads[product]:
                sources[heads[product]].append(heads[source])

        def unlikeliness(row: int) -> tuple[bool, int, int]:
            return row in holders, -math.prod(self._contents.best(row).size), row

        crops = defaultdict(list)
        for crop in sources:
            trail = [crop]
            while options := [row for row in sources.get(trail[-1], ()) if row not in trail]:
                if (source := min(options, key=unlikeliness)) in holders and len(trail) > 1:
                    break
                trail.append(source)
            crops[trail[-1]].append(crop)
        return crops

    def groups(self) -> list[Duplicates]:
        """Return a group of variants and a group of crops for each picture that has any."""
        heads = self._heads()
        notes = {  # Only a link with the head itself tells how a variant differs from it.
            first + second - heads[first]: relation.how
            for first, second, relation in self._links
            if relation.same_frame and heads[first] in (first, second)
        }
        variants: dict[int, dict[int, str]] = defaultdict(dict)
        for row, head in heads.items():
            if row != head:
                variants[head][row] = notes.get(row, "edited")
        holders = set()
        for source, product, relation in self._directed():
            if relation.kind == "variant" and heads[source] != heads[product]:
                variants[heads[source]][heads[product]] = relation.how
                holders.add(heads[product])
        crops = {head: dict.fromkeys(rows, "cut out") for head, rows in self._crops(heads, holders).items()}
        return [
            self._group(kind, head, others, reason)
            for kind, found, reason in (
                ("variant", variants, "the others seem to be made from it"),
                ("crop", crops, "it holds the others"),
            )
            for head, others in found.items()
        ]

    def _group(self, kind: str, head: int, others: dict[int, str], reason: str) -> Duplicates:
        members = [Member.of(self._contents.best(row), note) for row, note in others.items()]
        members.sort(key=lambda member: member.path)
        return Duplicates.of(kind, [Member.of(self._contents.best(head), ""), *members], reason)
