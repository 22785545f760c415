"""Pairing other pictures with indexed ones, as when a test set may have leaked into training."""

from collections.abc import Callable, Sequence

import numpy as np

from cbir.duplicates.confirm import Link, confirm
from cbir.duplicates.files import KINDS, Duplicates, by_content, identity, stills_among, unedited
from cbir.duplicates.suspects import Lookalikes, Suspect, each_pair_once, keypoint_feature, overlapping
from cbir.errors import CbirError
from cbir.retrieval.query import Query, describe
from cbir.retrieval.view import View
from cbir.work import Progress, in_batches


def find_pairs(
    view: View, paths: Sequence[str], n_jobs: int, progress: Progress, on_error: Callable[[CbirError], None]
) -> list[Duplicates]:
    """Return the pairs in the order of the paths. Those that are indexed count as others only."""
    positions = [position for position in map(view.position_of, paths) if position is not None]
    contents = by_content(view, unedited(view) & ~np.isin(view.positions, positions))
    stills = stills_among(view, contents)
    features = view.choose("thumbnail") + keypoint_feature(view)
    lookalikes, allow = Lookalikes(view, stills, n_jobs), view.mask(stills)
    others = dict(enumerate(paths, len(view.present)))  # They are numbered after the rows.

    def examine(numbers: Sequence[int]) -> list[Link | Suspect | CbirError]:
        described = describe(view, [others[number] for number in numbers], features)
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
        return [*errors, *same, *copies, *overlapping(view, queries, allow, False)]

    links, suspects = [], []
    for finding in in_batches(examine, list(others), n_jobs, progress, "Reading"):
        if isinstance(finding, CbirError):
            on_error(finding)
        elif isinstance(finding, Link):
            links.append(finding)
        else:
            suspects.append(finding)
    links += confirm(suspects, lambda at: others.get(at) or view.path(at), n_jobs, progress, every_pair=True)
    kinds: dict[tuple[int, int], str] = {}
    for link in sorted(links, key=lambda link: (link.first, KINDS.index(link.kind), link.second)):
        kinds.setdefault(link[:2], link.kind)
    return [
        Duplicates([others[number], view.path(row)], kind)
        for (number, first), kind in kinds.items()
        for row in contents[first]
        if identity(others[number]) != identity(view.path(row))
    ]
