"""Scoring tagging, on a test file or by cross-validation. Nothing is fitted on test labels."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cbir.errors import UsageError, checked
from cbir.features.base import Feature
from cbir.images.walk import Exclusions, find_files
from cbir.labels.attach import match_rows
from cbir.labels.examples import Codes, Labelled, as_vectors, fit_examples, tagging_features
from cbir.labels.files import LabelRow
from cbir.labels.method import Marks
from cbir.labels.options import TagOptions
from cbir.labels.probability import per_image_f1, top_labels
from cbir.labels.tagger import Tagger
from cbir.retrieval.query import describe
from cbir.retrieval.view import View
from cbir.store.labels import Labels
from cbir.work import Progress, in_batches
from etree.jit import Array

BASELINE = "most frequent"

Row = dict[str, Any]


class _Split(NamedTuple):
    training: Array  # Examples, by their number.
    codes: Codes  # Of the test pictures.
    truth: Array  # (n_test, n_names); the names start with the training labels.
    captions: list[str]


def _ratio(part: Array, whole: Array) -> Array:
    return np.asarray(part / np.where(whole > 0, whole, 1))


def scores(chosen: Array, truth: Array) -> dict[str, float]:
    """Score label masks. Means over labels take those that some test picture carries.

    `word_f1` is the Corel protocol's F1 of mean precision and mean recall, and `words_recalled` its N+.
    """
    hits, given, due = ((chosen & truth).sum(axis=0), chosen.sum(axis=0), truth.sum(axis=0))
    precision, recall = (_ratio(hits, whole)[due > 0].mean() for whole in (given, due))
    found = {
        "hamming_loss": (chosen != truth).mean(),
        "macro_f1": _ratio(2 * hits, given + due)[due > 0].mean(),
        "micro_f1": _ratio(2 * hits.sum(), given.sum() + due.sum()),
        "image_f1": per_image_f1(chosen, truth),
        "word_precision": precision,
        "word_recall": recall,
        "word_f1": _ratio(2 * precision * recall, precision + recall),
    }
    return {name: round(float(value), 4) for name, value in found.items()} | {
        "words_recalled": int(np.count_nonzero(hits))
    }


def _per_label(chosen: Array, truth: Array, names: list[str]) -> list[Row]:
    hits, given, due = ((chosen & truth).sum(axis=0), chosen.sum(axis=0), truth.sum(axis=0))
    columns = {
        "precision": _ratio(hits, given),
        "recall": _ratio(hits, due),
        "f1": _ratio(2 * hits, given + due),
    }
    return [
        {
            "label": names[at],
            "images": int(due[at]),
            **{name: round(float(column[at]), 4) for name, column in columns.items()},
        }
        for at in np.argsort(-due, kind="stable")
        if due[at] or given[at]
    ]


def _test_paths(view: View, rows: Sequence[LabelRow]) -> list[str]:
    """Return the files that test rows may mean: by their own paths, indexed, or beside the file."""
    named = {os.path.join(row.folder, row.name) for row in rows}
    paths = {os.path.realpath(path) for path in named if os.path.isfile(path)}
    if not all(map(os.path.isfile, named)):
        paths.update(map(os.fsdecode, find_files([os.fsencode(rows[0].folder)], Exclusions([])).files))
        paths.update(map(view.path, np.flatnonzero(view.present)))
    return sorted(paths)


def _file_split(
    view: View,
    labels: Labels,
    features: list[Feature],
    rows: Sequence[LabelRow],
    n_jobs: int,
    progress: Progress,
) -> tuple[Labelled, list[str], _Split]:
    paths = _test_paths(view, rows)
    listed, captions, unmatched = match_rows(rows, paths)
    if unmatched or not any(listed.values()):
        raise UsageError(
            f"{len(unmatched)} test rows match no image, such as {unmatched[0]!r}"
            if unmatched
            else "the test file has no labels"
        )
    tested = [paths[number] for number in listed]
    queries = list(
        map(
            checked,
            in_batches(lambda batch: describe(view, batch, features), tested, n_jobs, progress, "Reading"),
        )
    )
    leaked = np.concatenate([rows for query in queries for rows in (query.own_rows, query.copies)])
    labelled = Labelled.of(view, labels, without=np.isin(np.arange(len(view.present)), leaked))
    numbers = {
        name: at
        for at, name in enumerate(
            dict.fromkeys([*labelled.names, *(name for names in listed.values() for name in names)])
        )
    }
    truth = np.zeros((len(tested), len(numbers)), bool)
    for at, names in enumerate(listed.values()):
        truth[at, [numbers[name] for name in names]] = True
    codes = {feature.name: [query.codes[feature.name] for query in queries] for feature in features}
    return (
        labelled,
        list(numbers),
        _Split(np.arange(len(labelled.rows)), codes, truth, [captions.get(number, "") for number in listed]),
    )


def _fold_splits(
    view: View, labelled: Labelled, features: list[Feature], captions: list[str], n_folds: int
) -> Iterator[_Split]:
    everyone = np.arange(len(labelled.rows))
    if not 2 <= n_folds <= len(everyone):
        raise UsageError(
            f"the folds must number from 2 to the {len(everyone)} labelled images, not {n_folds}"
        )
    for fold in np.array_split(np.random.default_rng(0).permutation(everyone), n_folds):
        codes = {feature.name: view.codes(feature.name, labelled.rows[fold]) for feature in features}
        yield _Split(
            np.setdiff1d(everyone, fold),
            codes,
            labelled.marks[fold].toarray() > 0,
            [captions[at] for at in fold],
        )


def _baseline(marks: Marks, n_test: int, top: int | None) -> Array:
    frequencies = marks.mean(axis=0)
    return top_labels(np.tile(frequencies, (n_test, 1)), top or max(round(frequencies.sum()), 1))


def evaluate_tagging(
    view: View,
    labels: Labels,
    settings: Sequence[TagOptions],
    test_rows: Sequence[LabelRow] | None,
    n_folds: int,
    with_captions: bool,
    per_label: bool,
    n_jobs: int,
    progress: Progress,
) -> list[Row]:
    """Score each setting beside the baseline; or, with `per_label`, each label under the first."""
    by_method = defaultdict(list)
    for options in settings[:1] if per_label else settings:
        by_method[options.method].append(options)
    needed = list(
        {
            feature.name: feature for options in settings for feature in tagging_features(view, options)
        }.values()
    )
    if test_rows is None:
        labelled = Labelled.of(view, labels)
        names, splits = (
            labelled.names,
            _fold_splits(view, labelled, needed, labelled.captions(view, labels), n_folds),
        )
    else:
        labelled, names, only = _file_split(view, labels, needed, test_rows, n_jobs, progress)
        splits, n_folds = iter([only]), 1
    texts, truths = labelled.captions(view, labels), []
    chosen: dict[tuple[str, str], list[Array]] = defaultdict(list)
    for done, split in enumerate(splits):
        marks, n_test = labelled.marks[split.training], len(split.truth)
        truths.append(split.truth)
        for step, (method, variants) in enumerate(by_method.items()):
            progress("Fitting", done * len(by_method) + step, n_folds * len(by_method))
            features = tagging_features(view, variants[0])
            stored = {
                feature.name: view.codes(feature.name, labelled.rows[split.training]) for feature in features
            }
            examples, layout = fit_examples(view, features, stored, marks)
            tagger = Tagger.fit(
                examples, variants[0], [texts[at] for at in split.training] if with_captions else None, n_jobs
            )
            vectors = as_vectors(view, features, split.codes, layout)
            prediction = tagger.predict(
                vectors, np.full(n_test, -1), split.captions if with_captions else None, n_jobs
            )
            for options in variants:
                chosen[method, f"top {options.top}" if options.top else options.threshold].append(
                    tagger.choose(prediction, options)
                )
        chosen[BASELINE, ""].append(_baseline(marks, n_test, settings[0].top))
    progress("Fitting", 1, 1)

    truth = np.concatenate(truths)
    masks = {
        key: np.pad(np.concatenate(parts), ((0, 0), (0, len(names) - len(labelled.names))))
        for key, parts in chosen.items()
    }
    if per_label:
        return _per_label(next(iter(masks.values())), truth, names)
    return [
        {"method": method, "threshold": rule, **scores(mask, truth)} for (method, rule), mask in masks.items()
    ]
