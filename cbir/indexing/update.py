"""An update: scan the folders, settle what changed, attach labels, extract the rest."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from cbir.errors import UsageError
from cbir.images.walk import SEPARATOR, Exclusions, Found, absolute, find_files, is_reached
from cbir.indexing.pipeline import Pipeline, lacking_rows
from cbir.indexing.reconcile import Changes, apply_changes, reconcile
from cbir.labels.attach import attach_labels
from cbir.labels.files import LabelRow
from cbir.store.catalogue import Hash, State, hash_of
from cbir.store.labels import Labels
from cbir.store.writer import Writer
from cbir.work import Progress, Workers, threads
from etree.arrayfile import StrPath

NO_PATHS = "name a folder or an image to index"


@dataclass
class UpdateReport:
    """How many files an update found in each condition."""

    added: int = 0
    changed: int = 0
    moved: int = 0
    unchanged: int = 0
    missing: int = 0
    skipped: int = 0
    labelled: int = 0  # Files that the label file matched.
    reasons: dict[str, str] = field(default_factory=dict)  # Why each skipped path was skipped.
    unmatched: list[str] = field(default_factory=list)  # The label file's rows that match no image.


def _roots_to_scan(writer: Writer, paths: Sequence[StrPath]) -> list[bytes]:
    """Remember the given paths as roots; return them with the known roots inside them."""
    known = dict.fromkeys(map(os.fsencode, writer.manifest.roots))
    if not paths:
        if not known:
            raise UsageError(NO_PATHS)
        return list(known)
    folders = tuple(root for root in known if root.endswith(SEPARATOR))
    roots = []
    for given in paths:
        path = absolute(given)
        folder = os.path.join(path, b"")
        if not os.fspath(given) or not (os.path.lexists(path) or path in known or folder in known):
            raise UsageError(f"no such file or folder: {os.fspath(given)!r}")
        roots.append(folder if os.path.isdir(path) or folder in known else path)
    nested = tuple(root for root in roots if root.endswith(SEPARATOR))
    roots += [root for root in known if root.startswith(nested)]
    # A file that a scan of a known folder finds anyway need not be a root of its own.
    added = (root for root in roots if root.endswith(SEPARATOR) or not is_reached(root, folders + nested))
    writer.manifest.roots = list(map(os.fsdecode, known | dict.fromkeys(added)))
    return list(dict.fromkeys(roots))


def _scan(writer: Writer, roots: list[bytes], n_jobs: int, progress: Progress) -> tuple[Found, Changes]:
    known = writer.catalogue.by_path()
    folders, files = tuple(root for root in roots if root.endswith(SEPARATOR)), set(roots)
    present = [
        root
        for root in roots
        if os.path.isdir(root) or (not root.endswith(SEPARATOR) and os.path.lexists(root))
    ]
    progress("Scanning", 0, 1)
    found = find_files(present, Exclusions(writer.manifest.excludes), known, os.fsencode(writer.folder))
    progress("Scanning", 1, 1)

    def hashes_of(paths: list[bytes]) -> Iterator[Hash | None]:
        with threads(n_jobs) as workers:
            for done, content in enumerate(workers.map(hash_of, paths), 1):
                progress("Comparing", done, len(paths))
                yield content

    def was_scanned(path: bytes) -> bool:
        return path.startswith(folders) or path in files

    earlier = writer.manifest.unreachable.items()
    writer.manifest.unreachable = {
        path: why
        for path, why in earlier
        if not was_scanned(os.path.join(os.fsencode(path), b"")) and os.fsencode(path) not in files
    }
    writer.manifest.unreachable |= {os.fsdecode(path): why for path, why in found.problems.items()}
    return found, reconcile(writer.catalogue, known, found.files, was_scanned, hashes_of)


def _forget_empty(writer: Writer) -> None:
    """Drop missing files of which nothing is stored, and absent roots that hold nothing."""
    catalogue = writer.catalogue
    empty = (catalogue.files["missing"] == 1) & (catalogue.files["state"] != State.INDEXED)
    if empty.any():
        kept = np.concatenate([Labels.read(writer.folder).files(), catalogue.owners])
        catalogue.drop(empty & ~np.isin(catalogue.files["id"], kept))
    writer.forget_absent_roots()


def update(
    writer: Writer,
    paths: Sequence[StrPath],
    label_rows: Sequence[LabelRow],
    workers: Workers | None,
    n_jobs: int,
    progress: Progress,
) -> UpdateReport:
    """Bring the index up to date with the paths, or with every known root.

    Without workers it is a dry run, which reports what would be read and writes nothing.
    """
    catalogue, manifest = writer.catalogue, writer.manifest
    was_missing = catalogue.files["missing"].copy()
    roots = _roots_to_scan(writer, paths)
    if lacking_rows(writer).any():  # A new feature serves only once every folder has it.
        roots = list(dict.fromkeys([*roots, *map(os.fsencode, manifest.roots)]))
    found, changes = _scan(writer, roots, n_jobs, progress)
    n_known = len(catalogue.paths)
    apply_changes(catalogue, changes, found.files, manifest.next_id)
    manifest.next_id += len(changes.new)

    seen = [
        *changes.same,
        *changes.touched,
        *changes.moved,
        *changes.edited,
        *range(n_known, len(catalogue.paths)),
    ]
    ids = catalogue.files["id"][seen]
    had_rows, unread = (np.isin(ids, catalogue.owners), catalogue.files["state"][seen] != State.INDEXED)
    moved = np.isin(seen, list(changes.moved))
    altered = len(seen) > len(changes.same) or (catalogue.files["missing"][:n_known] != was_missing).any()
    gone = catalogue.files["id"][changes.gone]
    _forget_empty(writer)

    report = UpdateReport(missing=int(np.isin(gone, catalogue.files["id"]).sum()))
    has_new_settings = bool(workers) and writer.has_new_settings()  # As after the index has moved.
    if workers and (altered or has_new_settings):
        writer.commit()  # Ids are now fixed, so labels can refer to them.
    if label_rows or manifest.labels_from_folders or changes.moved or has_new_settings:
        report.labelled, report.unmatched = attach_labels(writer, label_rows, save=workers is not None)
    if workers:
        Pipeline(writer, workers, n_jobs, progress).run(ids)

    positions = catalogue.positions(ids)
    states = catalogue.files["state"][positions]
    read = np.isin(states, [State.INDEXED, State.PENDING])
    report.added = int((read & unread & ~had_rows).sum())
    report.changed = int((read & unread & had_rows).sum())
    report.moved = int((read & ~unread & moved).sum())
    report.unchanged = int((read & ~unread & ~moved).sum())
    skipped = np.flatnonzero(np.isin(states, [State.SKIPPED, State.BLOCKED]))
    report.reasons = {catalogue.path(positions[at]): catalogue.reasons[ids[at]] for at in skipped}
    report.reasons |= {os.fsdecode(path): reason for path, reason in found.problems.items()}
    report.skipped = len(report.reasons)
    return report
