"""Opening a user's file, and telling whether it has changed."""

import errno
import hashlib
import os
import stat
import struct
import unicodedata
from typing import IO, NamedTuple

from etree.durable import StrPath

Hash = tuple[int, int]  # The first 128 bits of a file's SHA-256.
NO_HASH: Hash = (0, 0)


_CLOUD_ATTRIBUTES = 0x1000 | 0x40000 | 0x400000  # Windows: offline, or recalled on opening or on reading.
_DATALESS = 0x40000000  # macOS.
_RESOLUTIONS = (2 * 10**9, 10**9, 10**7, 1000, 100, 1)  # Of file systems' times, in nanoseconds.


def _resolution(time: int) -> int:
    return next(step for step in _RESOLUTIONS if time % step == 0)


def is_placeholder(status: os.stat_result) -> bool:
    """Say whether a file or a folder is only in the cloud, so that opening it would download it."""
    attributes, flags = getattr(status, "st_file_attributes", 0), getattr(status, "st_flags", 0)
    return bool(attributes & _CLOUD_ATTRIBUTES or flags & _DATALESS)


def identity(path: StrPath | bytes, status: os.stat_result | None = None) -> tuple[object, ...]:
    """Return what all names of one file share. Some shares repeat inode numbers, so those are not enough."""
    status = status or os.stat(path)
    facts = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    if status.st_ino and status.st_nlink > 1:
        return facts
    real = os.path.realpath(path) if os.path.islink(path) or not status.st_ino else path
    name = os.fsdecode(os.path.basename(real) if status.st_ino else real)
    return *facts, unicodedata.normalize("NFC", name).casefold()


def is_same_file(first: StrPath | bytes, second: StrPath | bytes) -> bool:
    """Say whether two paths lead to one file."""
    return identity(first) == identity(second)


class Stamp(NamedTuple):
    """What `stat` says of a file. While the first three hold, its content is taken to."""

    size: int
    modified: int
    changed: int
    inode: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        """Take the stamp from a status. The inode is cut to fit 64 signed bits."""
        inode = status.st_ino & (2**63 - 1)
        # Windows gives the time of creation, which a file inherits when it takes another's name.
        changed = inode if os.name == "nt" else status.st_ctime_ns
        return cls(status.st_size, status.st_mtime_ns, changed, inode)

    def resembles(self, other: "Stamp") -> bool:
        """Say whether two systems could be showing one file. Some round times to two seconds."""
        coarsest = max(_resolution(self.modified), _resolution(other.modified))
        return self.size == other.size and abs(self.modified - other.modified) < coarsest

    def agrees_with(self, other: "Stamp") -> bool:
        """Say whether nothing was written between the two."""
        return self[:3] == other[:3]


def _open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


def open_regular(path: StrPath | bytes) -> IO[bytes]:
    """Open a file to read. A pipe or a device, which might never end, raises OSError."""
    if is_placeholder(os.stat(path)):
        raise OSError(errno.ENODATA, "it is only in the cloud; download it first", path)
    file = open(path, "rb", opener=_open_without_waiting)  # noqa: SIM115
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise OSError(errno.EINVAL, "it is not a file", path)
    return file


def content_hash(file: IO[bytes]) -> Hash:
    """Return an open file's hash."""
    file.seek(0)
    first, second = struct.unpack_from("<2q", hashlib.file_digest(file, "sha256").digest())  # type: ignore[call-overload]
    return first, second


def hash_of(path: StrPath | bytes) -> Hash | None:
    """Return a file's hash, or None if it cannot be read."""
    try:
        with open_regular(path) as file:
            return content_hash(file)
    except OSError:
        return None
