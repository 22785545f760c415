"""Finding a few suspects for each picture from what is stored, without comparing all pairs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cbir.duplicates.thumbnails import likely_copies
from cbir.features.colour import THUMBNAIL_SIDE
from cbir.features.vectors import unit_length
from cbir.retrieval.frames import MIRROR, ORIENTATIONS, between_unit_squares, is_concentric, overhangs
from cbir.retrieval.geometry import FEWEST_INLIERS, verify
from cbir.retrieval.query import Query
from cbir.retrieval.rank import VERIFIED
from cbir.store.columns import Column, with_keypoints
from cbir.store.snapshot import Snapshot
from etree.index import TreeIndex
from etree.jit import Array

_SUSPECTS = 6  # From each of the two searches.
_LEAST_COSINE = 0.8
_THIN_KEYPOINTS, _THIN_VERIFIED = 192, 12  # When every picture asks.
_MOST_OVERHANG = 0.02  # A few keypoints place a crop no better than this ...
_LEAST_OVERHANG, _ENOUGH_INLIERS = 0.007, 12  # ... and more of them ever closer to this.


class Suspect(NamedTuple):
    """A query's number, and a row that it may be a variant or a crop of, or the other way round."""

    first: int
    second: int
    mapping: Array  # From the first's unit square to the second's.

    @property
    def may_share_frame(self) -> bool:
        """Whether the two frames about coincide."""
        return max(overhangs(self.mapping)) < _MOST_OVERHANG

    @property
    def inner(self) -> int:
        """The one with the smaller frame."""
        return self.first if abs(np.linalg.det(self.mapping)) <= 1 else self.second


def each_pair_once(suspects: Iterable[Suspect]) -> list[Suspect]:
    """Keep the first suspicion of each pair, whichever of the two raised it."""
    first: dict[frozenset[int], Suspect] = {}
    for suspect in suspects:
        first.setdefault(frozenset(suspect[:2]), suspect)
    return list(first.values())


class Lookalikes:
    """Thumbnails of some rows, searched in all eight orientations."""

    def __init__(self, snapshot: Snapshot, rows: Array, n_jobs: int) -> None:
        thumbnails = np.array(snapshot.thumbnails.codes(rows), np.float32).reshape(
            len(rows), THUMBNAIL_SIDE**2
        )
        patterned = thumbnails.any(axis=1)
        self._rows, self._index = rows[patterned], TreeIndex.build(thumbnails[patterned], n_jobs=n_jobs)

    def suspects(self, queries: Mapping[int, Query]) -> Iterator[Suspect]:
        """Yield those of the nearest thumbnails that may be copies, the most alike first."""
        upright = unit_length(np.array([query.codes["thumbnail"] for query in queries.values()]))
        upright = upright.reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE)
        views = [
            np.rot90(side, turns, (1, 2)) for side in (upright, upright[..., ::-1]) for turns in range(4)
        ]
        turned = np.stack(views, axis=1).reshape(-1, THUMBNAIL_SIDE**2)
        distances, ids = self._index.search(turned, _SUSPECTS + 1, 0.9)
        asked, places = np.nonzero(1 - distances**2 / 2 >= _LEAST_COSINE)
        found = ids[asked, places]
        numbers, counts = list(queries), dict.fromkeys(queries, 0)
        for at in likely_copies(turned[asked], self._index.vectors(found)):
            which, orientation = divmod(asked[at], len(ORIENTATIONS))
            number, row = numbers[which], int(self._rows[found[at]])
            if counts[number] < _SUSPECTS and row not in queries[number].copies:
                counts[number] += 1
                yield Suspect(number, row, ORIENTATIONS[orientation])


def _is_plausible(mapping: Array, inliers: int) -> bool:
    """Say whether one frame holds the other, or is the other tilted."""
    slack = float(np.clip(_MOST_OVERHANG * _ENOUGH_INLIERS / inliers, _LEAST_OVERHANG, _MOST_OVERHANG))
    return min(overhangs(mapping)) < slack or is_concentric(mapping, slack / 2)


def _verified(
    column: Column, codes: Sequence[Array], copies: Sequence[Array], allow: Array, thin: bool
) -> tuple[Array, Array, Array, Array]:
    """Return the query, the row, the inliers and the map of each query's best matches, bar its copies."""
    asked = column.as_queries(codes, thorough=not thin)
    count = (_THIN_VERIFIED if thin else VERIFIED) + max(int(allow[own].sum()) for own in copies)
    found = column.finders.propose(asked, len(codes), count, allow, tfidf=False)
    is_other = np.array([(line[:, None] != own).all(axis=1) for line, own in zip(found, copies, strict=True)])
    askers, rows = np.nonzero(is_other)[0].copy(), found[is_other]
    inliers, affines = verify(column.matches(asked, askers, rows), len(rows))
    order = np.lexsort((-inliers, askers))
    is_among_best = np.arange(len(order)) - askers.searchsorted(askers) < _SUSPECTS
    best = order[is_among_best & (inliers[order] >= FEWEST_INLIERS)]
    return askers[best], rows[best], inliers[best], affines[best]


def overlapping(
    snapshot: Snapshot, queries: Mapping[int, Query], allow: Array, thin: bool
) -> Iterator[Suspect]:
    """Yield the rows whose keypoints say that they hold a query or its mirror image, or lie within it.

    A `thin` search, for when every picture asks, uses few keypoints and only their own words.
    """
    if not (column := with_keypoints(snapshot.ready.values())):
        return
    codes = [query.codes[column.name] for query in queries.values()]
    if thin:
        codes = [code[:_THIN_KEYPOINTS] for code in codes]
    mirrored = column.mirrored(codes, [query.aspect for query in queries.values()])
    numbers, copies = list(queries), [query.copies for query in queries.values()]
    for side, first_step in ((codes, ORIENTATIONS[0]), (mirrored, MIRROR)):
        askers, rows, inliers, affines = _verified(column, side, copies, allow & snapshot.present, thin)
        regions = snapshot.catalogue.frames(rows)[1]
        for asker, row, count, affine, region in zip(
            askers.tolist(), rows.tolist(), inliers, affines, regions, strict=True
        ):
            number = numbers[asker]
            mapping = between_unit_squares(affine, queries[number].aspect, region[2] / region[3]) @ first_step
            if _is_plausible(mapping, count):
                yield Suspect(number, row, mapping)
