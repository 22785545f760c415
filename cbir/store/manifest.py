"""The manifest: the one file that says which others make up the index."""

import dataclasses
import json
import os
import re
import secrets
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from types import UnionType
from typing import Any, Self, get_args, get_origin

from cbir.errors import StoreError
from etree.arrayfile import replacing

FORMAT = 1
MANIFEST = "manifest.json"
DATA = "data"
DATA_FILE = re.compile(r"[0-9a-f]{16}\.h5")
RAW, NEXT = ":raw", ":next"  # After a feature's name, they make the keys of its other files.
_KIND = "etree-cbir index"
_MOST_BYTES = 256 << 20


class DamagedManifestError(StoreError):
    """The manifest cannot be trusted."""


def new_file_name() -> str:
    """Name a data file. No name is used twice, so writers need not agree on them."""
    return f"{secrets.token_hex(8)}.h5"


@dataclass
class Segment:
    """A run of rows, with a file for each feature."""

    size: int
    files: dict[str, str]


@dataclass
class Manifest:
    """Everything about an index that is not an array."""

    features: dict[str, dict[str, Any]]  # The settings of each, by name.
    home: str = ""  # Where the index was, so that it can tell when it has moved.
    roots: list[str] = field(default_factory=list)  # Folders end in a separator.
    excludes: list[str] = field(default_factory=list)
    labels_from_folders: bool = False
    unreachable: dict[str, str] = field(default_factory=dict)  # Broken links and closed folders.
    next_id: int = 0
    catalogue: str | None = None
    segments: list[Segment] = field(default_factory=list)
    models: dict[str, str] = field(default_factory=dict)
    fitted_on: dict[str, int] = field(default_factory=dict)  # How many images each model saw.
    frozen: list[str] = field(default_factory=list)

    def files(self) -> set[str]:
        """Return the name of every data file in use."""
        blocks = (name for segment in self.segments for name in segment.files.values())
        return {*blocks, *self.models.values(), *([self.catalogue] if self.catalogue else [])}

    def write(self, folder: Path) -> None:
        """Replace the folder's manifest."""
        content = dataclasses.asdict(self)
        document = {"kind": _KIND, "format": FORMAT, "checksum": _checksum(content), **content}
        with replacing(folder / MANIFEST) as file:
            file.write(json.dumps(document, indent=1).encode())

    @classmethod
    def parse(cls, text: bytes, folder: Path) -> Self:
        """Interpret what `read_manifest` returned."""
        try:
            content = json.loads(text)
            if not isinstance(content, dict) or content.pop("kind", None) != _KIND:
                raise ValueError("it is not an index's manifest")
            if (version := content.pop("format")) > FORMAT:
                raise StoreError(f"{folder} has the newer format {version}; upgrade etree-cbir to open it")
            if content.pop("checksum") != _checksum(content):
                raise ValueError("its checksum is wrong")
            content["segments"] = [Segment(**entry) for entry in content["segments"]]
            manifest = cls(**content)
            manifest._check()
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            if not _holds_data(folder):
                raise StoreError(f"{folder} is not an index") from error
            raise DamagedManifestError(
                f"{folder / MANIFEST} is damaged ({error}); "
                "`cbir rebuild FOLDER...` renews the index and keeps its labels"
            ) from error
        return manifest

    def _check(self) -> None:
        """Raise ValueError for what a checksum cannot catch: a manifest that was written wrong."""
        for entry in dataclasses.fields(self):
            if not _is_a(getattr(self, entry.name), entry.type):
                raise ValueError(f"`{entry.name}` holds a wrong kind of value")
        if not all(map(DATA_FILE.fullmatch, self.files())):
            raise ValueError("it names a file outside the index")
        if not all(path and b"\0" not in os.fsencode(path) for path in (self.home, *self.roots)):
            raise ValueError("it has a path that no file can have")
        keys = [*self.models, *(key for segment in self.segments for key in segment.files)]
        if len(self.files()) != len(keys) + bool(self.catalogue):
            raise ValueError("it names a file twice")
        if self.segments and not self.catalogue:
            raise ValueError("it names no catalogue")
        if unlisted := {key.partition(":")[0] for key in keys} - self.features.keys():
            raise ValueError(f"it has files of the unlisted feature {min(unlisted)!r}")


def _is_a(value: Any, kind: Any) -> bool:
    """Say whether a value is of an annotated type. Every int is a count."""
    outer, inner = get_origin(kind), get_args(kind)
    if outer is UnionType:
        return any(_is_a(value, choice) for choice in inner)
    if outer in (list, dict):
        members = value.values() if isinstance(value, dict) else value
        return type(value) is outer and all(_is_a(member, inner[-1]) for member in members)
    if kind is Segment:
        return _is_a(value.size, int) and _is_a(value.files, dict[str, str])
    return kind is Any or (type(value) is kind and (kind is not int or 0 <= value < 2**62))


def _holds_data(folder: Path) -> bool:
    """Tell a damaged index from a stranger's folder that happens to have a manifest.json."""
    return (folder / DATA).is_dir() and any(map(DATA_FILE.fullmatch, os.listdir(folder / DATA)))


def _checksum(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def read_manifest(folder: Path) -> bytes:
    """Return the manifest's text, which differs after every commit that changes anything."""
    try:
        with (folder / MANIFEST).open("rb") as file:
            return file.read(min(os.fstat(file.fileno()).st_size, _MOST_BYTES))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
        if not folder.exists():
            raise StoreError(f"there is no index at {folder}; make one with `cbir index FOLDER`") from error
        if _holds_data(folder):
            raise DamagedManifestError(
                f"{folder / MANIFEST} is gone; `cbir rebuild FOLDER...` renews the index and keeps its labels"
            ) from error
        raise StoreError(f"{folder} is not an index") from error
