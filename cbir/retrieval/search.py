"""Answering requests: by example, by text, by label, and with feedback."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from cbir.errors import CbirError, UsageError, checked
from cbir.images.load import Source
from cbir.retrieval.feedback import rank_with_feedback
from cbir.retrieval.fusion import squash
from cbir.retrieval.geometry import outline
from cbir.retrieval.query import Item, Query, describe, from_text, typical_of
from cbir.retrieval.rank import Ranker, Ranking
from cbir.retrieval.results import Hit, Match, Request, hits_of
from cbir.store.columns import Column, dense, with_keypoints
from cbir.store.labels import Labels
from cbir.store.snapshot import Snapshot
from cbir.work import Workers


class Search:
    """One request on one snapshot, for any number of queries."""

    def __init__(
        self, snapshot: Snapshot, labels: Labels, request: Request, cluster: Workers | None = None
    ) -> None:
        self._snapshot, self._labels, self._request = snapshot, labels, request
        self._allow = request.conditions.mask(snapshot, labels)
        columns, tfidf = snapshot.choose(request.features), request.ranking == "tfidf"
        if tfidf and not with_keypoints(columns):
            raise UsageError("the tfidf ranking needs a feature of visual words, such as sift")
        self._ranker = Ranker(snapshot, columns, request.exact, tfidf, request.include_self, cluster)
        self._liked = self._examples(request.like, columns)
        # Dense features judge the disliked by themselves. Without any, a label query takes thumbnails.
        self._disliked = self._examples(request.unlike, dense(columns) or [*columns, snapshot.thumbnails])

    def _examples(self, sources: Sequence[Source | Item], columns: list[Column]) -> list[Query]:
        return [checked(query) for query in describe(self._snapshot, sources, columns)]

    def by_example(self, sources: Sequence[Source | Item]) -> list[list[Hit] | CbirError]:
        """Return the hits of each picture, or the reason why it could not be read."""
        if self._request.suggest:
            raise UsageError("suggestions take a label and no image; to suggest an image's labels, tag it")
        if self._request.text is not None:
            raise UsageError("a text search takes no image")
        described = describe(self._snapshot, sources, self._ranker.columns, self._request.box)
        answers = iter(self._answer([query for query in described if isinstance(query, Query)], self._ranker))
        return [next(answers) if isinstance(query, Query) else query for query in described]

    def without_example(self) -> list[Hit]:
        """Search by the text, the liked pictures or the filters, whichever comes first."""
        request, columns = self._request, self._ranker.columns
        if request.box:
            raise UsageError("a box needs an image to cut it from")
        if request.text is not None:
            query = from_text(request.text, columns)
            columns = [column for column in columns if column.name in query.codes]
        elif self._liked:
            query = self._liked[0]
        elif request.conditions:
            if not self._allow.any():
                return []
            columns = self._snapshot.dense_or_thumbnails(columns)
            query = typical_of(np.flatnonzero(self._allow), columns)
        else:
            raise UsageError("give an image, a text, a liked image or a filter to search by")
        return self._answer([query], dataclasses.replace(self._ranker, columns=columns))[0]

    def _answer(self, queries: list[Query], ranker: Ranker) -> list[list[Hit]]:
        k, allow = self._request.k, self._allow
        if self._liked or self._disliked:
            rankings = [
                rank_with_feedback(ranker, query, self._liked, self._disliked, k, allow) for query in queries
            ]
        else:
            rankings = ranker.rank(queries, k, allow)
        return [self._hits(query, ranking, ranker) for query, ranking in zip(queries, rankings, strict=True)]

    def _hits(self, query: Query, ranking: Ranking, ranker: Ranker) -> list[Hit]:
        names = [column.name for column in ranker.columns]
        evidence = ranking.parts.clip(min=0).astype(np.float64)
        shares = (evidence / np.maximum(evidence.sum(axis=1, keepdims=True), 1e-30)).round(3).tolist()
        return hits_of(
            self._snapshot,
            self._labels,
            ranking.rows,
            squash(ranking.fused).round(6),
            shares=[dict(zip(names, own, strict=True)) for own in shares],
            matches=[self._match(query, ranking, at) for at in range(len(ranking.rows))],
        )

    def _match(self, query: Query, ranking: Ranking, at: int) -> Match | None:
        if not ranking.inliers[at]:
            return None
        file = self._snapshot.file(ranking.rows[at])
        corners = outline(ranking.affines[at], query.aspect, file.region)
        inside = np.rint(corners.clip(0, file.size)).astype(int)
        box = (*inside.min(axis=0).tolist(), *np.ptp(inside, axis=0).tolist())
        return Match(int(ranking.inliers[at]), box, corners.round(1).tolist())
