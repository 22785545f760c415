"""Scoring retrieval. A hit is relevant if it shares a label with the query, which is left out."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from cbir.errors import CbirError, ImageError, UsageError, checking_arguments
from cbir.evaluation.degrade import DEGRADATIONS
from cbir.images.load import load
from cbir.images.video import picture_at
from cbir.retrieval.feedback import rank_with_feedback
from cbir.retrieval.graph import Graph
from cbir.retrieval.query import Query, average_of, from_pictures, from_rows
from cbir.retrieval.rank import Ranker
from cbir.store.columns import Column, dense
from cbir.store.labels import Labels
from cbir.store.snapshot import Snapshot
from cbir.work import Progress, in_batches
from etree.arguments import whole_number
from etree.jit import Array

DEPTH = 1000  # Average precision looks this far down a ranking.
ROUNDS = 3

Row = dict[str, Any]


def check_counts(k: int, n_queries: int) -> None:
    """Refuse a measurement of nothing."""
    with checking_arguments():
        whole_number("k", k, 1)
        whole_number("n_queries", n_queries, 1)


def average_precision(relevant: Array, n_relevant: int) -> float:
    """Average the precision at each relevant hit, over as many as the ranking had room for."""
    precisions = np.cumsum(relevant) / (np.arange(len(relevant)) + 1)
    return float(precisions[relevant].sum() / max(min(n_relevant, len(relevant)), 1))


@dataclasses.dataclass
class RetrievalTest:
    """Queries drawn from an index, for several kinds of measurement."""

    snapshot: Snapshot
    labels: Labels
    columns: Sequence[Column]
    graph: Graph | None
    k: int
    n_queries: int
    n_jobs: int
    progress: Progress

    def run(self, measure: str) -> list[Row]:
        """Take one of the measurements by its name."""
        measures = {"accuracy": self.accuracy, "robustness": self.robustness, "feedback": self.feedback}
        if measure not in measures:
            raise UsageError(f"measure must be one of {', '.join(measures)}, not {measure!r}")
        check_counts(self.k, self.n_queries)
        return measures[measure]()

    def _draw(self, mask: Array) -> Array:
        return np.sort(np.random.default_rng(0).permutation(np.flatnonzero(mask))[: self.n_queries])

    @functools.cached_property
    def _labelled_queries(self) -> Array:
        files, names = self.labels.pairs
        is_present = np.isin(files, self.snapshot.catalogue.owners[self.snapshot.present])
        files, names = files[is_present], names[is_present]
        shared = files[np.bincount(names)[names] > 1]
        if not len(shared):
            raise UsageError(
                "no two images share a label; add labels with `cbir index --labels FILE`, or use --degrade"
            )
        return self._draw(self.snapshot.rows_of(shared))

    @functools.cached_property
    def _judged(self) -> Array:
        """Nothing says whether an unlabelled picture is relevant, so those are left out."""
        return self.snapshot.rows_of(self.labels.labelled())

    def _relevant(self, row: int) -> Array:
        files, names = self.labels.pairs
        mask = self.snapshot.rows_of(
            files[np.isin(names, names[files == self.snapshot.catalogue.owners[row]])]
        )
        mask[row] = False
        return mask

    def _mean(self, stage: str, rows: Array, measure: Callable[[Array], list[Any]]) -> Array:
        results = list(in_batches(measure, rows, self.n_jobs, self.progress, stage))
        if not results:
            raise CbirError("none of the indexed images can be read; is their drive plugged in?")
        return np.asarray(np.mean(results, axis=0).round(4))

    def _rankers(self) -> dict[str, Ranker]:
        rankers = {column.name: Ranker(self.snapshot, [column]) for column in self.columns}
        if len(rankers) > 1:
            rankers["fused"] = Ranker(self.snapshot, self.columns, graph=self.graph)
        return rankers

    def accuracy(self) -> list[Row]:
        """Return mAP and precision at k, for each feature and for their fusion."""
        rankers = self._rankers()

        def measure(rows: Array) -> list[Any]:
            queries, truths = from_rows(self.snapshot, rows, self.columns), list(map(self._relevant, rows))
            rankings = [ranker.rank(queries, max(DEPTH, self.k), self._judged) for ranker in rankers.values()]
            return [
                [
                    (
                        average_precision(truth[found.rows], int(truth.sum())),
                        truth[found.rows[: self.k]].mean(),
                    )
                    for found in own
                ]
                for truth, *own in zip(truths, *rankings, strict=True)
            ]

        means = self._mean("Searching", self._labelled_queries, measure).tolist()
        return [
            {
                "ranking": name,
                "map": mean[0],
                "precision": mean[1],
                "k": self.k,
                "queries": len(self._labelled_queries),
            }
            for name, mean in zip(rankers, means, strict=True)
        ]

    def robustness(self) -> list[Row]:
        """Return how often a spoilt picture finds its original first. This needs no labels."""
        snapshot, rankers = self.snapshot, self._rankers()

        def found_first(row: int) -> list[list[bool]]:
            image = Image.fromarray(picture_at(snapshot.path(row), snapshot.catalogue.time(row)).pixels)
            spoilt = [load(spoil(image, np.random.default_rng(row))) for spoil in DEGRADATIONS.values()]
            queries = from_pictures(spoilt, self.columns)
            originals = from_rows(snapshot, np.array([row]), [])[0].copies
            return [
                [found.rows[0] in originals for found in ranker.rank(queries, 1, snapshot.present)]
                for ranker in rankers.values()
            ]

        def measure(rows: Array) -> list[Any]:
            results = []
            for row in rows:
                with contextlib.suppress(ImageError):
                    results.append(found_first(row))
            return results

        if not snapshot.present.any():
            raise UsageError("the index has no images")
        rates = self._mean("Searching", self._draw(snapshot.present), measure).T.tolist()
        return [
            {"degradation": name, **dict(zip(rankers, rate, strict=True))}
            for name, rate in zip(DEGRADATIONS, rates, strict=True)
        ]

    def feedback(self) -> list[Row]:
        """Simulate a user who judges every page of k hits; return each next page's precision."""
        snapshot, ranker = self.snapshot, Ranker(self.snapshot, self.columns, graph=self.graph)

        def plain(query: Query, liked: list[Query], disliked: list[Query], allow: Array) -> Array:
            return ranker.rank([query], self.k, allow)[0].rows

        def averaged(query: Query, liked: list[Query], disliked: list[Query], allow: Array) -> Array:
            means = average_of([query, *liked], dense(self.columns)).codes
            return plain(dataclasses.replace(query, codes=query.codes | means), [], [], allow)

        def reranked(query: Query, liked: list[Query], disliked: list[Query], allow: Array) -> Array:
            return rank_with_feedback(ranker, query, liked, disliked, self.k, allow).rows

        strategies = {"none": plain, "averaging": averaged, "feedback": reranked}

        def session(row: int, strategy: Callable[..., Array]) -> list[float]:
            query = from_rows(snapshot, np.array([row]), self.columns)[0]
            truth = self._relevant(row)
            unseen = self._judged.copy()
            unseen[row] = False
            page = plain(query, [], [], unseen)
            liked: list[Query] = []
            disliked: list[Query] = []
            precisions = [truth[page].sum() / self.k]
            for _ in range(ROUNDS):
                unseen[page] = False
                for seen, example in zip(page, from_rows(snapshot, page, self.columns), strict=True):
                    (liked if truth[seen] else disliked).append(example)
                page = strategy(query, liked, disliked, unseen)
                precisions.append(truth[page].sum() / self.k)
            return precisions

        def measure(rows: Array) -> list[Any]:
            return [[session(row, strategy) for strategy in strategies.values()] for row in rows]

        pages = self._mean("Marking", self._labelled_queries, measure).T.tolist()
        return [
            {"round": number, **dict(zip(strategies, page, strict=True))} for number, page in enumerate(pages)
        ]
