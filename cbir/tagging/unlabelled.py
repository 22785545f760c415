"""Finding the unlabelled pictures that should probably carry a label."""

import dataclasses

import numpy as np

from cbir.errors import UsageError
from cbir.retrieval.filters import known_labels
from cbir.retrieval.query import from_rows, typical_of
from cbir.retrieval.rank import Ranker
from cbir.retrieval.results import Hit, Request, hits_of
from cbir.store.cache import Cache
from cbir.store.columns import Column
from cbir.store.labels import Labels
from cbir.store.snapshot import Snapshot
from cbir.tagging.options import TagOptions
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


def rank_unlabelled(
    snapshot: Snapshot, labels: Labels, request: Request, cache: Cache, n_jobs: int
) -> list[Hit]:
    """Rank the unlabelled pictures by the probability of the request's labels."""
    names = known_labels(request.conditions.label, labels)
    if not names or request.text is not None or request.like or request.unlike:
        raise UsageError("suggestions need a label, and take no text and no liked images")
    if request.conditions.any_label:
        raise UsageError("suggestions are of unlabelled images, so none has any label")
    allow = dataclasses.replace(request.conditions, label=()).mask(snapshot, labels)
    allow &= ~snapshot.rows_of(labels.labelled())
    carriers = np.flatnonzero(snapshot.rows_of(np.concatenate([labels.carriers(name) for name in names])))
    if not allow.any() or not len(carriers):
        return []
    suggester = Suggester(snapshot, labels, TagOptions(features=request.features), False, cache, n_jobs)
    count = len(allow) if request.exact else request.k + _NEAR_AVERAGE
    rows = _shortlist(snapshot, carriers, suggester.columns, count, allow)
    scores = suggester.probabilities(rows, names).astype(np.float64).round(6)
    best = np.argsort(-scores, kind="stable")[: request.k]
    return hits_of(snapshot, labels, rows[best], scores[best])
