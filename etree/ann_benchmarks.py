"""`TreeIndex` behind the interface of ann-benchmarks (Aumueller, Bernhardsson and Faithfull)."""

from etree.index import TreeIndex
from etree.jit import Array
from etree.vectorfiles import ANN_BENCHMARKS_METRICS


class EvolvingTreeAnn:
    """The methods that an algorithm provides. Mix it with that project's `BaseANN`, which has the rest."""

    def __init__(self, metric: str, storage: str = "lossless") -> None:
        if metric not in ANN_BENCHMARKS_METRICS:
            raise ValueError(f"metric must be one of {', '.join(ANN_BENCHMARKS_METRICS)}, not {metric!r}")
        self._metric, self._storage, self._recall = ANN_BENCHMARKS_METRICS[metric], storage, 0.95

    def __str__(self) -> str:
        return f"etree(storage={self._storage}, recall={self._recall})"

    def fit(self, X: Array) -> None:
        """Index the rows, and compile the searches so that no query is charged for it."""
        self._index = TreeIndex.build(X, self._metric, storage=self._storage)
        for recall in (0.5, 0.99, 1.0):
            self._index.search(X[0], recall=recall)

    def set_query_arguments(self, recall: float) -> None:
        """Choose the recall to ask for."""
        self._recall = float(recall)

    def query(self, q: Array, n: int) -> Array:
        """Return the numbers of the n nearest rows."""
        return self._index.search(q, n, self._recall)[1]

    def batch_query(self, X: Array, n: int) -> None:
        """Answer many queries, on all cores."""
        self._results = self._index.search(X, n, self._recall, n_jobs=-1)[1]

    def get_batch_results(self) -> Array:
        """Return the answers of the last batch."""
        return self._results
