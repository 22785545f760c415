"""Slow, obvious twins of the kernels."""

import math

import numpy as np
from scipy.spatial.distance import cdist


def embedded(X, metric):
    X = np.asarray(X, np.float64)
    if metric == "hellinger":
        return np.sqrt(X / X.sum(axis=1, keepdims=True))
    return X / np.linalg.norm(X, axis=1, keepdims=True) if metric == "cosine" else X


def all_distances(X, Q, metric="euclidean"):
    X, Q = embedded(X, metric), embedded(Q, metric)
    if metric == "inner_product":
        return -Q @ X.T
    gaps = cdist(Q, X)
    return {"euclidean": gaps, "cosine": gaps**2 / 2, "hellinger": gaps / math.sqrt(2)}[metric]


def recall(X, Q, ids, allow=None, metric="euclidean"):
    """The share of ids that are as near as the true k-th neighbour."""
    distances = all_distances(X, Q, metric)
    if allow is not None:
        distances[:, ~allow] = np.inf
    k = ids.shape[1]
    limits = np.partition(distances, k - 1, axis=1)[:, k - 1, None]
    assert all(len(set(row)) == k for row in ids.tolist())
    return (np.take_along_axis(distances, ids, 1) <= limits + 1e-5 * np.abs(limits)).mean()


def codes(residuals, bits):
    """What each coordinate is rounded to, in units of the residual's root mean square."""
    scaled = residuals / np.sqrt((residuals**2).mean(axis=1, keepdims=True))
    if bits == 4:
        return np.floor(scaled / 0.335 + 8).clip(0, 15) - 7.5
    return np.sign(scaled) * np.where(np.abs(scaled) > 0.982, 1.51, 0.453)


def embeddings(n_rows, n_dimensions, seed=0):
    """Seeded unit rows in a cone, with many topics and a slowly falling spectrum, as a network's are."""
    shape, rng = np.random.default_rng(n_dimensions), np.random.default_rng(seed)
    spectrum = np.arange(1, n_dimensions + 1) ** -0.6
    topics, axis = shape.normal(size=(300, n_dimensions)), shape.normal(size=n_dimensions)
    rows = (topics[rng.integers(300, size=n_rows)] + 0.7 * rng.normal(size=(n_rows, n_dimensions))) * spectrum
    return embedded(rows + 2 * axis / n_dimensions**0.5, "cosine").astype("f4")


def clustered(n_rows, n_dimensions, seed=0, intrinsic=10):
    """Seeded rows near a curved surface of low dimension, as real features are."""
    shape, rng = np.random.default_rng(n_dimensions), np.random.default_rng(seed)
    centres, mixing = shape.normal(size=(20, intrinsic)), shape.normal(size=(intrinsic, n_dimensions))
    latent = centres[rng.integers(20, size=n_rows)] + rng.normal(size=(n_rows, intrinsic))
    return (np.sin(latent @ mixing / 4) + 0.02 * rng.normal(size=(n_rows, n_dimensions))).astype("f4")


class Node:
    def __init__(self, prototype, parent=None):
        self.prototype, self.parent, self.children, self.hits = prototype.copy(), parent, [], 0.0

    def ancestry(self):
        return [self, *(self.parent.ancestry() if self.parent else [])]

    def tree_distance(self, other):
        return max(len(set(self.ancestry()) ^ set(other.ancestry())) - 1, 0)


def evolving_tree(X, rng, threshold, fanout, decay, rate, sigma, cooling):
    """The published algorithm. Returns the nodes in order of creation, and the leaves per epoch."""
    nodes, history = [Node(X.mean(axis=0, dtype=np.float64))], [1]
    while len(history) == 1 or history[-1] >= 1.05 * history[-2]:
        cooled = math.exp(-cooling * (len(history) - 1))
        for x in X[rng.permutation(len(X))]:
            winner = nodes[0]
            while winner.children:
                winner = min(winner.children, key=lambda node: ((node.prototype - x) ** 2).sum())
            for leaf in (node for node in nodes if not node.children):
                pull = math.exp(-(leaf.tree_distance(winner) ** 2) / (2 * (sigma * cooled) ** 2))
                if pull >= 1e-3:
                    leaf.prototype += rate * cooled * pull * (x - leaf.prototype)
            winner.hits += 1
            if winner.hits >= threshold:
                winner.children = [Node(winner.prototype, winner) for _ in range(fanout)]
                nodes += winner.children
        for node in nodes:
            node.hits *= decay
        history.append(sum(not node.children for node in nodes))
    return nodes, history[1:]
