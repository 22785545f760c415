"""Grouping the duplicates within an index."""

from cbir.duplicates.bursts import find_bursts
from cbir.duplicates.contents import Contents
from cbir.duplicates.copies import Copies
from cbir.duplicates.results import KINDS, Duplicates
from cbir.duplicates.variants import Variants
from cbir.work import Progress


def find_groups(
    contents: Contents, variants: bool, bursts: bool, n_jobs: int, progress: Progress
) -> list[Duplicates]:
    """Return the groups of each kind. A spare is in the group of its keeper, and in no other."""
    copies = Copies(contents, n_jobs, progress)
    groups = copies.groups()
    if variants:
        groups += Variants(contents, copies.unspared, copies.not_spare(), n_jobs, progress).groups()
    if bursts:
        groups += find_bursts(contents, copies.unspared, n_jobs, progress)
    return sorted(groups, key=lambda group: (KINDS.index(group.kind), group.paths))
