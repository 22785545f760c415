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
from cbir.store import format1
from cbir.store.feature_state import FeatureState
from cbir.store.foreign import native
from etree.durable import patiently, replacing

FORMAT = 2
MANIFEST = "manifest.json"
DATA = "data"
DATA_FILE = re.compile(r"[0-9a-f]{16}\.h5")
DRAFT_FILE = re.compile(r"\.[0-9a-f]{16}\.draft")
CACHE = "cache"
LABELS = "labels.h5"
LABELS_LOCK, WRITER_LOCK = "labels.lock", "writer.lock"
_KIND = "etree-cbir index"
_MOST_BYTES = 256 << 20


class DamagedManifestError(StoreError):
    """The manifest cannot be trusted."""


def new_file_name() -> str:
    """Name a data file. No name is used twice, so writers need not agree on them."""
    return f"{secrets.token_hex(8)}.h5"


@dataclass
class Segment:
    """A run of rows. Each dictionary names a file for some of the features."""

    size: int
    codes: dict[str, str] = field(default_factory=dict)
    raws: dict[str, str] = field(default_factory=dict)  # Kept until the feature has a model.
    next_codes: dict[str, str] = field(default_factory=dict)  # Under a model that is being switched in.
    is_outdated: bool = False  # Its files are of format 1, and are converted whenever they are opened.

    @property
    def parts(self) -> tuple[dict[str, str], ...]:
        """All three dictionaries."""
        return self.codes, self.raws, self.next_codes


@dataclass
class Manifest:
    """Everything about an index that is not an array."""

    features: dict[str, FeatureState]
    home: str = ""  # Where the index was, so that it can tell when it has moved.
    roots: list[str] = field(default_factory=list)  # Folders end in a separator.
    excludes: list[str] = field(default_factory=list)
    labels_from_folders: bool = False
    unreachable: dict[str, str] = field(default_factory=dict)  # Broken links and closed folders.
    next_id: int = 0
    catalogue: str | None = None
    patch: str | None = None  # For a large catalogue: what has changed since its file was written.
    segments: list[Segment] = field(default_factory=list)
    format: int = FORMAT  # As it was stored. An older one has been migrated in memory.

    @property
    def revision(self) -> str:
        """A name that differs after every commit."""
        return (self.patch or self.catalogue or "").removesuffix(".h5")

    def _named_files(self) -> list[str]:
        names = [name for segment in self.segments for part in segment.parts for name in part.values()]
        models = [name for state in self.features.values() for name in (state.model, state.next_model)]
        return names + [name for name in [*models, self.catalogue, self.patch] if name]

    def files(self) -> set[str]:
        """Return the name of every data file in use."""
        return set(self._named_files())

    def write(self, folder: Path) -> None:
        """Replace the folder's manifest."""
        self.format = FORMAT
        content = dataclasses.asdict(self)
        del content["format"]
        document = {"kind": _KIND, "format": FORMAT, "checksum": _checksum(content), **content}
        with replacing(folder / MANIFEST) as file:
            file.write(json.dumps(document, indent=1).encode())

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read the folder's manifest."""
        return cls.parse(read_manifest(folder), folder)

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
            if version == 1:
                content = format1.migrate_manifest(content)
            content["segments"] = [Segment(**entry) for entry in content["segments"]]
            content["features"] = {name: FeatureState(**state) for name, state in content["features"].items()}
            manifest = cls(**content, format=version)
            manifest._check()
            manifest.home, *manifest.roots = (
                os.fsdecode(native(os.fsencode(path))) for path in (manifest.home, *manifest.roots)
            )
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
        if len(self.files()) != len(self._named_files()):
            raise ValueError("it names a file twice")
        if self.segments and not self.catalogue:
            raise ValueError("it names no catalogue")
        stored = {name for segment in self.segments for part in segment.parts for name in part}
        if unlisted := stored - self.features.keys():
            raise ValueError(f"it has files of the unlisted feature {min(unlisted)!r}")


def _is_a(value: Any, kind: Any) -> bool:
    """Say whether a value is of an annotated type. Every int is a count."""
    outer, inner = get_origin(kind), get_args(kind)
    if outer is UnionType:
        return any(_is_a(value, choice) for choice in inner)
    if outer in (list, dict):
        members = value.values() if isinstance(value, dict) else value
        return type(value) is outer and all(_is_a(member, inner[-1]) for member in members)
    if dataclasses.is_dataclass(kind):
        return all(_is_a(getattr(value, entry.name), entry.type) for entry in dataclasses.fields(kind))
    return kind is Any or (type(value) is kind and (kind is not int or 0 <= value < 2**62))


def _holds_data(folder: Path) -> bool:
    """Tell a damaged index from a stranger's folder that happens to have a manifest.json."""
    return (folder / DATA).is_dir() and any(map(DATA_FILE.fullmatch, os.listdir(folder / DATA)))


def is_vacant(folder: Path) -> bool:
    """Say whether an index can be made here: there is nothing but labels, or what a killed start left."""
    if not folder.is_dir():
        return not os.path.lexists(folder)
    names = set(os.listdir(folder)) - {LABELS, LABELS_LOCK, WRITER_LOCK}
    if (folder / LABELS).exists() and not ((folder / DATA).is_dir() and os.listdir(folder / DATA)):
        names -= {DATA, CACHE}
    return all(map(DRAFT_FILE.fullmatch, names))


def _checksum(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def read_manifest(folder: Path) -> bytes:
    """Return the manifest's text, which differs after every commit that changes anything."""
    try:
        with patiently(lambda: (folder / MANIFEST).open("rb")) as file:
            return file.read(min(os.fstat(file.fileno()).st_size, _MOST_BYTES))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
        if not folder.exists():
            raise StoreError(f"there is no index at {folder}; make one with `cbir index FOLDER`") from error
        if _holds_data(folder) or ((folder / LABELS).is_file() and is_vacant(folder)):
            raise DamagedManifestError(
                f"{folder / MANIFEST} is gone; `cbir rebuild FOLDER...` renews the index and keeps its labels"
            ) from error
        raise StoreError(f"{folder} is not an index") from error
