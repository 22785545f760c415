"""Reading every file again. The new index is built beside the old, and replaces it in one commit."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cbir.errors import StoreError
from cbir.features.base import Feature
from cbir.features.registry import Features, listed, restore_feature
from cbir.indexing.report import UpdateReport
from cbir.indexing.session import OwnFeatures, full_set, new_manifest
from cbir.indexing.update import Update
from cbir.indexing.upkeep import refuse_absent_folders
from cbir.store.catalogue import Catalogue
from cbir.store.columns import absent_class
from cbir.store.files import State
from cbir.store.label_store import StoredLabels
from cbir.store.manifest import LABELS, DamagedManifestError, Manifest
from cbir.store.snapshot import load_catalogue
from cbir.store.writer import Writer, sweep, write_lock
from cbir.work import Progress, Workers
from etree.durable import StrPath


def _salvaged_manifest(folder: Path) -> Manifest:
    """Read the manifest, or else make one from the folders that the labels remember."""
    try:
        return Manifest.read(folder)
    except DamagedManifestError:
        manifest = new_manifest(folder)
        manifest.roots = list(filter(os.path.exists, StoredLabels.read(folder / LABELS).roots))
        return manifest


def _salvaged(folder: Path, own_features: OwnFeatures) -> Writer:
    """Open an index as far as it is whole. Labels find their pictures without a catalogue."""
    manifest = _salvaged_manifest(folder)
    try:
        catalogue = load_catalogue(folder, manifest, verify=True)
    except StoreError:
        manifest.catalogue, manifest.patch, manifest.segments = None, None, []
        catalogue = load_catalogue(folder, manifest)
    return Writer(folder, manifest, catalogue, own_features)


def _features(old: Writer, features: Features | None) -> list[Feature]:
    """Return the features to build. One that is only named keeps its instance, or else its settings."""
    states = old.manifest.features

    def resolved(given: str | Feature) -> str | Feature:
        if not isinstance(given, str) or given not in states:
            return given
        feature = old.own_features.get(given) or restore_feature(given, states[given].settings)
        if feature is None:
            raise absent_class(given)
        return feature

    return full_set(map(resolved, list(states) if features is None else listed(features)))


def _refuse_losses(old: Catalogue, new: Catalogue) -> None:
    """Keep the old index if it holds pictures that cannot be read just now."""
    if blocked := new.skipped(np.intersect1d(old.ids(State.INDEXED), new.ids(State.BLOCKED))):
        path, reason = next(iter(blocked.items()))
        raise StoreError(
            f"{len(blocked)} indexed files cannot be read now, such as {path}: {reason}. "
            "The index is as it was; to rebuild without them, use --force"
        )


def rebuild(
    folder: Path,
    own_features: OwnFeatures,
    paths: Sequence[StrPath],
    features: Features | None,
    force: bool,
    workers: Workers,
    n_jobs: int,
    progress: Progress,
) -> UpdateReport:
    """Make an index afresh from its roots and these paths. If that fails, it stays as it was."""
    _salvaged_manifest(folder)  # No lock file goes into a stranger's folder.
    with write_lock(folder):
        sweep(folder)
        old = _salvaged(folder, own_features)
        old.labels()  # If they are damaged, say so before the work.
        if not force:
            refuse_absent_folders(old, "rebuild")
        try:
            draft = old.draft(_features(old, features))
            update = Update(draft, paths, {}, n_jobs, progress)
            report = update.run(workers, before=old.snapshot())
            if not force:
                _refuse_losses(old.catalogue, draft.catalogue)
            old.save_labels()  # Any that know only a path must learn the picture first.
            draft.publish()
            with draft.editing_labels() as labels:
                labels.were_lost = False
            update.attach_labels(report)
        finally:
            with contextlib.suppress(OSError):
                sweep(folder)
    return report
