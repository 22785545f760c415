"""Dividing a collection into a training and a test set, with no picture on both sides in any form."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from cbir.curation.lookalikes import sharing_a_frame
from cbir.duplicates.contents import Contents
from cbir.duplicates.groups import find_groups
from cbir.errors import UsageError
from cbir.store.labels import Labels
from cbir.store.snapshot import Snapshot
from cbir.work import Progress
from etree.jit import Array

_ALL, _UNLABELLED = "\0all", "\0unlabelled"  # Strata whose names no label can have.


class Split(NamedTuple):
    """The paths on each side."""

    train: list[str]
    test: list[str]


def _families(paths: Iterable[str], groups: Iterable[Sequence[str]]) -> list[list[str]]:
    joined = DisjointSet(paths)
    for first, *others in groups:
        for other in others:
            joined.merge(first, other)
    return sorted(map(sorted, joined.subsets()))


def stratify(families: Sequence[Sequence[Sequence[str]]], share: float, seed: int) -> Array:
    """Mask the families for the test side. Each lists the labels of each of its pictures.

    Every label carries what the test side is owed so far, and a family goes where that leaves the
    least squared debt. Large families go first, so that small ones can make up for them.
    """
    strata = [
        Counter(one for names in family for one in (_ALL, *(names or [_UNLABELLED]))) for family in families
    ]
    totals = Counter(one for counts in strata for one in counts.elements())
    owed: dict[str, float] = defaultdict(float)
    is_test, shuffled = np.zeros(len(families), bool), np.random.default_rng(seed).permutation(len(families))
    for number in sorted(shuffled.tolist(), key=lambda number: -len(families[number])):
        counts = strata[number].items()
        for stratum, count in counts:
            owed[stratum] += share * count
        # One picture matters more to a rare label.
        if sum(count * (2 * owed[stratum] - count) / totals[stratum] ** 0.5 for stratum, count in counts) > 0:
            is_test[number] = True
            for stratum, count in counts:
                owed[stratum] -= count
    return is_test


def split(
    snapshot: Snapshot, labels: Labels, allow: Array, share: float, seed: int, n_jobs: int, progress: Progress
) -> Split:
    """Keep identical files, copies, variants, crops and bursts together."""
    files = snapshot.catalogue.files(np.unique(snapshot.catalogue.owners[allow]))
    if changed := [file.name for file in files if not file.is_unchanged()]:
        raise UsageError(f"{changed[0]} is gone or has changed since it was indexed; run `cbir index` first")
    identical = defaultdict(list)
    for file in files:
        identical[file.fingerprint.content].append(file.name)
    groups = find_groups(Contents(snapshot, labels, allow), True, True, n_jobs, progress)
    by_id = labels.of_all()
    names = {file.name: by_id.get(file.id, []) for file in files}
    frames = sharing_a_frame(snapshot, np.flatnonzero(allow), n_jobs)
    families = _families(names, [*identical.values(), *frames, *(group.paths for group in groups)])
    is_test = stratify([[names[path] for path in family] for family in families], share, seed)
    test = {path for family, chosen in zip(families, is_test, strict=True) if chosen for path in family}
    return Split(sorted(names.keys() - test), sorted(test))
