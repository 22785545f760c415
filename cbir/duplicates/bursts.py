"""Shots of one moment: from one camera, seconds apart, of one scene. They are never spare."""

import itertools
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import ndimage
from scipy.cluster.hierarchy import DisjointSet

from cbir.duplicates.contents import Contents
from cbir.duplicates.results import Duplicates, Member
from cbir.errors import CbirError
from cbir.features.colour import THUMBNAIL_SIDE
from cbir.features.vectors import unit_length
from cbir.images.load import load
from cbir.retrieval.likeness import is_textured, square
from cbir.store.files import File, clock_seconds
from cbir.work import Progress, in_batches
from etree.jit import Array

_MOST_SECONDS = 5
_LOOK_BACK = 8  # Shots. Two cameras at one party interleave.
# Of thumbnails. Without dates, the likeness has to carry more of the proof.
_LEAST_COSINE, _LEAST_UNDATED_COSINE = 0.7, 0.92
_MOST_PAN = 2  # Cells of a thumbnail.
_SHARPNESS_BUDGET = 2_000_000  # Pixels: enough to show a shaken hand, and few enough to average out noise.


def _likeness(first: Array, second: Array) -> float:
    """Return the best cosine of two thumbnails' common part, over small pans."""
    size, corners = THUMBNAIL_SIDE - _MOST_PAN, list(itertools.product(range(_MOST_PAN + 1), repeat=2))
    windows = [
        np.array([cells[top : top + size, left : left + size].ravel() for top, left in corners])
        for cells in (first, second)
    ]
    one, other = (unit_length(rows - rows.mean(axis=1, keepdims=True)) for rows in windows)
    return float((one @ other.T).max())


def _sharpness(file: File) -> float:
    """Return the strength of fine detail against that of coarse, which exposure does not change."""
    try:
        picture = load(file.name, _SHARPNESS_BUDGET)
    except (OSError, CbirError):
        return 0.0
    grey = picture.grey(*picture.pixels.shape[1::-1])
    return float(ndimage.gaussian_laplace(grey, 1.0).std() / (grey.std() + 1))


def _sharpnesses(files: Sequence[File]) -> list[float]:
    return list(map(_sharpness, files))


def _close_in_time(files: dict[int, File]) -> Iterator[tuple[int, int]]:
    """Yield pairs of one size. Files without a date must share a folder, and have been written together."""
    series = defaultdict(list)
    for row, file in files.items():
        if file.taken:
            series[file.size, b""].append((float(clock_seconds(file.taken)), file.path, row))
        else:
            series[file.size, os.path.dirname(file.path)].append((file.stamp.modified / 1e9, file.path, row))
    for (_, folder), unordered in series.items():
        shots = sorted(unordered, key=lambda shot: shot[1]) if folder else sorted(unordered)
        for at, (seconds, _, row) in enumerate(shots):
            earlier = shots[max(at - _LOOK_BACK, 0) : at]
            yield from ((other, row) for then, _, other in earlier if abs(seconds - then) <= _MOST_SECONDS)


def find_bursts(contents: Contents, rows: Array, n_jobs: int, progress: Progress) -> list[Duplicates]:
    """Return the bursts among some contents, each with its sharpest shot first."""
    files = {row: contents.best(row).survey(with_pixels=False) for row in rows.tolist()}
    thumbnails = dict(zip(files, map(square, contents.snapshot.thumbnails.codes(rows)), strict=True))
    # Pages and scans of one layout look alike without being shots of anything.
    shots = {row: file for row, file in files.items() if file.taken or is_textured(thumbnails[row])}
    sets = DisjointSet(shots)
    for first, second in _close_in_time(shots):
        least = _LEAST_COSINE if shots[first].taken else _LEAST_UNDATED_COSINE
        if not sets.connected(first, second) and _likeness(thumbnails[first], thumbnails[second]) >= least:
            sets.merge(first, second)
    bursts = [[shots[row] for row in sorted(burst)] for burst in sets.subsets() if len(burst) > 1]
    members = [file for burst in bursts for file in burst]
    sharpness = dict(
        zip(members, in_batches(_sharpnesses, members, n_jobs, progress, "Judging sharpness"), strict=True)
    )
    groups = []
    for burst in bursts:
        best, *others = sorted(burst, key=sharpness.__getitem__, reverse=True)
        notes = [
            Member.of(file, f"{sharpness[file] / (sharpness[best] or 1):.0%} as sharp") for file in others
        ]
        groups.append(Duplicates.of("burst", [Member.of(best, ""), *notes], "it is the sharpest"))
    return groups
