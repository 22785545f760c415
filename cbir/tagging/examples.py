"""Turning an index's labelled pictures, and queries, into vectors for the tagging methods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse

from cbir.errors import UsageError
from cbir.features.vectors import unit_length
from cbir.retrieval.query import Query
from cbir.store.columns import Column, dense
from cbir.store.labels import Labels
from cbir.store.snapshot import Snapshot
from cbir.tagging.method import Examples, LabelMatrix
from cbir.tagging.options import TagOptions
from etree.arrayfile import Arrays, group_of, prefixed
from etree.jit import Array

_WORD_COMPONENTS = 128
_WORD_WEIGHTS = {"sift": 0.3, "c-sift": 0.2, "hsv-sift": 0.2, "rgb-sift": 0.3}  # Wang and Liu's.

Codes = Mapping[str, Sequence[Array]]


def stored_codes(columns: Sequence[Column], rows: Array) -> Codes:
    """Return the codes of indexed pictures."""
    return {column.name: column.codes(rows) for column in columns}


def query_codes(queries: Sequence[Query], columns: Sequence[Column]) -> Codes:
    """Return the codes of queries."""
    return {column.name: [query.codes[column.name] for query in queries] for column in columns}


def tagging_columns(snapshot: Snapshot, options: TagOptions) -> list[Column]:
    """Dense features say what kind of picture it is; only the ensemble gains from word counts too."""
    columns = snapshot.choose(options.features)
    if options.features is None and options.method != "logistic":
        return dense(columns) or columns
    return columns


@dataclass(frozen=True)
class Labelled:
    """The labelled pictures, each content once, so that none can vote for its own copy."""

    rows: Array
    label_matrix: LabelMatrix
    names: list[str]
    example_of_row: Array  # -1 for a row that is no example.

    @classmethod
    def of(cls, snapshot: Snapshot, labels: Labels, without: Array | None = None) -> Self:
        """Collect them from the present rows, less the test rows `without`."""
        owners, pairs = snapshot.catalogue.owners, labels.pairs
        rows = np.flatnonzero(snapshot.rows_of(labels.labelled()))
        if not len(rows):
            raise UsageError("no indexed image has labels; add some with `cbir index --labels FILE`")
        if without is not None and not len(rows := np.setdiff1d(rows, without)):
            raise UsageError("every labelled image is in the test set, which leaves none to learn from")
        contents = snapshot.catalogue.contents(rows)
        _, first, examples = np.unique(contents, axis=0, return_index=True, return_inverse=True)
        by_file = scipy.sparse.csr_array((np.ones(len(pairs[0]), np.float32), pairs))
        grouping = scipy.sparse.csr_array(
            (np.ones(len(rows), np.float32), (examples.ravel(), np.arange(len(rows))))
        )
        label_matrix = (grouping @ by_file[owners[rows]]).sign()
        used = sorted(np.unique(label_matrix.indices).tolist(), key=labels.names.__getitem__)
        example_of_row = np.full(len(owners), -1)
        example_of_row[rows] = examples.ravel()
        return cls(
            rows[first], label_matrix[:, used], [labels.names[number] for number in used], example_of_row
        )

    def captions(self, snapshot: Snapshot, labels: Labels) -> list[str]:
        """Return each example's caption, or an empty text."""
        return [labels.captions.get(file_id, "") for file_id in snapshot.catalogue.owners[self.rows].tolist()]


class TrainingSet(NamedTuple):
    """The rows to learn from, with their labels, and their captions if those are to be read."""

    rows: Array
    label_matrix: LabelMatrix
    names: list[str]
    captions: Sequence[str] | None


def _weights(columns: Sequence[Column]) -> Array:
    weights = np.array([_WORD_WEIGHTS.get(column.name, (column.weight or 1) ** 2) for column in columns])
    return np.asarray(weights / weights.sum())


def fit_examples(
    columns: Sequence[Column], codes: Codes, label_matrix: LabelMatrix
) -> tuple[Examples, Arrays]:
    """Join the features into vectors whose squared distances average 1; return the recipe too."""
    layout: Arrays = {}
    blocks, weights = [], _weights(columns)
    for column, weight in zip(columns, weights, strict=True):
        matrix, part = column.points(codes[column.name]), {}
        if scipy.sparse.issparse(matrix):
            from sklearn.utils.extmath import randomized_svd

            axes = randomized_svd(matrix, _WORD_COMPONENTS, n_iter=3, random_state=0)[2]
            part["axes"] = axes.T.astype(np.float32)
            matrix = unit_length(matrix @ part["axes"])
        spread = max(2 * matrix.var(axis=0).sum(), 2 * column.floor)
        part |= {"mean": matrix.mean(axis=0), "scale": np.sqrt([weight / spread], dtype=np.float32)}
        layout |= prefixed(column.name, part)
        blocks.append((matrix - part["mean"]) * part["scale"])
    edges = np.cumsum([0, *(block.shape[1] for block in blocks)])
    return Examples(np.hstack(blocks, dtype=np.float32), label_matrix, edges, weights), layout


def as_vectors(columns: Sequence[Column], codes: Codes, layout: Arrays) -> Array:
    """Join other pictures' features by the same recipe."""
    blocks = []
    for column in columns:
        matrix, part = column.points(codes[column.name]), group_of(column.name, layout)
        if "axes" in part:
            matrix = unit_length(matrix @ part["axes"])
        blocks.append((matrix - part["mean"]) * part["scale"])
    return np.hstack(blocks, dtype=np.float32)
