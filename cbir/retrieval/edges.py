"""Linking points of length 1 to their nearest neighbours."""

from typing import Any, NamedTuple

import numpy as np

from etree.index import FlatIndex
from etree.jit import Array

N_NEIGHBOURS = 15
_RECALL = 0.9  # A few missed edges change nothing that is averaged over many.
_SHARPNESS = 3  # The power of the cosine.
_ONE_SIDED = 0.1  # Such an edge often leads out of a kind, or to a hub that everything is near.


class Neighbours(NamedTuple):
    """The nearest nodes to some points, the nearest first."""

    cosines: Array
    nodes: Array

    @classmethod
    def of(cls, distances: Array, nodes: Array) -> "Neighbours":
        """Convert what an index answers."""
        return cls(1 - distances**2 / 2, nodes)

    @classmethod
    def within(cls, index: FlatIndex, n_jobs: int, k: int = N_NEIGHBOURS) -> "Neighbours":
        """Find each indexed point's neighbours among the others."""
        return cls.of(*index.neighbour_graph(k, _RECALL, n_jobs))

    @classmethod
    def around(cls, points: Array, index: FlatIndex, n_jobs: int = 1, k: int = N_NEIGHBOURS) -> "Neighbours":
        """Find other points' neighbours among the indexed ones."""
        return cls.of(*index.search(points, k, _RECALL, n_jobs=n_jobs))

    @property
    def reach(self) -> Array:
        """The least cosine that makes a neighbour of each point."""
        return self.cosines.min(axis=1, initial=1)

    @property
    def _strengths(self) -> Array:
        return np.asarray(self.cosines.clip(min=0.01) ** _SHARPNESS, np.float32)

    def adjacency(self) -> Any:
        """Return the symmetric sparse matrix of the edges among points that are the nodes themselves."""
        import scipy.sparse

        count, k = self.nodes.shape
        edges = scipy.sparse.csr_array(
            (self._strengths.ravel(), self.nodes.ravel(), np.arange(count + 1) * k), (count, count)
        )
        return edges.minimum(edges.T) + np.float32(_ONE_SIDED) * (edges + edges.T)

    def average(self, values: Array, reach: Array) -> Array:
        """Average a vector of each neighbour, by the edges that the points would have if they were nodes.

        `reach` is that of each neighbour.
        """
        is_mutual = self.cosines >= reach
        weights = self._strengths * np.where(is_mutual, 1 + 2 * _ONE_SIDED, _ONE_SIDED).astype(np.float32)
        weights /= weights.sum(axis=1, keepdims=True)
        return np.asarray((weights[:, None] @ values)[:, 0])
