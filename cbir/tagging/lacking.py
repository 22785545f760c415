"""Finding the pictures that lack a label and should probably carry it."""

import dataclasses

import numpy as np

from cbir.errors import UsageError
from cbir.retrieval.filters import Filters, known_labels
from cbir.retrieval.query import from_rows, typical_of
from cbir.retrieval.rank import Ranker
from cbir.retrieval.results import Hit, Request, hits_of
from cbir.store.columns import Column
from cbir.store.labels import Labels
from cbir.store.snapshot import Snapshot
from cbir.tagging.options import TagOptions
from cbir.tagging.predictor import Resources
from cbir.tagging.suggest import Suggester
from etree.jit import Array

_NEAR_AVERAGE = 1000
_MOST_EXAMPLES, _PER_EXAMPLE = 48, 48


def _shortlist(snapshot: Snapshot, carriers: Array, columns: list[Column], count: int, allow: Array) -> Array:
    """Return the rows nearest the carriers' average, in order, and then those near single carriers."""
    ranker = Ranker(snapshot, snapshot.dense_or_thumbnails(columns))
    examples = from_rows(snapshot, carriers[:: len(carriers) // _MOST_EXAMPLES + 1], ranker.columns)
    rankings = ranker.rank([typical_of(carriers, ranker.columns)], count, allow)
    rankings += ranker.rank(examples, _PER_EXAMPLE, allow)
    return np.array(list(dict.fromkeys(row for ranking in rankings for row in ranking.rows.tolist())))


def rank_lacking(snapshot: Snapshot, labels: Labels, request: Request, resources: Resources) -> list[Hit]:
    """Rank the pictures that lack some of the request's labels by the probability of them all."""
    names = known_labels(request.conditions.label, labels)
    if not names or request.text is not None or request.like or request.unlike:
        raise UsageError("suggestions need a label, and take no text and no liked images")
    if request.conditions.any_label is True:
        raise UsageError("suggestions are for all the given labels, not for any one of them")
    allow = dataclasses.replace(request.conditions, label=()).mask(snapshot, labels)
    allow &= ~Filters(label=names).mask(snapshot, labels)
    carriers = np.flatnonzero(snapshot.rows_of(np.concatenate([labels.carriers(name) for name in names])))
    if not allow.any() or not len(carriers):
        return []
    suggester = Suggester(snapshot, labels, TagOptions(features=request.features), False, resources)
    count = len(allow) if request.exact else request.k + _NEAR_AVERAGE
    rows = _shortlist(snapshot, carriers, suggester.columns, count, allow)
    scores = suggester.probabilities(rows, names).astype(np.float64).round(6)
    best = np.argsort(-scores, kind="stable")[: request.k]
    return hits_of(snapshot, labels, rows[best], scores[best])
