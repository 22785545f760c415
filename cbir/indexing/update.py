"""An update: scan the folders, settle what changed, attach labels, extract the rest."""

import dataclasses
import os
from collections.abc import Container, Iterator, Sequence

import numpy as np

from cbir.errors import UsageError
from cbir.images.walk import SEPARATOR, Exclusions, Found, absolute, find_files, is_other_file, is_reached
from cbir.indexing.pipeline import Pipeline, lacking_rows
from cbir.indexing.reconcile import Changes, apply_changes, reconcile
from cbir.indexing.report import Tally, UpdateReport
from cbir.labels.attach import attach_labels
from cbir.labels.files import LabelRow
from cbir.store.catalogue import Hash, State, hash_of
from cbir.store.labels import Labels
from cbir.store.writer import Writer
from cbir.work import Progress, Workers, threads
from etree.arrayfile import StrPath

NO_PATHS = "name a folder or an image to index"
_NO_PICTURE = "not a picture; a label file goes after --labels"


def _roots_to_scan(writer: Writer, paths: Sequence[StrPath], strays: Container[str]) -> list[bytes]:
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
        if os.fsdecode(path) not in strays:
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
    strays = {os.fsdecode(path): _NO_PICTURE for path in map(absolute, paths) if is_other_file(path)}
    roots = _roots_to_scan(writer, paths, strays)
    if lacking_rows(writer).any():  # A new feature serves only once every folder has it.
        roots = list(dict.fromkeys([*roots, *map(os.fsencode, manifest.roots)]))
    found, changes = _scan(writer, roots, n_jobs, progress)
    is_altered = changes.alter(catalogue)
    apply_changes(catalogue, changes, found.files, manifest.next_id)
    manifest.next_id += len(changes.new)
    tally = Tally(catalogue, changes)
    _forget_empty(writer)

    has_new_settings = bool(workers) and writer.has_new_settings()  # As after the index has moved.
    if workers and (is_altered or has_new_settings):
        writer.commit()  # Ids are now fixed, so labels can refer to them.
    labelled, unmatched = 0, list[str]()
    if label_rows or manifest.labels_from_folders or changes.moved or has_new_settings:
        labelled, unmatched = attach_labels(writer, label_rows, save=workers is not None)
    if workers:
        Pipeline(writer, workers, n_jobs, progress).run(tally.ids)

    report = tally.report(strays | {os.fsdecode(path): why for path, why in found.problems.items()})
    scanned = (root for root in manifest.roots if root.endswith(os.sep) and os.fsencode(root) in roots)
    absent = [os.path.normpath(root) for root in scanned if not os.path.isdir(root)]
    return dataclasses.replace(report, labelled=labelled, unmatched=unmatched, absent=absent)
