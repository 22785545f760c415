"""Removing files from an index, and checking it."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cbir.errors import NotIndexedError, StoreError
from cbir.images.walk import SEPARATOR, as_folder
from cbir.indexing.merge import merge_segments
from cbir.indexing.scan import known_roots, look
from cbir.store.catalogue import Ids
from cbir.store.datafiles import read_data
from cbir.store.files import State
from cbir.store.label_store import were_labels_lost
from cbir.store.manifest import CACHE, LABELS, Manifest
from cbir.store.matching import copies_of
from cbir.store.snapshot import spellings
from cbir.store.writer import Writer
from cbir.work import Progress, threads
from etree.durable import StrPath


def _drop(writer: Writer, ids: Ids) -> int:
    """Forget files and commit; return how many of them were pictures, or claimed to be."""
    count = len(np.setdiff1d(ids, writer.catalogue.ids(State.IGNORED)))
    writer.catalogue.drop(ids)
    writer.forget_absent_roots()
    writer.commit()
    if count:  # Thumbnails and taggers would remember them.
        shutil.rmtree(writer.folder / CACHE, ignore_errors=True)
    return count


def _reclaim(writer: Writer, n_jobs: int, progress: Progress) -> None:
    with threads(n_jobs) as workers:
        merge_segments(writer, workers, progress)


def _named_by(writer: Writer, given: StrPath, roots: set[bytes]) -> tuple[bytes, list[int]]:
    """Return a path as the index spells it, a folder's with a separator, and the files that it means."""
    catalogue = writer.catalogue
    for path in spellings(given) if os.fspath(given) else ():
        if path in catalogue.holders or path in roots:
            return path, [catalogue.holders[path]] if path in catalogue.holders else []
        inside = catalogue.under(folder := as_folder(path))
        if len(inside) or any(root.startswith(folder) for root in roots):
            return folder, inside.tolist()
    raise NotIndexedError(given)


def remove(writer: Writer, paths: Sequence[StrPath], n_jobs: int, progress: Progress) -> int:
    """Forget files, or all files in folders, with their labels; return how many."""
    roots = set(known_roots(writer))
    named = dict(_named_by(writer, given, roots) for given in paths)
    folders = tuple(path for path in named if path.endswith(SEPARATOR))
    kept = (root for root in known_roots(writer) if root not in named and not root.startswith(folders))
    writer.manifest.roots = list(map(os.fsdecode, kept))
    ids = [file_id for inside in named.values() for file_id in inside]
    with writer.editing_labels() as labels:
        labels.forget(ids)
    count = _drop(writer, ids)
    _reclaim(writer, n_jobs, progress)
    return count


def refuse_absent_folders(writer: Writer, action: str, force: bool = False) -> set[bytes]:
    """Stop if a root holds none of its files, unless forced; return the known paths that are there."""
    catalogue, roots = writer.catalogue, known_roots(writer)
    found = look(writer, roots).found
    there = catalogue.holders.keys() & found.files.keys()
    held = {root: catalogue.paths(catalogue.under(root)) for root in roots if root.endswith(SEPARATOR)}
    absent = [root for root, paths in held.items() if paths and there.isdisjoint(paths)]
    absent += filter(os.path.isdir, found.problems)
    if absent and not force:
        raise StoreError(
            f"{os.fsdecode(absent[0])} is absent or holds none of its images; is its drive plugged in? "
            f"To {action} all the same, use --force"
        )
    return there


def prune(writer: Writer, force: bool, discard_labels: bool, n_jobs: int, progress: Progress) -> int:
    """Forget the files that an update marked as missing and that still are; return how many.

    Their labels pass to an identical file, and are kept aside if the picture may yet return.
    """
    catalogue = writer.catalogue
    there = refuse_absent_folders(writer, "prune", force)
    with writer.editing_labels() as labels:  # This also stores the fingerprints that they will be known by.
        labelled, leaving = set(labels.files().tolist()), []
        for file in catalogue.files(catalogue.ids(missing=True)):
            is_excluded = file.id in labelled and os.path.isfile(file.path)
            if catalogue.holders[file.path] != file.id or not (file.path in there or is_excluded):
                leaving.append(file.id)
        heirs = copies_of(catalogue, [file_id for file_id in leaving if file_id in labelled], unfit=())
        labels.share(heirs)
        # A folder that is gone or empty may be unmounted, and its files will want their labels back.
        folders = {os.path.dirname(path) for path in there}
        labels.forget(
            [file.id for file in catalogue.files(list(heirs)) if os.path.dirname(file.path) in folders]
        )
    count = _drop(writer, leaving)
    if discard_labels:
        with writer.editing_labels() as labels:
            labels.forget(list(labels.aside))
    _reclaim(writer, n_jobs, progress)
    return count


def verify(folder: Path, progress: Progress) -> list[str]:
    """Read every byte of the index and return what is wrong with it."""
    faults: dict[str, str] = {}
    checked: set[str] = set()
    # The manifest is read again and again, in case a writer replaces files meanwhile.
    while (names := (manifest := Manifest.read(folder)).files()) - checked:
        for name in sorted(names - checked):
            checked.add(name)
            try:
                read_data(folder, name, verify=True)
            except StoreError as error:
                faults[name] = str(error)
            progress("Verifying", len(names & checked), len(names))
    found = [fault for name, fault in faults.items() if name in names]
    try:
        if were_labels_lost(folder, manifest):
            found.append(
                f"{folder / LABELS} was lost, with any labels in it; restore it from a backup, "
                "or run `cbir rebuild` to go on without them"
            )
    except StoreError as error:
        found.append(str(error))
    return found
