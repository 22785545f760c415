"""Replacing a file so that neither a crash nor another program's reading leaves half of one."""

import contextlib
import errno
import os
import secrets
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, TypeVar

StrPath = str | os.PathLike[str]
T = TypeVar("T")

LOCKS_OPEN_FILES = sys.platform == "win32"
_PATIENCE, _PAUSE = 10, 0.01  # Seconds. A virus scanner or a sync client holds a file for a few.
_UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.EACCES, errno.EBADF)


def patiently(action: Callable[[], T]) -> T:
    """Repeat what Windows refuses while another program has the file open, or is replacing it."""
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            return action()
        except PermissionError as error:
            if (
                not LOCKS_OPEN_FILES
                or time.monotonic() > deadline
                or os.path.isdir(error.filename2 or error.filename or "")
            ):
                raise
            time.sleep(_PAUSE)


def sync_file(file: IO[bytes]) -> None:
    """Wait until an open file is on the disk."""
    file.flush()
    os.fsync(file.fileno())
    if sys.platform == "darwin":  # There, fsync stops at the drive's own cache.
        import fcntl

        with contextlib.suppress(OSError):  # Shares have no such call.
            fcntl.fcntl(file, fcntl.F_FULLFSYNC)


def sync_folder(path: StrPath) -> None:
    """Make a folder's renames last through a power cut. Windows needs nothing, and some shares refuse."""
    if os.name == "posix":
        try:
            folder = os.open(path, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise


@contextlib.contextmanager
def replacing(path: StrPath) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` only once it is whole and on the disk."""
    target = Path(path)
    draft = target.with_name(f".{secrets.token_hex(8)}.draft")
    try:
        with draft.open("x+b") as file:
            yield file
            sync_file(file)
        patiently(lambda: draft.replace(target))
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(target.parent)
