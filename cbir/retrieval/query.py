"""Turning pictures, stored rows and texts into queries."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from cbir.errors import CbirError, GoneError, ImageError, NotIndexedError, UsageError
from cbir.images.files import content_hash, hash_of, is_same_file
from cbir.images.fingerprint import content_of
from cbir.images.load import Box, Picture, Source, load
from cbir.images.video import picture_at
from cbir.retrieval.joining import Codes, stored_codes
from cbir.store.columns import Column
from cbir.store.files import File
from cbir.store.snapshot import Snapshot
from cbir.work import Progress, in_batches
from etree.durable import StrPath
from etree.jit import Array

_TYPICAL_SAMPLE = 2048


def _no_rows() -> Array:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class Item:
    """An indexed picture, as a query: a file's id, and for a video the time of a key frame.

    With a hit's `content`, it means that very content. The id then only chooses among identical files.
    """

    id: int
    time: float | None = None
    content: str | None = None


Target = StrPath | Item  # An indexed picture.


@dataclass
class Query:
    """A picture's codes by feature, and the rows that are the picture itself."""

    codes: dict[str, Array]
    own_rows: Array = field(default_factory=_no_rows)
    copies: Array = field(default_factory=_no_rows)  # Rows with the very same content.
    aspect: float = 1.0  # Width over height.


def file_id_of(snapshot: Snapshot, target: Target, *, must_be_current: bool = False) -> int:
    """Return the id of an indexed file. One that is given by its path may be missing just now.

    With `must_be_current`, it is the picture that the path has now, even if that has just moved there.
    """
    if isinstance(target, Item):
        return snapshot.file(row_of(snapshot, target)).id
    file_id, path = snapshot.find(target), os.path.expanduser(target)
    if file_id is not None:
        file = snapshot.catalogue.file(file_id)
        if (
            not (must_be_current and file.fingerprint.is_known and os.path.isfile(path))
            or file.is_unchanged()
        ):
            return file_id
    content = hash_of(path)
    for copy in snapshot.files(snapshot.copies(content)) if content else ():
        if not copy.is_unchanged() or is_same_file(copy.path, path):
            return copy.id
    if file_id is None:
        raise NotIndexedError(target)
    raise UsageError(f"{os.fspath(target)!r} has changed since it was indexed; run `cbir index` first")


def _new_id(snapshot: Snapshot, old_id: int, content: str) -> int:
    """Find a content in an index that was made afresh. A twin never stands in for a file that has gone."""
    catalogue = snapshot.catalogue
    ids = np.unique(catalogue.owners[snapshot.copies(content_of(content))])
    has_gone = (
        len(ids) == 1
        and catalogue.knows([old_id])[0]
        and catalogue.file(old_id).fingerprint.content_text == content
    )
    if len(ids) != 1 or has_gone:
        raise GoneError("that picture has left the index, or its file has changed")
    return int(ids[0])


def row_of(snapshot: Snapshot, target: Target) -> int:
    """Return an indexed picture's row; of a video, the nearest key frame's."""
    item = target if isinstance(target, Item) else Item(file_id_of(snapshot, target))
    rows = snapshot.rows_of_file(item.id)
    if item.content and not (len(rows) and snapshot.file(rows[0]).fingerprint.content_text == item.content):
        rows = snapshot.rows_of_file(_new_id(snapshot, item.id, item.content))
    if not len(rows):
        raise UsageError(f"there is no image with the id {item.id}")
    if len(rows) == 1:
        return int(rows[0])
    return int(rows[np.nan_to_num(np.abs(snapshot.catalogue.times(rows) - (item.time or 0))).argmin()])


def check_unchanged(file: File) -> None:
    """Refuse a file that does not hold the picture that was indexed."""
    if not file.is_unchanged():
        fate = "has changed" if os.path.exists(file.path) else "has gone"
        raise GoneError(f"{file.name} {fate} since it was indexed; run `cbir index`")


def names_content(target: Target) -> bool:
    """Say whether a target means one very content, and not whatever its file holds now."""
    return isinstance(target, Item) and target.content is not None


def from_rows(snapshot: Snapshot, rows: Array, columns: Sequence[Column]) -> list[Query]:
    """Make queries of indexed pictures, which need not be read again."""
    codes = stored_codes(columns, rows)
    return [
        Query(
            {name: found[at] for name, found in codes.items()},
            own_rows=rows[at : at + 1],
            copies=snapshot.copies(file.fingerprint.content),
            aspect=file.aspect,
        )
        for at, file in enumerate(snapshot.files(rows))
    ]


def from_pictures(pictures: Sequence[Picture], columns: Sequence[Column]) -> list[Query]:
    """Make queries by extracting features."""
    codes = {column.name: column.encode(pictures) for column in columns}
    return [
        Query(
            {name: found[at] for name, found in codes.items()}, aspect=picture.region[2] / picture.region[3]
        )
        for at, picture in enumerate(pictures)
    ]


def query_codes(queries: Sequence[Query], columns: Sequence[Column]) -> Codes:
    """Return the codes of queries."""
    return {column.name: [query.codes[column.name] for query in queries] for column in columns}


def typical_of(rows: Array, columns: Sequence[Column]) -> Query:
    """Make a query of some rows' average under dense columns."""
    sample = rows[:: len(rows) // _TYPICAL_SAMPLE + 1]
    return Query({column.name: column.average(column.codes(sample)) for column in columns})


def average_of(queries: Sequence[Query], columns: Sequence[Column]) -> Query:
    """Make a query of others' average under dense columns."""
    return Query(
        {column.name: column.average([one.codes[column.name] for one in queries]) for column in columns}
    )


def _read(snapshot: Snapshot, source: Source | Item, box: Box | None) -> tuple[Picture | int, Array, Array]:
    """Return a picture, or a stored row with the same content; its own rows; and its copies."""
    if isinstance(source, Item):
        row = row_of(snapshot, source)
        copies = snapshot.copies(snapshot.file(row).fingerprint.content)
        found = picture_at(snapshot.path(row), snapshot.catalogue.time(row), box=box) if box else row
        if box and names_content(source):
            check_unchanged(snapshot.file(row))
        return found, np.array([row]), copies
    if not isinstance(source, str | os.PathLike):
        copies = (
            snapshot.copies(content_hash(io.BytesIO(source))) if isinstance(source, bytes) else _no_rows()
        )
        return load(source, box=box), _no_rows(), copies
    path = os.path.expanduser(source)
    try:
        if not os.path.isfile(path):
            raise ImageError("it is not a file" if os.path.exists(path) else "no such file")
        own, copies = snapshot.identify(path)
        if len(copies) and not box and snapshot.catalogue.time(copies[0]) is None:
            return int(next(iter(np.intersect1d(own, copies)), copies[0])), own, copies
        return load(path, box=box), own, copies
    except (OSError, ImageError) as error:
        raise ImageError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error


def describe(
    snapshot: Snapshot, sources: Sequence[Source | Item], columns: Sequence[Column], box: Box | None = None
) -> list[Query | CbirError]:
    """Make a query of each source. One that cannot be read gives its error, and spares the rest."""
    results: dict[int, Query | CbirError] = {}
    read = {}
    for number, source in enumerate(sources):
        try:
            read[number] = _read(snapshot, source, box)
        except CbirError as error:
            results[number] = error
    rows = {number: found for number, (found, *_) in read.items() if isinstance(found, int)}
    pictures = {number: found for number, (found, *_) in read.items() if isinstance(found, Picture)}
    queries = from_rows(snapshot, np.array(list(rows.values())), columns) if rows else []
    queries += from_pictures(list(pictures.values()), columns) if pictures else []
    for number, query in zip([*rows, *pictures], queries, strict=True):
        query.own_rows, query.copies = read[number][1:]
        results[number] = query
    return [results[number] for number in range(len(sources))]


def describe_many(
    snapshot: Snapshot,
    sources: Sequence[Source | Item],
    columns: Sequence[Column],
    n_jobs: int,
    progress: Progress,
) -> list[Query | CbirError]:
    """Describe any number of sources, on threads."""
    return list(
        in_batches(lambda batch: describe(snapshot, batch, columns), sources, n_jobs, progress, "Reading")
    )
