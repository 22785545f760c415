"""The user's labels and captions, in memory."""

import enum
import functools
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from cbir.errors import UsageError
from cbir.store.catalogue import Ids
from cbir.store.matching import Claim
from etree.jit import Array

MAX_LABEL_LENGTH = 1000
_FILE, _NAME, _ORIGIN = range(3)


class Origin(enum.IntEnum):
    """Where a label came from. Reading an origin again replaces only its own labels."""

    FILE = 0
    FOLDER = 1
    EMBEDDED = 2
    USER = 3
    REJECTED = 4  # Taken off by the user, whatever the other origins say.
    SIDECAR = 5


def clean_label(label: str) -> str:
    """Return a label's one spelling: composed characters, and single spaces between words."""
    if not isinstance(label, str):
        raise UsageError(f"a label is text, not {label!r}")
    if len(label) > MAX_LABEL_LENGTH:
        raise UsageError(f"the label {label[:40]!r}... is over the limit of {MAX_LABEL_LENGTH} characters")
    return " ".join(unicodedata.normalize("NFC", label).replace("\0", "").split())


def clean_labels(labels: Iterable[str] | str) -> list[str]:
    """Return the different labels among some. A semicolon always separates two."""
    listed = [labels] if isinstance(labels, str) else labels
    parts = (part for label in listed for part in (label.split(";") if isinstance(label, str) else [label]))
    return list(dict.fromkeys(filter(None, map(clean_label, parts))))


def clean_keywords(keywords: Iterable[str]) -> list[str]:
    """Return the labels among a file's keywords. One that is too long is passed over, not refused."""
    return clean_labels(word for word in keywords if len(word) <= MAX_LABEL_LENGTH)


def differing_by_case(names: Iterable[str], known: Iterable[str]) -> dict[str, str]:
    """Return each new name that differs from a known one, or from an earlier new one, only by case."""
    exact = set(known)
    spellings = {name.casefold(): name for name in sorted(exact)}
    firsts = {name: spellings.setdefault(name.casefold(), name) for name in names if name not in exact}
    return {name: first for name, first in firsts.items() if name != first}


class Labels:
    """Labels by file id. Those of a picture that the index does not hold are aside, under a negative id."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.records = np.empty((0, 3), np.int64)  # (file id, name's number, origin)
        self.captions: dict[int, str] = {}
        self.aside: dict[int, Claim] = {}
        self.were_lost = False  # Whether the index once had others, whose file disappeared.

    @functools.cached_property
    def _in_force(self) -> tuple[Array, Array]:
        """Sorted file ids, and the name's number that goes with each."""
        keys, origins = self.records[:, _FILE] << 32 | self.records[:, _NAME], self.records[:, _ORIGIN]
        is_rejected = np.isin(keys, keys[origins == Origin.REJECTED]) & (origins != Origin.USER)
        keys = np.sort(keys[~is_rejected])
        keys = keys[np.diff(keys, prepend=keys[:1] - 1) != 0]
        return keys >> 32, keys & 0xFFFFFFFF

    @property
    def pairs(self) -> tuple[Array, Array]:
        """The labels of the index's files: sorted ids, and the name's number that goes with each."""
        files, numbers = self._in_force
        first = files.searchsorted(0)
        return files[first:], numbers[first:]

    def labelled(self) -> Array:
        """Return the ids of the index's files that have a label, some more than once."""
        return self.pairs[0]

    def files(self) -> Array:
        """Return the ids of which anything is recorded."""
        return np.union1d(self.records[:, _FILE], np.fromiter(self.captions, np.int64))

    def names_in_use(self) -> list[str]:
        """Return the labels that some picture has."""
        return [self.names[number] for number in np.unique(self._in_force[1]).tolist()]

    def chosen(self) -> Array:
        """Return the ids that have labels from a label file or the user, some more than once."""
        return self.records[
            ~np.isin(self.records[:, _ORIGIN], [Origin.FOLDER, Origin.EMBEDDED, Origin.SIDECAR]), _FILE
        ]

    def with_keywords(self) -> set[int]:
        """Return the ids that have embedded keywords."""
        return set(self.records[self.records[:, _ORIGIN] == Origin.EMBEDDED, _FILE].tolist())

    def of(self, file_id: int) -> list[str]:
        """Return a file's labels in alphabetical order."""
        files, numbers = self._in_force
        start, end = files.searchsorted([file_id, file_id + 1])
        return sorted(self.names[number] for number in numbers[start:end])

    def of_all(self) -> dict[int, list[str]]:
        """Return the labels of every id that has any, in alphabetical order."""
        names = defaultdict(list)
        for file_id, number in zip(*(array.tolist() for array in self._in_force), strict=True):
            names[file_id].append(self.names[number])
        return {file_id: sorted(own) for file_id, own in names.items()}

    def carriers(self, label: str) -> Array:
        """Return the ids of the files that carry a label."""
        files, numbers = self.pairs
        return files[numbers == (self.names.index(label) if label in self.names else -1)]

    def counts(self, file_ids: Array) -> dict[str, int]:
        """Count the labels of some files, commonest first."""
        files, numbers = self.pairs
        counts = np.bincount(numbers[np.isin(files, file_ids)])
        order = sorted(np.flatnonzero(counts), key=lambda number: (-counts[number], self.names[number]))
        return {self.names[number]: int(counts[number]) for number in order}

    def replace(self, origin: Origin, labels: Mapping[int, Iterable[str]]) -> None:
        """Set what one origin says about some files. The labels are clean already."""
        outdated = (self.records[:, _ORIGIN] == origin) & np.isin(self.records[:, _FILE], list(labels))
        self.records = self.records[~outdated]
        self.add((file_id, name, origin) for file_id, names in labels.items() for name in names)

    def with_origins(self) -> dict[int, list[tuple[str, Origin]]]:
        """Return all that is recorded of each id."""
        records = defaultdict(list)
        for file_id, number, origin in self.records.tolist():
            records[file_id].append((self.names[number], Origin(origin)))
        return records

    def add(self, records: Iterable[tuple[int, str, Origin]]) -> None:
        """Add records of (file id, label, origin). The labels are clean already."""
        numbers = {name: number for number, name in enumerate(self.names)}
        added = [(id_, numbers.setdefault(name, len(numbers)), int(origin)) for id_, name, origin in records]
        self.names = list(numbers)
        self._set(np.concatenate([self.records, np.array(added, np.int64).reshape(-1, 3)]))

    def assign(self, labels: Mapping[int, list[str]]) -> None:
        """Record the user's own choice of some files' labels, over every other origin."""
        others: dict[int, set[str]] = {file_id: set() for file_id in labels}
        own: dict[int, set[str]] = {file_id: set() for file_id in labels}
        records = self.records[np.isin(self.records[:, _FILE], list(labels))]
        for file_id, number, origin in records.tolist():
            if origin in (Origin.USER, Origin.REJECTED):
                own[file_id].add(self.names[number])
            if origin != Origin.USER:
                others[file_id].add(self.names[number])
        # Only the differences are recorded, so that the other origins can still change.
        added = {
            file: [name for name in names if name in own[file] or name not in others[file]]
            for file, names in labels.items()
        }
        self.replace(Origin.USER, added)
        self.replace(Origin.REJECTED, {file: others[file] - set(labels[file]) for file in labels})

    def set_aside(self, claims: Iterable[Claim]) -> list[int]:
        """Return the ids under which to keep the labels of pictures that the index does not hold."""
        known, lowest = {claim: id_ for id_, claim in self.aside.items()}, min(self.aside, default=0)
        ids = []
        for claim in claims:
            if claim not in known:
                known[claim] = lowest = lowest - 1
                self.aside[lowest] = claim
            ids.append(known[claim])
        return ids

    def _renumbered(self, heirs: Mapping[int, int]) -> tuple[Array, Array]:
        """Mask some files' records, and return copies of them for their heirs."""
        mask = np.isin(self.records[:, _FILE], list(heirs))
        copies = self.records[mask]
        copies[:, _FILE] = [heirs[file_id] for file_id in copies[:, _FILE].tolist()]
        return mask, copies

    def share(self, heirs: Mapping[int, int]) -> None:
        """Add the labels and captions of some files to others too. A folder's name stays with its folder."""
        _, copies = self._renumbered(heirs)
        self._set(np.concatenate([self.records, copies[copies[:, _ORIGIN] != Origin.FOLDER]]))
        for file_id, heir in heirs.items():
            if file_id in self.captions:
                self.captions.setdefault(heir, self.captions[file_id])

    def transfer(self, heirs: Mapping[int, int]) -> None:
        """Move everything about some ids to others, all at once. Two captions that meet are joined."""
        mask, copies = self._renumbered(heirs)
        self._set(np.concatenate([self.records[~mask], copies]))
        moving = [(heir, self.captions.pop(id_)) for id_, heir in heirs.items() if id_ in self.captions]
        for heir, caption in moving:
            own = self.captions.setdefault(heir, caption)
            self.captions[heir] = own if caption in own else f"{own}\n{caption}"

    def forget(self, file_ids: Ids) -> None:
        """Drop everything about some files."""
        self._set(self.records[~np.isin(self.records[:, _FILE], file_ids)])
        for file_id in np.asarray(file_ids).tolist():
            self.captions.pop(file_id, None)
            self.aside.pop(file_id, None)

    def _set(self, records: Array) -> None:
        records = records[np.lexsort(records.T[::-1])]
        is_repeat = np.zeros(len(records), bool)
        is_repeat[1:] = (records[1:] == records[:-1]).all(axis=1)
        self.records = records[~is_repeat]
        self.__dict__.pop("_in_force", None)
