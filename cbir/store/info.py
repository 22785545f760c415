"""A summary of an index."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from cbir.store.catalogue import Catalogue
from cbir.store.datafiles import data_size
from cbir.store.files import State
from cbir.store.labels import Labels
from cbir.store.matching import Claim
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
    aside: int  # Pictures whose labels are kept although they are gone or were replaced.
    segments: int
    bytes: int
    folders: list[str]
    excludes: list[str]
    features: dict[str, dict[str, Any]]
    labels: dict[str, int]  # Present files for each label, commonest first.
    skipped: dict[str, str]  # The reason for each path.


def kept_aside(catalogue: Catalogue, labels: Labels) -> dict[int, Claim]:
    """Return the pictures whose labels no path shows, by the ids that the labels are under."""
    displaced = catalogue.files(catalogue.displaced(labels.files()))
    claims = labels.aside | {file.id: Claim(file.path, file.fingerprint) for file in displaced}
    return {id_: claim for id_, claim in claims.items() if labels.of(id_) or id_ in labels.captions}


def info_of(snapshot: Snapshot, labels: Labels) -> Info:
    """Summarise a snapshot."""
    manifest, catalogue = snapshot.manifest, snapshot.catalogue
    present = catalogue.ids(missing=False)
    return Info(
        path=os.fspath(snapshot.folder),
        format=manifest.format,
        revision=manifest.revision,
        images=len(snapshot),
        missing=len(catalogue.ids(missing=True)),
        pending=len(catalogue.ids(State.PENDING, missing=False)),
        labelled=int(np.isin(present, labels.labelled()).sum()),
        aside=len(kept_aside(catalogue, labels)),
        segments=len(manifest.segments),
        bytes=sum(data_size(snapshot.folder, name) for name in manifest.files()),
        folders=[os.path.normpath(root) for root in manifest.roots],
        excludes=manifest.excludes,
        features={name: state.settings for name, state in manifest.features.items()},
        labels=labels.counts(present),
        skipped=catalogue.skipped(catalogue.ids(State.SKIPPED, State.BLOCKED, missing=False))
        | manifest.unreachable,
    )
