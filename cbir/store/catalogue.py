"""The catalogue: every file that the index knows, and which of them owns each row."""

import bisect
import enum
import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Self, SupportsIndex

import numpy as np

from cbir.images.walk import SEPARATOR, Stamp
from cbir.store.strings import pack_bytes, pack_texts, unpack_bytes, unpack_texts
from etree.arrayfile import Arrays, expect
from etree.jit import Array

DEAD = -1  # The owner of a row whose file was changed or removed.


class State(enum.IntEnum):
    """How far a file has come."""

    PENDING = 0  # Not yet read in its present form.
    INDEXED = 1
    SKIPPED = 2  # Its content cannot be read.
    BLOCKED = 3  # Skipped for a reason that may pass, so tried at every update.
    IGNORED = 4  # No picture, and its name did not claim so.


FILE = np.dtype(
    [
        ("id", "i8"),
        ("stamp", "i8", (len(Stamp._fields),)),
        ("hash", "i8", (2,)),
        ("state", "u1"),
        ("missing", "u1"),
        ("size", "i4", (2,)),
        ("region", "i4", (4,)),
    ],
    align=True,
)
Hash = tuple[int, int]


def content_hash(file: IO[bytes]) -> Hash:
    """Return the first 128 bits of an open file's SHA-256."""
    file.seek(0)
    digest = hashlib.sha256()
    while chunk := file.read(1 << 20):
        digest.update(chunk)
    first, second = np.frombuffer(digest.digest(), "<i8")[:2].tolist()
    return first, second


def hash_of(path: bytes) -> Hash | None:
    """Return a file's hash, or None if it cannot be read."""
    try:
        with open(path, "rb") as file:
            return content_hash(file)
    except OSError:
        return None


@dataclass
class Catalogue:
    """Files in order of id, and the rows of all segments end to end.

    An image owns one row, and a video one for each key frame.
    """

    files: Array = field(default_factory=lambda: np.zeros(0, FILE))
    paths: list[bytes] = field(default_factory=list)
    reasons: dict[int, str] = field(default_factory=dict)  # Why a file was skipped, by id.
    owners: Array = field(default_factory=lambda: np.zeros(0, np.int64))  # A file id a row.
    times: Array = field(default_factory=lambda: np.zeros(0))  # Seconds a row; NaN for an image.

    def positions(self, ids: Array) -> Array:
        """Return where the files with these ids stand."""
        return np.searchsorted(self.files["id"], ids)

    def by_path(self) -> dict[bytes, int]:
        """Map paths to positions. A file that another was moved over gives way to that one."""
        positions = {path: position for position, path in enumerate(self.paths)}
        if len(positions) < len(self.paths):
            positions |= {self.paths[at]: at for at in np.flatnonzero(self.files["missing"] == 0).tolist()}
        return positions

    def under(self, roots: list[str]) -> Iterator[list[int]]:
        """Yield the positions of the files that each root is, or holds if it ends in a separator."""
        order = sorted(range(len(self.paths)), key=self.paths.__getitem__) if roots else []
        ordered = [self.paths[at] for at in order]
        for root in map(os.fsencode, roots):
            beyond = root[:-1] + bytes([root[-1] + 1]) if root.endswith(SEPARATOR) else root + b"\0"
            yield order[bisect.bisect_left(ordered, root) : bisect.bisect_left(ordered, beyond)]

    def present_rows(self) -> Array:
        """Mask the rows whose file was there at the last scan."""
        return np.isin(self.owners, self.files["id"][self.files["missing"] == 0])

    def append(self, ids: Array, paths: list[bytes]) -> None:
        """Add pending files, whose ids are above all others."""
        files = np.zeros(len(self.files) + len(paths), FILE)
        files[: len(self.files)], files["id"][len(self.files) :] = self.files, ids
        self.files, self.paths = files, self.paths + paths

    def release_rows(self, ids: Array) -> None:
        """Mark the rows of these files as dead."""
        self.owners = np.where(np.isin(self.owners, ids), DEAD, self.owners)

    def drop(self, mask: Array) -> None:
        """Forget the masked files."""
        dropped = self.files["id"][mask]
        self.release_rows(dropped)
        for file_id in dropped.tolist():
            self.reasons.pop(file_id, None)
        self.files, self.paths = self.files[~mask], [self.paths[at] for at in np.flatnonzero(~mask)]

    def skipped(self, ids: Array) -> dict[str, str]:
        """Return the path and the reason of each of these files that could not be read."""
        positions = self.positions(ids)
        unread = positions[np.isin(self.files["state"][positions], [State.SKIPPED, State.BLOCKED])]
        return {self.path(at): self.reasons[self.files["id"][at]] for at in unread}

    def is_unchanged(self, position: int) -> bool:
        """Say whether a file is there, with the content that was indexed."""
        try:
            stamp = Stamp.of(os.stat(self.paths[position]))
        except OSError:
            return False
        file = self.files[position]
        untouched = int(file["state"]) == State.INDEXED and list(stamp[:3]) == file["stamp"][:3].tolist()
        return bool(untouched or hash_of(self.paths[position]) == tuple(file["hash"].tolist()))

    def path(self, position: SupportsIndex) -> str:
        """Return a file's path as text."""
        return os.fsdecode(self.paths[position])

    def time(self, row: int) -> float | None:
        """Return how far into its video a row's frame is; None for an image."""
        return None if np.isnan(self.times[row]) else float(self.times[row])

    def to_arrays(self) -> Arrays:
        """Flatten for a file."""
        columns = {f"files/{name}": self.files[name] for name in FILE.names or ()}
        texts = pack_bytes("paths", self.paths) | pack_texts("reasons", self.reasons)
        return columns | texts | {"owners": self.owners, "times": self.times}

    @classmethod
    def from_arrays(cls, arrays: Arrays, n_rows: int) -> Self:
        """Restore a catalogue, raising ValueError if the arrays do not fit together."""
        paths = unpack_bytes("paths", arrays)
        files = np.zeros(len(paths), FILE)
        for name in FILE.names or ():
            files[name] = arrays[f"files/{name}"]
        expect(arrays["owners"], np.int64, n_rows)
        expect(arrays["times"], np.float64, n_rows)
        return cls(
            files, paths, unpack_texts("reasons", arrays), arrays["owners"].copy(), arrays["times"].copy()
        )
