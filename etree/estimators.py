"""The tree and the index as scikit-learn estimators."""

import dataclasses
import math
from typing import Any, Self

import numpy as np
import numpy.typing as npt
import scipy.sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from etree.arguments import number, whole_number
from etree.codebook import refine
from etree.growth import Growth, Sapling, Tree, best_matching_units, grow, tree_distances
from etree.index import TreeIndex
from etree.jit import Array
from etree.space import Space, as_matrix
from etree.threads import thread_count


def _seed(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**31 - 1))


class EvolvingTree(ClusterMixin, BaseEstimator):
    """A self-organising tree that grows where the data is dense; its leaves are the clusters.

    Follows the algorithm of Pakkanen, Iivarinen and Oja.

    Parameters
    ----------
    n_leaves : int, optional
        Grow to this size, or to fewer leaves if the data has too few different rows. With
        neither this nor `split_threshold`, the square root of the number of rows.
    split_threshold : float, optional
        The hits at which a leaf splits (theta). On its own it gives the published algorithm.
    fanout : int
        The children of a split.
    decay : float
        What every hit count is multiplied by after an epoch (gamma).
    learning_rate : float
        How far the winning leaf moves towards a row (alpha).
    sigma : float
        The width, in tree distance, of the Gaussian that moves the winner's neighbours too.
    cooling : float
        `learning_rate` and `sigma` shrink as exp(-cooling * epoch).
    min_growth : float
        Without `n_leaves`, stop after an epoch that adds less than this share of leaves.
    max_epochs, max_depth : int
        Bounds on training and on the tree.
    refinement_rounds : int
        Rounds of k-means on the leaves after growth. The trunk follows them.
    beam : int
        The paths through the trunk that `predict` follows. 1 is the published greedy descent.
    n_jobs : int or None
        Threads for refinement and `predict`; -1 or None for all cores.
    random_state : int, RandomState or None
        The same seed gives the same tree.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_leaves_, n_features_in_)
    labels_ : array of shape (n_rows,)
    n_leaves_ : int
    quantization_error_ : float
        The mean squared distance from a training row to its leaf.
    growth_ : list of int
        The number of leaves after each epoch or batch.
    tree_ : etree.growth.Tree
        Every node, with its parent and children. `tree_.leaves[label]` is a cluster's node.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(500, 2))
    >>> EvolvingTree(n_leaves=10, random_state=0).fit(X).cluster_centers_.shape
    (10, 2)
    """

    def __init__(
        self,
        n_leaves: int | None = None,
        *,
        split_threshold: float | None = None,
        fanout: int = Growth.fanout,
        decay: float = Growth.decay,
        learning_rate: float = Growth.learning_rate,
        sigma: float = Growth.sigma,
        cooling: float = Growth.cooling,
        min_growth: float = Growth.min_growth,
        max_epochs: int = Growth.max_epochs,
        max_depth: int = Growth.max_depth,
        refinement_rounds: int = 3,
        beam: int = 16,
        n_jobs: int | None = 1,
        random_state: Any = None,
    ) -> None:
        self.n_leaves = n_leaves
        self.split_threshold = split_threshold
        self.fanout = fanout
        self.decay = decay
        self.learning_rate = learning_rate
        self.sigma = sigma
        self.cooling = cooling
        self.min_growth = min_growth
        self.max_epochs = max_epochs
        self.max_depth = max_depth
        self.refinement_rounds = refinement_rounds
        self.beam = beam
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _growth(self, n_rows: int) -> Growth:
        growth = Growth(**{field.name: getattr(self, field.name) for field in dataclasses.fields(Growth)})
        whole_number("refinement_rounds", self.refinement_rounds, 0)
        whole_number("beam", self.beam, 1)
        if self.n_leaves is None and self.split_threshold is None:
            return dataclasses.replace(growth, n_leaves=math.isqrt(n_rows))
        return growth

    def _start(self, X: npt.ArrayLike) -> Array:
        """Forget earlier rows, and return these in the space that they define."""
        matrix = as_matrix(validate_data(self, X, ensure_all_finite=False), "X")
        self._space, self._dtype = Space.fit(matrix, "euclidean"), matrix.dtype
        self._rng = np.random.default_rng(_seed(self.random_state))
        return self._space.embed(matrix, "X")

    def fit(self, X: npt.ArrayLike, y: None = None) -> Self:
        """Grow the tree on the rows of X, then refine it."""
        rows = self._start(X)
        self._sapling, self._n_seen = grow(rows, self._growth(len(rows)), self._rng), len(rows)
        return self._publish(rows, self.refinement_rounds)

    def partial_fit(self, X: npt.ArrayLike, y: None = None) -> Self:
        """Show the tree one more batch, once. Leaves follow the new rows, and busy ones split.

        It grows up to `n_leaves`, or by default to the square root of all rows seen. There are no
        k-means rounds, which would forget earlier batches. Splits renumber the leaves, and
        `labels_` and `quantization_error_` are those of the batch.
        """
        is_first = not hasattr(self, "tree_")
        rows = self._start(X) if is_first else self._rows(X)
        n_seen = len(rows) + (0 if is_first else self._n_seen)
        growth = self._growth(n_seen)
        if is_first:
            self._sapling = Sapling(rows)
        self._sapling.learn_batch(rows, n_seen, growth, self._rng)
        self._n_seen = n_seen
        return self._publish(rows, 0)

    def _publish(self, rows: Array, rounds: int) -> Self:
        tree = self._sapling.tree
        # Routing moves the trunk, which the published algorithm leaves where it grew.
        routing = tree if rounds else tree._replace(prototypes=tree.prototypes.copy())
        self._codebook = refine(routing, rows, rounds, self._rng, thread_count(self.n_jobs))
        self.tree_ = Tree(self._space.restore(tree.prototypes).astype(self._dtype), *map(np.copy, tree[1:]))
        self.cluster_centers_ = self.tree_.prototypes[tree.leaves]
        self.n_leaves_, self.growth_ = len(self.cluster_centers_), list(self._sapling.history)
        self.quantization_error_, self.labels_ = self._assign(rows)
        return self

    def _assign(self, rows: Array) -> tuple[float, Array]:
        if self.beam == 1:
            tree = self._sapling.tree
            nodes = best_matching_units(tree, rows)
            squared = ((rows - tree.prototypes[nodes]) ** 2).sum(axis=1)
            labels = np.searchsorted(tree.leaves, nodes)
        else:
            squared, labels = self._codebook.nearest(rows, 1, self.beam, thread_count(self.n_jobs))
        return float(squared.mean(dtype=np.float64)) * self._space.unit**2, labels.ravel()

    def _rows(self, X: npt.ArrayLike) -> Array:
        check_is_fitted(self)
        matrix = validate_data(self, X, reset=False, ensure_all_finite=False)
        return self._space.embed(as_matrix(matrix, "X"), "X")

    def predict(self, X: npt.ArrayLike) -> Array:
        """Return the leaf that the search finds for each row."""
        return self._assign(self._rows(X))[1]

    def quantization_error(self, X: npt.ArrayLike) -> float:
        """Return the mean squared distance from a row to its leaf."""
        return self._assign(self._rows(X))[0]

    def score(self, X: npt.ArrayLike, y: None = None) -> float:
        """Return the quantization error, negated so that higher is better."""
        return -self.quantization_error(X)

    def tree_distance(self, first: npt.ArrayLike, second: npt.ArrayLike) -> Array:
        """Return the hops between leaves, less one: 0 for a leaf and itself, 1 for siblings."""
        check_is_fitted(self)
        leaves = self.tree_.leaves
        return tree_distances(self.tree_, leaves[np.asarray(first)], leaves[np.asarray(second)])


class TreeNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A `TreeIndex` in the place of scikit-learn's `KNeighborsTransformer`.

    Parameters
    ----------
    n_neighbors : int
        In "distance" mode one more is stored, as a training row is its own first neighbour.
    mode : {"distance", "connectivity"}
    metric, recall, n_jobs, random_state
        As for `TreeIndex`.

    Attributes
    ----------
    index_ : TreeIndex
    n_samples_fit_ : int
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        mode: str = "distance",
        metric: str = "euclidean",
        recall: float = 0.95,
        n_jobs: int | None = 1,
        random_state: Any = 0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.mode = mode
        self.metric = metric
        self.recall = recall
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: npt.ArrayLike, y: None = None) -> Self:
        """Index the rows of X."""
        whole_number("n_neighbors", self.n_neighbors, 1)
        number("recall", self.recall, 0, 1, above=True)
        if self.mode not in ("distance", "connectivity"):
            raise ValueError(f"mode must be 'distance' or 'connectivity', not {self.mode!r}")
        matrix = validate_data(self, X, ensure_all_finite=False)
        self.index_ = TreeIndex.build(matrix, self.metric, self.n_jobs, _seed(self.random_state))
        self.n_samples_fit_ = self._n_features_out = len(self.index_)
        return self

    def transform(self, X: npt.ArrayLike) -> scipy.sparse.csr_matrix:
        """Return the sparse graph from each row of X to its nearest training rows."""
        check_is_fitted(self)
        matrix = validate_data(self, X, reset=False, ensure_all_finite=False)
        k = self.n_neighbors + (self.mode == "distance")
        distances, ids = self.index_.search(matrix, k, self.recall, n_jobs=self.n_jobs)
        weights = distances.astype(np.float64) if self.mode == "distance" else np.ones(ids.shape)
        starts = np.arange(len(ids) + 1) * ids.shape[1]
        shape = (len(ids), self.n_samples_fit_)
        return scipy.sparse.csr_matrix((weights.ravel(), ids.ravel(), starts), shape)
