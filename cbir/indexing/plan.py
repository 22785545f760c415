"""The second step of an update: matching the files on disk with those in the catalogue.

Only equal bytes make a file the same as a known one here. Other content is a new file, even under
a known path; once it has been read, `succession` decides whether it continues a missing one.
"""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from cbir.images.files import Hash, Stamp, is_same_file
from cbir.indexing.scan import Scan
from cbir.store.catalogue import Catalogue
from cbir.store.files import File, State
from cbir.store.matching import pair_by_key
from cbir.store.writer import Writer
from etree.jit import Array

HashFiles = Callable[[list[bytes]], Iterable[Hash | None]]


@dataclass
class Plan:
    """What a scan means for the catalogue."""

    same: list[int] = field(default_factory=list)
    touched: list[File] = field(default_factory=list)  # As they will be recorded, at their old paths.
    moved: list[File] = field(default_factory=list)  # Likewise, at new ones.
    new: dict[bytes, Stamp] = field(default_factory=dict)
    origins: list[File] = field(default_factory=list)  # The moved ones, as they were recorded.
    gone: list[File] = field(default_factory=list)  # As they were recorded.

    def alters(self, catalogue: Catalogue) -> bool:
        """Say whether applying it would make any difference."""
        returned = np.isin(catalogue.ids(missing=True), self.same).any()
        left = not all(file.missing for file in self.gone)
        return bool(self.touched or self.moved or self.new or returned or left)

    def apply(self, writer: Writer) -> list[int]:
        """Change the catalogue, and return the ids of the new files."""
        writer.catalogue.put(self.touched + self.moved)
        writer.catalogue.set_missing(self.same, False)
        writer.catalogue.set_missing([file.id for file in self.gone], True)
        return writer.add_files(self.new)


def _without_links(arrivals: dict[bytes, Stamp], elsewhere: Iterable[File]) -> dict[bytes, Stamp]:
    """Drop the arrivals that are only second names of files outside the scan."""
    by_inode = {stamp.inode: path for path, stamp in arrivals.items() if stamp.inode}
    links = set()
    for file in elsewhere:
        try:
            twin = by_inode.get(Stamp.of(os.stat(file.path)).inode)
            if twin and is_same_file(file.path, twin):
                links.add(twin)
        except OSError:
            continue
    return {path: stamp for path, stamp in arrivals.items() if path not in links}


def _leavers(
    catalogue: Catalogue, unsettled: Array, scan: Scan, arrivals: dict[bytes, Stamp]
) -> tuple[list[File], list[File]]:
    """Return the files that are not as recorded, and the unscanned ones that arrivals may be links to."""
    was_scanned = scan.covers_files(catalogue, unsettled)
    alike = catalogue.with_sizes({stamp.size for stamp in arrivals.values()})
    leavers = catalogue.files(unsettled[was_scanned])
    staying: list[File] = []
    for file in catalogue.files(alike[np.isin(alike, unsettled[~was_scanned])]):
        (staying if os.path.exists(file.path) else leavers).append(file)
    return leavers, staying


def _destinations(
    leavers: list[File], arrivals: dict[bytes, Stamp], hash_files: HashFiles
) -> dict[int, bytes]:
    """Find the leavers' bytes among the arrivals, reading only those of a fitting size."""
    known = [file for file in leavers if file.fingerprint.is_known]
    sizes = {file.stamp.size for file in known}
    suspects = [path for path, stamp in arrivals.items() if stamp.size in sizes]
    contents = zip(suspects, hash_files(suspects), strict=True)
    return pair_by_key(
        (
            (file.id, file.fingerprint.content, file.path)
            for file in sorted(known, key=lambda file: file.missing)
        ),
        ((path, content, path) for path, content in contents if content),
    )


def _found_again(file: File, path: bytes, stamp: Stamp) -> File:
    # A file that was skipped gets another try: it may be mended, or have its extension back.
    state = State.INDEXED if file.state is State.INDEXED else State.PENDING
    return file._replace(path=path, stamp=stamp, missing=False, state=state)


def _as_long_and_as_old(catalogue: Catalogue, stamps: dict[bytes, Stamp]) -> list[File]:
    """Return the files at some paths, with their new stamps, that have kept their length and their date."""
    files = catalogue.files([catalogue.holders[path] for path in stamps if path in catalogue.holders])
    alike = (file for file in files if file.stamp.resembles(stamps[file.path]))
    return [file._replace(stamp=stamps[file.path], missing=False) for file in alike]


def _in_the_cloud(catalogue: Catalogue, placeholders: dict[bytes, Stamp]) -> list[int]:
    """An indexed picture stays searchable when its content is taken off this computer."""
    return [file.id for file in _as_long_and_as_old(catalogue, placeholders)]


def _carried_along(catalogue: Catalogue, arrivals: dict[bytes, Stamp]) -> list[File]:
    """Another computer shows other inodes and change times for the same files, which need no reading."""
    return _as_long_and_as_old(catalogue, arrivals) if catalogue.was_relocated else []


def make_plan(catalogue: Catalogue, scan: Scan, hash_files: HashFiles) -> Plan:
    """Work out what happened to each file."""
    same, arrivals = catalogue.compare(scan.found.files)
    same += _in_the_cloud(catalogue, scan.found.placeholders)
    carried = _carried_along(catalogue, arrivals)
    for file in carried:
        same.append(file.id)
        del arrivals[file.path]
    leavers, staying = _leavers(
        catalogue, np.setdiff1d(catalogue.ids(), same, assume_unique=True), scan, arrivals
    )
    arrivals = _without_links(arrivals, staying)
    destinations = _destinations(leavers, arrivals, hash_files)
    unexplained = arrivals.keys() - destinations.values()

    plan = Plan(same, touched=carried)
    for file in leavers:
        path = destinations.get(file.id)
        is_rewritten = file.path in unexplained and catalogue.holders[file.path] == file.id
        if not file.fingerprint.is_known and is_rewritten:  # It never held a picture to confuse with.
            path = file.path
        elif (
            path
            and is_rewritten
            and path not in catalogue.holders
            and arrivals[path].inode != file.stamp.inode
        ):
            path = None  # A copy under a new name may be the backup of an edit.
        if path is None:
            plan.gone.append(file)
        else:
            (plan.touched if path == file.path else plan.moved).append(
                _found_again(file, path, arrivals[path])
            )
    moved = {file.id for file in plan.moved}
    plan.origins = [file for file in leavers if file.id in moved]
    placed = {file.path for file in plan.touched + plan.moved}
    plan.new = {path: arrivals[path] for path in sorted(arrivals.keys() - placed)}
    return plan
