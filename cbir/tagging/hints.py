"""Letting a text model help with the labels that have only a few examples."""

import contextlib
from collections.abc import Sequence

import numpy as np

from cbir.errors import CbirError
from cbir.retrieval.joining import Codes
from cbir.store.cache import Cache
from cbir.store.columns import Column, with_text
from cbir.tagging.examples import TrainingSet
from cbir.tagging.names import NameJudge, by_standing, standings
from cbir.work import Progress
from etree.arrayfile import Arrays
from etree.jit import Array

_FEW_EXAMPLES = 50  # With more, a name adds next to nothing.
_LEAST_STANDING = 1.0  # A name that fits its own examples less, such as a person's, tells nothing.


def fit_hints(
    columns: Sequence[Column],
    codes: Codes,
    training: TrainingSet,
    n_jobs: int,
    cache: Cache | None,
    progress: Progress,
) -> Arrays:
    """Find the rare labels whose names the model sees in their examples. The result is empty if none."""
    rare, column = np.flatnonzero(training.label_matrix.sum(axis=0) <= _FEW_EXAMPLES), None
    with contextlib.suppress(CbirError):  # Indexed pictures can be tagged without their model.
        column = with_text(columns) if len(rare) else None
    if column is None:
        return {}
    points = NameJudge(column, n_jobs, cache, progress).points([training.names[at] for at in rare])
    carriers = training.label_matrix[:, rare]
    own = carriers.multiply(standings(column.points(codes[column.name]), points)).sum(axis=0)
    is_telling = own > _LEAST_STANDING * carriers.sum(axis=0)
    if not is_telling.any():
        return {}
    return {
        "column": np.array([columns.index(column)]),
        "labels": rare[is_telling],
        "points": np.delete(points, np.flatnonzero(~is_telling), axis=0),
    }


def hints_of(model: Arrays, columns: Sequence[Column], codes: Codes, n_labels: int) -> Array | None:
    """Return each label's probability by its name, or NaN."""
    if not model:
        return None
    column = columns[model["column"][0]]
    pictures = column.points(codes[column.name])
    hints = np.full((len(pictures), n_labels), np.nan, np.float32)
    hints[:, model["labels"]] = by_standing(standings(pictures, model["points"]))
    return hints
