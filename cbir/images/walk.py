"""Finding the files that may be pictures."""

import fnmatch
import os
import re
import stat
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from cbir.errors import UsageError
from cbir.images.files import Stamp
from cbir.images.load import is_picture
from etree.arrayfile import StrPath

IMAGE_SUFFIXES = frozenset(
    b"jpg jpeg jpe jfif mpo png apng gif bmp dib webp avif tif tiff jp2 j2k jpx ppm pgm pbm pnm psd ico qoi"
    b" heic heif hif dcm dicom".split()
)
VIDEO_SUFFIXES = frozenset(b"mp4 m4v mov mkv webm avi mpg mpeg mts m2ts wmv flv 3gp ogv".split())
RAW_SUFFIXES = frozenset(b"cr2 cr3 nef arw dng orf raf rw2 pef srw".split())
UNSUPPORTED_SUFFIXES = RAW_SUFFIXES | {b"jxl"}
KNOWN_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES | UNSUPPORTED_SUFFIXES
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
_TYPED_SUFFIX = re.compile(rb"[a-z][a-z0-9_~]{0,11}")


def absolute(path: StrPath | bytes) -> bytes:
    """Return the one spelling of a path: links to folders are resolved, a link to a file is not."""
    full = os.path.expanduser(os.fsencode(path))
    if os.path.isdir(full):
        return os.path.realpath(full)
    folder, name = os.path.split(full.rstrip(SEPARATOR))
    return os.path.join(os.path.realpath(folder), name)


def as_folder(path: bytes) -> bytes:
    """End a path with a separator, so that it is a prefix of just the paths inside it."""
    return os.path.join(path, b"")


def suffix_of(path: bytes) -> bytes:
    """Return the lower-case extension without its dot; empty if there is none."""
    name = path[path.rfind(SEPARATOR) + 1 :]
    return name[name.rfind(b".") + 1 :].lower() if b"." in name else b""


def _may_be_picture(name: bytes) -> bool:
    """Scanners write DICOM files with no extension, or with digits for one."""
    _, dot, suffix = name.lower().rpartition(b".")
    return not dot or suffix in KNOWN_SUFFIXES or not _TYPED_SUFFIX.fullmatch(suffix)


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


def _is_skipped_folder(name: bytes) -> bool:
    return name.startswith(b".") or name.endswith(b".cbir") or name.lower() in _SYSTEM_FOLDERS


def is_reached(path: bytes, folders: Iterable[bytes]) -> bool:
    """Say whether a scan of one of the folders, which end in a separator, would list a file."""
    routes = (path[len(folder) :].split(SEPARATOR) for folder in folders if path.startswith(folder))
    return any(
        _may_be_picture(names[-1]) and not any(map(_is_skipped_folder, names[:-1])) for names in routes
    )


def _walk(
    root: bytes, exclusions: Exclusions, visited: set[bytes], found: Found
) -> Iterator[tuple[bytes, bool]]:
    """Yield each candidate file and whether it is a link. Links to folders are not followed."""
    pending = [os.path.normpath(root)]
    while pending:
        folder = pending.pop()
        if folder in visited:
            continue
        visited.add(folder)
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if exclusions and exclusions.match(entry.path):
                        continue
                    if not entry.is_dir(follow_symlinks=False):
                        is_link = entry.is_symlink()
                        if is_link and os.path.isdir(entry.path):
                            found.linked_folders.append(entry.path)
                        elif _may_be_picture(entry.name):
                            yield entry.path, is_link
                    elif not _is_skipped_folder(entry.name):
                        pending.append(entry.path)
        except OSError as error:
            found.problems[folder] = f"cannot list the folder: {error.strerror}"


def find_files(
    roots: Iterable[bytes], exclusions: Exclusions, known: Container[bytes] = (), avoid: bytes = b""
) -> Found:
    """Scan files and folders, but not the folder `avoid`.

    Of several paths to one file, a `known` one is kept before others, and a link last.
    """
    found, visited = Found(), {avoid}
    first_paths: dict[tuple[int, int], tuple[bytes, bool]] = {}
    for root in roots:
        listing = (
            _walk(root, exclusions, visited, found) if os.path.isdir(root) else [(root, os.path.islink(root))]
        )
        for path, is_link in listing:
            try:
                status = os.stat(path)
            except OSError as error:
                found.problems[path] = "broken link" if is_link else str(error.strerror)
                continue
            if not stat.S_ISREG(status.st_mode):
                continue
            identity = (status.st_dev, status.st_ino)
            if status.st_ino and (first := first_paths.get(identity)):
                if (first[0] not in known, first[1], first[0]) <= (path not in known, is_link, path):
                    continue
                del found.files[first[0]]
            first_paths[identity] = path, is_link
            found.files[path] = Stamp.of(status)
    return found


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
        return suffix_of(path) in IMAGE_SUFFIXES and not os.path.basename(path).startswith(b"._")
    return is_picture(path)
