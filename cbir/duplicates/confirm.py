"""Putting suspected variants and crops to the test of their pixels, reading as few files as possible."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse.csgraph import reverse_cuthill_mckee

from cbir.duplicates.relation import Relation, relation
from cbir.duplicates.suspects import Suspect
from cbir.errors import CbirError
from cbir.images.load import Picture, load
from cbir.images.original import Original
from cbir.work import Progress, in_batches
from etree.jit import Array

_BATCH = 128
_KEPT_PICTURES = 32  # For each thread.
_ENOUGH_SOURCES = 2  # Of one crop. The first may be only a collage that holds its original.
_LATER_FRAMES = 4


class Link(NamedTuple):
    """Two pictures, and how the second stands to the first."""

    first: int
    second: int
    relation: Relation


def _picture(path: str) -> Picture | None:
    try:
        return load(path)
    except (OSError, CbirError):  # What cannot be read now cannot be called a duplicate.
        return None


def _later_frames(picture: Picture) -> list[Picture]:
    """Return some frames spread over an animation, the last among them."""
    original = Original(str(picture.path))
    wanted = set(np.linspace(original.n_frames - 1, 1, _LATER_FRAMES).astype(int).tolist())
    return [load(frame.image) for number, frame in enumerate(original.frames()) if number in wanted]


def _relation(first: Picture, second: Picture, mapping: Array) -> Relation | None:
    """Animations and documents must agree on more than their first frames."""
    if first.has_more_frames != second.has_more_frames:
        return None
    found = relation(first, second, mapping)
    if not found or not first.has_more_frames:
        return found
    try:
        frames = zip(_later_frames(first), _later_frames(second), strict=True)
        return found if all(relation(*pair, mapping) for pair in frames) else None
    except (OSError, CbirError, ValueError):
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
    """Return the suspects whose pixels agree: every pair, or only enough to make their groups."""

    def test(batch: Sequence[Suspect]) -> list[Link]:
        picture = functools.lru_cache(_KEPT_PICTURES)(lambda number: _picture(path_of(number)))
        variants = DisjointSet([number for suspect in batch for number in suspect[:2]])
        n_sources, links = Counter[int](), []
        for suspect in batch:
            pair = suspect.first, suspect.second
            is_placed = not suspect.may_share_frame and n_sources[suspect.inner] >= _ENOUGH_SOURCES
            if not every_pair and (is_placed or variants.connected(*pair)):
                continue
            first, second = map(picture, pair)
            if first and second and (found := _relation(first, second, suspect.mapping)):
                links.append(Link(*pair, found))
                if found.same_frame:
                    variants.merge(*pair)
                elif found.kind == "crop":
                    n_sources[suspect.inner] += 1
        return links

    ordered = _neighbours_together(suspects) if suspects else []
    return list(in_batches(test, ordered, n_jobs, progress, "Comparing", _BATCH))
