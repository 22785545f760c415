"""Turning an index's labelled pictures, and queries, into vectors for the tagging methods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse

from cbir.errors import UsageError
from cbir.features.base import Feature
from cbir.features.postings import word_histogram
from cbir.features.vectors import Vectors, unit_length
from cbir.retrieval.query import Query
from cbir.retrieval.view import View
from cbir.store.labels import Labels
from cbir.tagging.method import Examples, LabelMatrix
from cbir.tagging.options import TagOptions
from etree.arrayfile import Arrays, group_of, prefixed
from etree.jit import Array

_WORD_COMPONENTS = 128
_WORD_WEIGHTS = {"sift": 0.3, "c-sift": 0.2, "hsv-sift": 0.2, "rgb-sift": 0.3}  # Wang and Liu's.

Codes = Mapping[str, Sequence[Array]]


def stored_codes(view: View, features: Sequence[Feature], rows: Array) -> Codes:
    """Return the codes of indexed pictures."""
    return {feature.name: view.codes(feature.name, rows) for feature in features}


def query_codes(queries: Sequence[Query], features: Sequence[Feature]) -> Codes:
    """Return the codes of queries."""
    return {feature.name: [query.codes[feature.name] for query in queries] for feature in features}


def tagging_features(view: View, options: TagOptions) -> list[Feature]:
    """Dense features say what kind of picture it is; only the ensemble gains from word counts too."""
    features = view.choose(options.features)
    dense = [feature for feature in features if feature.block is Vectors]
    return dense if dense and options.features is None and options.method != "logistic" else features


@dataclass(frozen=True)
class Labelled:
    """The labelled pictures, each content once, so that none can vote for its own copy."""

    rows: Array
    label_matrix: LabelMatrix
    names: list[str]
    example_of_row: Array  # -1 for a row that is no example.

    @classmethod
    def of(cls, view: View, labels: Labels, without: Array | None = None) -> Self:
        """Collect them from the present rows, less the test rows `without`."""
        owners, pairs = view.catalogue.owners, labels.pairs
        rows = np.flatnonzero(view.rows_of(pairs[:, 0]))
        if not len(rows):
            raise UsageError("no indexed image has labels; add some with `cbir index --labels FILE`")
        if without is not None and not len(rows := np.setdiff1d(rows, without)):
            raise UsageError("every labelled image is in the test set, which leaves none to learn from")
        contents = np.column_stack(
            [view.catalogue.files["hash"][view.positions[rows]], view.catalogue.times[rows].view(np.int64)]
        )
        _, first, examples = np.unique(contents, axis=0, return_index=True, return_inverse=True)
        by_file = scipy.sparse.csr_array((np.ones(len(pairs), np.float32), tuple(pairs.T)))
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

    def captions(self, view: View, labels: Labels) -> list[str]:
        """Return each example's caption, or an empty text."""
        return [labels.captions.get(file_id, "") for file_id in view.catalogue.owners[self.rows].tolist()]


def _matrix(view: View, feature: Feature, codes: Sequence[Array]) -> Any:
    """Return unit rows: dense, or for visual words the sparse roots of their histograms."""
    if feature.block is Vectors:
        return unit_length(np.stack(list(codes)).astype(np.float32))
    idf = view.model(feature.name)["idf"]
    chunks = (codes[start : start + 256] for start in range(0, len(codes), 256))
    return scipy.sparse.vstack(
        [scipy.sparse.csr_array(np.sqrt([word_histogram(code, idf) for code in chunk])) for chunk in chunks]
    )


def _weights(features: Sequence[Feature]) -> Array:
    weights = np.array([_WORD_WEIGHTS.get(feature.name, (feature.weight or 1) ** 2) for feature in features])
    return np.asarray(weights / weights.sum())


def fit_examples(
    view: View, features: Sequence[Feature], codes: Codes, label_matrix: LabelMatrix
) -> tuple[Examples, Arrays]:
    """Join the features into vectors whose squared distances average 1; return the recipe too."""
    layout: Arrays = {}
    blocks, weights = [], _weights(features)
    for feature, weight in zip(features, weights, strict=True):
        matrix, part = _matrix(view, feature, codes[feature.name]), {}
        if scipy.sparse.issparse(matrix):
            from sklearn.utils.extmath import randomized_svd

            part["axes"] = randomized_svd(matrix, _WORD_COMPONENTS, n_iter=3, random_state=0)[2].T.astype(
                np.float32
            )
            matrix = unit_length(matrix @ part["axes"])
        spread = max(2 * matrix.var(axis=0).sum(), 2 * feature.floor)
        part |= {"mean": matrix.mean(axis=0), "scale": np.sqrt([weight / spread], dtype=np.float32)}
        layout |= prefixed(feature.name, part)
        blocks.append((matrix - part["mean"]) * part["scale"])
    edges = np.cumsum([0, *(block.shape[1] for block in blocks)])
    return Examples(np.hstack(blocks, dtype=np.float32), label_matrix, edges, weights), layout


def as_vectors(view: View, features: Sequence[Feature], codes: Codes, layout: Arrays) -> Array:
    """Join other pictures' features by the same recipe."""
    blocks = []
    for feature in features:
        matrix, part = _matrix(view, feature, codes[feature.name]), group_of(feature.name, layout)
        blocks.append(
            ((unit_length(matrix @ part["axes"]) if "axes" in part else matrix) - part["mean"])
            * part["scale"]
        )
    return np.hstack(blocks, dtype=np.float32)
