"""The files behind duplicates: which still hold what was indexed, and which are one and the same."""

import functools
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from cbir.retrieval.view import View
from etree.jit import Array

KINDS = ("identical", "copy", "crop")


@dataclass(frozen=True)
class Duplicates:
    """Files that show one picture. Within an index the largest comes first."""

    paths: list[str]
    kind: str  # One of `KINDS`: the loosest relation that joins them.


def unedited(view: View) -> Array:
    """Mask the rows whose files still have the content that was indexed."""
    mask = view.present.copy()
    mask[mask] = list(map(functools.cache(view.catalogue.is_unchanged), view.positions[mask].tolist()))
    return mask


def by_content(view: View, mask: Array) -> dict[int, list[int]]:
    """Group files by content: from a row of the first to a row of each."""
    rows = np.flatnonzero(mask)
    rows = rows[np.sort(np.unique(view.catalogue.owners[rows], return_index=True)[1])]
    contents, groups = view.catalogue.files["hash"][view.positions[rows]].tolist(), defaultdict(list)
    for row, content in zip(rows.tolist(), contents, strict=True):
        groups[tuple(content)].append(row)
    return {group[0]: group for group in groups.values()}


def stills_among(view: View, rows: Iterable[int]) -> Array:
    """Leave out videos, which count as duplicates only if they are identical."""
    return np.array([row for row in rows if view.catalogue.time(row) is None], np.int64)


def identity(path: str) -> object:
    """Return what all names of one file share; None if it has gone meanwhile."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if status.st_ino else path


def largest_first(view: View, rows: list[int]) -> list[str]:
    """Return the rows' paths by pixels and then by bytes, without second names for one file."""
    files = view.catalogue.files[view.positions[rows]]
    areas, lengths = files["size"].prod(axis=1), files["stamp"][:, 0]
    paths: dict[object, str] = {}
    for *_, path in sorted(zip(-areas, -lengths, map(view.path, rows), strict=True)):
        paths.setdefault(identity(path), path)
    paths.pop(None, None)
    return list(paths.values())
