"""The default method: neighbours vote in a space learnt from the labels.

Kernel ridge regression, on a Nystroem map so that it stays linear in the number of examples, sends
a vector to its expected labels. Examples are placed where a regression that had not seen them
would put them, so they lie as new pictures do and give honest held-out scores for free.
"""

from collections.abc import Callable

import numpy as np

from cbir.features.vectors import unit_length
from cbir.tagging.method import Examples, LabelMatrix, Method, Opinion
from cbir.tagging.voting import index_arrays, neighbours, vote
from etree.arrayfile import Arrays
from etree.jit import Array
from etree.threads import over_slices

_MOST_DIMENSIONS = 512
_GAMMA = 2.0  # Squared distances average 1.
_RIDGE = 0.1
_JITTER = 2e-3  # Keeps the landmarks' kernel positive in float32, near-copies and all.
_RARITY = 0.25  # Labels are scaled by their frequency to this negative power.
_VOTERS = 30
_SHARPNESS = 6
_CHUNK = 1024


def _kernel(vectors: Array, landmarks: Array) -> Array:
    exponents = vectors @ landmarks.T
    exponents *= 2 * _GAMMA
    exponents -= _GAMMA * np.einsum("ij,ij->i", vectors, vectors)[:, None]
    exponents -= _GAMMA * np.einsum("ij,ij->i", landmarks, landmarks)
    return np.asarray(np.exp(exponents, out=exponents))


def _label_axes(label_matrix: LabelMatrix, scales: Array) -> Array:
    """Return (n_labels, n_dimensions) axes: the identity, unless there are too many labels."""
    if label_matrix.shape[1] <= _MOST_DIMENSIONS:
        return np.eye(label_matrix.shape[1], dtype=np.float32)
    from sklearn.utils.extmath import randomized_svd

    return np.asarray(
        randomized_svd(label_matrix * scales, _MOST_DIMENSIONS, n_iter=3, random_state=0)[2].T, np.float32
    )


def _regress(vectors: Array, landmarks: Array, targets: Array, n_jobs: int) -> tuple[Array, Array]:
    """Return the landmarks' coefficients, and each example's leave-one-out prediction."""
    from scipy.linalg import cho_solve, cholesky, lapack, solve_triangular

    def factor(matrix: Array, ridge: float) -> Array:
        matrix.flat[:: len(matrix) + 1] += ridge
        return np.asarray(cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False))

    if len(landmarks) == len(vectors):  # Then the map is exact, and the dual form is cheaper.
        lower = factor(_kernel(vectors, vectors), _RIDGE)
        coefficients = cho_solve((lower, True), targets, check_finite=False)
        inverse = lapack.strtri(lower, lower=True, overwrite_c=True)[0]
        return coefficients, targets - coefficients / np.einsum("ij,ij->j", inverse, inverse)[:, None]

    def mapped(through: Array, task: Callable[[slice, Array], Array]) -> list[Array]:
        return over_slices(
            lambda rows: task(rows, _kernel(vectors[rows], landmarks) @ through), len(vectors), n_jobs, _CHUNK
        )

    whitening = lapack.strtri(factor(_kernel(landmarks, landmarks), _JITTER), lower=True)[0].T
    moments = np.zeros((len(landmarks), len(landmarks) + targets.shape[1]), np.float32)
    step = 4 * _CHUNK
    for start in range(0, len(vectors), step):
        points = _kernel(vectors[start : start + step], landmarks) @ whitening
        moments[:, : len(landmarks)] += points.T @ points
        moments[:, len(landmarks) :] += points.T @ targets[start : start + step]
    lower = factor(moments[:, : len(landmarks)].copy(), _RIDGE)
    through = solve_triangular(lower, whitening.T, lower=True).T
    solution = solve_triangular(lower, moments[:, len(landmarks) :], lower=True)

    def left_out(rows: slice, points: Array) -> Array:
        leverages = np.einsum("ij,ij->i", points, points).clip(max=0.99)[:, None]
        return np.asarray((points @ solution - leverages * targets[rows]) / (1 - leverages))

    return through @ solution, np.concatenate(mapped(through, left_out))


def _fit(examples: Examples, learner: str, n_jobs: int) -> Arrays:
    vectors, label_matrix = examples.vectors, examples.label_matrix
    frequencies = np.asarray(label_matrix.mean(axis=0), np.float32)
    scales = np.maximum(frequencies, 1 / len(vectors)) ** -_RARITY
    axes = _label_axes(label_matrix, scales)
    targets = label_matrix @ (scales[:, None] * axes) - (frequencies * scales) @ axes
    landmarks = vectors[
        np.sort(np.random.default_rng(0).permutation(len(vectors))[: examples.most_landmarks])
    ]
    coefficients, places = _regress(vectors, landmarks, targets, n_jobs)
    model = {
        "landmarks": landmarks,
        "coefficients": coefficients,
        "places": places,
        "frequencies": frequencies,
    }
    return model | {"decoding": axes.T / scales} | index_arrays(unit_length(places), n_jobs)


def _predict(model: Arrays, label_matrix: LabelMatrix, vectors: Array, own: Array) -> Opinion:
    places = model["places"][own]
    places[own < 0] = _kernel(vectors[own < 0], model["landmarks"]) @ model["coefficients"]
    squared, voters = neighbours(model, unit_length(places), own, _VOTERS)
    expected = (places @ model["decoding"] + model["frequencies"]).clip(0, 1)
    return Opinion(np.stack([vote(squared, voters, label_matrix, _SHARPNESS), expected], axis=2), voters)


LEARNT = Method(_fit, _predict, votes=True)
