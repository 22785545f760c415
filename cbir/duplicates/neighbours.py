"""Finding the few pictures that each may be a plain copy of, without comparing all pairs.

Thumbnails find them, except in a crowd, such as invoices on one form, where they all look alike.
Those files are read once more for a finer sketch.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from cbir.duplicates.thumbnails import is_reframed
from cbir.errors import CbirError
from cbir.features.colour import THUMBNAIL_SIDE
from cbir.features.vectors import unit_length
from cbir.images.load import Picture, load
from cbir.images.sheet import with_margins
from cbir.images.suffixes import suffix_of
from cbir.store.columns import Column
from cbir.store.files import File
from cbir.work import Progress, in_batches
from etree.index import TreeIndex
from etree.jit import Array
from etree.storage import batches

_LEAST_COSINE = 0.98  # A copy a tenth of the size, at JPEG quality 20, reaches this.
_CROWD = 6
_MOST_SHIFT = 0.1  # Pixels of a thumbnail. Resizing moves nothing, so such a pair need not be read.
_FIT_VALUES = 8 * THUMBNAIL_SIDE**2
_SKETCH_SIDE, _COLOUR_SIDE = 96, 8
_SKETCH_BUDGET = (
    4 * _SKETCH_SIDE
) ** 2  # Pixels to decode: enough for the decoder's own shrinking to vanish.
_SHORTLIST, _KEPT = 64, 4
# Grey levels in any one cell: between files of two sizes, of one size, and of one size and length.
_RESIZED_GAP, _RECOMPRESSED_GAP, _SAVED_AGAIN_GAP = 48, 16, 1
_SAME_LENGTH = 0.05
_FEWEST_LEVELS = 12  # A thumbnail with fewer is mostly rounding, and says only that the picture is plain.
_RECALL = 0.95


def whole_picture(file: File, budget: int = _SKETCH_BUDGET) -> Picture | None:
    """Read a picture with any transparent margins left white, as in a flattened copy."""
    with contextlib.suppress(OSError, CbirError):
        picture = load(file.name, budget)
        if picture.region[2:] == picture.size:
            return picture
        side = round(max(picture.size) * picture.pixels.shape[1] / picture.region[2])
        return dataclasses.replace(picture, pixels=np.array(with_margins(picture, min(side, 1024))))
    return None


def _sketches(files: Sequence[File]) -> list[Array]:
    sketches = []
    for file in files:
        image = (
            Image.fromarray(picture.pixels) if (picture := whole_picture(file)) else Image.new("RGB", (1, 1))
        )
        grey = image.convert("L").resize((_SKETCH_SIDE,) * 2, Image.Resampling.BILINEAR)
        colours = image.resize((_COLOUR_SIDE,) * 2, Image.Resampling.BOX)
        sketches.append(np.concatenate([np.asarray(grey), np.asarray(colours)], axis=None))
    return sketches


def _widest_gap(first: File, second: File) -> int:
    if first.size != second.size:
        return _RESIZED_GAP
    is_as_long = abs(first.stamp.size / second.stamp.size - 1) < _SAME_LENGTH
    return (
        _SAVED_AGAIN_GAP
        if is_as_long and suffix_of(first.path) == suffix_of(second.path)
        else _RECOMPRESSED_GAP
    )


def _is_plain(thumbnails: Array) -> Array:
    return np.asarray((np.diff(np.sort(thumbnails, axis=1), axis=1) > 1e-5).sum(axis=1) < _FEWEST_LEVELS)


class Neighbours:
    """Pictures by number, with their thumbnails, and sketches of those that have needed one."""

    def __init__(
        self,
        thumbnails: dict[int, Array],
        file_of: Callable[[int], File],
        column: Column,
        n_jobs: int,
        progress: Progress,
    ) -> None:
        self._file_of, self._n_jobs, self._progress = functools.cache(file_of), n_jobs, progress
        self._thumbnails, self._sketches = dict(thumbnails), dict[int, Array]()
        for number in thumbnails:
            file = file_of(number)
            if file.region[2:] != file.size and (picture := whole_picture(file)):
                self._thumbnails[number] = column.encode([picture])[0]

    def _unit_thumbnails(self, numbers: Array) -> Array:
        matrix = np.array([self._thumbnails[number] for number in numbers.tolist()], np.float32)
        return unit_length(matrix.reshape(len(numbers), THUMBNAIL_SIDE**2))

    def _sketched(self, numbers: Array) -> Array:
        unread = [number for number in numbers.tolist() if number not in self._sketches]
        files = list(map(self._file_of, unread))
        sketches = in_batches(_sketches, files, self._n_jobs, self._progress, "Telling lookalikes apart")
        self._sketches.update(zip(unread, sketches, strict=True))
        return np.stack([self._sketches[number] for number in numbers.tolist()])

    def pairs(self, asking: Array, among: Array) -> list[tuple[int, int]]:
        """Return pairs of an asking picture and another that it may be a copy of."""
        if not len(asking) or not len(among):
            return []
        queries, thumbnails = self._unit_thumbnails(asking), self._unit_thumbnails(among)
        index = TreeIndex.build(thumbnails, n_jobs=self._n_jobs)
        distances, ids = index.search(queries, _CROWD + 1, _RECALL, n_jobs=self._n_jobs)
        found, is_close = among[ids], 1 - distances**2 / 2 >= _LEAST_COSINE
        is_close &= found != asking[:, None]
        is_crowded = is_close.sum(axis=1) >= _CROWD
        is_crowded |= _is_plain(queries)
        askers, places = np.nonzero(is_close & ~is_crowded[:, None])
        for part in batches(len(askers), _FIT_VALUES):
            these = askers[part], places[part]
            is_close[these] = ~is_reframed(queries[these[0]], thumbnails[ids[these]], _MOST_SHIFT)
        askers, places = np.nonzero(is_close & ~is_crowded[:, None])
        pairs = list(zip(asking[askers].tolist(), found[askers, places].tolist(), strict=True))
        if is_crowded.any():
            crowded = TreeIndex.build(queries[is_crowded], n_jobs=self._n_jobs)
            distances, _ = crowded.search(thumbnails, 1, _RECALL, n_jobs=self._n_jobs)
            is_member = (1 - distances[:, 0] ** 2 / 2 >= _LEAST_COSINE) | _is_plain(thumbnails)
            if is_member.any():
                pairs += self._within_crowds(asking[is_crowded], among[is_member])
        return pairs

    def _within_crowds(self, asking: Array, among: Array) -> list[tuple[int, int]]:
        """Resampling changes many cells a little, and other content a few cells a lot."""
        sketches, queries = self._sketched(among), self._sketched(asking)
        index = TreeIndex.build(sketches, n_jobs=self._n_jobs)
        pairs = []
        for number, query, ids in zip(
            asking.tolist(),
            queries,
            index.search(queries, _SHORTLIST, _RECALL, n_jobs=self._n_jobs)[1],
            strict=True,
        ):
            ids = ids[among[ids] != number]
            gaps = np.abs(sketches[ids].astype(np.int16) - query).max(axis=1)
            nearest = np.argsort(gaps, kind="stable")
            file = self._file_of(number)
            others = zip(among[ids[nearest]].tolist(), gaps[nearest].tolist(), strict=True)
            pairs += [
                (number, other) for other, gap in others if gap <= _widest_gap(file, self._file_of(other))
            ][:_KEPT]
        return pairs
