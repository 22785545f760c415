"""Removing files from an index, checking it, and starting it afresh."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cbir.errors import StoreError, UsageError
from cbir.features.base import Feature
from cbir.features.registry import restore_features
from cbir.images.walk import Exclusions, absolute, find_files
from cbir.indexing.merge import merge_segments
from cbir.store.cache import CACHE
from cbir.store.catalogue import Catalogue, State
from cbir.store.labels import Labels, editing_labels
from cbir.store.manifest import Manifest, read_manifest
from cbir.store.shelf import read_data
from cbir.store.writer import Writer
from cbir.work import Progress, threads
from etree.arrayfile import StrPath
from etree.jit import Array


def _drop(writer: Writer, mask: Array, n_jobs: int, progress: Progress) -> int:
    catalogue = writer.catalogue
    dropped = catalogue.files[mask]
    catalogue.drop(mask)
    writer.forget_absent_roots()
    writer.commit()
    with editing_labels(writer.folder, catalogue.files["id"], catalogue.paths) as labels:
        labels.forget(dropped["id"])
    if len(dropped):  # Thumbnails and taggers would remember them.
        shutil.rmtree(writer.folder / CACHE, ignore_errors=True)
    with threads(n_jobs) as workers:
        merge_segments(writer, workers, progress)
    return int(np.count_nonzero(dropped["state"] != State.IGNORED))


def remove(writer: Writer, paths: Sequence[StrPath], n_jobs: int, progress: Progress) -> int:
    """Forget files, or all files in folders, with their labels; return how many."""
    known = {*writer.catalogue.paths, *map(os.fsencode, writer.manifest.roots)}
    files, folders = set(), []
    for given in paths:
        path = absolute(given)
        folder = os.path.join(path, b"")
        if path in known:
            files.add(path)
        elif os.fspath(given) and any(other.startswith(folder) for other in known):
            folders.append(folder)
        else:
            raise UsageError(f"not in the index: {os.fspath(given)!r}")

    def is_named(path: bytes) -> bool:
        return path in files or path.startswith(tuple(folders))

    writer.manifest.roots = [root for root in writer.manifest.roots if not is_named(os.fsencode(root))]
    return _drop(writer, np.array(list(map(is_named, writer.catalogue.paths)), bool), n_jobs, progress)


def _scan_roots(writer: Writer) -> tuple[set[bytes], list[str]]:
    """Return the files that are there now, and the folders of which no known file is."""
    roots = list(map(os.fsencode, writer.manifest.roots))
    known = set(writer.catalogue.paths)
    found = find_files(roots, Exclusions(writer.manifest.excludes), known, os.fsencode(writer.folder))
    there = known.intersection(found.files)
    folders = [root for root in writer.manifest.roots if root.endswith(os.sep)]
    absent = [
        root
        for root, held in zip(folders, writer.catalogue.under(folders), strict=True)
        if held and there.isdisjoint(writer.catalogue.paths[at] for at in held)
    ]
    return there, absent + [os.fsdecode(path) for path in found.problems if os.path.isdir(path)]


def _refuse_absent(absent: list[str], action: str) -> None:
    if absent:
        raise StoreError(
            f"{absent[0]} is absent or holds none of its images; is its drive plugged in? "
            f"To {action} all the same, use --force"
        )


def _bequeath(writer: Writer, leaving: Array) -> None:
    """Pass labels to identical files that stay: a library is often moved by copying it first."""
    files = writer.catalogue.files
    staying = files[~leaving & (files["state"] == State.INDEXED)]
    heirs = dict(zip(map(bytes, staying["hash"]), staying["id"].tolist(), strict=True))
    with editing_labels(writer.folder, files["id"], writer.catalogue.paths) as labels:
        inherited: dict[int, list[str]] = {}
        for file in files[leaving & np.isin(files["id"], labels.files())]:
            if (heir := heirs.get(bytes(file["hash"]))) is not None:
                inherited[heir] = sorted({*inherited.get(heir, labels.of(heir)), *labels.of(file["id"])})
                if caption := labels.captions.get(file["id"]):
                    labels.captions.setdefault(heir, caption)
        labels.assign(inherited)


def prune(writer: Writer, force: bool, n_jobs: int, progress: Progress) -> int:
    """Forget the files that an update marked as missing and that still are; return how many."""
    there, absent = _scan_roots(writer)
    _refuse_absent([] if force else absent, "prune")
    catalogue = writer.catalogue
    holders = catalogue.by_path()
    back = [holders[path] for path in there]
    mask = catalogue.files["missing"] == 1
    mask[back] = False
    for at in np.flatnonzero(mask & np.isin(catalogue.files["id"], Labels.read(writer.folder).files())):
        is_excluded = holders[catalogue.paths[at]] == at and os.path.isfile(catalogue.paths[at])
        mask[at] = not is_excluded  # Its labels wait for it.
    _bequeath(writer, mask)
    return _drop(writer, mask, n_jobs, progress)


def verify(folder: Path, progress: Progress) -> list[str]:
    """Read every byte of the index and return what is wrong with it."""
    faults: dict[str, str] = {}
    checked: set[str] = set()
    # The manifest is read again and again, in case a writer replaces files meanwhile.
    while (names := Manifest.parse(read_manifest(folder), folder).files()) - checked:
        for name in sorted(names - checked):
            checked.add(name)
            try:
                read_data(folder, name, verify=True)
            except StoreError as error:
                faults[name] = str(error)
            progress("Verifying", len(names & checked), len(names))
    found = [fault for name, fault in faults.items() if name in names]
    try:
        Labels.read(folder)
    except StoreError as error:
        found.append(str(error))
    return found


def salvage(folder: Path, manifest: Manifest, own_features: Sequence[Feature]) -> Writer:
    """Open an index whose catalogue may be damaged; then the labelled files make a new one."""
    try:
        return (
            Writer.load(folder, manifest, own_features)
            if manifest.catalogue
            else _from_labels(folder, manifest, own_features)
        )
    except StoreError:
        return _from_labels(folder, manifest, own_features)


def _from_labels(folder: Path, manifest: Manifest, own_features: Sequence[Feature]) -> Writer:
    paths = dict(sorted(Labels.read(folder).paths.items()))
    catalogue = Catalogue()
    catalogue.append(np.array(list(paths), np.int64), list(paths.values()))
    catalogue.files["missing"] = 1
    manifest.segments = []
    manifest.next_id = max(manifest.next_id, max(paths, default=-1) + 1)
    writer = Writer(folder, manifest, catalogue, restore_features(manifest.features, own_features))
    writer.follow_move()
    return writer


def clear(writer: Writer, force: bool) -> None:
    """Drop every row and model, so that the next update reads all files again."""
    _refuse_absent([] if force else _scan_roots(writer)[1], "rebuild")
    manifest = writer.manifest
    writer.drop_segments(list(range(len(manifest.segments))))
    manifest.models, manifest.fitted_on, manifest.frozen = {}, {}, []
    writer.catalogue.files["state"] = State.PENDING
