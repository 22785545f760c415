"""Scoring tagging, on a test file or by cross-validation. Nothing is fitted on test labels."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cbir.evaluation.metrics import label_scores, scores
from cbir.evaluation.splits import Split, Trial, against_file, in_folds
from cbir.labels.files import LabelRow
from cbir.retrieval.graph import Graphs
from cbir.store.labels import Labels
from cbir.store.snapshot import Snapshot
from cbir.tagging.examples import Labelled, TrainingSet, tagging_columns
from cbir.tagging.options import TagOptions
from cbir.tagging.predictor import Predictor, Resources
from cbir.tagging.probability import top_labels
from cbir.work import Progress
from etree.jit import Array

BASELINE = "most frequent"


def _most_frequent(labelled: Labelled, split: Split, top: int | None) -> Array:
    frequencies = labelled.label_matrix[split.training].mean(axis=0)
    return top_labels(np.tile(frequencies, (len(split.truth), 1)), top or max(round(frequencies.sum()), 1))


@dataclass
class TaggingTest:
    """Ways of tagging, tried on an index's labels."""

    snapshot: Snapshot
    labels: Labels
    settings: Sequence[TagOptions]
    with_captions: bool
    graphs: Graphs
    n_jobs: int
    progress: Progress

    def run(
        self, test_rows: Sequence[LabelRow] | None, n_folds: int, per_label: bool
    ) -> list[dict[str, Any]]:
        """Score each setting beside the baseline; or, with `per_label`, each label under the first."""
        snapshot, settings = self.snapshot, self.settings[:1] if per_label else self.settings
        needed = {
            column.name: column for options in settings for column in tagging_columns(snapshot, options)
        }
        if test_rows is None:
            trial = in_folds(snapshot, self.labels, list(needed.values()), n_folds)
        else:
            trial = against_file(
                snapshot, self.labels, list(needed.values()), test_rows, self.n_jobs, self.progress
            )
        chosen, truth = self._tag(trial, settings)
        if per_label:
            return label_scores(chosen[0], truth, trial.names)
        names = [(one.method, f"top {one.top}" if one.top else one.threshold) for one in settings]
        return [
            {"method": method, "threshold": rule, **scores(mask, truth)}
            for (method, rule), mask in zip([*names, (BASELINE, "")], chosen, strict=True)
        ]

    def _tag(self, trial: Trial, settings: Sequence[TagOptions]) -> tuple[list[Array], Array]:
        """Return the labels chosen under each setting and then by the baseline, and the true ones."""
        same_model = defaultdict(list)  # Rules that only choose among probabilities share a fit.
        for number, options in enumerate(settings):
            columns = tuple(column.name for column in tagging_columns(self.snapshot, options))
            same_model[options.method, options.learner, columns].append(number)
        chosen: list[list[Array]] = [[] for _ in range(len(settings) + 1)]
        truths = []
        for done, split in enumerate(trial.splits):
            for step, numbers in enumerate(same_model.values()):
                self.progress("Fitting", done * len(same_model) + step, trial.n_splits * len(same_model))
                predictor = self._predictor(trial.labelled, split, settings[numbers[0]])
                captions = split.captions if self.with_captions else None
                prediction = predictor.predict(split.codes, np.full(len(split.truth), -1), captions)
                for number in numbers:
                    chosen[number].append(predictor.tagger.choose(prediction, settings[number]))
            chosen[-1].append(_most_frequent(trial.labelled, split, settings[0].top))
            truths.append(split.truth)
        self.progress("Fitting", 1, 1)
        never_given = ((0, 0), (0, len(trial.names) - len(trial.labelled.names)))
        return [np.pad(np.vstack(parts), never_given) for parts in chosen], np.vstack(truths)

    def _predictor(self, labelled: Labelled, split: Split, options: TagOptions) -> Predictor:
        captions = None
        if self.with_captions:
            texts = labelled.captions(self.snapshot, self.labels)
            captions = [texts[at] for at in split.training]
        training = TrainingSet(
            labelled.rows[split.training], labelled.label_matrix[split.training], labelled.names, captions
        )
        return Predictor(
            self.snapshot, self.labels, training, options, Resources(self.graphs, None, self.n_jobs)
        )
