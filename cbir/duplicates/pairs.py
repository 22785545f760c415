"""Pairing other pictures with indexed ones, as when a test set may have leaked into training."""

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from cbir.duplicates.ancestry import Verdict
from cbir.duplicates.confirm import confirm
from cbir.duplicates.contents import Contents, identity
from cbir.duplicates.copies import open_original, verdict_on
from cbir.duplicates.neighbours import Neighbours
from cbir.duplicates.results import KINDS, Duplicates, Member
from cbir.duplicates.suspects import Lookalikes, Suspect, each_pair_once, overlapping
from cbir.errors import CbirError, ImageError, UsageError
from cbir.images.files import NO_HASH, Stamp, hash_of
from cbir.images.fingerprint import Fingerprint, pixel_hash
from cbir.images.load import load
from cbir.images.walk import images_in
from cbir.retrieval.query import from_pictures
from cbir.store.columns import with_keypoints
from cbir.store.files import File
from cbir.store.labels import Labels
from cbir.store.snapshot import Snapshot
from cbir.work import Progress, in_batches
from etree.durable import StrPath
from etree.jit import Array


class _Examined(NamedTuple):
    """What is kept of another picture once it has been read."""

    file: File  # Its id is its number, which comes after the rows.
    thumbnail: Array
    suspects: list[Suspect]


class _Examiner:
    """Reads other pictures, and asks the index for their suspects."""

    def __init__(self, contents: Contents, n_jobs: int) -> None:
        self._snapshot = snapshot = contents.snapshot
        stills = contents.stills()
        self._lookalikes, self._allow = Lookalikes(snapshot, stills, n_jobs), snapshot.mask(stills)
        self._columns = [snapshot.thumbnails, *filter(None, [with_keypoints(snapshot.ready.values())])]

    def _examined(self, number: int, path: str) -> _Examined:
        picture, content = load(path), hash_of(path) or NO_HASH
        file = File(
            number, os.fsencode(path), Stamp.of(os.stat(path)), Fingerprint(content, pixel_hash(picture))
        )
        file = file._replace(size=picture.size, region=picture.region, taken=picture.taken)
        query = from_pictures([picture], self._columns)[0]
        query.copies = self._snapshot.copies(content)
        by_thumbnail = each_pair_once(self._lookalikes.suspects({number: query}))
        by_keypoints = overlapping(self._snapshot, {number: query}, self._allow, thin=False)
        return _Examined(file, query.codes[self._columns[0].name], [*by_thumbnail, *by_keypoints])

    def __call__(self, numbered: Sequence[tuple[int, str]]) -> list[_Examined | CbirError]:
        results: list[_Examined | CbirError] = []
        for number, path in numbered:
            try:
                results.append(self._examined(number, path))
            except (OSError, ImageError) as error:
                results.append(ImageError(f"cannot read {path}: {getattr(error, 'strerror', error)}"))
        return results


def _copies(
    contents: Contents, others: dict[int, _Examined], n_jobs: int, progress: Progress
) -> list[tuple[int, int]]:
    """Return the pairs of another picture and a row that differ only by resampling and compression."""
    rows, column = contents.stills(), contents.snapshot.thumbnails
    thumbnails = dict(zip(rows.tolist(), column.codes(rows), strict=True))
    thumbnails |= {number: other.thumbnail for number, other in others.items()}

    def file_of(number: int) -> File:
        return others[number].file if number in others else contents.best(number)

    def confirmed(pairs: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
        verdicts = (verdict_on(*(open_original(file_of(number)) for number in pair)) for pair in pairs)
        return [pair for pair, verdict in zip(pairs, verdicts, strict=True) if verdict is not Verdict.NEITHER]

    pairs = Neighbours(thumbnails, file_of, column, n_jobs, progress).pairs(
        np.array(list(others), np.int64), rows
    )
    different = [
        (number, row)
        for number, row in pairs
        if row not in contents.snapshot.copies(file_of(number).fingerprint.content)
    ]
    return list(in_batches(confirmed, different, n_jobs, progress, "Comparing copies"))


def find_pairs(
    snapshot: Snapshot,
    allow: Array,
    against: Sequence[StrPath],
    n_jobs: int,
    progress: Progress,
    on_error: Callable[[CbirError], None],
) -> list[Duplicates]:
    """Return the pairs in the order of the paths. Those that are indexed count as others only."""
    paths = images_in(against)
    if absent := [path for path in paths if not os.path.lexists(path)]:
        raise UsageError(f"no such file or folder: {absent[0]!r}")
    indexed = [file_id for file_id in map(snapshot.find, paths) if file_id is not None]
    contents = Contents(snapshot, Labels(), allow & ~snapshot.rows_of(indexed))
    others: dict[int, _Examined] = {}
    numbered = list(enumerate(paths, len(snapshot.present)))
    for result in in_batches(_Examiner(contents, n_jobs), numbered, n_jobs, progress, "Reading"):
        if isinstance(result, CbirError):
            on_error(result)
        else:
            others[result.file.id] = result

    found = {
        (number, row): ("identical", "identical")
        for number, other in others.items()
        for row in snapshot.copies(other.file.fingerprint.content).tolist()
        if row in contents
    }
    found |= dict.fromkeys(_copies(contents, others, n_jobs, progress), ("copy", "resized or recompressed"))
    suspects = [
        suspect for other in others.values() for suspect in other.suspects if suspect[:2] not in found
    ]

    def path_of(number: int) -> str:
        return others[number].file.name if number in others else snapshot.path(number)

    for number, row, relation in confirm(suspects, path_of, n_jobs, progress, every_pair=True):
        found.setdefault((number, row), (relation.kind, relation.how))
    pairs = []
    for number, row in sorted(found, key=lambda pair: (pair[0], KINDS.index(found[pair][0]), pair[1])):
        (kind, note), other = found[number, row], others[number].file
        for file in contents.files(row):
            if identity(file.path) != identity(other.path):
                members = [Member.of(other, note), Member.of(file, "")]
                pairs.append(
                    Duplicates([other.name, file.name], kind, file.name, [], "it is in the index", members)
                )
    return pairs
