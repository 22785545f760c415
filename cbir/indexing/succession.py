"""The fourth step of an update: deciding which new files continue missing ones.

A successor takes the missing file's id, and so its labels. It is the same picture anywhere, or an
edit under the same path. Whatever is less sure stays missing, and its labels wait for it.
"""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from cbir.indexing.edits import Evidence
from cbir.store.catalogue import Catalogue, Ids
from cbir.store.files import File, State
from cbir.store.labels import Labels
from cbir.store.matching import copies_of, pair_by_key, picture_keys
from cbir.store.snapshot import Snapshot


class Succession(NamedTuple):
    """A missing file, and the new one that continues it."""

    old: File
    new: File


def _same_pictures(leavers: list[File], arrivals: list[File]) -> dict[int, int]:
    """Pair files with equal bytes or pixels."""
    return pair_by_key(
        ((file.id, key, file.path) for file in leavers for key in picture_keys(file.fingerprint)),
        ((file.id, key, file.path) for file in arrivals for key in picture_keys(file.fingerprint)),
    )


def _edits(
    leavers: list[File], arrivals: list[File], found: dict[int, int], catalogue: Catalogue, evidence: Evidence
) -> dict[int, int]:
    """Pair files with edits at their paths. `found` holds where their very pictures have turned up."""
    claimed, old_paths = set(found.values()), {file.path for file in leavers}
    unexplained = {file.path: file for file in arrivals if file.id not in claimed}
    candidates = []
    for old in leavers:
        if new := unexplained.get(old.path):
            # A copy under a new name may be a backup. One under another file's name was moved there.
            has_copy = old.id in found
            if not has_copy or catalogue.file(found[old.id]).path not in old_paths:
                candidates.append(Succession(old, new))
    # Of the files that once had a path, the last one to have it comes last.
    accepted = {new.id: old.id for old, new in candidates if evidence.is_edit(old, new, old.id in found)}
    return {old_id: new_id for new_id, old_id in accepted.items()}


def find_successions(
    before: Snapshot, now: Snapshot, labels: Labels, just_left: Collection[int]
) -> list[Succession]:
    """Match the missing files with those that were just read. `before` has the missing files' codes."""
    catalogue = now.catalogue
    missing = catalogue.ids(missing=True)
    arrivals = (
        catalogue.files(catalogue.ids(State.INDEXED, missing=False, is_new=True)) if len(missing) else []
    )
    leavers = [file for file in catalogue.files(missing) if file.fingerprint.is_known] if arrivals else []
    if not leavers:
        return []
    evidence = Evidence(before, now, set(labels.files().tolist()))
    found = _same_pictures(leavers, arrivals)
    unfound = [file for file in leavers if file.id in just_left and file.id not in found]
    resaved = evidence.saved_again(unfound, {file.id for file in arrivals} - set(found.values()))
    n_claims = Counter(resaved.values())
    found |= {old_id: new_id for old_id, new_id in resaved.items() if n_claims[new_id] == 1}
    found |= _edits(leavers, arrivals, found, catalogue, evidence)
    return list(map(Succession, catalogue.files(list(found)), catalogue.files(list(found.values()))))


def pass_on_labels(catalogue: Catalogue, labels: Labels, just_left: Collection[int], just_read: Ids) -> None:
    """Give labels to copies that have none: those of files that have left, and of edits of a new file."""
    unfit = set(labels.chosen().tolist())
    left = np.intersect1d(np.intersect1d(catalogue.ids(missing=True), list(just_left)), labels.files())
    heirs = copies_of(catalogue, left.astype(np.int64).tolist(), unfit)
    if edited := {content: file_id for file_id, content in catalogue.former_contents()}:
        for file in catalogue.files(just_read):
            if file.id not in unfit and edited.get(file.fingerprint.content, file.id) != file.id:
                heirs[edited[file.fingerprint.content]] = file.id
    if heirs:
        labels.share(heirs)
