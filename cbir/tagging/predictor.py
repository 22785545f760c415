"""The one path from an index's pictures to predictions, which both tagging and its evaluation take."""

from collections.abc import Callable, Sequence

import numpy as np

from cbir.store.cache import Cache, cache_key
from cbir.store.labels import Labels
from cbir.store.snapshot import Snapshot
from cbir.tagging.examples import Codes, TrainingSet, as_vectors, fit_examples, stored_codes, tagging_columns
from cbir.tagging.familiarity import FEWEST_UNLABELLED, SAMPLE, familiarity, fit_familiarity
from cbir.tagging.hints import fit_hints, hints_of
from cbir.tagging.options import TagOptions
from cbir.tagging.tagger import Prediction, Tagger
from cbir.work import Progress, no_progress
from etree.arrayfile import Arrays, group_of, prefixed
from etree.jit import Array


class Predictor:
    """A tagger fitted to some rows, and told by the unlabelled ones what else there is."""

    def __init__(
        self,
        snapshot: Snapshot,
        labels: Labels,
        training: TrainingSet,
        options: TagOptions,
        n_jobs: int,
        cache: Cache | None = None,
        progress: Progress = no_progress,
    ) -> None:
        self._snapshot, self._training, self._cache, self._n_jobs = snapshot, training, cache, n_jobs
        self._columns = tagging_columns(snapshot, options)

        def fit() -> Arrays:
            progress("Learning the labels", 0, 1)
            codes = stored_codes(self._columns, training.rows)
            examples, layout = fit_examples(self._columns, codes, training.label_matrix)
            model = fit_hints(self._columns, codes, training, n_jobs, cache, progress)
            hints = hints_of(model, self._columns, codes, len(training.names))
            tagger = Tagger.fit(examples, options, training.captions, n_jobs, hints)
            progress("Learning the labels", 1, 1)
            return tagger.arrays | prefixed("layout", layout) | prefixed("hints", model)

        key = cache_key(
            (options.method, options.learner, training.names, training.captions),
            [(column.state.codes_id, column.weight, column.floor) for column in self._columns],
            self._identities(training.rows),
            training.label_matrix.indptr,
            training.label_matrix.indices,
        )
        self.tagger = Tagger(options.method, training.label_matrix, self._fitted("tagger", key, fit))
        self._familiarity = self._compare_with_unlabelled(labels, key)

    def _identities(self, rows: Array) -> Array:
        """With a column's `codes_id`, these decide the codes. For embeddings, content alone does not."""
        catalogue = self._snapshot.catalogue
        return np.column_stack([catalogue.owners[rows], catalogue.contents(rows)])

    def _fitted(self, kind: str, key: str, fit: Callable[[], Arrays]) -> Arrays:
        return self._cache.get(kind, key, fit) if self._cache else fit()

    def _compare_with_unlabelled(self, labels: Labels, tagger_key: str) -> Arrays:
        """This has its own cache entry, since a new unlabelled picture is no reason to fit a tagger."""
        rows = self._snapshot.shuffled
        others = rows[~self._snapshot.rows_of(labels.labelled())[rows]][:SAMPLE]
        if len(others) < FEWEST_UNLABELLED:
            return {}

        def fit() -> Arrays:
            known = self._vectors(stored_codes(self._columns, self._training.rows))
            unknown = self._vectors(stored_codes(self._columns, others))
            return fit_familiarity(known, unknown, self._training.label_matrix)

        return self._fitted("familiarity", cache_key(tagger_key, self._identities(others)), fit)

    def _vectors(self, codes: Codes) -> Array:
        return as_vectors(self._columns, codes, group_of("layout", self.tagger.arrays))

    def predict(self, codes: Codes, own: Array, captions: Sequence[str] | None) -> Prediction:
        """Return probabilities. `own` names the training example that each picture is, or -1."""
        vectors = self._vectors(codes)
        hints = hints_of(
            group_of("hints", self.tagger.arrays), self._columns, codes, len(self._training.names)
        )
        return self.tagger.predict(
            vectors, own, captions, self._n_jobs, familiarity(self._familiarity, vectors), hints
        )
