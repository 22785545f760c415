"""Turning pictures, stored rows and texts into queries."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from cbir.errors import CbirError, ImageError, UsageError
from cbir.features.base import Feature, extract_raws
from cbir.features.vectors import Vectors, mean_code
from cbir.images.load import Box, Picture, Source, load
from cbir.images.video import picture_at
from cbir.retrieval.view import View
from cbir.store.catalogue import content_hash
from cbir.work import Progress, in_batches
from etree.jit import Array

_TYPICAL_SAMPLE = 2048


def _no_rows() -> Array:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class Item:
    """An indexed picture, as a query: a file's id, and for a video the time of a key frame."""

    id: int
    time: float | None = None


@dataclass
class Query:
    """A picture's codes by feature, and the rows that are the picture itself."""

    codes: dict[str, Array]
    own_rows: Array = field(default_factory=_no_rows)
    copies: Array = field(default_factory=_no_rows)  # Rows with the very same content.
    aspect: float = 1.0  # Width over height.


def row_of(view: View, item: Item) -> int:
    """Return an item's row."""
    rows = np.flatnonzero(view.rows_of([item.id]))
    if not len(rows):
        raise UsageError(f"there is no image with the id {item.id}")
    return int(rows[np.nan_to_num(np.abs(view.catalogue.times[rows] - (item.time or 0))).argmin()])


def from_rows(view: View, rows: Array, features: Sequence[Feature]) -> list[Query]:
    """Make queries of indexed pictures, which need not be read again."""
    codes = {feature.name: view.codes(feature.name, rows) for feature in features}
    files = view.catalogue.files[view.positions[rows]]
    return [
        Query(
            {name: found[at] for name, found in codes.items()},
            rows[at : at + 1],
            view.copies(tuple(file["hash"])),
            file["region"][2] / file["region"][3],
        )
        for at, file in enumerate(files)
    ]


def from_pictures(view: View, pictures: Sequence[Picture], features: Sequence[Feature]) -> list[Query]:
    """Make queries by extracting features."""
    codes = {
        feature.name: feature.encode(extract_raws(feature, pictures), view.model(feature.name))
        for feature in features
    }
    return [
        Query(
            {name: found[at] for name, found in codes.items()}, aspect=picture.region[2] / picture.region[3]
        )
        for at, picture in enumerate(pictures)
    ]


def typical_of(view: View, rows: Array, features: Sequence[Feature]) -> tuple[Query, list[Feature]]:
    """Make a query of some rows' average; return it with the features that have averages."""
    dense = [feature for feature in features if feature.block is Vectors] or view.choose("thumbnail")
    sample = rows[:: len(rows) // _TYPICAL_SAMPLE + 1]
    return Query({feature.name: mean_code(view.codes(feature.name, sample)) for feature in dense}), dense


def from_text(view: View, text: str, features: Sequence[Feature]) -> Query:
    """Make a query for the features that understand text."""
    if not text.strip():
        raise UsageError("the text is empty")
    codes = {
        feature.name: found[0] for feature in features if (found := feature.embed_text([text])) is not None
    }
    if not codes:
        raise UsageError(
            "text search needs a model that embeds text: "
            "index with --features neural --model and a CLIP or SigLIP model"
        )
    return Query(codes)


def _read(view: View, source: Source | Item, box: Box | None) -> tuple[Picture | int, Array, Array]:
    """Return a picture, or a stored row with the same content; its own rows; and its copies."""
    if isinstance(source, Item):
        row = row_of(view, source)
        copies = view.copies(tuple(view.catalogue.files["hash"][view.positions[row]]))
        found = picture_at(view.path(row), view.catalogue.time(row), box=box) if box else row
        return found, np.array([row]), copies
    if not isinstance(source, str | os.PathLike):
        copies = view.copies(content_hash(io.BytesIO(source))) if isinstance(source, bytes) else _no_rows()
        return load(source, box=box), _no_rows(), copies
    path = os.path.expanduser(source)
    try:
        if not os.path.isfile(path):
            raise ImageError("it is not a file" if os.path.exists(path) else "no such file")
        own, copies = view.identify(path)
        if len(copies) and not box and view.catalogue.time(copies[0]) is None:
            return int(next(iter(np.intersect1d(own, copies)), copies[0])), own, copies
        return load(path, box=box), own, copies
    except (OSError, ImageError) as error:
        raise ImageError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error


def describe(
    view: View, sources: Sequence[Source | Item], features: Sequence[Feature], box: Box | None = None
) -> list[Query | CbirError]:
    """Make a query of each source. One that cannot be read gives its error, and spares the rest."""
    results: dict[int, Query | CbirError] = {}
    read = {}
    for number, source in enumerate(sources):
        try:
            read[number] = _read(view, source, box)
        except CbirError as error:
            results[number] = error
    rows = {number: found for number, (found, *_) in read.items() if isinstance(found, int)}
    pictures = {number: found for number, (found, *_) in read.items() if isinstance(found, Picture)}
    queries = from_rows(view, np.array(list(rows.values())), features) if rows else []
    queries += from_pictures(view, list(pictures.values()), features) if pictures else []
    for number, query in zip([*rows, *pictures], queries, strict=True):
        query.own_rows, query.copies = read[number][1:]
        results[number] = query
    return [results[number] for number in range(len(sources))]


def describe_many(
    view: View, sources: Sequence[Source | Item], features: Sequence[Feature], n_jobs: int, progress: Progress
) -> list[Query | CbirError]:
    """Describe any number of sources, on threads."""
    return list(
        in_batches(lambda batch: describe(view, batch, features), sources, n_jobs, progress, "Reading")
    )
