"""Finding a few suspects for each picture, without comparing all pairs."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cbir.duplicates.pixels import overhang
from cbir.features.base import Feature
from cbir.features.colour import THUMBNAIL_SIDE
from cbir.features.postings import SHRINK, Postings
from cbir.features.vectors import unit_length
from cbir.retrieval.geometry import corners
from cbir.retrieval.query import Query
from cbir.retrieval.rank import Method, rank
from cbir.retrieval.view import View
from etree.index import TreeIndex
from etree.jit import Array

_SUSPECTS = 6  # From each of the two searches.
_LEAST_COSINE = 0.8
_RAREST_KEYPOINTS = 192
_MOST_OVERHANG = 0.04  # Keypoints alone place a crop no better than this.

_QUARTER_TURN, _MIRROR = (
    np.array([[0.0, 1, 0], [-1, 0, 1], [0, 0, 1]]),
    np.array([[-1.0, 0, 1], [0, 1, 0], [0, 0, 1]]),
)
# Where a point of the unit square goes under np.rot90, without and then after a mirroring.
_ORIENTATIONS = [
    np.linalg.matrix_power(_QUARTER_TURN, turns) @ first
    for first in (np.eye(3), _MIRROR)
    for turns in range(4)
]


class Suspect(NamedTuple):
    """A row that a query may be a copy or a crop of, or the other way round."""

    query: int
    row: int
    mapping: Array  # From the query's unit square to the row's.


class Lookalikes:
    """Thumbnails of some rows, searched in all eight orientations."""

    def __init__(self, view: View, rows: Array, n_jobs: int) -> None:
        thumbnails = np.array(view.codes("thumbnail", rows), np.float32).reshape(len(rows), THUMBNAIL_SIDE**2)
        patterned = thumbnails.any(axis=1)
        self._rows, self._index = (rows[patterned], TreeIndex.build(thumbnails[patterned], n_jobs=n_jobs))

    def suspects(self, queries: Sequence[Query]) -> Iterator[Suspect]:
        """Yield each query's nearest thumbnails, the most alike first."""
        squares = unit_length(np.array([query.codes["thumbnail"] for query in queries])).reshape(
            -1, THUMBNAIL_SIDE, THUMBNAIL_SIDE
        )
        turned = [
            np.rot90(first, turns, (1, 2)) for first in (squares, squares[..., ::-1]) for turns in range(4)
        ]
        distances, ids = self._index.search(
            np.stack(turned, axis=1).reshape(-1, THUMBNAIL_SIDE**2), _SUSPECTS + 1, 0.9
        )
        cosines, rows = (
            (1 - distances**2 / 2).reshape(len(queries), -1),
            self._rows[ids].reshape(len(queries), -1),
        )
        for number, query in enumerate(queries):
            close = np.flatnonzero((cosines[number] >= _LEAST_COSINE) & ~np.isin(rows[number], query.copies))
            for at in close[np.argsort(-cosines[number, close])][:_SUSPECTS]:
                yield Suspect(number, int(rows[number, at]), _ORIENTATIONS[at // ids.shape[1]])


def keypoint_feature(view: View) -> list[Feature]:
    """Return the feature by which crops are found, if the index has one."""
    return [feature for feature in view.features.values() if feature.block is Postings][:1]


def _rarest(keypoints: Array, idf: Array) -> Array:
    """Keep rare words, whose lists are short, on large keypoints, which survive rescaling."""
    merit = idf[keypoints["word"]] - keypoints["place"][:, SHRINK] / 16
    return np.asarray(keypoints[np.sort(np.argsort(-merit)[:_RAREST_KEYPOINTS])])


def overlapping(view: View, queries: Sequence[Query], allow: Array, thin: bool) -> Iterator[Suspect]:
    """Yield the rows whose keypoints say that they hold a query, or lie within it."""
    for feature in keypoint_feature(view):
        idf, name = view.model(feature.name)["idf"], feature.name
        asked = [
            dataclasses.replace(
                query,
                codes={name: _rarest(query.codes[name], idf)} if thin else query.codes,
                own_rows=query.copies[allow[query.copies]],
            )
            for query in queries
        ]
        for number, ranking in enumerate(rank(view, asked, _SUSPECTS, allow, Method([feature]))):
            for row, affine in zip(
                ranking.rows[ranking.inliers > 0], ranking.affines[ranking.inliers > 0], strict=True
            ):
                width, height = view.catalogue.files["region"][view.positions[row], 2:]
                mapping = np.vstack(
                    [
                        affine
                        * [*corners(queries[number].aspect)[2], 1]
                        / corners(width / height)[2, :, None],
                        [0, 0, 1],
                    ]
                )
                if min(overhang(mapping), overhang(np.linalg.inv(mapping))) < _MOST_OVERHANG:
                    yield Suspect(number, int(row), mapping)
