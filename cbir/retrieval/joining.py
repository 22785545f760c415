"""Joining several features' codes into one vector a picture."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cbir.features.vectors import unit_length
from cbir.store.columns import Column
from etree.arrayfile import Arrays, group_of, prefixed
from etree.jit import Array
from etree.projection import principal_axes

_WORD_COMPONENTS = 128
_WORD_WEIGHTS = {"sift": 0.3, "c-sift": 0.2, "hsv-sift": 0.2, "rgb-sift": 0.3}  # Wang and Liu's.
_DIMENSIONS = 128  # Half as many lose 0.02 of precision, and all of them gain nothing.
_WHITENING = 0.3  # A power of each axis's deviation. It keeps the first few from deciding.

Codes = Mapping[str, Sequence[Array]]


def stored_codes(columns: Sequence[Column], rows: Array) -> Codes:
    """Return the codes of indexed pictures."""
    return {column.name: column.codes(rows) for column in columns}


class Joined(NamedTuple):
    """Vectors whose squared distances average 1, and how to make more."""

    vectors: Array
    edges: Array  # Where each feature's columns start, and then their total.
    weights: Array  # Each feature's share.
    recipe: Arrays


def fit_joining(columns: Sequence[Column], codes: Codes) -> Joined:
    """Centre and scale each feature, and lay them side by side."""
    weights = np.array([_WORD_WEIGHTS.get(column.name, (column.weight or 1) ** 2) for column in columns])
    weights = weights / weights.sum()
    recipe: Arrays = {}
    blocks = []
    for column, weight in zip(columns, weights, strict=True):
        matrix, part = column.points(codes[column.name]), {}
        if not column.is_dense:
            from sklearn.utils.extmath import randomized_svd

            axes = randomized_svd(matrix, _WORD_COMPONENTS, n_iter=3, random_state=0)[2]
            part["axes"] = axes.T.astype(np.float32)
            matrix = unit_length(matrix @ part["axes"])
        spread = max(2 * matrix.var(axis=0).sum(), 2 * column.floor)
        part |= {"mean": matrix.mean(axis=0), "scale": np.sqrt([weight / spread], dtype=np.float32)}
        recipe |= prefixed(column.name, part)
        blocks.append((matrix - part["mean"]) * part["scale"])
    edges = np.cumsum([0, *(block.shape[1] for block in blocks)])
    return Joined(np.hstack(blocks, dtype=np.float32), edges, weights, recipe)


def joined(columns: Sequence[Column], codes: Codes, recipe: Arrays) -> Array:
    """Join other pictures' features by the same recipe."""
    blocks = []
    for column in columns:
        matrix, part = column.points(codes[column.name]), group_of(column.name, recipe)
        if "axes" in part:
            matrix = unit_length(matrix @ part["axes"])
        blocks.append((matrix - part["mean"]) * part["scale"])
    return np.hstack(blocks, dtype=np.float32)


def fit_reduction(vectors: Array) -> Arrays:
    """Find the axes on which joined vectors become short points."""
    origin = vectors.mean(axis=0)
    axes = principal_axes(vectors, min(_DIMENSIONS, len(vectors)), np.random.default_rng(0))[1]
    deviations = (vectors @ axes).std(axis=0) + 1e-9
    # The floor keeps axes along which the sample happens not to vary from being blown up.
    scales = np.maximum(deviations / deviations.max(), 0.05) ** -_WHITENING
    return {"origin": origin, "axes": np.ascontiguousarray(axes * scales, np.float32)}


def reduced(vectors: Array, reduction: Arrays) -> Array:
    """Return points of length 1."""
    return unit_length((vectors - reduction["origin"]) @ reduction["axes"])
