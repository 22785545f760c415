"""Whether a new file is an edit of a missing one, of which only the codes are left.

The limits lie between those of common edits and of the nearest other picture in collections of
photos, of views of one object, and of CT slices. A wrong no costs a message, a wrong yes a wrong label.
"""

import dataclasses
from collections.abc import Container, Sequence

import numpy as np

from cbir.errors import CbirError, StoreError
from cbir.features.registry import THUMBNAIL
from cbir.images.load import load
from cbir.retrieval.frames import ORIENTATIONS, between_unit_squares, is_concentric, oriented, overhangs
from cbir.retrieval.geometry import verify
from cbir.retrieval.likeness import differ_by_compression, is_textured, misfit, reframings, square
from cbir.retrieval.query import Query
from cbir.retrieval.rank import Ranker
from cbir.store.columns import with_keypoints
from cbir.store.files import File
from cbir.store.snapshot import Snapshot
from etree.jit import Array

_MOST_MISFIT, _MOST_PLAIN_MISFIT = 0.22, 0.1  # By thumbnails alone, of a textured and of a plain picture.
_MOST_CONFIRMED_MISFIT = 0.3  # When keypoints agree too.
_REFRAMED = 0.8  # Trying many frames finds a lucky one, so the limit shrinks by this factor.
_SURELY_SAVED_AGAIN = 0.03
_FEWEST_KEYPOINTS = 50
# An edit keeps about half of its keypoints. The next slice of a scan, which is grey, can keep a third.
_LEAST_SHARED, _LEAST_SHARED_IN_GREY = 0.18, 0.4
_MOST_SKEW = 0.02
_FRAME_TOLERANCE = 0.01


def _skew(affine: Array) -> float:
    """Return how far a map is from only scaling and shifting, as a share of its scale."""
    scale = np.trace(affine[:, :2]) / 2
    return float(np.abs(affine[:, :2] - scale * np.eye(2)).max() / max(scale, 1e-9))


def _is_reframing(affine: Array, mapping: Array, is_same_size: bool) -> bool:
    """Say whether a map is one that an editor makes: a tilt about the centre, a crop or a border."""
    larger, smaller = np.linalg.svd(affine[:, :2], compute_uv=False)
    if is_same_size and max(larger - 1, 1 - smaller) > _FRAME_TOLERANCE:
        return False  # Far more often a second shot, from nearer or further, than a crop enlarged again.
    if is_concentric(mapping, _FRAME_TOLERANCE / 2) and larger < (1 + _MOST_SKEW) * smaller:
        return True
    return _skew(affine) < _MOST_SKEW and min(overhangs(mapping)) < _FRAME_TOLERANCE


class Evidence:
    """Compares missing files, whose codes are in `before`, with files that were just read."""

    def __init__(self, before: Snapshot, now: Snapshot, labelled: Container[int]) -> None:
        self._before, self._now, self._labelled = before, now, labelled
        self._old_rows, self._new_rows = before.catalogue.first_rows(), now.catalogue.first_rows()

    def _old_thumbnail(self, file: File) -> Array | None:
        try:
            return (
                self._thumbnail(self._before, self._old_rows[file.id]) if file.id in self._old_rows else None
            )
        except StoreError:  # A damaged index is being rebuilt.
            return None

    @staticmethod
    def _thumbnail(snapshot: Snapshot, row: int) -> Array:
        return square(snapshot.columns[THUMBNAIL].codes(np.array([row]))[0])

    def saved_again(self, leavers: Sequence[File], arrivals: Container[int]) -> dict[int, int]:
        """Find labelled files that were compressed anew under other names.

        A picture must look unlike every other in the collection for its thumbnail to identify it.
        """
        stills = (file for file in leavers if file.id in self._labelled and not file.is_video)
        thumbnails = ((file, self._old_thumbnail(file)) for file in stills if not file.has_more_frames)
        sought = [(file, cells) for file, cells in thumbnails if cells is not None and is_textured(cells)]
        queries = [Query({THUMBNAIL: cells.ravel()}) for _, cells in sought]
        rankings = Ranker(self._now, [self._now.columns[THUMBNAIL]]).rank(queries, 2, self._now.present)
        found = {}
        for (old, cells), ranking in zip(sought, rankings, strict=True):
            new = self._now.file(ranking.rows[0])
            if new.id not in arrivals or new.size != old.size or new.has_more_frames or new.is_video:
                continue
            nearest, *others = (self._thumbnail(self._now, row) for row in ranking.rows)
            is_unique = not any(misfit(cells, other) < _MOST_MISFIT for other in others)
            if is_unique and differ_by_compression(cells, nearest):
                found[old.id] = new.id
        return found

    def is_edit(self, old: File, new: File, has_copy: bool) -> bool:
        """Judge the new content of a path. With a copy of the old elsewhere, the labels have a surer home."""
        before = self._old_thumbnail(old)
        if before is None or (has_copy and not is_textured(before)):
            return False
        if self._was_known(new):
            return False
        after = self._thumbnail(self._now, self._new_rows[new.id])
        misfits = [misfit(before, oriented(after, number)) for number in range(len(ORIENTATIONS))]
        least, orientation = min(misfits), int(np.argmin(misfits))
        if old.taken and new.taken and old.taken != new.taken and not differ_by_compression(before, after):
            return False  # Another shot from a tripod.
        limit = _MOST_MISFIT if is_textured(before) else _MOST_PLAIN_MISFIT
        if old.id not in self._labelled:  # Only its id is at stake, which is not worth reading it again.
            return least < limit
        if least < _SURELY_SAVED_AGAIN:
            return True
        verdict = self._by_keypoints(
            old, new, before, after, orientation if least < _MOST_CONFIRMED_MISFIT else 0
        )
        if verdict is not None:
            return verdict
        frames = reframings(old.region[2:], new.region[2:])
        return least < limit or any(misfit(before, after, frame) < _REFRAMED * limit for frame in frames)

    def _was_known(self, new: File) -> bool:
        """Say whether a file only repeats a picture that the index had under another name."""
        copies = self._now.files(self._now.copies(new.fingerprint.content))
        return not all(file.is_new for file in copies)

    def _by_keypoints(
        self, old: File, new: File, before: Array, after: Array, orientation: int
    ) -> bool | None:
        """Judge by how many keypoints agree, and on what map; None if there are too few to tell."""
        rows = np.array([self._old_rows[old.id]])
        column = with_keypoints(column for column in self._before.columns.values() if column.covers(rows))
        if column is None or new.is_video:
            return None
        try:
            picture = load(new.name)
            pixels = np.ascontiguousarray(oriented(picture.pixels, orientation))
            codes = column.encode([dataclasses.replace(picture, pixels=pixels)])
            n_keypoints = min(len(codes[0]), len(column.codes(rows)[0]))
            inliers, affines = verify(
                column.matches(column.as_queries(codes), np.zeros(1, np.int64), rows), 1
            )
        except (OSError, CbirError):
            return None
        if n_keypoints < _FEWEST_KEYPOINTS:
            return None
        may_be_slice = old.size == new.size and not np.ptp(pixels, axis=2).any()
        if inliers[0] < (_LEAST_SHARED_IN_GREY if may_be_slice else _LEAST_SHARED) * n_keypoints:
            return False
        mapping = between_unit_squares(affines[0], pixels.shape[1] / pixels.shape[0], old.aspect)
        if max(overhangs(mapping)) > _FRAME_TOLERANCE and not _is_reframing(
            affines[0], mapping, old.size == new.size
        ):
            return False
        return misfit(before, oriented(after, orientation), mapping) < _MOST_CONFIRMED_MISFIT
