"""Methods for one class an image, built from linear classifiers."""

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from cbir.errors import UsageError
from cbir.tagging.linear import (
    STRETCHES,
    Problem,
    fit_binary,
    leading_axes,
    margins,
    per_label,
    quiet_fitting,
    sigmoid,
)
from cbir.tagging.method import Examples, LabelMatrix, Method, Opinion, without_voters
from etree.arrayfile import Arrays
from etree.jit import Array

MAX_PAIRED_CLASSES = 500
_COMPONENTS = 256


def _fit_softmax(points: Array, label_matrix: LabelMatrix, learner: str, n_jobs: int) -> Arrays:
    from sklearn.linear_model import LogisticRegression
    from sklearn.svm import LinearSVC

    classes = label_matrix.indices
    weights = np.zeros((points.shape[1] + 1, label_matrix.shape[1]), np.float32)
    weights[-1], seen = -30, np.unique(classes)
    weights[-1, seen[0]] = 0
    if len(seen) > 1:
        # Crammer and Singer's SVM is the joint counterpart of softmax regression.
        svm = LinearSVC(multi_class="crammer_singer", tol=0.1, random_state=0)
        model = svm if learner == "svm" else LogisticRegression(max_iter=1000)
        with quiet_fitting():
            model.fit(points * STRETCHES[learner], classes)
        weights[:, seen[-len(model.coef_) :]] = np.vstack(
            [model.coef_.T * STRETCHES[learner], model.intercept_]
        )
    return {"weights": weights}


def _softmax(model: Arrays, scores: Array, n_classes: int) -> Array:
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def _fit_one_versus_rest(points: Array, label_matrix: LabelMatrix, learner: str, n_jobs: int) -> Arrays:
    return {"weights": fit_binary(points, per_label(label_matrix), learner, n_jobs)}


def _between(classes: Array, first: ArrayLike, second: ArrayLike) -> Problem:
    rows = np.flatnonzero(np.isin(classes, np.append(first, second)))
    return rows, np.isin(classes[rows], first)


def _fit_pairs(points: Array, label_matrix: LabelMatrix, learner: str, n_jobs: int) -> Arrays:
    if label_matrix.shape[1] > MAX_PAIRED_CLASSES:
        raise UsageError(
            f"ovo and dag take at most {MAX_PAIRED_CLASSES} classes; use softmax, ovr or hierarchical"
        )
    pairs = zip(*np.triu_indices(label_matrix.shape[1], 1), strict=True)
    return {
        "weights": fit_binary(
            points, [_between(label_matrix.indices, *pair) for pair in pairs], learner, n_jobs
        )
    }


def _duels(scores: Array, n_classes: int) -> Array:
    """Return (n_vectors, n_classes, n_classes): by what margin each class beats each other."""
    duels = np.zeros((len(scores), n_classes, n_classes), np.float32)
    duels[:, *np.triu_indices(n_classes, 1)] = scores
    return np.asarray(duels - duels.swapaxes(1, 2))


def _led_by(winners: Array, duels: Array) -> Array:
    """Couple pairwise odds into probabilities, and put the chosen class first."""
    shares = 1 / np.exp(-duels.clip(-30, 30)).sum(axis=2)
    shares[np.arange(len(shares)), winners] = shares.max(axis=1) * 1.01
    return np.asarray(shares / shares.sum(axis=1, keepdims=True))


def _by_votes(model: Arrays, scores: Array, n_classes: int) -> Array:
    duels = _duels(scores, n_classes)
    tie_break = sigmoid(duels).mean(axis=2) / 2
    return _led_by(((duels > 0).sum(axis=2) + tie_break).argmax(axis=1), duels)


def _by_elimination(model: Arrays, scores: Array, n_classes: int) -> Array:
    duels, rows = _duels(scores, n_classes), np.arange(len(scores))
    first, last = np.zeros(len(scores), int), np.full(len(scores), n_classes - 1)
    for _ in range(n_classes - 1):
        first_wins = duels[rows, first, last] > 0
        first, last = first + ~first_wins, last - first_wins
    return _led_by(first, duels)


def _fit_hierarchy(points: Array, label_matrix: LabelMatrix, learner: str, n_jobs: int) -> Arrays:
    """Halve the classes again and again, along the main axis of their means."""
    means = (label_matrix.T @ points) / np.maximum(label_matrix.sum(axis=0), 1)[:, None]
    sides = np.zeros((label_matrix.shape[1] - 1, label_matrix.shape[1]), np.int8)
    problems: list[Problem] = []
    pending = [np.arange(label_matrix.shape[1])]
    while pending:
        if len(group := pending.pop()) > 1:
            along = np.linalg.svd(means[group] - means[group].mean(axis=0), full_matrices=False)[0][:, 0]
            first, second = np.array_split(group[np.argsort(along)], 2)
            sides[len(problems), first], sides[len(problems), second] = 1, -1
            problems.append(_between(label_matrix.indices, first, second))
            pending += [first, second]
    return {"weights": fit_binary(points, problems, learner, n_jobs), "sides": sides}


def _by_descent(model: Arrays, scores: Array, n_classes: int) -> Array:
    """Multiply the probabilities of the turns on the way to each class."""
    surprise = np.logaddexp(0, -scores) @ (model["sides"] > 0) + np.logaddexp(0, scores) @ (
        model["sides"] < 0
    )
    return np.asarray(np.exp(-surprise))


def _fit(
    fit: Callable[[Array, LabelMatrix, str, int], Arrays], examples: Examples, learner: str, n_jobs: int
) -> Arrays:
    if n_several := int((np.diff(examples.label_matrix.indptr) != 1).sum()):
        raise UsageError(
            f"this method needs one label an image, but {n_several} have several; use another, "
            "such as logistic"
        )
    axes = leading_axes(examples.vectors, _COMPONENTS)
    return {"axes": axes} | fit(examples.vectors @ axes, examples.label_matrix, learner, n_jobs)


def _predict(
    decide: Callable[[Arrays, Array, int], Array],
    model: Arrays,
    label_matrix: LabelMatrix,
    vectors: Array,
    own: Array,
) -> Opinion:
    return without_voters(
        decide(model, margins(vectors @ model["axes"], model["weights"]), label_matrix.shape[1])
    )


ONE_CLASS = {
    name: Method(functools.partial(_fit, fit), functools.partial(_predict, decide))
    for name, fit, decide in (
        ("softmax", _fit_softmax, _softmax),
        ("ovr", _fit_one_versus_rest, _softmax),
        ("ovo", _fit_pairs, _by_votes),
        ("dag", _fit_pairs, _by_elimination),
        ("hierarchical", _fit_hierarchy, _by_descent),
    )
}
