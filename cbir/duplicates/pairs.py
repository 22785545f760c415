"""Pairing other pictures with indexed ones, as when a test set may have leaked into training."""

import os
from collections.abc import Callable, Sequence

from cbir.duplicates.confirm import Link, confirm
from cbir.duplicates.files import KINDS, Duplicates, by_content, identity, stills_among, unedited
from cbir.duplicates.suspects import Lookalikes, Suspect, each_pair_once, overlapping
from cbir.errors import CbirError, UsageError
from cbir.images.walk import images_in
from cbir.retrieval.query import Query, describe
from cbir.store.columns import with_keypoints
from cbir.store.snapshot import Snapshot
from cbir.work import Progress, in_batches
from etree.arrayfile import StrPath
from etree.jit import Array


def find_pairs(
    snapshot: Snapshot,
    allow: Array,
    against: Sequence[StrPath],
    n_jobs: int,
    progress: Progress,
    on_error: Callable[[CbirError], None],
) -> list[Duplicates]:
    """Return the pairs in the order of the paths. Those that are indexed count as others only."""
    paths = images_in(against)
    if absent := [path for path in paths if not os.path.lexists(path)]:
        raise UsageError(f"no such file or folder: {absent[0]!r}")
    indexed = [file_id for file_id in map(snapshot.find, paths) if file_id is not None]
    contents = by_content(snapshot, unedited(snapshot, allow & ~snapshot.rows_of(indexed)))
    stills = stills_among(snapshot, contents)
    features = [snapshot.thumbnails, *filter(None, [with_keypoints(snapshot.ready.values())])]
    lookalikes, allow = Lookalikes(snapshot, stills, n_jobs), snapshot.mask(stills)
    others = dict(enumerate(paths, len(snapshot.present)))  # They are numbered after the rows.

    def examine(numbers: Sequence[int]) -> list[Link | Suspect | CbirError]:
        described = describe(snapshot, [others[number] for number in numbers], features)
        errors = [error for error in described if isinstance(error, CbirError)]
        queries = {
            at: query for at, query in zip(numbers, described, strict=True) if isinstance(query, Query)
        }
        same = [
            Link(number, row, "identical")
            for number, query in queries.items()
            for row in query.copies.tolist()
            if row in contents
        ]
        copies = each_pair_once(lookalikes.suspects(queries))
        return [*errors, *same, *copies, *overlapping(snapshot, queries, allow, False)]

    links, suspects = [], []
    for finding in in_batches(examine, list(others), n_jobs, progress, "Reading"):
        if isinstance(finding, CbirError):
            on_error(finding)
        elif isinstance(finding, Link):
            links.append(finding)
        else:
            suspects.append(finding)
    links += confirm(
        suspects, lambda at: others.get(at) or snapshot.path(at), n_jobs, progress, every_pair=True
    )
    kinds: dict[tuple[int, int], str] = {}
    for link in sorted(links, key=lambda link: (link.first, KINDS.index(link.kind), link.second)):
        kinds.setdefault(link[:2], link.kind)
    return [
        Duplicates([others[number], snapshot.path(row)], kind)
        for (number, first), kind in kinds.items()
        for row in contents[first]
        if identity(others[number]) != identity(snapshot.path(row))
    ]
