"""labels.h5, which knows its pictures by their fingerprints and so fits any index of them.

It is written apart from the catalogue, and may be a backup, or another index's. So its ids are
only hints: each is checked against the catalogue whenever the file is read.
"""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from cbir.errors import StoreError
from cbir.images.fingerprint import Fingerprint
from cbir.store import format1
from cbir.store.catalogue import Catalogue
from cbir.store.labels import Labels
from cbir.store.manifest import FORMAT, LABELS, LABELS_LOCK, Manifest
from cbir.store.matching import Claim, find_claimed
from cbir.store.strings import pack_paths, pack_texts, unpack_paths, unpack_texts
from etree.arrayfile import DamagedFileError, expect, read_arrays, reporting_damage, write_arrays
from etree.jit import Array


@dataclass
class StoredLabels:
    """The file's content: labels by id, and the path and the fingerprint of each id's picture."""

    labels: Labels = field(default_factory=Labels)
    ids: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    paths: list[bytes] = field(default_factory=list)
    fingerprints: Array = field(default_factory=lambda: np.zeros((0, 3), np.int64))
    roots: list[str] = field(default_factory=list)  # The index's, so that it can be made again.
    format: int | None = None  # None if there is no file.

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a file of labels, which need not exist."""
        if not path.exists():
            return cls()
        try:
            arrays, header = read_arrays(path, verify=True)
            with reporting_damage(path):
                if (version := header.get("format", 1)) > FORMAT:
                    raise ValueError(f"it has the newer format {version}")
                if version == 1:
                    arrays = format1.migrate_labels(arrays)
                labels, paths = Labels(), unpack_paths(arrays["paths"])
                labels.names = list(unpack_texts("names", arrays).values())
                labels.records, labels.captions = arrays["records"].copy(), unpack_texts("captions", arrays)
                labels.were_lost = header.get("were_lost", False)
                expect(arrays["files"], np.int64, len(paths))
                expect(arrays["fingerprints"], np.int64, len(paths), 3)
                roots = list(map(os.fsdecode, unpack_paths(arrays["roots"])))
                return cls(
                    labels, arrays["files"].copy(), paths, arrays["fingerprints"].copy(), roots, version
                )
        except DamagedFileError as error:
            raise StoreError(
                f"{error}; restore it from a backup, or move it away to go on without labels"
            ) from error

    def write(self, path: Path) -> None:
        """Replace a file of labels."""
        labels = self.labels
        arrays = {"records": labels.records, "files": self.ids, "fingerprints": self.fingerprints}
        arrays |= pack_texts("names", dict(enumerate(labels.names))) | pack_texts("captions", labels.captions)
        arrays |= {"paths": pack_paths(self.paths), "roots": pack_paths(map(os.fsencode, self.roots))}
        write_arrays(path, arrays, {"format": FORMAT, "were_lost": labels.were_lost})

    @classmethod
    def of(cls, labels: Labels, catalogue: Catalogue, roots: list[str]) -> Self:
        """Describe the pictures of an index's labels."""
        ids = labels.files()
        aside, indexed = [labels.aside[id_] for id_ in ids[ids < 0].tolist()], ids[ids >= 0]
        numbers = [(*claim.fingerprint.content, claim.fingerprint.pixels) for claim in aside]
        fingerprints = [np.array(numbers, np.int64).reshape(-1, 3), catalogue.fingerprints(indexed)]
        paths = [claim.path for claim in aside] + catalogue.paths(indexed)
        return cls(labels, ids, paths, np.concatenate(fingerprints), roots, FORMAT)

    def claims(self, which: Array | slice = slice(None)) -> list[Claim]:
        """Return the pictures' descriptions."""
        numbers, fingerprints = np.arange(len(self.ids))[which].tolist(), self.fingerprints[which].tolist()
        return [
            Claim(self.paths[number], Fingerprint((first, second), pixels))
            for number, (first, second, pixels) in zip(numbers, fingerprints, strict=True)
        ]

    def bind(self, catalogue: Catalogue) -> Labels:
        """Give the labels to the catalogue's files, and set the rest aside. This changes `labels`."""
        holds = catalogue.knows(self.ids) & (self.fingerprints[:, 0] != 0)
        holds[holds] = (catalogue.fingerprints(self.ids[holds]) == self.fingerprints[holds])[:, :2].all(
            axis=1
        )
        if holds.all():
            return self.labels
        claims = dict(zip(self.ids[~holds].tolist(), self.claims(~holds), strict=True))
        heirs = _files_of(claims, catalogue, self.labels.chosen())
        homeless = sorted(claims.keys() - heirs.keys(), reverse=True)
        for number, id_ in enumerate(homeless, 1):
            heirs[id_], self.labels.aside[-number] = -number, claims[id_]
        self.labels.transfer(heirs)
        return self.labels


def _by_path(claims: dict[int, Claim], catalogue: Catalogue) -> dict[int, int]:
    """Find files that are known by their paths alone: those never read, and all in format 1."""
    ids = np.array(list(claims), np.int64)
    known = ids[catalogue.knows(ids)].tolist()
    recorded = dict(zip(known, catalogue.paths(known), strict=True))
    sharing = defaultdict(list)
    for id_, claim in claims.items():
        moved = catalogue.relocated(claim.path)
        sharing[moved if moved in catalogue.holders else claim.path].append(id_)
    found: dict[int, int] = {}
    for path, ids_there in sharing.items():
        if path in catalogue.holders:
            is_confirmed = all(recorded.get(id_) == path for id_ in ids_there)
        else:  # Labels of format 1 can name a place that the library has left without an update.
            names = {os.path.basename(recorded.get(id_, b"")) for id_ in ids_there}
            is_confirmed = catalogue.was_relocated and names == {os.path.basename(path)}
        if is_confirmed:
            found |= {id_: id_ for id_ in ids_there}
        # Of several, nothing says which is there. Nor does it if the ids may be right and the paths stale.
        elif path in catalogue.holders and len(ids_there) == 1 and not catalogue.began_in_format1:
            found[ids_there[0]] = catalogue.holders[path]
    return found


def _files_of(claims: dict[int, Claim], catalogue: Catalogue, chosen: Array) -> dict[int, int]:
    """Find the files of stored ids that the catalogue does not simply confirm."""
    found = _by_path(
        {id_: claim for id_, claim in claims.items() if not claim.fingerprint.is_known}, catalogue
    )
    edits = set(catalogue.former_contents())
    found |= {id_: id_ for id_, claim in claims.items() if (id_, claim.fingerprint.content) in edits}
    others = [id_ for id_, claim in claims.items() if claim.fingerprint.is_known and id_ not in found]
    taken = {found.get(id_, id_) for id_ in set(chosen.tolist()) if id_ in found or id_ not in claims}
    claimed = find_claimed(catalogue, [claims[id_] for id_ in others], taken)
    return found | {others[number]: file_id for number, file_id in claimed.items()}


def _read(folder: Path, manifest: Manifest) -> StoredLabels:
    stored = StoredLabels.read(folder / LABELS)
    # From format 2 on, even an index without labels has the file.
    stored.labels.were_lost |= stored.format is None and manifest.format > 1
    return stored


def read_labels(folder: Path, manifest: Manifest, catalogue: Catalogue) -> Labels:
    """Return an index's labels."""
    return _read(folder, manifest).bind(catalogue)


def were_labels_lost(folder: Path, manifest: Manifest) -> bool:
    """Say whether an index's labels.h5 is gone, or was begun anew because it was."""
    return _read(folder, manifest).labels.were_lost


def labels_lock(folder: Path) -> contextlib.AbstractContextManager[object]:
    """Wait to be the only one who changes the labels."""
    import filelock  # Here, so that a search starts sooner.

    return filelock.FileLock(folder / LABELS_LOCK)


@contextlib.contextmanager
def editing_labels(folder: Path, manifest: Manifest, catalogue: Catalogue) -> Iterator[Labels]:
    """Read the labels, and write them back if they or their files have changed. Hold `labels_lock`."""
    before = _read(folder, manifest)
    records, captions, were_lost = (
        before.labels.records,
        dict(before.labels.captions),
        before.labels.were_lost,
    )
    labels = before.bind(catalogue)
    yield labels
    after = StoredLabels.of(labels, catalogue, manifest.roots)
    if before.format is None and labels.were_lost and not len(after.ids):
        return  # An empty file would stand in the way of a backup.
    is_same = (
        (before.format, before.roots, before.paths) == (after.format, after.roots, after.paths)
        and (captions, were_lost) == (labels.captions, labels.were_lost)
        and np.array_equal(records, labels.records)
        and np.array_equal(before.fingerprints, after.fingerprints)
    )
    if not is_same:
        after.write(folder / LABELS)
