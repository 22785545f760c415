"""Reading paths that another kind of system stored, so that an index can travel on a drive.

Each becomes an absolute path of this system, and turns back when it is carried home.
"""

import contextlib
import re
import sys

_IS_WINDOWS = sys.platform == "win32"
_DRIVE = re.compile(rb"/[A-Za-z]:/")


def _for_windows(path: bytes) -> bytes:
    if not path.startswith(b"/"):
        return path
    path = path[1:] if _DRIVE.match(path) else path
    return path.replace(b"/", b"\\").decode(errors="surrogateescape").encode(errors="surrogatepass")


def _for_posix(path: bytes) -> bytes:
    if path.startswith(b"/") or not path:
        return path
    with contextlib.suppress(UnicodeError):  # Bytes that were no Unicode, in the form that Windows needs.
        path = path.decode(errors="surrogatepass").encode(errors="surrogateescape")
    path = path.replace(b"\\", b"/")
    return path if path.startswith(b"/") else b"/" + path


def native(path: bytes) -> bytes:
    """Return a stored path as this system spells it."""
    return _for_windows(path) if _IS_WINDOWS else _for_posix(path)


def all_native(paths: list[bytes]) -> list[bytes]:
    """Respell a list of paths. One system wrote them all."""
    return paths if all(native(path) == path for path in paths[:1]) else list(map(native, paths))
