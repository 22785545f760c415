"""Linear classifiers from scikit-learn, kept as arrays, and concept detection built on them."""

import contextlib
import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cbir.tagging.method import Examples, LabelMatrix, Method, Opinion, without_voters
from etree.arrayfile import Arrays, group_of, prefixed
from etree.jit import Array
from etree.projection import principal_axes
from etree.threads import over_slices, serial_blas

_COMPONENTS = 128  # Of each feature.
# Stretching vectors of length 1 by s weakens the penalty as C = s^2 would; scikit-learn is renaming C.
STRETCHES = {"logistic": 10**0.5, "svm": 1.0}
_SVM_SLOPE = 3  # Makes an SVM's margin look like log-odds; calibration does the rest.
_CERTAIN = 20.0
_FREQUENT = 0.02  # Wang and Liu's round one: over about 1,100 of 56,629 images.
_RARE = 100 / 56_629
_KNOWN_SCALE = 0.25  # True labels are surer than predicted ones, so the fit must not lean on them.

Problem = tuple[Array | slice, Array]  # Some rows, and which of them are positive.


@contextlib.contextmanager
def quiet_fitting() -> Iterator[None]:
    """Hide scikit-learn's advice on settings that our users cannot change."""
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        warnings.filterwarnings("ignore", "The number of unique classes")
        yield


def fit_binary(vectors: Any, problems: Sequence[Problem], learner: str, n_jobs: int) -> Array:
    """Fit a classifier a problem; return (n_dimensions + 1, n_problems), the intercepts last."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.svm import LinearSVC

    vectors = vectors.astype(np.float64) * STRETCHES[learner]

    def fit_one(rows: Array | slice, positive: Array) -> Array:
        if positive.all() or not positive.any():
            return np.append(np.zeros(vectors.shape[1]), _CERTAIN if positive.any() else -_CERTAIN)
        if learner == "svm":
            model, slope = LinearSVC(dual=False, tol=1e-3, intercept_scaling=5, random_state=0), _SVM_SLOPE
        else:
            model, slope = LogisticRegression(max_iter=1000), 1
        model.fit(vectors[rows], positive)
        return np.append(model.coef_ * STRETCHES[learner], model.intercept_) * slope

    with quiet_fitting(), serial_blas():
        fitted = over_slices(
            lambda some: [fit_one(*problem) for problem in problems[some]], len(problems), n_jobs, 1
        )
    return (
        np.array(list(itertools.chain(*fitted)), np.float32)
        .reshape(len(problems), vectors.shape[1] + 1)
        .T.copy()
    )


def per_label(label_matrix: LabelMatrix, labels: Array | None = None) -> list[Problem]:
    """Pose one problem a label, on every example."""
    carriers = label_matrix.T.tocsr()
    return [
        (slice(None), carriers[[label]].toarray()[0] > 0)
        for label in (range(label_matrix.shape[1]) if labels is None else labels)
    ]


def margins(vectors: Any, weights: Array) -> Array:
    """Apply what `fit_binary` returned."""
    return np.asarray(vectors @ weights[:-1] + weights[-1], np.float32)


def sigmoid(log_odds: Array) -> Array:
    """Turn log-odds into probabilities."""
    return np.asarray(np.tanh(log_odds / 2) / 2 + 0.5)


def leading_axes(vectors: Array, count: int) -> Array:
    """Return principal axes, scaled so that projected vectors have a length of about 1."""
    axes = principal_axes(vectors, count, np.random.default_rng(0))[1]
    return np.asarray(axes / max(np.sqrt(((vectors @ axes) ** 2).sum(axis=1).mean()), 1e-9), np.float32)


def _fit_concepts(examples: Examples, learner: str, n_jobs: int) -> Arrays:
    """Wang and Liu's two rounds: frequent labels, then rarer ones that depend on them."""
    label_matrix = examples.label_matrix
    shares = label_matrix.mean(axis=0)
    is_frequent = shares >= min(_FREQUENT, shares.max())
    frequent, rare = np.flatnonzero(is_frequent), np.flatnonzero(~is_frequent & (shares >= _RARE))
    known = label_matrix[:, frequent].toarray()
    # A rare label that never occurs without a frequent one is offered only beside one it has met.
    companions = (label_matrix[:, rare].T @ known > 0).T
    is_free = (label_matrix[:, rare].T @ (known.sum(axis=1) == 0)) > 0
    model = {"edges": examples.edges, "weights": examples.weights, "frequent": frequent, "rare": rare}
    model |= {"companions": companions.astype(np.float32), "is_free": is_free.astype(np.float32)}
    for number, (start, end) in enumerate(itertools.pairwise(examples.edges)):
        axes = leading_axes(examples.vectors[:, start:end], _COMPONENTS)
        points = examples.vectors[:, start:end] @ axes
        first = fit_binary(points, per_label(label_matrix, frequent), learner, n_jobs)
        second = fit_binary(
            np.hstack([points, known * _KNOWN_SCALE]), per_label(label_matrix, rare), learner, n_jobs
        )
        model |= prefixed(f"feature{number}", {"axes": axes, "first": first, "second": second})
    return model


def _predict_concepts(model: Arrays, label_matrix: LabelMatrix, vectors: Array, own: Array) -> Opinion:
    parts = [group_of(f"feature{number}", model) for number in range(len(model["weights"]))]
    points = [
        vectors[:, start:end] @ part["axes"]
        for part, (start, end) in zip(parts, itertools.pairwise(model["edges"]), strict=True)
    ]

    def ensemble(stage: str, extra: Array) -> Array:
        opinions = [
            sigmoid(margins(np.hstack([own_points, extra]), part[stage]))
            for part, own_points in zip(parts, points, strict=True)
        ]
        return np.asarray(np.average(opinions, axis=0, weights=model["weights"]))

    first = ensemble("first", vectors[:, :0])
    predicted = (first >= np.minimum(first.max(axis=1, keepdims=True), 0.5)).astype(np.float32)
    offered = (predicted @ model["companions"] + model["is_free"]) > 0
    probabilities = np.zeros((len(vectors), label_matrix.shape[1]), np.float32)
    probabilities[:, model["frequent"]] = first
    probabilities[:, model["rare"]] = ensemble("second", predicted * _KNOWN_SCALE) * offered
    return without_voters(probabilities)


LOGISTIC = Method(_fit_concepts, _predict_concepts)
