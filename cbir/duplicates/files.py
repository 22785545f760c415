"""The files behind duplicates: which still hold what was indexed, and which are one and the same."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from cbir.store.snapshot import Snapshot
from etree.jit import Array

KINDS = ("identical", "copy", "crop")


@dataclass(frozen=True)
class Duplicates:
    """Files that show one picture. Within an index the largest comes first."""

    paths: list[str]
    kind: str  # One of `KINDS`: the loosest relation that joins them.


def unedited(snapshot: Snapshot, allow: Array) -> Array:
    """Mask the allowed rows whose files still have the content that was indexed."""
    files = snapshot.catalogue.files(np.unique(snapshot.catalogue.owners[allow]))
    return snapshot.rows_of([file.id for file in files if file.is_unchanged()])


def by_content(snapshot: Snapshot, mask: Array) -> dict[int, list[int]]:
    """Group files by content: from a row of the first to a row of each."""
    rows = np.flatnonzero(mask)
    rows = rows[np.sort(np.unique(snapshot.catalogue.owners[rows], return_index=True)[1])]
    groups = defaultdict(list)
    for row, content in zip(rows.tolist(), snapshot.catalogue.contents(rows).tolist(), strict=True):
        groups[tuple(content)].append(row)
    return {group[0]: group for group in groups.values()}


def stills_among(snapshot: Snapshot, rows: Iterable[int]) -> Array:
    """Leave out videos, which count as duplicates only if they are identical."""
    return np.array([row for row in rows if snapshot.catalogue.time(row) is None], np.int64)


def identity(path: str) -> object:
    """Return what all names of one file share; None if it has gone meanwhile."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if status.st_ino else path


def largest_first(snapshot: Snapshot, rows: list[int]) -> list[str]:
    """Return the rows' paths by pixels and then by bytes, without second names for one file."""
    paths: dict[object, str] = {}
    for file in sorted(
        snapshot.files(rows), key=lambda file: (-math.prod(file.size), -file.stamp.size, file.path)
    ):
        paths.setdefault(identity(file.name), file.name)
    paths.pop(None, None)
    return list(paths.values())
