"""Ranking: the store's candidates are fused, and the best are verified."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cbir.retrieval.fusion import standardise, weights_of
from cbir.retrieval.geometry import FEWEST_INLIERS, verify
from cbir.retrieval.graph import Graph
from cbir.retrieval.query import Query, query_codes
from cbir.store.candidates import Lookup, find_candidates
from cbir.store.columns import Column, with_keypoints
from cbir.store.snapshot import Snapshot
from cbir.work import Workers
from etree.jit import Array

_FEWEST_CANDIDATES = 64  # From each column and segment.
VERIFIED = 24  # Of the best rows overall, and as many of the best by keypoints alone.
_CHANCE_INLIERS = 4  # Unrelated pictures reach this many.
_INLIER_WEIGHT = 0.5
_GRAPH_WEIGHT = 1.5  # Precision is level from 1 to 2.
_SAME_OBJECT = 0.5  # So much from keypoints counts as much as the very same neighbourhood.


class Ranking(NamedTuple):
    """One query's rows, best first."""

    rows: Array
    fused: Array
    parts: Array  # (n_rows, n_columns): what each column adds to `fused`
    inliers: Array
    affines: Array  # (n_rows, 2, 3), where there are enough inliers

    @classmethod
    def unverified(cls, rows: Array, parts: Array) -> "Ranking":
        """List rows, in the order given, whose geometry has not been checked."""
        return cls(rows, parts.sum(axis=1), parts, np.zeros(len(rows), np.int64), np.zeros((len(rows), 2, 3)))

    @property
    def shares(self) -> Array:
        """Each column's share of the evidence for each row."""
        evidence = self.parts.clip(min=0).astype(np.float64)
        return np.asarray(evidence / np.maximum(evidence.sum(axis=1, keepdims=True), 1e-30))

    def take(self, which: Array | slice) -> "Ranking":
        """Keep or reorder entries."""
        return Ranking(*(array[which] for array in self))

    def best(self, k: int | None = None) -> "Ranking":
        """Order the entries by their scores, and keep so many."""
        return self.take(np.argsort(-self.fused, kind="stable")[:k])

    def by_row(self) -> "Ranking":
        """Order the entries by their rows, so that rankings of the same rows line up."""
        return self.take(np.argsort(self.rows))


@dataclass(frozen=True)
class Ranker:
    """A way to rank a snapshot's rows."""

    snapshot: Snapshot
    columns: Sequence[Column]
    exact: bool = False
    tfidf: bool = False
    include_self: bool = False
    cluster: Workers | None = None
    verify: bool = True
    n_verified: int = VERIFIED
    thorough: bool = True  # See `Column.as_queries`.
    graph: Graph | None = None

    @property
    def graph_in_use(self) -> Graph | None:
        """The graph, which has a say only while its columns are among those that rank."""
        return self.graph if self.graph and set(self.graph.columns) <= set(self.columns) else None

    def graph_credits(self, graph: Graph) -> Array:
        """Return each column's share in what the graph adds to a score."""
        weights = weights_of(self.columns) * [column in graph.columns for column in self.columns]
        return np.asarray(weights / weights.sum())

    def rank(self, queries: Sequence[Query], k: int, allow: Array) -> list[Ranking]:
        """Return each query's best min(k, eligible) rows among the present ones that are allowed."""
        if not self.snapshot.searched or not queries:
            nothing = Ranking.unverified(np.empty(0, np.int64), np.empty((0, len(self.columns))))
            return [nothing] * len(queries)
        prepared = {
            column.name: column.as_queries([query.codes[column.name] for query in queries], self.thorough)
            for column in self.columns
        }
        count = max(k, _FEWEST_CANDIDATES) + max(len(query.own_rows) for query in queries)
        lookup = Lookup(prepared, count, self.exact, self.tfidf)
        found = find_candidates(self.snapshot, lookup, allow, self.cluster)
        floors = [column.floor for column in self.columns]
        parts = standardise(found.scores, found.sample_scores, floors) * weights_of(self.columns)
        rankings = list(map(self._fused, queries, found.rows, parts))
        if (local := with_keypoints(self.columns)) and self.verify and not self.tfidf:
            rankings = self._verified(rankings, local, prepared[local.name])
        if graph := self.graph_in_use:
            places = graph.place(query_codes(queries, graph.columns))
            rankings = list(map(functools.partial(self._with_graph, graph), queries, places, rankings))
        return [ranking.take(slice(k)) for ranking in rankings]

    def score(self, queries: Sequence[Query], rows: Array) -> list[Ranking]:
        """Score each of these present rows for each query, in ascending order of the rows."""
        ranker = replace(self, exact=True, include_self=True)
        return [one.by_row() for one in ranker.rank(queries, len(rows), self.snapshot.mask(rows))]

    def _with_graph(self, graph: Graph, query: Query, place: Array, ranking: Ranking) -> Ranking:
        """Raise the rows that share the query's neighbourhood."""
        overlaps = graph.places(ranking.rows) @ place
        if local := with_keypoints(self.columns):  # Another view of an object may lie in other surroundings.
            evidence = ranking.parts[:, self.columns.index(local)]
            overlaps = np.maximum(overlaps, (evidence / _SAME_OBJECT).clip(0, 1))
        overlaps[np.isin(ranking.rows, query.own_rows)] = 1
        bonus = _GRAPH_WEIGHT * overlaps
        parts = ranking.parts + bonus[:, None] * self.graph_credits(graph)
        return ranking._replace(fused=ranking.fused + bonus, parts=parts).best()

    def _fused(self, query: Query, candidates: Array, parts: Array) -> Ranking:
        """Order the different candidates. The query's own picture, if it counts, comes first."""
        rows, first = np.unique(candidates, return_index=True)
        is_other = ~np.isin(rows, query.own_rows)
        if not self.include_self:
            rows, first, is_other = rows[is_other], first[is_other], is_other[is_other]
        ranking = Ranking.unverified(rows, parts[first])
        return ranking.take(np.lexsort((is_other, -ranking.fused)))

    def _verified(self, rankings: list[Ranking], column: Column, queries: Sequence[Array]) -> list[Ranking]:
        """Check the geometry of the best rows, and add the evidence to their scores."""
        part = self.columns.index(column)
        shortlists = [
            np.union1d(
                np.arange(len(one.rows))[: self.n_verified],
                np.argsort(-one.parts[:, part])[: self.n_verified],
            )
            for one in rankings
        ]
        rows = [ranking.rows[places] for ranking, places in zip(rankings, shortlists, strict=True)]
        verdicts = column.match(queries, rows, verify, self.cluster)
        for ranking, shortlist, runs in zip(rankings, shortlists, verdicts, strict=True):
            for places, (inliers, affines) in runs:
                at = shortlist[places]
                bonus = _INLIER_WEIGHT * np.sqrt(np.maximum(inliers - _CHANCE_INLIERS, 0))
                ranking.fused[at] += bonus
                ranking.parts[at, part] += bonus
                ranking.inliers[at] = np.where(inliers >= FEWEST_INLIERS, inliers, 0)
                ranking.affines[at] = affines
        return [ranking.best() for ranking in rankings]
