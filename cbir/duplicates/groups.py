"""Grouping duplicates within an index, or pairing them across two sets."""

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from cbir.duplicates.pixels import relation
from cbir.duplicates.suspects import Lookalikes, keypoint_feature, overlapping
from cbir.errors import CbirError
from cbir.images.load import Picture, load
from cbir.retrieval.query import Query, describe, from_rows
from cbir.retrieval.view import View
from cbir.work import Progress, in_batches
from etree.jit import Array

KINDS = ("identical", "copy", "crop")
_BATCH = 128

Link = tuple[int, int, str]  # Two rows, and how they are related.


@dataclass(frozen=True)
class Duplicates:
    """Files that show one picture. Within an index the largest comes first."""

    paths: list[str]
    kind: str  # One of `KINDS`: the loosest relation that joins them.


def _picture(path: str) -> Picture | None:
    try:
        return load(path)
    except (OSError, CbirError):  # What cannot be read now cannot be called a duplicate.
        return None


def _confirm(
    view: View,
    paths: Sequence[str],
    queries: Sequence[Query],
    lookalikes: Lookalikes | None,
    allow: Array | None,
    thin: bool,
) -> list[Link]:
    """Return (query's number, row, kind) for the suspects whose pixels agree."""
    picture = functools.lru_cache(maxsize=16)(_picture)
    suspects = [
        *(lookalikes.suspects(queries) if lookalikes else ()),
        *(overlapping(view, queries, allow, thin) if allow is not None else ()),
    ]
    found: dict[tuple[int, int], str] = {}
    for number, row, mapping in sorted(suspects, key=lambda suspect: suspect.query):
        if (number, row) in found:
            continue
        first, second = picture(paths[number]), picture(view.path(row))
        if first and second and (kind := relation(first, second, mapping)):
            found[number, row] = kind
    return [(number, row, kind) for (number, row), kind in found.items()]


def _contents(view: View, mask: Array) -> dict[int, list[int]]:
    """Group files by content: from a row of the first to a row of each."""
    rows = np.flatnonzero(mask)
    rows = rows[np.sort(np.unique(view.catalogue.owners[rows], return_index=True)[1])]
    groups = defaultdict(list)
    for row, content in zip(
        rows.tolist(), view.catalogue.files["hash"][view.positions[rows]].tolist(), strict=True
    ):
        groups[tuple(content)].append(row)
    return {group[0]: group for group in groups.values()}


def _components(rows: Iterable[int], links: Iterable[Link]) -> list[list[int]]:
    from scipy.cluster.hierarchy import DisjointSet

    sets = DisjointSet(rows)
    for first, second, _ in links:
        sets.merge(first, second)
    return [sorted(subset) for subset in sets.subsets()]


def _mask(view: View, rows: Array) -> Array:
    return np.isin(np.arange(len(view.present)), rows)


def _links(view: View, rows: Array, among: Array, crops: bool, n_jobs: int, progress: Progress) -> list[Link]:
    lookalikes = None if crops else Lookalikes(view, among, n_jobs)
    features, allow = (
        (keypoint_feature(view), _mask(view, among)) if crops else (view.choose("thumbnail"), None)
    )

    def confirm(some: Array) -> list[Link]:
        found = _confirm(
            view, list(map(view.path, some)), from_rows(view, some, features), lookalikes, allow, True
        )
        return [(int(some[number]), row, kind) for number, row, kind in found]

    stage = "Finding crops" if crops else "Finding copies"
    return list(in_batches(confirm, rows if features else [], n_jobs, progress, stage, _BATCH))


def _identity(path: str) -> object:
    """Return what all names of one file share; None if it has gone meanwhile."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if status.st_ino else path


def _distinct_files(view: View, rows: list[int]) -> list[str]:
    """Return the paths, the largest picture first, without second names for one file."""
    files = view.catalogue.files[view.positions[rows]]
    sizes = zip(
        (-files["size"].prod(axis=1)).tolist(),
        (-files["stamp"][:, 0]).tolist(),
        map(view.path, rows),
        strict=True,
    )
    paths: dict[object, str] = {}
    for *_, path in sorted(sizes):
        paths.setdefault(_identity(path), path)
    return [path for identity, path in paths.items() if identity]


def _unedited(view: View) -> Array:
    """Mask the rows whose files still have the content that was indexed."""
    mask = view.present.copy()
    mask[mask] = list(map(functools.cache(view.catalogue.is_unchanged), view.positions[mask].tolist()))
    return mask


def _stills(view: View, contents: Iterable[int]) -> Array:
    return np.array([row for row in contents if view.catalogue.time(row) is None], np.int64)


def find_groups(view: View, n_jobs: int, progress: Progress) -> list[Duplicates]:
    """Return the groups of each kind. A looser group is listed only if it joins tighter ones."""
    contents = _contents(view, _unedited(view))
    stills = asking = leaders = _stills(view, contents)
    links: list[Link] = []
    # Among many copies, each finds only a few. So the first of each group asks again, among firsts.
    while len(asking):
        links += _links(view, asking, leaders, False, n_jobs, progress)
        copies = _components(stills.tolist(), (link for link in links if link[2] == "copy"))
        were_leaders = set(leaders.tolist())
        groups = [[row for row in group if row in were_leaders] for group in copies]
        asking = np.array([group[0] for group in groups if len(group) > 1], np.int64)
        leaders = np.array([group[0] for group in groups], np.int64)
    links += _links(view, stills, stills, True, n_jobs, progress)

    found, listed = [], set()
    for level, kind in enumerate(KINDS):
        for group in _components(contents, (link for link in links if link[2] in KINDS[: level + 1])):
            rows = [row for first in group for row in contents[first]]
            if len(rows) > 1 and tuple(group) not in listed and len(paths := _distinct_files(view, rows)) > 1:
                listed.add(tuple(group))
                found.append(Duplicates(paths, kind))
    return sorted(found, key=lambda group: (KINDS.index(group.kind), group.paths))


def find_pairs(
    view: View, paths: Sequence[str], n_jobs: int, progress: Progress, on_error: Callable[[CbirError], None]
) -> list[Duplicates]:
    """Pair other pictures with indexed ones. Those of them that are indexed count as others only."""
    positions = [position for position in map(view.position_of, paths) if position is not None]
    contents = _contents(view, _unedited(view) & ~np.isin(view.positions, positions))
    stills, is_first = _stills(view, contents), _mask(view, np.array(list(contents)))
    features = view.choose("thumbnail") + keypoint_feature(view)
    lookalikes, allow = Lookalikes(view, stills, n_jobs), _mask(view, stills)

    def confirm(batch: range) -> list[Link]:
        queries = {}
        for number, query in enumerate(
            describe(view, paths[batch.start : batch.stop], features), batch.start
        ):
            if isinstance(query, Query):
                queries[number] = query
            else:
                on_error(query)
        numbers = list(queries)
        found = (
            _confirm(
                view, [paths[number] for number in numbers], list(queries.values()), lookalikes, allow, False
            )
            if queries
            else []
        )
        same = [
            (number, row, "identical")
            for number, query in queries.items()
            for row in query.copies[is_first[query.copies]].tolist()
        ]
        return same + [(numbers[at], row, kind) for at, row, kind in found]

    links = sorted(
        in_batches(confirm, range(len(paths)), n_jobs, progress, "Comparing"),
        key=lambda link: (link[0], KINDS.index(link[2])),
    )
    pairs = (
        (paths[number], view.path(row), kind) for number, first, kind in links for row in contents[first]
    )
    return [
        Duplicates([other, indexed], kind)
        for other, indexed, kind in pairs
        if _identity(other) != _identity(indexed)
    ]
