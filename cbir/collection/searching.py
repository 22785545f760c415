"""The methods that find pictures."""

import functools
from collections.abc import Iterator, Sequence

from cbir import work
from cbir.collection.base import Base, Image, listed, on_latest
from cbir.errors import CbirError, checked
from cbir.images.load import Box
from cbir.retrieval.filters import NO_FILTERS, Filters, Names
from cbir.retrieval.query import describe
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
    def histogram(self, image: Image, feature: str = "sift") -> Array:
        """Return an image's bag of a feature's visual words: counts weighted by idf, summing to 1."""
        snapshot = self._reader.snapshot()
        column = snapshot.choose([feature])[0]
        return column.histogram(checked(describe(snapshot, [image], [column])[0]).codes[column.name])
