"""The one path from an index's pictures to predictions, which both tagging and its evaluation take."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from cbir.retrieval.graph import Graph, Graphs
from cbir.retrieval.joining import Codes, fit_joining, joined, stored_codes
from cbir.store.cache import Cache, cache_key
from cbir.store.labels import Labels
from cbir.store.snapshot import Snapshot
from cbir.tagging.coverage import FEWEST_UNLABELLED, SAMPLE, coverage, fit_coverage
from cbir.tagging.examples import TrainingSet, tagging_columns
from cbir.tagging.hints import fit_hints, hints_of
from cbir.tagging.method import Examples
from cbir.tagging.novelty import familiarity, fit_novelty
from cbir.tagging.options import TagOptions
from cbir.tagging.tagger import Prediction, Tagger
from cbir.work import Progress, no_progress
from etree.arrayfile import Arrays, group_of, prefixed
from etree.jit import Array

# Places in the graph add 8 points of accuracy with two examples a label, 2 with seven, and none with twenty.
_MOST_GRAPH_SHARE, _ENOUGH_EXAMPLES = 0.55, 20
_SMALLEST_KIND = 20  # Pictures. A walk on the graph leaves a smaller kind at once.


class Resources(NamedTuple):
    """What fitting may draw on. Without a cache, nothing is kept."""

    graphs: Graphs
    cache: Cache | None
    n_jobs: int
    progress: Progress = no_progress


class Predictor:
    """A tagger fitted to some rows, and told by the unlabelled ones what else there is."""

    def __init__(
        self,
        snapshot: Snapshot,
        labels: Labels,
        training: TrainingSet,
        options: TagOptions,
        resources: Resources,
    ) -> None:
        self._snapshot, self._training, self._options, self._resources = (
            snapshot,
            training,
            options,
            resources,
        )
        self._columns = tagging_columns(snapshot, options)
        self._graph_share = _MOST_GRAPH_SHARE * (
            1 - training.label_matrix.sum(axis=0).mean() / _ENOUGH_EXAMPLES
        )
        self._graph = self._helpful_graph()
        key = cache_key(
            (
                options.method,
                options.learner,
                training.names,
                training.captions,
                self._graph and self._graph.key,
            ),
            [column.provenance for column in self._columns],
            self._identities(training.rows),
            training.label_matrix.indptr,
            training.label_matrix.indices,
        )
        self.tagger = Tagger(options.method, training.label_matrix, self._fitted("tagger", key, self._fit))
        self._coverage = self._compare_with_unlabelled(labels, key)

    def _helpful_graph(self) -> Graph | None:
        is_default = self._options.method == TagOptions().method and self._options.features is None
        has_large_kinds = len(self._snapshot) >= _SMALLEST_KIND * len(self._training.names)
        if not (is_default and has_large_kinds and self._graph_share > 0):
            return None
        return self._resources.graphs.if_telling(self._snapshot, self._resources.progress)

    def _fit(self) -> Arrays:
        training, (_, cache, n_jobs, progress) = self._training, self._resources
        progress("Learning the labels", 0, 1)
        codes = stored_codes(self._columns, training.rows)
        vectors, edges, weights, recipe = fit_joining(self._columns, codes)
        examples = Examples(vectors, training.label_matrix, edges, weights)
        novelty = fit_novelty(examples, n_jobs)
        names = fit_hints(self._columns, codes, training, n_jobs, cache, progress)
        hints = hints_of(names, self._columns, codes, len(training.names))
        examples = examples._replace(vectors=self._with_places(vectors, codes))
        tagger = Tagger.fit(examples, self._options, training.captions, n_jobs, hints)
        progress("Learning the labels", 1, 1)
        return (
            tagger.arrays
            | prefixed("novelty", novelty)
            | prefixed("joining", recipe)
            | prefixed("hints", names)
        )

    def _identities(self, rows: Array) -> Array:
        """With a column's `codes_id`, these decide the codes. For embeddings, content alone does not."""
        return np.column_stack([self._snapshot.catalogue.owners[rows], self._snapshot.identities(rows)])

    def _fitted(self, kind: str, key: str, fit: Callable[[], Arrays]) -> Arrays:
        return self._resources.cache.get(kind, key, fit) if self._resources.cache else fit()

    def _compare_with_unlabelled(self, labels: Labels, tagger_key: str) -> Arrays:
        """This has its own cache entry, since a new unlabelled picture is no reason to fit a tagger."""
        rows = self._snapshot.shuffled
        others = rows[~self._snapshot.rows_of(labels.labelled())[rows]]
        if len(others) < FEWEST_UNLABELLED:
            return {}
        others = others[:SAMPLE]

        def fit() -> Arrays:
            known = self._vectors(stored_codes(self._columns, self._training.rows))
            unknown = self._vectors(stored_codes(self._columns, others))
            return fit_coverage(known, unknown, self._training.label_matrix, self._resources.n_jobs)

        return self._fitted("coverage", cache_key(tagger_key, self._identities(others)), fit)

    def _vectors(self, codes: Codes) -> Array:
        return joined(self._columns, codes, group_of("joining", self.tagger.arrays))

    def _with_places(self, vectors: Array, codes: Codes) -> Array:
        if not self._graph:
            return vectors
        # Two places lie about 2 apart, squared.
        places = self._graph.place(codes) * np.sqrt(self._graph_share / 2)
        return np.hstack([vectors * np.sqrt(1 - self._graph_share), places], dtype=np.float32)

    def predict(self, codes: Codes, own: Array, captions: Sequence[str] | None) -> Prediction:
        """Return probabilities. `own` names the training example that each picture is, or -1."""
        vectors, arrays, n_jobs = self._vectors(codes), self.tagger.arrays, self._resources.n_jobs
        hints = hints_of(group_of("hints", arrays), self._columns, codes, len(self._training.names))
        covered = coverage(self._coverage, vectors, own)
        covered *= familiarity(group_of("novelty", arrays), vectors, n_jobs)
        return self.tagger.predict(self._with_places(vectors, codes), own, captions, n_jobs, covered, hints)
