"""Ranking: the store's candidates are fused, and the best are verified."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cbir.retrieval.fusion import standardise, weights_of
from cbir.retrieval.geometry import FEWEST_INLIERS, verify
from cbir.retrieval.graph import Graph
from cbir.retrieval.query import Query, query_codes
from cbir.store.candidates import NO_ROW, Lookup, find_candidates
from cbir.store.columns import Column, with_keypoints
from cbir.store.snapshot import Snapshot
from cbir.work import Workers
from etree.jit import Array

VERIFIED = 24  # Of the best rows overall, and as many of the best by keypoints alone.
_CHANCE_INLIERS = 4  # Unrelated pictures reach this many.
_INLIER_WEIGHT = 0.5
_GRAPH_WEIGHT = 1.5  # Precision is level from 1 to 2.
_SAME_OBJECT = 0.3  # So much from keypoints counts as much as the very same neighbourhood.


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


class _Verdicts(NamedTuple):
    """What verification found. The last verdict is empty, for the candidates that were not checked."""

    numbers: Array  # Of each candidate's verdict.
    inliers: Array
    affines: Array


def _own(queries: Sequence[Query], rows: Array) -> Array:
    """Mask the candidates that are their query's own picture."""
    own = np.concatenate([query.own_rows + (number << 32) for number, query in enumerate(queries)])
    return np.isin(rows + (np.arange(len(rows))[:, None] << 32), own, kind="sort")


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
        if not len(self.snapshot.sample) or not queries:
            nothing = Ranking.unverified(np.empty(0, np.int64), np.empty((0, len(self.columns))))
            return [nothing] * len(queries)
        thorough = self.thorough and not self.tfidf
        codes = query_codes(queries, self.columns)
        asked = {column.name: column.as_queries(codes[column.name], thorough) for column in self.columns}
        n_own = max(len(query.own_rows) for query in queries)
        lookup = Lookup(asked, len(queries), k, n_own, self.exact, self.tfidf)
        rows, scores, sample_scores = find_candidates(self.snapshot, lookup, allow, self.cluster)
        floors = [column.floor for column in self.columns]
        parts = standardise(scores, sample_scores, floors) * weights_of(self.columns)
        is_own = _own(queries, rows)
        is_eligible = (rows != NO_ROW) & (self.include_self | ~is_own)
        verdicts = _Verdicts(np.zeros(rows.shape, np.int32), np.zeros(1, np.int64), np.zeros((1, 2, 3)))
        if (local := with_keypoints(self.columns)) and self.verify and not self.tfidf:
            verdicts = self._verify(local, asked[local.name], rows, parts, is_eligible)
        if graph := self.graph_in_use:
            self._add_graph(graph, graph.place(codes), rows, parts, is_own)
        fused = parts.sum(axis=2)
        # Among equals, the query's own picture comes first.
        orders = np.lexsort((~is_own, np.where(is_eligible, -fused, np.inf)), axis=1)
        rankings = []
        for query, n_eligible in enumerate(is_eligible.sum(axis=1).tolist()):
            best = query, orders[query, : min(k, n_eligible)]
            checks = verdicts.numbers[best]
            rankings.append(
                Ranking(
                    rows[best], fused[best], parts[best], verdicts.inliers[checks], verdicts.affines[checks]
                )
            )
        return rankings

    def score(self, queries: Sequence[Query], rows: Array) -> list[Ranking]:
        """Score each of these present rows for each query, in ascending order of the rows."""
        ranker = replace(self, exact=True, include_self=True)
        return [one.by_row() for one in ranker.rank(queries, len(rows), self.snapshot.mask(rows))]

    def _add_graph(self, graph: Graph, places: Array, rows: Array, parts: Array, is_own: Array) -> None:
        """Raise the rows that share their query's neighbourhood."""
        overlaps = graph.overlaps(places, np.where(rows == NO_ROW, self.snapshot.sample[0], rows))
        if local := with_keypoints(self.columns):  # Another view of an object may lie in other surroundings.
            overlaps = np.maximum(overlaps, (parts[..., self.columns.index(local)] / _SAME_OBJECT).clip(0, 1))
        overlaps[is_own] = 1
        parts += _GRAPH_WEIGHT * overlaps[..., None] * self.graph_credits(graph)

    def _verify(self, column: Column, asked: Any, rows: Array, parts: Array, is_eligible: Array) -> _Verdicts:
        """Check the geometry of the best rows, and add the evidence to their scores."""
        part, is_checked = self.columns.index(column), np.zeros(rows.shape, bool)
        for scores in (parts.sum(axis=2), parts[..., part]):
            best = np.argsort(np.where(is_eligible, -scores, np.inf), axis=1)[:, : self.n_verified]
            np.put_along_axis(is_checked, best, True, axis=1)
        is_checked &= is_eligible
        askers = np.nonzero(is_checked)[0].copy()
        inliers, affines = verify(
            column.matches(asked, askers, rows[is_checked], self.cluster), len(askers) + 1
        )
        parts[is_checked, part] += _INLIER_WEIGHT * np.sqrt(np.maximum(inliers[:-1] - _CHANCE_INLIERS, 0))
        numbers = np.full(rows.shape, -1, np.int32)
        numbers[is_checked] = np.arange(len(askers))
        return _Verdicts(numbers, np.where(inliers >= FEWEST_INLIERS, inliers, 0), affines)
