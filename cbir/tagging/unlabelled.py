"""Finding the unlabelled pictures that should probably carry a label."""

import numpy as np

from cbir.errors import UsageError
from cbir.features.base import Feature
from cbir.retrieval.query import from_rows, typical_of
from cbir.retrieval.rank import Method, rank
from cbir.retrieval.results import Hit, Request, hit_of, known_labels
from cbir.retrieval.view import View
from cbir.store.cache import Cache
from cbir.store.labels import Labels
from cbir.tagging.options import TagOptions
from cbir.tagging.suggest import Suggester
from etree.jit import Array

_NEAR_AVERAGE = 1000
_MOST_EXAMPLES, _PER_EXAMPLE = 48, 48


def _shortlist(view: View, carriers: Array, features: list[Feature], count: int, allow: Array) -> Array:
    """Return the rows nearest the carriers' average, in order, and then those near single carriers."""
    average, dense = typical_of(view, carriers, features)
    examples = from_rows(view, carriers[:: len(carriers) // _MOST_EXAMPLES + 1], dense)
    rankings = rank(view, [average], count, allow, Method(dense))
    rankings += rank(view, examples, _PER_EXAMPLE, allow, Method(dense))
    return np.array(list(dict.fromkeys(row for ranking in rankings for row in ranking.rows.tolist())))


def rank_unlabelled(view: View, labels: Labels, request: Request, cache: Cache, n_jobs: int) -> list[Hit]:
    """Rank the unlabelled pictures by the probability of the request's labels."""
    names = known_labels(request.label, labels)
    if not names or request.text is not None or request.like or request.unlike:
        raise UsageError("suggestions need a label, and take no text and no liked images")
    allow = request.eligible(view, labels)
    carriers = np.flatnonzero(view.rows_of(np.concatenate([labels.carriers(name) for name in names])))
    if not allow.any() or not len(carriers):
        return []
    suggester = Suggester(view, labels, TagOptions(features=request.features), False, cache, n_jobs)
    count = len(allow) if request.exact else request.k + _NEAR_AVERAGE
    rows = _shortlist(view, carriers, suggester.features, count, allow)
    scores = suggester.probabilities(rows, names).astype(np.float64).round(6)
    return [
        hit_of(view, labels, rows[at], scores[at]) for at in np.argsort(-scores, kind="stable")[: request.k]
    ]
