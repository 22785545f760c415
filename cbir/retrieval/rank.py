"""Ranking: every segment offers candidates, which are fused, and the best are verified."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cbir.features.base import Feature
from cbir.features.postings import Postings
from cbir.retrieval.fusion import standardise, weights_of
from cbir.retrieval.geometry import FEWEST_INLIERS, verify
from cbir.retrieval.query import Query
from cbir.retrieval.view import View
from cbir.store.shelf import Shelf
from cbir.work import Workers
from etree.jit import Array

_FEWEST_CANDIDATES = 64  # From each feature and segment.
_VERIFIED = 48
_CHANCE_INLIERS = 4
_INLIER_WEIGHT = 0.5


@dataclass(frozen=True)
class Method:
    """How to rank."""

    features: Sequence[Feature]
    exact: bool = False
    tfidf: bool = False
    include_self: bool = False
    cluster: Workers | None = None
    verify: bool = True
    nearby_words: bool = True  # Without them, keypoint search is three times as fast, and finds close views.


class Ranking(NamedTuple):
    """One query's rows, best first."""

    rows: Array
    fused: Array
    parts: Array  # (n_rows, n_features): what each feature adds to `fused`
    inliers: Array
    affines: Array  # (n_rows, 2, 3), where there are enough inliers

    @classmethod
    def unverified(cls, rows: Array, parts: Array) -> "Ranking":
        """List rows, in the order given, whose geometry has not been checked."""
        return cls(rows, parts.sum(axis=1), parts, np.zeros(len(rows), np.int64), np.zeros((len(rows), 2, 3)))

    def take(self, which: Array | slice) -> "Ranking":
        """Keep or reorder entries."""
        return Ranking(*(array[which] for array in self))


def _search_segment(
    shelf: Shelf,
    queries: dict[str, Sequence[Array]],
    count: int,
    allow: Array,
    sample: Array,
    exact: bool,
    tfidf: bool,
) -> tuple[Array, Array]:
    """Return each query's candidates, and every feature's scores for them and then for the sample."""
    n_allowed = int(np.count_nonzero(allow))
    asked = min(count, n_allowed) if n_allowed else 1
    found = [
        shelf[name].search(codes, asked, allow if n_allowed else ~allow, exact, tfidf)
        for name, codes in queries.items()
    ]
    rows = np.hstack([best for best, _ in found])[:, : None if n_allowed else 0]
    if exact:  # The best fused row need not be among any one feature's best.
        rows = np.tile(np.flatnonzero(allow), (len(rows), 1))
    both = np.hstack([rows, np.tile(sample, (len(rows), 1))])
    return rows, np.stack([score(both) for _, score in found], axis=2)


def _verify_segment(
    shelf: Shelf, name: str, queries: Sequence[Array], rows: Sequence[Array]
) -> list[tuple[Array, Array]]:
    block: Any = shelf[name]
    return [
        verify(block.matches(keypoints, own), len(own)) for keypoints, own in zip(queries, rows, strict=True)
    ]


def _on_segments(method: Method, task: Callable[..., Any], calls: dict[int, tuple[Any, ...]]) -> list[Any]:
    """Run a task for some segments, here or on the workers that hold them."""
    if method.cluster is None:
        return [task(*arguments) for arguments in calls.values()]
    tasks = [method.cluster.submit(task, *arguments, home=number) for number, arguments in calls.items()]
    return [running.result() for running in tasks]


def _candidates(
    view: View, prepared: dict[str, Sequence[Array]], count: int, allow: Array, method: Method
) -> tuple[Array, Array]:
    """Return the candidates of all segments, repeats included, with their standardised scores."""
    calls = {}
    for number in view.searched:
        span = view.span(number)
        sample = view.sample[(view.sample >= span.start) & (view.sample < span.stop)] - span.start
        calls[number] = (
            view.shelves[number],
            prepared,
            count,
            allow[span],
            sample,
            method.exact,
            method.tfidf,
        )
    found = _on_segments(method, _search_segment, calls)
    rows = np.hstack([local + view.starts[number] for number, (local, _) in zip(calls, found, strict=True)])
    scores = np.hstack([scores[:, : local.shape[1]] for local, scores in found])
    sample_scores = np.hstack([scores[:, local.shape[1] :] for local, scores in found])
    return rows, standardise(scores, sample_scores, method.features)


def _verified(
    view: View, rankings: list[Ranking], name: str, queries: Sequence[Array], method: Method
) -> list[Ranking]:
    """Check the geometry of the best rows, and of those with the best keypoint scores."""
    column = [feature.name for feature in method.features].index(name)
    shortlists = [
        np.union1d(
            np.arange(len(ranking.rows))[: _VERIFIED // 2],
            np.argsort(-ranking.parts[:, column])[: _VERIFIED // 2],
        )
        for ranking in rankings
    ]
    places, calls = {}, {}
    for number in view.searched:
        span = view.span(number)
        inside = [
            at[(ranking.rows[at] >= span.start) & (ranking.rows[at] < span.stop)]
            for ranking, at in zip(rankings, shortlists, strict=True)
        ]
        if any(map(len, inside)):
            rows = [ranking.rows[at] - span.start for ranking, at in zip(rankings, inside, strict=True)]
            places[number], calls[number] = inside, (view.shelves[number], name, queries, rows)
    for inside, results in zip(places.values(), _on_segments(method, _verify_segment, calls), strict=True):
        for ranking, at, (inliers, affines) in zip(rankings, inside, results, strict=True):
            bonus = _INLIER_WEIGHT * np.sqrt(np.maximum(inliers - _CHANCE_INLIERS, 0))
            ranking.fused[at] += bonus
            ranking.parts[at, column] += bonus
            ranking.inliers[at], ranking.affines[at] = inliers * (inliers >= FEWEST_INLIERS), affines
    return [ranking.take(np.argsort(-ranking.fused, kind="stable")) for ranking in rankings]


def _prepared(view: View, queries: Sequence[Query], feature: Feature, method: Method) -> Sequence[Array]:
    codes = [query.codes[feature.name] for query in queries]
    if feature.block is Postings and not method.nearby_words:
        return codes
    return feature.as_queries(codes, view.model(feature.name))


def rank(view: View, queries: Sequence[Query], k: int, allow: Array, method: Method) -> list[Ranking]:
    """Return each query's best min(k, eligible) rows among the present ones that are allowed."""
    features = method.features
    if not view.searched or not queries:
        return [Ranking.unverified(np.empty(0, np.int64), np.empty((0, len(features))))] * len(queries)
    prepared = {feature.name: _prepared(view, queries, feature, method) for feature in features}
    count = max(k, _FEWEST_CANDIDATES) + max(len(query.own_rows) for query in queries)
    all_rows, standardised = _candidates(view, prepared, count, allow & view.present, method)
    rankings = []
    for query, candidates, parts in zip(queries, all_rows, standardised * weights_of(features), strict=True):
        rows, first = np.unique(candidates, return_index=True)
        if not method.include_self:
            others = ~np.isin(rows, query.own_rows)
            rows, first = rows[others], first[others]
        ranking = Ranking.unverified(rows, parts[first])
        rankings.append(ranking.take(np.lexsort((~np.isin(rows, query.own_rows), -ranking.fused))))
    local = next((feature.name for feature in features if feature.block is Postings), None)
    if local and method.verify and not method.tfidf:
        rankings = _verified(view, rankings, local, prepared[local], method)
    return [ranking.take(slice(k)) for ranking in rankings]
