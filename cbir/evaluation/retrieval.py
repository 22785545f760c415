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
from cbir.features.base import Feature
from cbir.features.vectors import Vectors, mean_code
from cbir.images.load import load
from cbir.images.video import picture_at
from cbir.retrieval.feedback import refine
from cbir.retrieval.query import Query, from_pictures, from_rows
from cbir.retrieval.rank import Method, rank
from cbir.retrieval.view import View
from cbir.store.labels import Labels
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

    view: View
    labels: Labels
    features: Sequence[Feature]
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
        pairs = self.labels.pairs[
            np.isin(self.labels.pairs[:, 0], self.view.catalogue.owners[self.view.present])
        ]
        shared = pairs[np.bincount(pairs[:, 1])[pairs[:, 1]] > 1, 0]
        if not len(shared):
            raise UsageError(
                "no two images share a label; add labels with `cbir index --labels FILE`, or use --degrade"
            )
        return self._draw(self.view.rows_of(shared))

    @functools.cached_property
    def _judged(self) -> Array:
        """Nothing says whether an unlabelled picture is relevant, so those are left out."""
        return self.view.rows_of(self.labels.pairs[:, 0])

    def _relevant(self, row: int) -> Array:
        files, names = self.labels.pairs.T
        mask = self.view.rows_of(files[np.isin(names, names[files == self.view.catalogue.owners[row]])])
        mask[row] = False
        return mask

    def _mean(self, stage: str, rows: Array, measure: Callable[[Array], list[Any]]) -> Array:
        results = list(in_batches(measure, rows, self.n_jobs, self.progress, stage))
        if not results:
            raise CbirError("none of the indexed images can be read; is their drive plugged in?")
        return np.asarray(np.mean(results, axis=0).round(4))

    def _rankings(self) -> dict[str, Method]:
        single = {feature.name: Method([feature]) for feature in self.features}
        return single | ({"fused": Method(self.features)} if len(single) > 1 else {})

    def accuracy(self) -> list[Row]:
        """Return mAP and precision at k, for each feature and for their fusion."""
        methods = self._rankings()

        def measure(rows: Array) -> list[Any]:
            queries, truths = from_rows(self.view, rows, self.features), list(map(self._relevant, rows))
            rankings = [
                rank(self.view, queries, max(DEPTH, self.k), self._judged, method)
                for method in methods.values()
            ]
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
            for name, mean in zip(methods, means, strict=True)
        ]

    def robustness(self) -> list[Row]:
        """Return how often a spoilt picture finds its original first. This needs no labels."""
        view, methods = self.view, self._rankings()

        def found_first(row: int) -> list[list[bool]]:
            image = Image.fromarray(picture_at(view.path(row), view.catalogue.time(row)).pixels)
            spoilt = [load(spoil(image, np.random.default_rng(row))) for spoil in DEGRADATIONS.values()]
            queries = from_pictures(view, spoilt, self.features)
            originals = from_rows(view, np.array([row]), [])[0].copies
            return [
                [found.rows[0] in originals for found in rank(view, queries, 1, view.present, method)]
                for method in methods.values()
            ]

        def measure(rows: Array) -> list[Any]:
            results = []
            for row in rows:
                with contextlib.suppress(ImageError):
                    results.append(found_first(row))
            return results

        if not view.present.any():
            raise UsageError("the index has no images")
        rates = self._mean("Searching", self._draw(view.present), measure).T.tolist()
        return [
            {"degradation": name, **dict(zip(methods, rate, strict=True))}
            for name, rate in zip(DEGRADATIONS, rates, strict=True)
        ]

    def _averaged(self, query: Query, liked: list[Query], disliked: list[Query], allow: Array) -> Array:
        """The baseline: search with the mean of the query and the liked pictures."""
        dense = (feature.name for feature in self.features if feature.block is Vectors)
        means = {name: mean_code([mark.codes[name] for mark in (query, *liked)]) for name in dense}
        return rank(
            self.view,
            [dataclasses.replace(query, codes=query.codes | means)],
            self.k,
            allow,
            Method(self.features),
        )[0].rows

    def feedback(self) -> list[Row]:
        """Simulate a user who marks every page of k hits; return each next page's precision."""
        view, method = self.view, Method(self.features)
        strategies: dict[str, Callable[[Query, list[Query], list[Query], Array], Array]] = {
            "none": lambda query, liked, disliked, allow: rank(view, [query], self.k, allow, method)[0].rows,
            "averaging": self._averaged,
            "feedback": lambda query, liked, disliked, allow: (
                refine(view, query, liked, disliked, self.k, allow, method).rows
            ),
        }

        def session(row: int, strategy: Callable[..., Array]) -> list[float]:
            query = from_rows(view, np.array([row]), self.features)[0]
            truth = self._relevant(row)
            unseen = self._judged.copy()
            page = strategies["none"](query, [], [], unseen)
            marks: tuple[list[Query], list[Query]] = [], []
            precisions = [truth[page].sum() / self.k]
            for _ in range(ROUNDS):
                unseen[page] = False
                for seen, mark in zip(page, from_rows(view, page, self.features), strict=True):
                    marks[not truth[seen]].append(mark)
                page = strategy(query, *marks, unseen)
                precisions.append(truth[page].sum() / self.k)
            return precisions

        def measure(rows: Array) -> list[Any]:
            return [[session(row, strategy) for strategy in strategies.values()] for row in rows]

        pages = self._mean("Marking", self._labelled_queries, measure).T.tolist()
        return [
            {"round": number, **dict(zip(strategies, page, strict=True))} for number, page in enumerate(pages)
        ]
