"""Finding the files that a label file's rows mean, and labelling files by their folders."""

import functools
import os
import unicodedata
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from cbir.labels.files import LabelRow
from cbir.store.catalogue import Catalogue
from cbir.store.files import State
from cbir.store.labels import Labels, Origin, clean_labels
from cbir.store.matching import Claim, find_claimed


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


def _match_paths(rows: Sequence[LabelRow], paths: Sequence[str]) -> list[int | None]:
    """Return the number of the path that each row means."""
    matcher = PathMatcher(paths)
    exact = list(map(matcher.exactly, rows))
    claimed = set(exact)
    return [
        matcher.loosely(row, claimed) if number is None else number
        for row, number in zip(rows, exact, strict=True)
    ]


class Matched(NamedTuple):
    """What a label file says, by the number of the image that it is about."""

    labels: dict[int, list[str]]
    captions: dict[int, str]
    unmatched: list[str]  # The names in the other rows.

    @classmethod
    def gather(cls, rows: Iterable[tuple[LabelRow, int | None]]) -> "Matched":
        """Add up the rows for each image."""
        matched = cls({}, {}, [])
        for row, number in rows:
            if number is None:
                matched.unmatched.append(row.name)
                continue
            if row.labels is not None:
                matched.labels[number] = list(dict.fromkeys(matched.labels.get(number, []) + row.labels))
            if row.caption:
                matched.captions[number] = row.caption
        return matched


def match_rows(rows: Sequence[LabelRow], paths: Sequence[str]) -> Matched:
    """Match rows by their paths alone."""
    return Matched.gather(zip(rows, _match_paths(rows, paths), strict=True))


def _folder_labels(paths: Sequence[str], roots: Sequence[str]) -> list[list[str]]:
    """Name each file after the folders between it and its outermost root, or after that root."""
    folders = sorted((root for root in roots if root.endswith(os.sep)), key=len)

    @functools.cache
    def labels_of(folder: str) -> list[str]:
        root = next((root for root in folders if (folder + os.sep).startswith(root)), folder)
        return clean_labels(folder[len(root) :].split(os.sep)) or clean_labels([os.path.basename(folder)])

    return [labels_of(os.path.dirname(path)) for path in paths]


def _listed_files(catalogue: Catalogue) -> tuple[list[int], list[str]]:
    """Return the ids and the paths of the files that a path can mean."""
    ids = np.setdiff1d(list(catalogue.holders.values()), catalogue.ids(State.IGNORED)).astype(np.int64)
    return ids.tolist(), list(map(os.fsdecode, catalogue.paths(ids)))


def attach_rows(catalogue: Catalogue, labels: Labels, rows: Sequence[LabelRow]) -> tuple[int, list[str]]:
    """Take in a label file's rows; return how many files they matched, and the names that match none.

    A row with a fingerprint means that picture, wherever it is. If it is nowhere, it is kept aside.
    """
    owners: list[tuple[LabelRow, int | None]] = []
    if by_path := [row for row in rows if not row.fingerprint]:
        ids, paths = _listed_files(catalogue)
        numbers = _match_paths(by_path, paths)
        owners += zip(by_path, (None if number is None else ids[number] for number in numbers), strict=True)
    by_content = [row for row in rows if row.fingerprint]
    claims = [Claim(row.former_path, row.fingerprint) for row in by_content if row.fingerprint]
    different = list(dict.fromkeys(claims))
    found = {different[number]: file_id for number, file_id in find_claimed(catalogue, different).items()}
    absent = [claim for claim in different if claim not in found]
    found.update(zip(absent, labels.set_aside(absent), strict=True))
    owners += [(row, found[claim]) for row, claim in zip(by_content, claims, strict=True)]

    matched = Matched.gather(owners)
    if matched.labels:
        labels.replace(Origin.FILE, matched.labels)
    labels.captions |= matched.captions
    if records := [(id_, *record) for row, id_ in owners if id_ is not None for record in row.records]:
        labels.add(records)
    told = {*matched.labels, *matched.captions, *(file_id for file_id, *_ in records)}
    waiting = [row.name for row, file_id in owners if file_id is not None and file_id < 0]
    return sum(file_id >= 0 for file_id in told), matched.unmatched + waiting


def attach_folder_names(catalogue: Catalogue, labels: Labels, roots: Sequence[str]) -> None:
    """Label every file after its folders."""
    ids, paths = _listed_files(catalogue)
    labels.replace(Origin.FOLDER, dict(zip(ids, _folder_labels(paths, roots), strict=True)))


def detach_folder_names(labels: Labels) -> None:
    """Take off the labels that came from folders' names."""
    labels.replace(Origin.FOLDER, dict.fromkeys(labels.files().tolist(), ()))
