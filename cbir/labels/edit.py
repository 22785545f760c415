"""Editing and exporting the labels of indexed files."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TextIO

from cbir.errors import StoreError, UsageError
from cbir.labels.files import replaced_name, write_label_table
from cbir.retrieval.filters import known_labels
from cbir.retrieval.query import Target, file_id_of
from cbir.store.info import kept_aside
from cbir.store.label_store import StoredLabels
from cbir.store.labels import Labels, clean_labels
from cbir.store.snapshot import Snapshot

Changes = Mapping[Target, Iterable[str] | str]


def _by_id(snapshot: Snapshot, changes: Changes) -> dict[int, list[str]]:
    return {
        file_id_of(snapshot, target, must_be_current=True): clean_labels(names)
        for target, names in changes.items()
    }


def set_labels(snapshot: Snapshot, labels: Labels, changes: Changes) -> None:
    """Give files exactly these labels."""
    labels.assign(_by_id(snapshot, changes))


def change_labels(snapshot: Snapshot, labels: Labels, add: Changes, remove: Changes) -> dict[int, list[str]]:
    """Take some labels off files and add others; return what each file had before, by its id."""
    added, removed = _by_id(snapshot, add), _by_id(snapshot, remove)
    before = {file_id: labels.of(file_id) for file_id in added | removed}
    kept = {
        id_: [name for name in names if name not in removed.get(id_, ())] for id_, names in before.items()
    }
    labels.assign({id_: list(dict.fromkeys(names + added.get(id_, []))) for id_, names in kept.items()})
    return before


def rename_label(labels: Labels, old: str, new: str) -> int:
    """Replace a label as an edit of the user's, which outlasts its sources; return how many had it."""
    if len(olds := known_labels(old, labels)) != 1 or not (news := clean_labels(new)):
        raise UsageError("name one label to rename, and what it becomes")
    carriers = {file_id: names for file_id, names in labels.of_all().items() if olds[0] in names}
    others = {file_id: [name for name in names if name != olds[0]] for file_id, names in carriers.items()}
    labels.assign({file_id: list(dict.fromkeys(names + news)) for file_id, names in others.items()})
    return len(carriers)


def restore_labels(snapshot: Snapshot, labels: Labels, targets: Iterable[Target]) -> int:
    """Give files the labels that are kept aside for the last picture at their paths; return how many."""
    catalogue = snapshot.catalogue
    waiting = {claim.path: id_ for id_, claim in sorted(kept_aside(catalogue, labels).items())}
    files = catalogue.files([file_id_of(snapshot, target, must_be_current=True) for target in targets])
    if unread := [file.name for file in files if file.path in waiting and not file.fingerprint.is_known]:
        raise UsageError(f"{unread[0]} cannot be read; its labels return when the picture is mended")
    heirs = {waiting[file.path]: file.id for file in files if file.path in waiting}
    if not heirs:
        raise UsageError("no labels are kept aside for these paths")
    labels.transfer(heirs)
    return len(heirs)


def export_labels(snapshot: Snapshot, labels: Labels, file: TextIO) -> int:
    """Write a label file for every picture that has labels or a caption; return how many."""
    if labels.were_lost and not len(labels.files()):  # An empty export might replace a good backup.
        raise StoreError(
            "labels.h5 was lost; restore it from a backup, or run `cbir rebuild` to go on without it"
        )
    catalogue = snapshot.catalogue
    stored = StoredLabels.of(labels, catalogue, [])
    pathless = {*labels.aside, *catalogue.displaced(stored.ids)}
    rows, n_listed, in_force = [], Counter[bytes](), labels.of_all()
    for file_id, (path, fingerprint) in zip(stored.ids.tolist(), stored.claims(), strict=True):
        name = os.fsdecode(path)
        if file_id in pathless:
            n_listed[path] += 1
            if path in catalogue.holders or n_listed[path] > 1:
                name = replaced_name(name, n_listed[path])
        said = ";".join(in_force.get(file_id, ())), labels.captions.get(file_id, "")
        rows.append((name, *said, fingerprint.to_text()))
    write_label_table(file, sorted(rows), ("path", "labels", "caption", "cbir_fingerprint"))
    return len(rows)
