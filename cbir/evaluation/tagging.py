"""Scoring tagging, on a test file or by cross-validation. Nothing is fitted on test labels."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cbir.evaluation.metrics import label_scores, scores
from cbir.evaluation.splits import Split, Trial, against_file, in_folds
from cbir.labels.files import LabelRow
from cbir.retrieval.view import View
from cbir.store.labels import Labels
from cbir.tagging.examples import Labelled, as_vectors, fit_examples, stored_codes, tagging_features
from cbir.tagging.options import TagOptions
from cbir.tagging.probability import top_labels
from cbir.tagging.tagger import Prediction, Tagger
from cbir.work import Progress
from etree.jit import Array

BASELINE = "most frequent"


def _most_frequent(labelled: Labelled, split: Split, top: int | None) -> Array:
    frequencies = labelled.label_matrix[split.training].mean(axis=0)
    return top_labels(np.tile(frequencies, (len(split.truth), 1)), top or max(round(frequencies.sum()), 1))


@dataclass
class TaggingTest:
    """Ways of tagging, tried on an index's labels."""

    view: View
    labels: Labels
    settings: Sequence[TagOptions]
    with_captions: bool
    n_jobs: int
    progress: Progress

    def run(
        self, test_rows: Sequence[LabelRow] | None, n_folds: int, per_label: bool
    ) -> list[dict[str, Any]]:
        """Score each setting beside the baseline; or, with `per_label`, each label under the first."""
        view, settings = self.view, self.settings[:1] if per_label else self.settings
        needed = {
            feature.name: feature for options in settings for feature in tagging_features(view, options)
        }
        if test_rows is None:
            trial = in_folds(view, self.labels, list(needed.values()), n_folds)
        else:
            trial = against_file(
                view, self.labels, list(needed.values()), test_rows, self.n_jobs, self.progress
            )
        masks, truth = self._tag(trial, settings)
        if per_label:
            return label_scores(next(iter(masks.values())), truth, trial.names)
        return [
            {"method": method, "threshold": rule, **scores(mask, truth)}
            for (method, rule), mask in masks.items()
        ]

    def _tag(
        self, trial: Trial, settings: Sequence[TagOptions]
    ) -> tuple[dict[tuple[str, str], Array], Array]:
        """Return the labels chosen under each method and rule, and the true ones, over all splits."""
        by_method, chosen, truths = defaultdict(list), defaultdict(list), []
        for options in settings:
            by_method[options.method].append(options)
        for done, split in enumerate(trial.splits):
            for step, (method, variants) in enumerate(by_method.items()):
                self.progress("Fitting", done * len(by_method) + step, trial.n_splits * len(by_method))
                tagger, prediction = self._predict(trial.labelled, split, variants[0])
                for options in variants:
                    rule = f"top {options.top}" if options.top else options.threshold
                    chosen[method, rule].append(tagger.choose(prediction, options))
            chosen[BASELINE, ""].append(_most_frequent(trial.labelled, split, settings[0].top))
            truths.append(split.truth)
        self.progress("Fitting", 1, 1)
        never_given = ((0, 0), (0, len(trial.names) - len(trial.labelled.names)))
        return {key: np.pad(np.vstack(parts), never_given) for key, parts in chosen.items()}, np.vstack(
            truths
        )

    def _predict(self, labelled: Labelled, split: Split, options: TagOptions) -> tuple[Tagger, Prediction]:
        view, features = self.view, tagging_features(self.view, options)
        codes = stored_codes(view, features, labelled.rows[split.training])
        examples, layout = fit_examples(view, features, codes, labelled.label_matrix[split.training])
        training_texts = test_texts = None
        if self.with_captions:
            texts = labelled.captions(view, self.labels)
            training_texts, test_texts = [texts[at] for at in split.training], split.captions
        tagger = Tagger.fit(examples, options, training_texts, self.n_jobs)
        vectors = as_vectors(view, features, split.codes, layout)
        return tagger, tagger.predict(vectors, np.full(len(vectors), -1), test_texts, self.n_jobs)
