"""Finding the files that a label file's rows mean, and labelling files by their folders."""

import functools
import os
import unicodedata
from collections import defaultdict
from collections.abc import Container, Sequence

import numpy as np

from cbir.labels.files import LabelRow
from cbir.store.catalogue import State
from cbir.store.labels import Source, clean_labels, editing_labels
from cbir.store.snapshot import Snapshot


def _plain(path: str) -> str:
    """Undo what typing a path, or another system, changes in it."""
    return unicodedata.normalize("NFC", path.strip().replace("\\", "/"))


class PathMatcher:
    """Matches rows to paths: exactly, or else by an ending that only one path has."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self._exact = {path: number for number, path in enumerate(paths)}
        self._real_folder = functools.cache(os.path.realpath)

    @functools.cached_property
    def _by_name(self) -> dict[str, list[int]]:
        names = defaultdict(list)
        for number, path in enumerate(self._paths):
            name = _plain(os.path.basename(path))
            for key in {name, os.path.splitext(name)[0]}:
                names[key].append(number)
        return names

    def _full(self, row: LabelRow, spelling: str) -> str:
        folder, name = os.path.split(os.path.join(row.folder, os.path.expanduser(spelling)))
        return os.path.join(self._real_folder(folder), name)

    def exactly(self, row: LabelRow) -> int | None:
        """Return the number of the very path that a row gives."""
        for spelling in (row.name, _plain(row.name)):
            if (full := self._full(row, spelling)) in self._exact:
                return self._exact[full]
        return self._exact.get(os.path.realpath(full)) if os.path.islink(full) else None

    def loosely(self, row: LabelRow, claimed: Container[int | None]) -> int | None:
        """Return the number of the only path that is spelt like a row's, or else that ends like it."""
        full = self._full(row, _plain(row.name))
        if os.path.isfile(full):  # A real file that is not among the paths is not its namesake.
            return None
        namesakes = {at: _plain(self._paths[at]) for at in self._by_name.get(os.path.basename(full), ())}
        ending = "/" + _plain(row.name).removeprefix("./").lstrip("/")
        alike = [at for at, path in namesakes.items() if path == _plain(full)] or [
            at
            for at, path in namesakes.items()
            if path.endswith(ending) or os.path.splitext(path)[0].endswith(ending)
        ]
        # Cameras reuse names: the row of a deleted photo must not pass to one that has its own row.
        if len(alike) != 1 or (alike[0] in claimed and namesakes[alike[0]].endswith(ending)):
            return None
        return alike[0]


def match_rows(
    rows: Sequence[LabelRow], paths: Sequence[str]
) -> tuple[dict[int, list[str]], dict[int, str], list[str]]:
    """Return labels and captions by the path's number, and the names that match no path.

    Several rows for one image add up.
    """
    matcher = PathMatcher(paths)
    labels: dict[int, list[str]] = {}
    captions, unmatched = {}, []
    exact = list(map(matcher.exactly, rows))
    claimed = set(exact)
    for row, number in zip(rows, exact, strict=True):
        if number is None and (number := matcher.loosely(row, claimed)) is None:
            unmatched.append(row.name)
            continue
        if row.labels is not None:
            labels[number] = list(dict.fromkeys(labels.get(number, []) + row.labels))
        if row.caption:
            captions[number] = row.caption
    return labels, captions, unmatched


def _folder_labels(paths: Sequence[str], roots: Sequence[str]) -> list[list[str]]:
    """Name each file after the folders between it and its outermost root, or after that root."""
    folders = sorted((root for root in roots if root.endswith(os.sep)), key=len)

    @functools.cache
    def labels_of(folder: str) -> list[str]:
        root = next((root for root in folders if (folder + os.sep).startswith(root)), folder)
        return clean_labels(folder[len(root) :].split(os.sep)) or clean_labels([os.path.basename(folder)])

    return [labels_of(os.path.dirname(path)) for path in paths]


def attach_labels(snapshot: Snapshot, rows: Sequence[LabelRow], save: bool) -> tuple[int, list[str]]:
    """Store a label file's rows and the folders' names; return how many files matched, and what did not."""
    catalogue = snapshot.catalogue
    positions = np.fromiter(catalogue.by_path().values(), np.int64)
    positions = positions[catalogue.files["state"][positions] != State.IGNORED]
    ids, paths = catalogue.files["id"][positions].tolist(), list(map(catalogue.path, positions))
    listed, captions, unmatched = match_rows(rows, paths)
    if save:
        with editing_labels(snapshot.folder, catalogue.files["id"], catalogue.paths) as labels:
            labels.replace(Source.FILE, {ids[number]: names for number, names in listed.items()})
            labels.captions |= {ids[number]: caption for number, caption in captions.items()}
            if snapshot.manifest.labels_from_folders:
                folders = _folder_labels(paths, snapshot.manifest.roots)
                labels.replace(Source.FOLDER, dict(zip(ids, folders, strict=True)))
    return len(listed.keys() | captions.keys()), unmatched


def detach_folder_labels(snapshot: Snapshot) -> None:
    """Take off the labels that came from folders' names."""
    ids = snapshot.catalogue.files["id"]
    with editing_labels(snapshot.folder, ids, snapshot.catalogue.paths) as labels:
        labels.replace(Source.FOLDER, dict.fromkeys(ids.tolist(), ()))
