"""A summary of an index."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from cbir.store.catalogue import State
from cbir.store.labels import Labels
from cbir.store.manifest import FORMAT
from cbir.store.shelf import data_size
from cbir.store.snapshot import Snapshot


@dataclass(frozen=True)
class Info:
    """What an index holds."""

    path: str
    format: int
    revision: str  # Differs after every update that changed anything.
    images: int  # Searchable pictures; a video gives one for each shot.
    missing: int
    pending: int  # Files that an interrupted update has not read yet.
    labelled: int
    segments: int
    bytes: int
    folders: list[str]
    excludes: list[str]
    features: dict[str, dict[str, Any]]
    labels: dict[str, int]  # Present files for each label, commonest first.
    skipped: dict[str, str]  # The reason for each path.


def info_of(snapshot: Snapshot, labels: Labels) -> Info:
    """Summarise a snapshot."""
    manifest, catalogue = snapshot.manifest, snapshot.catalogue
    present = catalogue.files[catalogue.files["missing"] == 0]
    return Info(
        path=os.fspath(snapshot.folder),
        format=FORMAT,
        revision=(manifest.catalogue or "").removesuffix(".h5"),
        images=int(catalogue.present_rows().sum()),
        missing=len(catalogue.files) - len(present),
        pending=int((present["state"] == State.PENDING).sum()),
        labelled=int(np.isin(present["id"], labels.pairs[:, 0]).sum()),
        segments=len(manifest.segments),
        bytes=sum(data_size(snapshot.folder, name) for name in manifest.files()),
        folders=[os.path.normpath(root) for root in manifest.roots],
        excludes=manifest.excludes,
        features=manifest.features,
        labels=labels.counts(present["id"]),
        skipped=catalogue.skipped(present["id"]) | manifest.unreachable,
    )
