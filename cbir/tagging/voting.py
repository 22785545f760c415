"""Methods in which neighbours vote: distance-weighted, two-pass, and ML-kNN."""

import numpy as np
import scipy.sparse

from cbir.tagging.method import Examples, LabelMatrix, Method, Opinion
from etree.arrayfile import Arrays, group_of, prefixed
from etree.index import TreeIndex
from etree.jit import Array

_VOTERS = 25
_SHARPNESS = 16  # Squared distances average 1; a neighbour 1 / 16 further away counts 1 / e.
_PER_LABEL = 3
_ML_KNN_NEIGHBOURS, _ML_KNN_SMOOTHING = 10, 1


def index_arrays(vectors: Array, n_jobs: int) -> Arrays:
    """Index vectors as part of a model."""
    return prefixed("index", TreeIndex.build(vectors, n_jobs=n_jobs).to_arrays())


def _nearest(
    index: TreeIndex, vectors: Array, own: Array, k: int, allow: Array | None = None
) -> tuple[Array, Array]:
    """Return squared distances and examples; a vector's own example is at infinity, as -1."""
    distances, ids = index.search(vectors, k + 1, 0.98, allow)
    squared = np.where(ids == own[:, None], np.inf, distances**2)
    order = np.argsort(squared, axis=1, kind="stable")[:, :k]
    squared, ids = np.take_along_axis(squared, order, 1), np.take_along_axis(ids, order, 1)
    return squared, np.where(np.isfinite(squared), ids, -1)


def neighbours(model: Arrays, vectors: Array, own: Array, k: int) -> tuple[Array, Array]:
    """Search a model's index for each vector's k nearest examples other than its own."""
    return _nearest(TreeIndex.from_arrays(group_of("index", model)), vectors, own, k)


def _tally(voters: Array, weights: Array, label_matrix: LabelMatrix) -> Array:
    starts = np.arange(len(voters) + 1) * voters.shape[1]
    ballots = (weights * (voters >= 0)).ravel(), voters.clip(min=0).ravel(), starts
    return np.asarray(
        (scipy.sparse.csr_array(ballots, (len(voters), label_matrix.shape[0])) @ label_matrix).toarray(),
        np.float32,
    )


def vote(squared: Array, voters: Array, label_matrix: LabelMatrix, sharpness: float) -> Array:
    """Return each label's share of the voters, who count by exp(-sharpness * squared distance)."""
    nearest = np.nan_to_num(squared.min(axis=1, keepdims=True), posinf=0)
    weights = np.exp(sharpness * (nearest - squared))
    return _tally(voters, weights / np.maximum(weights.sum(axis=1, keepdims=True), 1), label_matrix)


def _fit_index(examples: Examples, learner: str, n_jobs: int) -> Arrays:
    return index_arrays(examples.vectors, n_jobs)


def _predict_vote(model: Arrays, label_matrix: LabelMatrix, vectors: Array, own: Array) -> Opinion:
    squared, voters = neighbours(model, vectors, own, _VOTERS)
    return Opinion(vote(squared, voters, label_matrix, _SHARPNESS)[..., None], voters)


def _predict_two_pass(model: Arrays, label_matrix: LabelMatrix, vectors: Array, own: Array) -> Opinion:
    """Verma and Jawahar: first the nearest carriers of every label, so that rare ones get a say."""
    index, carriers = TreeIndex.from_arrays(group_of("index", model)), label_matrix.T.tocsr()
    found = [
        _nearest(index, vectors, own, _PER_LABEL, carriers[[label]].toarray()[0] > 0)
        for label in range(label_matrix.shape[1])
    ]
    squared, voters = (np.hstack(arrays) for arrays in zip(*found, strict=True))
    order = np.lexsort((voters, squared))
    squared, voters = np.take_along_axis(squared, order, 1), np.take_along_axis(voters, order, 1)
    repeated = np.diff(voters, axis=1, prepend=-1) == 0  # One picture may carry several labels.
    squared[repeated], voters[repeated] = np.inf, -1
    return Opinion(vote(squared, voters, label_matrix, _SHARPNESS)[..., None], voters)


def _carrier_counts(
    model: Arrays, label_matrix: LabelMatrix, vectors: Array, own: Array
) -> tuple[Array, Array]:
    _, voters = neighbours(model, vectors, own, _ML_KNN_NEIGHBOURS)
    return _tally(voters, np.ones(voters.shape, np.float32), label_matrix).astype(np.int64), voters


def _fit_ml_knn(examples: Examples, learner: str, n_jobs: int) -> Arrays:
    """Zhang and Zhou: tabulate P(label | how many neighbours carry it), by Bayes' rule."""
    model, (n_examples, n_labels) = index_arrays(examples.vectors, n_jobs), examples.label_matrix.shape
    tallies = np.zeros((2, n_labels, _ML_KNN_NEIGHBOURS + 1))
    for rows in np.array_split(np.arange(n_examples), n_examples // 1024 + 1):
        counts, _ = _carrier_counts(model, examples.label_matrix, examples.vectors[rows], rows)
        np.add.at(
            tallies, (examples.label_matrix[rows].toarray().astype(int), np.arange(n_labels), counts), 1
        )
    totals, s = tallies.sum(axis=2, keepdims=True), _ML_KNN_SMOOTHING
    joint = (s + totals) / (2 * s + n_examples) * (s + tallies) / (s * tallies.shape[2] + totals)
    return model | {"posteriors": (joint[1] / joint.sum(axis=0)).astype(np.float32)}


def _predict_ml_knn(model: Arrays, label_matrix: LabelMatrix, vectors: Array, own: Array) -> Opinion:
    counts, voters = _carrier_counts(model, label_matrix, vectors, own)
    return Opinion(model["posteriors"][np.arange(label_matrix.shape[1]), counts][..., None], voters)


VOTE = Method(_fit_index, _predict_vote, votes=True)
TWO_PASS = Method(_fit_index, _predict_two_pass, votes=True)
ML_KNN = Method(_fit_ml_knn, _predict_ml_knn, votes=True)
