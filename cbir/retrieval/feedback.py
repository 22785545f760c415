"""Relevance feedback: reranking a shortlist by liked and disliked examples.

Each dense feature gives two opinions of a picture. One is the RBF similarity of Muneesawang and
Guan: a Gaussian a dimension, centred on the liked and away from the disliked, as wide as the liked
are spread. The other, a kernel regression on the marks, can follow several clusters at once.
As in PicSOM, a feature counts for more the better it tells the liked from the disliked.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from cbir.features.vectors import Vectors, mean_code, unit_length
from cbir.retrieval.fusion import weights_of
from cbir.retrieval.query import Query
from cbir.retrieval.rank import Method, Ranking, rank
from cbir.retrieval.view import View
from etree.jit import Array

_SHORTLIST = 200
_PER_EXAMPLE = 30
_MOST_EXAMPLES = 16  # The latest liked pictures also fetch their own neighbours.
_REPULSION = 0.5
_WIDTH = 3
_RIDGE = 0.3
_RBF_SHARE = 0.3
_KEYPOINT_GAIN = 3


def rbf_similarity(points: Array, liked: Array, disliked: Array) -> Array:
    """Sum a Gaussian a dimension. The points' own spread is its weight, and its width's floor."""
    centre = liked.mean(axis=0)
    if len(disliked):
        centre = centre + _REPULSION * (centre - disliked.mean(axis=0))
    spread = points.std(axis=0)
    widths = _WIDTH * np.sqrt(liked.var(axis=0) + spread**2) + 1e-9
    return np.asarray(np.exp(-(((points - centre) / widths) ** 2) / 2) @ spread**2)


def _regression(points: Array, marked: Array, is_liked: Array) -> tuple[Array, float]:
    """Return a score for each point, and how often left-out liked marks beat disliked ones."""
    scale = max(1 - float(np.mean(points @ marked.T)), 1e-3)
    inverse = np.linalg.inv(np.exp((marked @ marked.T - 1) / scale) + _RIDGE * np.eye(len(marked)))
    coefficients = inverse @ is_liked
    left_out = is_liked - coefficients / np.diag(inverse)
    wins = left_out[is_liked == 1, None] > left_out[is_liked == 0]
    trust = min(is_liked.sum() - 1, len(marked) - is_liked.sum())  # One mark alone shows nothing.
    separation = (trust * wins.mean() + 2 * 0.75) / (trust + 2) if wins.size else 0.75
    return np.exp((points @ marked.T - 1) / scale) @ coefficients, float(separation)


def _spread_out(scores: Array) -> Array:
    return np.asarray((scores - scores.mean()) / (scores.std() + 1e-9))


def _opinion(points: Array, marked: Array, is_liked: Array) -> tuple[Array, float]:
    """Return one dense feature's scores for the points, and how far to trust them."""
    regression, separation = _regression(points, marked, is_liked)
    rbf = rbf_similarity(points, marked[is_liked == 1], marked[is_liked == 0])
    scores = (1 - _RBF_SHARE) * _spread_out(regression) + _RBF_SHARE * _spread_out(rbf)
    return scores, max(2 * separation - 1, 0.05)


def _strongest(rows: Array, rankings: Sequence[Ranking], column: int) -> Array:
    """Return each row's best keypoint evidence from any of the rankings."""
    best = np.zeros(len(rows))
    for ranking in rankings:
        listed = np.isin(ranking.rows, rows)
        np.maximum.at(best, np.searchsorted(rows, ranking.rows[listed]), ranking.parts[listed, column])
    return np.log1p(best)


def refine(
    view: View,
    query: Query,
    liked: Sequence[Query],
    disliked: Sequence[Query],
    k: int,
    allow: Array,
    method: Method,
) -> Ranking:
    """Rank the pictures that are not marked. The query counts as liked."""
    liked = [query, *(mark for mark in liked if mark is not query)]
    marks, allow, features = [*liked, *disliked], allow.copy(), method.features
    if not method.include_self:
        allow[np.concatenate([mark.own_rows for mark in marks])] = False
    first = rank(view, [query], max(k, _PER_EXAMPLE), allow, method)[0]
    if not len(first.rows):
        return first
    quick = dataclasses.replace(method, verify=False, nearby_words=False)
    near_liked = [first, *rank(view, liked[1:][-_MOST_EXAMPLES:], _PER_EXAMPLE, allow, quick)]
    shortlist = [ranking.rows for ranking in near_liked]
    if dense := [feature for feature in features if feature.block is Vectors]:
        centre = Query(
            {feature.name: mean_code([mark.codes[feature.name] for mark in liked]) for feature in dense}
        )
        shortlist.append(
            rank(view, [centre], k + _SHORTLIST, allow, dataclasses.replace(quick, features=dense))[0].rows
        )
    # Dense features judge the disliked by themselves; keypoints need a search for them.
    near_disliked = [] if dense else rank(view, disliked[-_MOST_EXAMPLES:], _SHORTLIST, allow, quick)
    rows = np.unique(np.concatenate(shortlist))

    parts, weights = np.zeros((len(rows), len(features))), weights_of(features)
    is_liked = (np.arange(len(marks)) < len(liked)).astype(np.float64)
    for column, feature in enumerate(features):
        if feature.block is Vectors:
            points = unit_length(np.stack(view.codes(feature.name, rows)).astype(np.float32))
            marked = unit_length(np.stack([mark.codes[feature.name] for mark in marks]).astype(np.float32))
            parts[:, column], trust = _opinion(points, marked, is_liked)
            weights[column] *= 2 * trust
        else:
            evidence = _strongest(rows, near_liked, column) - _strongest(rows, near_disliked, column)
            parts[:, column] = _KEYPOINT_GAIN * evidence
    parts *= weights / weights.sum()
    ranking = Ranking.unverified(rows, parts)
    verified = np.searchsorted(rows, first.rows)
    ranking.inliers[verified], ranking.affines[verified] = first.inliers, first.affines
    return ranking.take(np.argsort(-ranking.fused, kind="stable")[:k])
