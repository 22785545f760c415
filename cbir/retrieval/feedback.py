"""Relevance feedback: reranking a shortlist by liked and disliked examples.

Each dense feature gives two opinions of a picture. One is the RBF similarity of Muneesawang and
Guan: a Gaussian a dimension, centred on the liked and away from the disliked, as wide as the liked
are spread. The other, a kernel regression on the examples, can follow several clusters at once.
As in PicSOM, a feature counts for more the better it tells the liked from the disliked.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from cbir.retrieval.fusion import standard_scores, weights_of
from cbir.retrieval.query import Query, average_of, query_codes
from cbir.retrieval.rank import Ranker, Ranking
from cbir.store.columns import dense
from etree.jit import Array

_SHORTLIST = 200  # Pictures near the average of the liked.
_PER_EXAMPLE = 30
_MOST_EXAMPLES = 16  # The latest liked pictures also fetch their own neighbours.
_REPULSION = 0.5  # How far the centre moves away from the disliked, as a share of its distance to them.
_WIDTH = 3  # Of a Gaussian, in standard deviations.
_RIDGE = 0.3
_RBF_SHARE = 0.3  # The regression has the rest.
_KEYPOINT_GAIN = 3  # Brings the logarithm of keypoint evidence to the scale of the standard scores.
_PRIOR_SEPARATION, _PRIOR_EXAMPLES = 0.75, 2  # A feature is believed as if so many examples had shown this.
_LEAST_TRUST = 0.1
_GRAPH_SHARE = 0.3  # Of the say of all features together.
_SHARED = 0.5  # Of a hit's score: so much likeness to a disliked picture is put down to the query.


def rbf_similarity(points: Array, liked: Array, disliked: Array) -> Array:
    """Sum a Gaussian a dimension. The points' own spread is its weight, and its width's floor."""
    centre = liked.mean(axis=0)
    if len(disliked):
        centre = centre + _REPULSION * (centre - disliked.mean(axis=0))
    spread = points.std(axis=0)
    widths = _WIDTH * np.sqrt(liked.var(axis=0) + spread**2) + 1e-9
    return np.asarray(np.exp(-(((points - centre) / widths) ** 2) / 2) @ spread**2)


def _regression(points: Array, examples: Array, is_liked: Array) -> tuple[Array, Array]:
    """Fit 1 to the liked and 0 to the rest; return each point's score, and each example's when left out.

    The kernel is exp(-cosine distance / its mean). For ridge regression with coefficients c = K^-1 y,
    leaving out example i changes its prediction to y_i - c_i / (K^-1)_ii, so nothing is fitted twice.
    """
    mean_distance = max(1 - float(np.mean(points @ examples.T)), 1e-3)

    def kernel(vectors: Array) -> Array:
        return np.asarray(np.exp((vectors @ examples.T - 1) / mean_distance))

    inverse = np.linalg.inv(kernel(examples) + _RIDGE * np.eye(len(examples)))
    coefficients = inverse @ is_liked
    return kernel(points) @ coefficients, is_liked - coefficients / np.diag(inverse)


def _trust(left_out: Array, is_liked: Array) -> float:
    """Weigh a feature by how it orders the examples: from about 0 for chance, to 2 for no fault."""
    liked, disliked = left_out[is_liked], left_out[~is_liked]
    # The share of pairs in the right order, which is the area under the ROC curve.
    measured = float(np.mean(liked[:, None] > disliked)) if len(disliked) else 0.0
    n_examples = min(len(liked) - 1, len(disliked))  # A single liked one, left out, leaves nothing to fit.
    separation = (n_examples * measured + _PRIOR_EXAMPLES * _PRIOR_SEPARATION) / (
        n_examples + _PRIOR_EXAMPLES
    )
    return max(4 * (separation - 0.5), _LEAST_TRUST)


def _opinion(points: Array, examples: Array, is_liked: Array) -> tuple[Array, float]:
    """Return one dense feature's scores for the points, and how far to trust them."""
    regression, left_out = _regression(points, examples, is_liked)
    rbf = rbf_similarity(points, examples[is_liked], examples[~is_liked])
    scores = (1 - _RBF_SHARE) * standard_scores(regression) + _RBF_SHARE * standard_scores(rbf)
    return scores, _trust(left_out, is_liked)


def _strongest(rows: Array, rankings: Sequence[Ranking], part: int) -> Array:
    """Return each row's best keypoint evidence from any of the rankings."""
    best = np.zeros(len(rows))
    for ranking in rankings:
        listed = np.isin(ranking.rows, rows)
        np.maximum.at(best, np.searchsorted(rows, ranking.rows[listed]), ranking.parts[listed, part])
    return np.log1p(best)


def _repelled(ranker: Ranker, query: Query, disliked: Sequence[Query], k: int, allow: Array) -> Ranking:
    """Lower the hits that are more like a disliked picture than their likeness to the query explains.

    With nothing liked, a regression would learn only how one query differs from its lookalikes, and
    would bury other views of it along with them.
    """
    ranking = ranker.rank([query], k + _SHORTLIST, allow)[0].by_row()
    if not len(ranking.rows):
        return ranking
    columns = dense(ranker.columns) or ranker.columns
    judge = dataclasses.replace(ranker, columns=columns, verify=False, thorough=False)
    likeness = np.max([one.fused for one in judge.score(disliked, ranking.rows)], axis=0)
    excess = (likeness - _SHARED * ranking.fused.clip(min=0)).clip(min=0)
    return ranking._replace(fused=ranking.fused - excess).best(k)


def rank_with_feedback(
    ranker: Ranker, query: Query, liked: Sequence[Query], disliked: Sequence[Query], k: int, allow: Array
) -> Ranking:
    """Rank the allowed rows by the examples. The query counts as liked."""
    liked = [query, *(example for example in liked if example is not query)]
    if len(liked) == 1 and disliked:
        return _repelled(ranker, query, disliked, k, allow)
    examples, columns = [*liked, *disliked], ranker.columns
    first = ranker.rank([query], max(k, _PER_EXAMPLE), allow)[0]
    if not len(first.rows):
        return first
    quick = dataclasses.replace(ranker, verify=False, thorough=False)
    near_liked = [first, *quick.rank(liked[1:][-_MOST_EXAMPLES:], _PER_EXAMPLE, allow)]
    shortlist = [ranking.rows for ranking in near_liked]
    near_disliked = []
    if dense_columns := dense(columns):
        by_average = dataclasses.replace(quick, columns=dense_columns)
        shortlist.append(by_average.rank([average_of(liked, dense_columns)], k + _SHORTLIST, allow)[0].rows)
    else:  # Dense features judge the disliked by themselves; keypoints need a search for them.
        near_disliked = quick.rank(disliked[-_MOST_EXAMPLES:], _SHORTLIST, allow)
    rows = np.unique(np.concatenate(shortlist))

    parts, weights = np.zeros((len(rows), len(columns))), weights_of(columns)
    is_liked = np.arange(len(examples)) < len(liked)
    for part, column in enumerate(columns):
        if column.is_dense:
            known = column.points([example.codes[column.name] for example in examples])
            parts[:, part], trust = _opinion(column.points(column.codes(rows)), known, is_liked)
            weights[part] *= trust
        else:
            evidence = _strongest(rows, near_liked, part) - _strongest(rows, near_disliked, part)
            parts[:, part] = _KEYPOINT_GAIN * evidence
    parts *= weights / weights.sum()
    if graph := ranker.graph_in_use:
        places = graph.place(query_codes(examples, graph.columns))
        opinion = _opinion(graph.places(rows), places, is_liked)[0]
        parts += _GRAPH_SHARE * opinion[:, None] * ranker.graph_credits(graph)
    ranking = Ranking.unverified(rows, parts)
    verified = np.searchsorted(rows, first.rows)
    ranking.inliers[verified], ranking.affines[verified] = first.inliers, first.affines
    return ranking.best(k)
