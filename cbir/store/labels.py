"""The user's labels and captions. They have their own file and lock, and outlive a rebuild."""

import contextlib
import enum
import functools
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Self

import numpy as np

from cbir.errors import StoreError, UsageError
from cbir.store.strings import pack_bytes, pack_texts, unpack_bytes, unpack_texts
from etree.arrayfile import DamagedFileError, read_arrays, reporting_damage, write_arrays
from etree.jit import Array

LABELS = "labels.h5"
MAX_LABEL_LENGTH = 1000
_FILE, _NAME, _SOURCE = range(3)


class Source(enum.IntEnum):
    """Where a label came from. Reading a source again replaces only its own labels."""

    FILE = 0
    FOLDER = 1
    EMBEDDED = 2
    USER = 3
    REJECTED = 4  # Taken off by the user, whatever the other sources say.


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


class Labels:
    """Labels by file id."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.records = np.empty((0, 3), np.int64)  # (file id, name's number, source)
        self.captions: dict[int, str] = {}
        self.paths: dict[int, bytes] = {}  # Lets `rebuild` find the files if the catalogue is lost.

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read an index's labels; there may be none."""
        labels, path = cls(), folder / LABELS
        if not path.exists():
            return labels
        try:
            arrays, _ = read_arrays(path, verify=True)
            with reporting_damage(path):
                labels.names = list(unpack_texts("names", arrays).values())
                labels.records, labels.captions = arrays["records"].copy(), unpack_texts("captions", arrays)
                labels.paths = dict(zip(arrays["files"].tolist(), unpack_bytes("paths", arrays), strict=True))
        except DamagedFileError as error:
            raise StoreError(
                f"{error}; restore it from a backup, or move it away to go on without labels"
            ) from error
        return labels

    def write(self, folder: Path) -> None:
        """Replace an index's labels."""
        arrays = {"records": self.records, "files": np.fromiter(self.paths, np.int64, len(self.paths))}
        arrays |= pack_texts("names", dict(enumerate(self.names))) | pack_texts("captions", self.captions)
        write_arrays(folder / LABELS, arrays | pack_bytes("paths", self.paths.values()), {})

    @functools.cached_property
    def pairs(self) -> Array:
        """The labels in force, as sorted rows of (file id, name's number)."""
        keys = self.records[:, _FILE] << 32 | self.records[:, _NAME]
        keys = np.setdiff1d(keys, keys[self.records[:, _SOURCE] == Source.REJECTED])
        return np.asfortranarray(np.stack([keys >> 32, keys & 0xFFFFFFFF], axis=1))

    def files(self) -> Array:
        """Return the ids of the files of which anything is recorded."""
        return np.union1d(self.records[:, _FILE], np.fromiter(self.captions, np.int64))

    def of(self, file_id: int) -> list[str]:
        """Return a file's labels in alphabetical order."""
        start, end = np.searchsorted(self.pairs[:, _FILE], [file_id, file_id + 1])
        return sorted(self.names[number] for number in self.pairs[start:end, _NAME])

    def carriers(self, label: str) -> Array:
        """Return the ids of the files that carry a label."""
        number = self.names.index(label) if label in self.names else -1
        return np.asarray(self.pairs[self.pairs[:, _NAME] == number, _FILE])

    def counts(self, file_ids: Array) -> dict[str, int]:
        """Count the labels of some files, commonest first."""
        counts = np.bincount(self.pairs[np.isin(self.pairs[:, _FILE], file_ids), _NAME])
        order = sorted(np.flatnonzero(counts), key=lambda number: (-counts[number], self.names[number]))
        return {self.names[number]: int(counts[number]) for number in order}

    def replace(self, source: Source, labels: Mapping[int, Iterable[str]]) -> None:
        """Set what one source says about some files. The labels are clean already."""
        numbers = {name: number for number, name in enumerate(self.names)}
        added = [
            (file_id, numbers.setdefault(name, len(numbers)), int(source))
            for file_id, names in labels.items()
            for name in names
        ]
        outdated = (self.records[:, _SOURCE] == source) & np.isin(self.records[:, _FILE], list(labels))
        self.names = list(numbers)
        self._set(np.concatenate([self.records[~outdated], np.array(added, np.int64).reshape(-1, 3)]))

    def assign(self, labels: Mapping[int, list[str]]) -> None:
        """Record the user's own choice of some files' labels, over every other source."""
        others: dict[int, set[str]] = {file_id: set() for file_id in labels}
        own: dict[int, set[str]] = {file_id: set() for file_id in labels}
        records = self.records[np.isin(self.records[:, _FILE], list(labels))]
        for file_id, number, source in records.tolist():
            if source in (Source.USER, Source.REJECTED):
                own[file_id].add(self.names[number])
            if source != Source.USER:
                others[file_id].add(self.names[number])
        # Only the differences are recorded, so that the other sources can still change.
        added = {
            file: [name for name in names if name in own[file] or name not in others[file]]
            for file, names in labels.items()
        }
        self.replace(Source.USER, added)
        self.replace(Source.REJECTED, {file: others[file] - set(labels[file]) for file in labels})

    def forget(self, file_ids: Array) -> None:
        """Drop everything about some files."""
        self._set(self.records[~np.isin(self.records[:, _FILE], file_ids)])
        for file_id in file_ids.tolist():
            self.captions.pop(file_id, None)
            self.paths.pop(file_id, None)

    def _set(self, records: Array) -> None:
        self.records = records[np.lexsort(records.T[::-1])]
        self.__dict__.pop("pairs", None)


@contextlib.contextmanager
def editing_labels(folder: Path, ids: Array, paths: list[bytes]) -> Iterator[Labels]:
    """Read the labels, and write them back if the block changes any. The files are the catalogue's."""
    import filelock  # Here, so that a search starts sooner.

    with filelock.FileLock(folder / "labels.lock"):
        labels = Labels.read(folder)
        records, captions, known = labels.records, dict(labels.captions), labels.paths
        labels.paths = dict(known)
        yield labels
        labelled = np.flatnonzero(np.isin(ids, labels.files()))
        labels.paths |= zip(ids[labelled].tolist(), (paths[at] for at in labelled.tolist()), strict=True)
        same_texts = captions == labels.captions and known == labels.paths
        if not (same_texts and np.array_equal(records, labels.records)):
            labels.write(folder)
