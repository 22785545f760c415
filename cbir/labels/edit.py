"""Looking up, editing and exporting the labels of indexed files."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import TextIO

import numpy as np

from cbir.errors import UsageError
from cbir.labels.files import write_label_table
from cbir.retrieval.query import Item, row_of
from cbir.retrieval.view import View
from cbir.store.labels import Labels, clean_labels, editing_labels
from etree.arrayfile import StrPath

Target = StrPath | Item


def file_id(view: View, target: Target) -> int:
    """Return the id of an indexed file, which may be missing just now."""
    if isinstance(target, Item):
        return int(view.catalogue.owners[row_of(view, target)])
    if (position := view.position_of(target)) is None:
        raise UsageError(f"not in the index: {os.fspath(target)!r}")
    return int(view.catalogue.files["id"][position])


def item_of(view: View, target: Target) -> Item:
    """Return an indexed picture, given as one or by its path."""
    return target if isinstance(target, Item) else Item(file_id(view, target))


def change_labels(
    view: View,
    changes: Mapping[Target, Iterable[str] | str],
    combine: Callable[[list[str], list[str]], list[str]],
) -> None:
    """Give each file `combine(its labels, the given ones)`, all in one write."""
    given = {file_id(view, target): clean_labels(names) for target, names in changes.items()}
    with editing_labels(view.snapshot.folder, view.catalogue.files["id"], view.catalogue.paths) as labels:
        labels.assign(
            {file: list(dict.fromkeys(combine(labels.of(file), names))) for file, names in given.items()}
        )


def export_labels(view: View, labels: Labels, file: TextIO) -> int:
    """Write a label file for every file that has labels or a caption; return how many."""
    catalogue = view.catalogue
    positions = np.flatnonzero(np.isin(catalogue.files["id"], labels.files()))
    rows = [
        (catalogue.path(at), ";".join(labels.of(known)), labels.captions.get(known, ""))
        for at, known in zip(positions, catalogue.files["id"][positions].tolist(), strict=True)
    ]
    write_label_table(file, sorted(rows), ("path", "labels", "caption"))
    return len(rows)
