"""The methods that find pictures, and serve a viewer."""

import functools
from collections.abc import Iterator, Sequence

from cbir import work
from cbir.collection.base import Base, Image, listed, on_latest
from cbir.errors import CbirError, checked
from cbir.images.load import Box
from cbir.retrieval import browse
from cbir.retrieval.filters import NO_FILTERS, Filters, Names
from cbir.retrieval.map import MapNode, map_node
from cbir.retrieval.query import Target, describe
from cbir.retrieval.results import Hit, Request
from cbir.retrieval.search import Search
from etree.jit import Array


class Searching(Base):
    """A part of `Collection`."""

    def search(
        self,
        image: Image | None = None,
        k: int = 10,
        *,
        box: Box | None = None,
        like: Sequence[Image] = (),
        unlike: Sequence[Image] = (),
        label: Names = (),
        without_label: Names = (),
        filters: Filters = NO_FILTERS,
        text: str | None = None,
        suggest: bool = False,
        features: Names | None = None,
        ranking: str = "signatures",
        exact: bool = False,
        include_self: bool = False,
        verified: bool = False,
    ) -> list[Hit]:
        """Return the best hits for an image, a text or liked images; with only filters, the most typical.

        Parameters
        ----------
        image : the example to look for.
        k : how many hits; fewer come back only if fewer pictures are eligible.
        box : x, y, width and height of the region of the image to look for, in its pixels.
        like, unlike : further pictures that steer the ranking. They are left out of the hits.
        label, without_label : a hit carries all of the first and none of the second.
        filters : further conditions, on folders, dates and labels.
        text : a description to search for, alone or with the pictures. It needs the text feature.
        suggest : rank the pictures that lack `label` and should probably carry it.
        features : the names of the features to rank by; by default all.
        ranking : "signatures", or "tfidf" for the classic comparison of word histograms.
        exact : score every picture, not only each feature's candidates.
        include_self : keep an indexed file among its own hits.
        verified : return only hits whose keypoints line up with the image's, which may be none.
        """
        request = Request(
            k,
            box,
            like,
            unlike,
            label,
            without_label,
            text,
            suggest,
            features,
            ranking,
            exact,
            include_self,
            filters,
            verified,
        )
        with self._cluster() as cluster:
            if image is None:
                return self._search_without_example(request, cluster)
            return checked(next(self._search_by_examples([image], request, cluster)))

    def search_many(
        self,
        images: Sequence[Image],
        k: int = 10,
        *,
        box: Box | None = None,
        like: Sequence[Image] = (),
        unlike: Sequence[Image] = (),
        label: Names = (),
        without_label: Names = (),
        filters: Filters = NO_FILTERS,
        text: str | None = None,
        suggest: bool = False,
        features: Names | None = None,
        ranking: str = "signatures",
        exact: bool = False,
        include_self: bool = False,
        verified: bool = False,
    ) -> Iterator[list[Hit] | CbirError]:
        """Yield each image's hits, or the error that kept it from being read.

        The images are searched for on several threads. The other arguments are those of `search`.
        """
        request = Request(
            k,
            box,
            like,
            unlike,
            label,
            without_label,
            text,
            suggest,
            features,
            ranking,
            exact,
            include_self,
            filters,
            verified,
        )
        with self._cluster() as cluster:
            yield from self._search_by_examples(listed(images), request, cluster)

    def _search_by_examples(
        self, images: Sequence[Image], request: Request, cluster: work.Workers | None
    ) -> Iterator[list[Hit] | CbirError]:
        answer = functools.partial(self._search_batch, request=request, cluster=cluster)
        return work.in_batches(answer, images, self._n_jobs, self._progress, "Searching")

    @on_latest
    def _search_batch(
        self, images: Sequence[Image], request: Request, cluster: work.Workers | None
    ) -> list[list[Hit] | CbirError]:
        return Search(*self._reader.latest(), request, self._graphs, cluster).by_example(images)

    @on_latest
    def _search_without_example(self, request: Request, cluster: work.Workers | None) -> list[Hit]:
        if not request.suggest:
            return Search(*self._reader.latest(), request, self._graphs, cluster).without_example()
        from cbir.tagging.lacking import rank_lacking

        return rank_lacking(*self._reader.latest(), request, self._resources())

    @on_latest
    def map(self, node: int = 0, *, offset: int = 0, limit: int = 60) -> MapNode:
        """Return a node of the tree that groups the collection by looks; 0 is the root.

        `offset` and `limit` choose a page of its pictures, the most typical first.
        """
        return map_node(*self._reader.latest(), self._cache, node, slice(offset, offset + limit))

    @on_latest
    def lookup(self, image: Target) -> Hit:
        """Describe an indexed picture, given by its path or as a hit's `item`."""
        return browse.lookup(*self._reader.latest(), image)

    @on_latest
    def browse(
        self, *, offset: int = 0, limit: int = 60, unlabelled: bool = False, filters: Filters = NO_FILTERS
    ) -> list[Hit]:
        """List pictures, in an order that is shuffled but stays put.

        Parameters
        ----------
        offset, limit : how many to pass over, and how many to return.
        unlabelled : list only pictures without labels.
        filters : further conditions.
        """
        return browse.browse(*self._reader.latest(), slice(offset, offset + limit), unlabelled, filters)

    @on_latest
    def thumbnail(self, image: Target, side: int = 320) -> bytes:
        """Return a JPEG of an indexed picture, at most `side` pixels long. It is cached."""
        return browse.thumbnail(self._reader.snapshot(), self._cache, image, side)

    @on_latest
    def histogram(self, image: Image, feature: str = "sift") -> Array:
        """Return an image's bag of a feature's visual words: counts weighted by idf, summing to 1."""
        snapshot = self._reader.snapshot()
        column = snapshot.choose([feature])[0]
        return column.histogram(checked(describe(snapshot, [image], [column])[0]).codes[column.name])
