"""Answering requests: by example, by text, by label, and with feedback."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from cbir.errors import CbirError, UsageError, checked
from cbir.images.load import Source
from cbir.retrieval.feedback import rank_with_feedback
from cbir.retrieval.fusion import squash
from cbir.retrieval.geometry import outlines
from cbir.retrieval.graph import Graphs
from cbir.retrieval.query import Item, Query, describe, typical_of
from cbir.retrieval.rank import VERIFIED, Ranker, Ranking
from cbir.retrieval.results import Hit, Match, Request, hits_of
from cbir.retrieval.text import Description
from cbir.store.columns import Column, dense, with_keypoints
from cbir.store.labels import Labels
from cbir.store.snapshot import Snapshot
from cbir.work import Workers
from etree.jit import Array

_VERIFIED_DEPTH = 8  # A hit that only its keypoints found may stand far down the ranking.


class Search:
    """One request on one snapshot, for any number of queries."""

    def __init__(
        self,
        snapshot: Snapshot,
        labels: Labels,
        request: Request,
        graphs: Graphs,
        cluster: Workers | None = None,
    ) -> None:
        self._snapshot, self._labels, self._request = snapshot, labels, request
        self._allow = request.conditions.mask(snapshot, labels)
        columns, tfidf = snapshot.choose(request.features), request.ranking == "tfidf"
        if tfidf and not with_keypoints(columns):
            raise UsageError("the tfidf ranking needs a feature of visual words, such as sift")
        graph = graphs.for_ranking(snapshot) if request.features is None and not tfidf else None
        self._ranker = Ranker(
            snapshot, columns, request.exact, tfidf, request.include_self, cluster, graph=graph
        )
        if request.verified and (tfidf or not with_keypoints(columns)):
            raise UsageError("verified hits need a feature such as sift, and the default ranking")
        if request.verified or request.box:  # Then the outline of every hit matters.
            self._ranker = dataclasses.replace(self._ranker, n_verified=max(VERIFIED, request.k))
        self._description = None if request.text is None else Description(request.text, self._ranker)
        self._liked = self._examples(request.like, columns)
        # Dense features judge the disliked by themselves. Without any, a label query takes thumbnails.
        self._disliked = self._examples(request.unlike, dense(columns) or [*columns, snapshot.thumbnails])
        self._allow = self._without([*self._liked, *self._disliked], self._allow)

    def _without(self, examples: Sequence[Query], allow: Array) -> Array:
        if self._request.include_self or not examples:
            return allow
        return allow & ~self._snapshot.mask(np.concatenate([example.own_rows for example in examples]))

    def _examples(self, sources: Sequence[Source | Item], columns: list[Column]) -> list[Query]:
        return [checked(query) for query in describe(self._snapshot, sources, columns)]

    def by_example(self, sources: Sequence[Source | Item]) -> list[list[Hit] | CbirError]:
        """Return the hits of each picture, or the reason why it could not be read."""
        if self._request.suggest:
            raise UsageError("suggestions take a label and no image; to suggest an image's labels, tag it")
        described = describe(self._snapshot, sources, self._ranker.columns, self._request.box)
        answers = iter(self._answer([query for query in described if isinstance(query, Query)], self._ranker))
        return [next(answers) if isinstance(query, Query) else query for query in described]

    def without_example(self) -> list[Hit]:
        """Search by the liked pictures and the text, or else by the filters."""
        request, ranker = self._request, self._ranker
        if request.box:
            raise UsageError("a box needs an image to cut it from")
        if self._liked:
            return self._answer(self._liked[:1], ranker)[0]
        if request.verified:
            raise UsageError("verified hits need an image whose keypoints they can line up with")
        if description := self._description:
            ranking = self._rank(description.ranker, description.query, request.k, self._allow)
            return self._hits(description.query, ranking, description.ranker)
        if not request.conditions:
            raise UsageError("give an image, a text, a liked image or a filter to search by")
        if not self._allow.any():
            return []
        columns = self._snapshot.dense_or_thumbnails(ranker.columns)
        query = typical_of(np.flatnonzero(self._allow), columns)
        return self._answer([query], dataclasses.replace(ranker, columns=columns))[0]

    def _rank(self, ranker: Ranker, query: Query, k: int, allow: Array) -> Ranking:
        allow = self._without([query], allow)
        if self._liked or self._disliked:
            return rank_with_feedback(ranker, query, self._liked, self._disliked, k, allow)
        return ranker.rank([query], k, allow)[0]

    def _answer(self, queries: list[Query], ranker: Ranker) -> list[list[Hit]]:
        request, allow = self._request, self._allow
        k = _VERIFIED_DEPTH * ranker.n_verified if request.verified else request.k
        if self._description:
            by_examples = (functools.partial(self._rank, ranker, query) for query in queries)
            rankings = [self._description.rank_with(rank, k, allow) for rank in by_examples]
        elif self._liked or self._disliked:
            rankings = [self._rank(ranker, query, k, allow) for query in queries]
        else:
            rankings = ranker.rank(queries, k, allow)
        if request.verified:
            rankings = [ranking.take(ranking.inliers > 0).best(request.k) for ranking in rankings]
        return [self._hits(query, ranking, ranker) for query, ranking in zip(queries, rankings, strict=True)]

    def _hits(self, query: Query, ranking: Ranking, ranker: Ranker) -> list[Hit]:
        names = [column.name for column in ranker.columns]
        shares = ranking.shares.round(3).tolist()
        return hits_of(
            self._snapshot,
            self._labels,
            ranking.rows,
            squash(ranking.fused).round(6),
            shares=[dict(zip(names, own, strict=True)) for own in shares],
            matches=self._matches(query, ranking),
        )

    def _matches(self, query: Query, ranking: Ranking) -> list[Match | None]:
        matches: list[Match | None] = [None] * len(ranking.rows)
        if len(verified := np.flatnonzero(ranking.inliers)):
            sizes, regions = self._snapshot.catalogue.frames(ranking.rows[verified])
            corners = outlines(ranking.affines[verified], query.aspect, regions)
            inside = np.rint(corners.clip(0, sizes[:, None])).astype(int)
            boxes = np.hstack([inside.min(axis=1), np.ptp(inside, axis=1)]).tolist()
            for at, box, outline in zip(verified.tolist(), boxes, corners.round(1).tolist(), strict=True):
                matches[at] = Match(int(ranking.inliers[at]), tuple(box), outline)
        return matches
