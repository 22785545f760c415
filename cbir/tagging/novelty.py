"""Noticing a picture that is unlike any example, such as a scan among photos.

Each feature is asked alone, since a sum would drown the one that notices. It compares a picture's
distance to its nearest examples with the spacing among those, as the local outlier factor does.
"""

import itertools

import numpy as np

from cbir.tagging.linear import sigmoid
from cbir.tagging.method import Examples
from etree.arrayfile import Arrays, group_of, prefixed
from etree.index import FlatIndex
from etree.jit import Array

_SAMPLE, _FEWEST = 2000, 4
_NEAREST, _AROUND = 15, 45  # With fewer, the shots of one series would set the spacing.
_LEAST_SQUARED = 0.05  # Where squared distances average 1. Less is noise, as in grey pictures' colours.
_LEAST_SHARE = 0.2  # Of the weightiest feature's weight. Beside a neural model, an odd colour means nothing.
_LEAST_SPREAD = 0.15
# In spreads. The limit lies a little beyond nearly all examples; a few cannot show where that is.
_MARGIN, _LOWEST_LIMIT, _LIMIT_OF_FEW, _MANY = 0.7, 2.2, 3.0, 150
_SLOPE = 6


def _factors(distances: Array, ids: Array, spacings: Array) -> Array:
    return np.asarray(np.log(_spacings(distances) / spacings[ids].mean(axis=1)))


def _spacings(distances: Array) -> Array:
    n_nearest = min(_NEAREST, distances.shape[1] // 3 + 1)
    return np.asarray((distances[:, :n_nearest] ** 2).mean(axis=1) + _LEAST_SQUARED)


def fit_novelty(examples: Examples, n_jobs: int) -> Arrays:
    """Measure how the examples lie among one another. The model is empty if they are too few."""
    model: Arrays = {}
    vectors = examples.vectors[:: len(examples.vectors) // _SAMPLE + 1]
    is_heard = (examples.weights >= _LEAST_SHARE * examples.weights.max()) & (len(vectors) >= _FEWEST)
    spans = np.array(list(itertools.pairwise(examples.edges)))[is_heard]
    for number, (start, stop) in enumerate(spans):
        index = FlatIndex.build(vectors[:, start:stop], storage="float16")
        distances, ids = index.neighbour_graph(_AROUND, n_jobs=n_jobs)
        spacings = _spacings(distances)
        median, high, extreme = np.quantile(_factors(distances, ids, spacings), [0.5, 0.9, 0.995])
        spread = max(high - median, _LEAST_SPREAD)
        lowest = _LOWEST_LIMIT if len(vectors) >= _MANY else _LIMIT_OF_FEW
        limit = max(extreme + _MARGIN * spread, median + lowest * spread)
        part = {"spacings": spacings, "scale": np.array([limit, spread])}
        model |= prefixed(str(number), part | prefixed("index", index.to_arrays()))
    return model | {"spans": spans}


def familiarity(model: Arrays, vectors: Array, n_jobs: int) -> Array:
    """Return the probability that each vector belongs to the examples' world."""
    probabilities = np.ones(len(vectors), np.float32)
    for number, (start, stop) in enumerate(model["spans"]):
        part = group_of(str(number), model)
        index = FlatIndex.from_arrays(group_of("index", part))
        factors = _factors(*index.search(vectors[:, start:stop], _AROUND, n_jobs=n_jobs), part["spacings"])
        limit, spread = part["scale"]
        probabilities *= sigmoid(_SLOPE * (limit - factors) / spread)
    return probabilities
