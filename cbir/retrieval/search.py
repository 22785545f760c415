"""Answering requests: by example, by text, by label, and with feedback."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from cbir.errors import CbirError, UsageError, checked
from cbir.features.base import Feature
from cbir.features.vectors import Vectors
from cbir.images.load import Source
from cbir.retrieval.feedback import refine
from cbir.retrieval.fusion import squash
from cbir.retrieval.geometry import outline
from cbir.retrieval.query import Item, Query, describe, from_text, typical_of
from cbir.retrieval.rank import Method, Ranking, rank
from cbir.retrieval.results import Hit, Match, Request, hit_of
from cbir.retrieval.view import View
from cbir.store.labels import Labels
from cbir.work import Workers


class Search:
    """One request on one view, for any number of queries."""

    def __init__(self, view: View, labels: Labels, request: Request, cluster: Workers | None = None) -> None:
        self._view, self._labels, self._request = view, labels, request
        self._allow = request.eligible(view, labels)
        features = view.choose(request.features)
        self._method = Method(
            features, request.exact, request.ranking == "tfidf", request.include_self, cluster
        )
        dense = [feature for feature in features if feature.block is Vectors]
        if self._method.tfidf and dense == features:
            raise UsageError("the tfidf ranking needs a feature of visual words, such as sift")
        self._liked = self._marks(request.like, features)
        # Dense features judge the disliked by themselves. Without any, a label query takes thumbnails.
        self._disliked = self._marks(request.unlike, dense or features + view.choose("thumbnail"))

    def _marks(self, sources: Sequence[Source | Item], features: list[Feature]) -> list[Query]:
        return [checked(query) for query in describe(self._view, sources, features)]

    def by_example(self, sources: Sequence[Source | Item]) -> list[list[Hit] | CbirError]:
        """Return the hits of each picture, or the reason why it could not be read."""
        if self._request.suggest:
            raise UsageError("suggestions take a label and no image; to suggest an image's labels, tag it")
        if self._request.text is not None:
            raise UsageError("a text search takes no image")
        described = describe(self._view, sources, self._method.features, self._request.box)
        answers = iter(self._answer([query for query in described if isinstance(query, Query)], self._method))
        return [next(answers) if isinstance(query, Query) else query for query in described]

    def without_example(self) -> list[Hit]:
        """Search by the text, the liked pictures or the labels, whichever comes first."""
        request, method = self._request, self._method
        if request.box:
            raise UsageError("a box needs an image to cut it from")
        if request.text is not None:
            query = from_text(self._view, request.text, method.features)
            method = dataclasses.replace(
                method, features=[feature for feature in method.features if feature.name in query.codes]
            )
        elif self._liked:
            query = self._liked[0]
        elif request.label or request.without_label:
            rows = np.flatnonzero(self._allow)
            if not len(rows):
                return []
            query, dense = typical_of(self._view, rows, method.features)
            method = dataclasses.replace(method, features=dense)
        else:
            raise UsageError("give an image, a text, a liked image or a label to search by")
        return self._answer([query], method)[0]

    def _answer(self, queries: list[Query], method: Method) -> list[list[Hit]]:
        k = self._request.k
        if self._liked or self._disliked:
            rankings = [
                refine(self._view, query, self._liked, self._disliked, k, self._allow, method)
                for query in queries
            ]
        else:
            rankings = rank(self._view, queries, k, self._allow, method)
        return [self._hits(query, ranking, method) for query, ranking in zip(queries, rankings, strict=True)]

    def _hits(self, query: Query, ranking: Ranking, method: Method) -> list[Hit]:
        names = [feature.name for feature in method.features]
        evidence = ranking.parts.clip(min=0).astype(np.float64)
        shares = (evidence / np.maximum(evidence.sum(axis=1, keepdims=True), 1e-30)).round(3).tolist()
        return [
            hit_of(
                self._view,
                self._labels,
                row,
                score,
                dict(zip(names, shares[at], strict=True)),
                self._match(query, ranking, at),
            )
            for at, (row, score) in enumerate(zip(ranking.rows, squash(ranking.fused).round(6), strict=True))
        ]

    def _match(self, query: Query, ranking: Ranking, at: int) -> Match | None:
        if not ranking.inliers[at]:
            return None
        file = self._view.catalogue.files[self._view.positions[ranking.rows[at]]]
        corners = outline(ranking.affines[at], query.aspect, file["region"])
        inside = np.rint(corners.clip(0, file["size"])).astype(int)
        box = (*inside.min(axis=0).tolist(), *np.ptp(inside, axis=0).tolist())
        return Match(int(ranking.inliers[at]), box, corners.round(1).tolist())
