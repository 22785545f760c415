"""The different contents among an index's files, and which file should stand for each."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cbir.errors import UsageError
from cbir.images.files import Hash
from cbir.images.files import identity as file_identity
from cbir.images.sidecars import Folders
from cbir.images.suffixes import IMAGE_SUFFIXES, RAW_SUFFIXES, VIDEO_SUFFIXES, suffix_of
from cbir.images.walk import absolute, as_folder
from cbir.store.files import File
from cbir.store.labels import Labels
from cbir.store.snapshot import Snapshot
from etree.durable import StrPath
from etree.jit import Array

_COPY_IN_NAME = re.compile(r"(?<![a-z])(copy|kopie|copie|copia)(?![a-z])|\(\d+\)", re.IGNORECASE)


def identity(path: str | bytes) -> object:
    """Return what all names of one file share; None if it has gone meanwhile."""
    try:
        return file_identity(path)
    except OSError:
        return None


class Standing(NamedTuple):
    """What decides between files that are equally good pictures, in order. Less is better."""

    is_link: bool
    is_not_preferred: bool
    is_free_to_go: bool
    is_unlabelled: bool
    modified: int
    is_named_a_copy: bool
    name_length: int
    path: bytes

    def advantage(self, other: "Standing") -> str:
        """Say why this is better than another."""
        reasons = (
            "the others are links to files",
            "it is in a preferred folder",
            "it belongs to the file beside it",
            "it has labels",
            "it is the oldest",
            "its name does not call it a copy",
            "it has the plainest name",
            "it comes first by name",
        )
        return next(reason for reason, own, others in zip(reasons, self, other, strict=True) if own != others)


class Contents:
    """The allowed files that still hold what was indexed, grouped by content. Each content has one row."""

    def __init__(
        self, snapshot: Snapshot, labels: Labels, allow: Array, prefer: Sequence[StrPath] = ()
    ) -> None:
        self.snapshot = snapshot
        if strays := [folder for folder in prefer if not os.path.isdir(os.path.expanduser(folder))]:
            raise UsageError(f"no such folder: {os.fspath(strays[0])!r}")
        self._preferred = tuple(as_folder(absolute(folder)) for folder in prefer)
        self._labelled = set(labels.labelled().tolist())
        self._folders = Folders()
        allowed = np.flatnonzero(allow)
        allowed = allowed[np.sort(np.unique(snapshot.catalogue.owners[allowed], return_index=True)[1])]
        first_rows: dict[Hash, int] = {}
        self._files: dict[int, list[File]] = defaultdict(list)
        for row, file in zip(allowed.tolist(), snapshot.files(allowed), strict=True):
            if file.is_unchanged():
                self._files[first_rows.setdefault(file.fingerprint.content, row)].append(file)
        self._sorted: set[int] = set()
        self.rows = list(self._files)

    def stills(self) -> Array:
        """Return the rows of all but videos, which count as duplicates only if they are identical."""
        rows = np.array(self.rows, np.int64)
        return rows[np.isnan(self.snapshot.catalogue.times(rows))]

    def __contains__(self, row: int) -> bool:
        return row in self._files

    def files(self, row: int) -> list[File]:
        """Return the files with a content, the best first, without second names for one file."""
        if len(self._files[row]) > 1 and row not in self._sorted:
            different: dict[object, File] = {}
            for file in sorted(self._files[row], key=self.standing):
                different.setdefault(identity(file.path), file)
            self._files[row] = list(different.values())
            self._sorted.add(row)
        return self._files[row]

    def best(self, row: int) -> File:
        """Return the file that stands for a content."""
        return self.files(row)[0]

    def is_preferred(self, file: File) -> bool:
        """Say whether a file is in a folder that the user prefers."""
        return file.path.startswith(self._preferred)

    def standing(self, file: File) -> Standing:
        """Rank a file among equals."""
        name = os.path.basename(file.name)
        return Standing(
            is_link=os.path.islink(file.path),
            is_not_preferred=not self.is_preferred(file),
            is_free_to_go=self.must_stay(file) is None,
            is_unlabelled=file.id not in self._labelled,
            modified=file.stamp.modified,
            is_named_a_copy=bool(_COPY_IN_NAME.search(name)),
            name_length=len(name),
            path=file.path,
        )

    def must_stay(self, file: File) -> str | None:
        """Say why a file cannot be spare, whatever its pixels."""
        suffix, beside = suffix_of(file.path), set(map(suffix_of, self._folders.namesakes(file.path)))
        if suffix in RAW_SUFFIXES and beside & IMAGE_SUFFIXES:
            return "a RAW file beside its still"
        if (suffix in VIDEO_SUFFIXES and beside & IMAGE_SUFFIXES) or (
            suffix in IMAGE_SUFFIXES and beside & VIDEO_SUFFIXES
        ):
            return "one half of a motion photo"
        return "a link" if os.path.islink(file.path) else None
