"""Finding the files that may be pictures."""

import fnmatch
import functools
import os
import re
import stat
import sys
import unicodedata
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cbir.errors import UsageError
from cbir.images.files import Stamp, identity, is_placeholder
from cbir.images.load import is_picture
from cbir.images.suffixes import KNOWN_SUFFIXES, VIDEO_SUFFIXES, suffix_of
from etree.durable import StrPath

SEPARATOR = os.fsencode(os.sep)
_SYSTEM_FOLDERS = frozenset(
    [
        b"$recycle.bin",
        b"system volume information",
        b"lost+found",
        b"@eadir",
        b"#recycle",
        b"#snapshot",
        b"__macosx",
    ]
)
_PHOTOS_ORIGINALS = (b"originals", b"masters")  # The rest of an Apple Photos library is previews and caches.
_IGNORES_CASE = sys.platform == "darwin"  # On Windows, `realpath` sees to it.
_JUNCTION = 0xA0000003  # Windows' tag for a link to a folder that is no symlink.
_TYPED_SUFFIX = re.compile(rb"[a-z][a-z0-9_~]{0,11}")


@functools.lru_cache(maxsize=4096)
def _as_listed(folder: bytes) -> bytes:
    """Spell a folder as its parents list it. macOS opens it in any case and Unicode form."""
    parent, name = os.path.split(folder)
    if not name:
        return folder

    def folded(spelling: bytes) -> str:
        return unicodedata.normalize("NFC", os.fsdecode(spelling)).casefold()

    try:
        names = os.listdir(parent := _as_listed(parent))
    except OSError:
        names = []
    alike = (other for other in names if folded(other) == folded(name))
    return os.path.join(parent, name if name in names else next(alike, name))


def _real_folder(folder: bytes) -> bytes:
    real = os.path.realpath(folder)
    return _as_listed(real) if _IGNORES_CASE and os.path.isdir(real) else real


def absolute(path: StrPath | bytes) -> bytes:
    """Return the one spelling of a path: links to folders are resolved, a link to a file is not."""
    full = os.path.expanduser(os.fsencode(path))
    if os.path.isdir(full):
        return _real_folder(full)
    folder, name = os.path.split(full.rstrip(SEPARATOR))
    return os.path.join(_real_folder(folder), name)


def as_folder(path: bytes) -> bytes:
    """End a path with a separator, so that it is a prefix of just the paths inside it."""
    return os.path.join(path, b"")


def _may_be_picture(name: bytes) -> bool:
    """Scanners write DICOM files with no extension, or with digits for one."""
    _, dot, suffix = name.lower().rpartition(b".")
    is_likely = not dot or suffix in KNOWN_SUFFIXES or not _TYPED_SUFFIX.fullmatch(suffix)
    return is_likely and not name.startswith(b"._")  # macOS keeps attributes in such files.


class Exclusions:
    """Shell patterns. One with a slash matches the end of a path, any other a name."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns: list[tuple[bool, re.Pattern[str]]] = []
        for given in patterns:
            pattern = os.path.expanduser(given).replace(os.sep, "/").rstrip("/")
            if "/" in pattern and not os.path.isabs(pattern):
                pattern = "*/" + pattern.removeprefix("./")
            self._patterns.append(("/" in pattern, re.compile(fnmatch.translate(pattern))))

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def match(self, path: bytes) -> bool:
        """Say whether this very file or folder is excluded."""
        text = os.fsdecode(path).replace(os.sep, "/")
        name = text.rpartition("/")[2]
        return any(pattern.match(text if whole else name) for whole, pattern in self._patterns)


@dataclass
class Found:
    """The files under some roots, each once however many links lead to it."""

    files: dict[bytes, Stamp] = field(default_factory=dict)
    problems: dict[bytes, str] = field(default_factory=dict)
    linked_folders: list[bytes] = field(default_factory=list)  # Links, which were not followed.
    placeholders: dict[bytes, Stamp] = field(default_factory=dict)  # Files that are only in the cloud.
    sidecars: dict[bytes, bytes] = field(default_factory=dict)  # XMP files, by their paths in lower case.


def _is_skipped_folder(path: bytes) -> bool:
    parent, name = os.path.split(path.lower())
    if parent.endswith(b".photoslibrary"):
        return name not in _PHOTOS_ORIGINALS
    return name.startswith(b".") or name.endswith(b".cbir") or name in _SYSTEM_FOLDERS


def is_reached(path: bytes, folders: Iterable[bytes]) -> bool:
    """Say whether a scan of one of the folders, which end in a separator, would list a file."""
    if not _may_be_picture(os.path.basename(path)):
        return False
    parents = map(os.fsencode, Path(os.fsdecode(path)).parents)
    skipped = max(map(len, filter(_is_skipped_folder, parents)), default=0)
    return any(path.startswith(folder) and len(folder) > skipped for folder in folders)


class _Walk:
    """Lists folders into a `Found`. Of several paths to one file, a known one comes first, a link last."""

    def __init__(self, exclusions: Exclusions, known: Container[bytes], avoid: bytes) -> None:
        self.found, self._exclusions, self._known, self._visited = Found(), exclusions, known, {avoid}
        self._by_inode: dict[tuple[int, int], bytes] = {}
        self._by_identity: dict[object, bytes] = {}

    def add_tree(self, root: bytes) -> None:
        """Take in a folder and all that is below it. Links to folders are not followed."""
        pending = [os.path.normpath(root)]
        while pending:
            folder = pending.pop()
            if folder in self._visited:
                continue
            self._visited.add(folder)
            try:
                with os.scandir(folder) as entries:
                    pending += [entry.path for entry in entries if self._add_entry(entry)]
            except OSError as error:
                self.found.problems[folder] = f"cannot list the folder: {error.strerror}"

    def _add_entry(self, entry: os.DirEntry[bytes]) -> bool:
        """Take in a file, or say that it is a folder to enter."""
        path, name = entry.path, entry.name
        if self._exclusions and self._exclusions.match(path):
            return False
        if entry.is_dir(follow_symlinks=False):
            return self._is_entered(path, os.lstat(path))
        if entry.is_symlink() and os.path.isdir(path):
            self.found.linked_folders.append(path)
        elif _may_be_picture(name):
            self.add_file(path)
        elif name.lower().endswith(b".xmp"):
            self.found.sidecars[path.lower()] = path
        elif name.endswith(b".icloud") and suffix_of(name.removesuffix(b".icloud")) in KNOWN_SUFFIXES:
            self.found.placeholders[path] = Stamp(0, 0, 0, 0)  # As older versions of macOS leave one.
        return False

    def _is_entered(self, folder: bytes, status: os.stat_result) -> bool:
        is_hidden = getattr(status, "st_file_attributes", 0) & stat.FILE_ATTRIBUTE_HIDDEN
        if is_hidden or getattr(status, "st_flags", 0) & stat.UF_HIDDEN or _is_skipped_folder(folder):
            return False
        if getattr(status, "st_reparse_tag", 0) == _JUNCTION:
            self.found.linked_folders.append(folder)
            return False
        return True

    def add_file(self, path: bytes) -> None:
        """Take in a path, if it is a regular file."""
        try:
            status = os.stat(path)
            if is_placeholder(status):
                self.found.placeholders[path] = Stamp.of(status)
            elif stat.S_ISREG(status.st_mode) and self._is_best_name(path, status):
                self.found.files[path] = Stamp.of(status)
        except OSError as error:
            self.found.problems[path] = "broken link" if os.path.islink(path) else str(error.strerror)

    def _is_best_name(self, path: bytes, status: os.stat_result) -> bool:
        """Say whether a path is the best one to its file so far, and drop a worse one."""
        first = self._by_inode.setdefault((status.st_dev, status.st_ino), path)
        if first == path:
            return True
        self._by_identity.setdefault(identity(first), first)
        rival = self._by_identity.setdefault(key := identity(path, status), path)
        best = self._by_identity[key] = min(
            rival, path, key=lambda one: (one not in self._known, os.path.islink(one), one)
        )
        if rival != best:
            self.found.files.pop(rival, None)
        return best == path


def find_files(
    roots: Iterable[bytes], exclusions: Exclusions, known: Container[bytes] = (), avoid: bytes = b""
) -> Found:
    """Scan files and folders, but not the folder `avoid`. A file with several names is found once."""
    walk = _Walk(exclusions, known, avoid)
    for root in roots:
        if os.path.isdir(root):
            walk.add_tree(root)
        else:
            walk.add_file(root)
            beside = (os.path.splitext(root)[0] + b".xmp", root + b".xmp")
            walk.found.sidecars |= {path.lower(): path for path in beside if os.path.isfile(path)}
    return walk.found


def images_in(paths: Iterable[StrPath]) -> list[str]:
    """Return absolute paths, with each folder replaced by the images in it, sorted."""
    images = []
    for path in map(absolute, paths):
        if not os.path.isdir(path):
            images.append(path)
        elif inside := sorted(filter(_is_image, find_files([path], Exclusions([])).files)):
            images += inside
        else:
            raise UsageError(f"there are no images in {os.fsdecode(path)}")
    return list(map(os.fsdecode, images))


def is_other_file(path: bytes) -> bool:
    """Say whether a path is a file that neither its name nor its content makes a picture or a video."""
    return suffix_of(path) not in KNOWN_SUFFIXES and os.path.isfile(path) and not is_picture(path)


def _is_image(path: bytes) -> bool:
    if suffix_of(path) in KNOWN_SUFFIXES:
        return suffix_of(path) not in VIDEO_SUFFIXES
    return is_picture(path)
