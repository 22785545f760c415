"""Pictures whose thumbnails all but coincide. No file is read, so this is quick, and only an estimate."""

from collections.abc import Iterator

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from cbir.curation.export import vectors_of
from cbir.retrieval.edges import Neighbours
from cbir.retrieval.likeness import differ_by_compression, square
from cbir.store.snapshot import Snapshot
from etree.index import TreeIndex
from etree.jit import Array

_COPY_COSINE = 0.995  # Pairs above it get a closer test.
_FRAME_COSINE = 0.98  # Video compression is coarse.
_PER_FRAME = 8


def _close_pairs(thumbnails: Array, least: float, k: int, n_jobs: int) -> Iterator[tuple[int, int]]:
    patterned = np.flatnonzero(thumbnails.any(axis=1))
    cosines, nodes = Neighbours.within(TreeIndex.build(thumbnails[patterned], n_jobs=n_jobs), n_jobs, k)
    ones, places = np.nonzero(cosines > least)
    return zip(patterned[ones].tolist(), patterned[nodes[ones, places]].tolist(), strict=True)


def count_duplicates(snapshot: Snapshot, rows: Array, n_jobs: int) -> int:
    """Count the files that seem to repeat another. A video counts only if it is identical."""
    rows = rows[np.unique(snapshot.catalogue.owners[rows], return_index=True)[1]]
    different = np.sort(snapshot.different(rows))
    stills = different[np.isnan(snapshot.catalogue.times(different))]
    groups = DisjointSet(range(len(stills)))
    if len(stills):
        thumbnails = vectors_of(snapshot.thumbnails, stills)
        for one, other in _close_pairs(thumbnails, _COPY_COSINE, 2, n_jobs):
            if differ_by_compression(square(thumbnails[one]), square(thumbnails[other])):
                groups.merge(one, other)
    return len(rows) - len(different) + len(stills) - int(groups.n_subsets)


def sharing_a_frame(snapshot: Snapshot, rows: Array, n_jobs: int) -> list[tuple[str, str]]:
    """Pair the path of a video with that of any other file that shows one of its key frames."""
    is_still = np.isnan(snapshot.catalogue.times(rows))
    if is_still.all():
        return []
    pairs = _close_pairs(vectors_of(snapshot.thumbnails, rows), _FRAME_COSINE, _PER_FRAME, n_jobs)
    return [
        (snapshot.path(rows[one]), snapshot.path(rows[other]))
        for one, other in pairs
        if not is_still[[one, other]].all()
    ]
