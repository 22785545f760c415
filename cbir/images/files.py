"""Opening a user's file, and telling whether it has changed."""

import errno
import hashlib
import os
import stat
import struct
from typing import IO, NamedTuple

from etree.arrayfile import StrPath

Hash = tuple[int, int]  # The first 128 bits of a file's SHA-256.
NO_HASH: Hash = (0, 0)


class Stamp(NamedTuple):
    """What `stat` says of a file. While the first three hold, its content is taken to."""

    size: int
    modified: int
    changed: int
    inode: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        """Take the stamp from a status. The inode is cut to fit 64 signed bits."""
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino & (2**63 - 1))

    def agrees_with(self, other: "Stamp") -> bool:
        """Say whether nothing was written between the two."""
        return self[:3] == other[:3]


def _open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


def open_regular(path: StrPath | bytes) -> IO[bytes]:
    """Open a file to read. A pipe or a device, which might never end, raises OSError."""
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
