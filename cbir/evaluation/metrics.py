"""Scores of suggested labels against the true ones, both as (n_images, n_labels) masks."""

from typing import Any

import numpy as np

from cbir.tagging.probability import per_image_f1
from etree.jit import Array


def _tallies(chosen: Array, truth: Array) -> tuple[Array, Array, Array]:
    """Count how often each label is rightly given, given, and due."""
    return (chosen & truth).sum(axis=0), chosen.sum(axis=0), truth.sum(axis=0)


def _ratio(part: Array, whole: Array) -> Array:
    return np.asarray(part / np.where(whole > 0, whole, 1))


def scores(chosen: Array, truth: Array) -> dict[str, float]:
    """Score label masks. Means over labels take those that some test picture carries.

    `word_f1` is the Corel protocol's F1 of mean precision and mean recall, and `words_recalled` its N+.
    """
    hits, given, due = _tallies(chosen, truth)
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


def label_scores(chosen: Array, truth: Array, names: list[str]) -> list[dict[str, Any]]:
    """Score each label that is due or given, the commonest first."""
    hits, given, due = _tallies(chosen, truth)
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
