"""Putting suspects to the test of their pixels, while reading as few files as possible."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse.csgraph import reverse_cuthill_mckee

from cbir.duplicates.pixels import relation
from cbir.duplicates.suspects import Suspect
from cbir.errors import CbirError
from cbir.images.load import Picture, load
from cbir.work import Progress, in_batches

_BATCH = 128
_KEPT_PICTURES = 32  # For each thread.


class Link(NamedTuple):
    """Two pictures, and how they are related."""

    first: int
    second: int
    kind: str


def _picture(path: str) -> Picture | None:
    try:
        return load(path)
    except (OSError, CbirError):  # What cannot be read now cannot be called a duplicate.
        return None


def _neighbours_together(suspects: Sequence[Suspect]) -> list[Suspect]:
    """Order suspects so that those which share a picture are close, and find it still in memory."""
    pictures, ends = np.unique([suspect[:2] for suspect in suspects], return_inverse=True)
    graph = scipy.sparse.csr_array((np.ones(len(ends)), tuple(ends.T)), shape=(len(pictures),) * 2)
    places = np.sort(np.argsort(reverse_cuthill_mckee(graph))[ends], axis=1)
    return [suspects[at] for at in np.lexsort(places.T)]


def confirm(
    suspects: Sequence[Suspect],
    path_of: Callable[[int], str],
    n_jobs: int,
    progress: Progress,
    *,
    every_pair: bool,
) -> list[Link]:
    """Return the suspects whose pixels agree: every pair, or only enough to join their groups."""

    def test(batch: Sequence[Suspect]) -> list[Link]:
        picture = functools.lru_cache(_KEPT_PICTURES)(lambda number: _picture(path_of(number)))
        members = [number for suspect in batch for number in suspect[:2]]
        copies, relatives, links = DisjointSet(members), DisjointSet(members), []
        for suspect in batch:
            pair = suspect.first, suspect.second
            if not every_pair and (copies if suspect.may_be_copy else relatives).connected(*pair):
                continue
            first, second = map(picture, pair)
            if first and second and (kind := relation(first, second, suspect.mapping)):
                links.append(Link(*pair, kind))
                relatives.merge(*pair)
                if kind == "copy":
                    copies.merge(*pair)
        return links

    ordered = _neighbours_together(suspects) if suspects else []
    return list(in_batches(test, ordered, n_jobs, progress, "Comparing", _BATCH))
