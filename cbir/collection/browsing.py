"""The methods that serve a viewer."""

from collections.abc import Sequence

from cbir.collection.base import Base, on_latest
from cbir.retrieval import browse
from cbir.retrieval.browse import Counts
from cbir.retrieval.filters import NO_FILTERS, Filters
from cbir.retrieval.map import MapNode, map_node
from cbir.retrieval.query import Target
from cbir.retrieval.results import Hit


class Browsing(Base):
    """A part of `Collection`."""

    @on_latest
    def map(self, node: int = 0, *, offset: int = 0, limit: int = 60, version: str | None = None) -> MapNode:
        """Return a node of the tree that groups the collection by looks; 0 is the root.

        `offset` and `limit` choose a page of its pictures, the most typical first. Given the `version` of
        an earlier answer, it raises an error if the map has changed since.
        """
        return map_node(*self._reader.latest(), self._cache, node, version, slice(offset, offset + limit))

    @on_latest
    def lookup(self, image: Target) -> Hit:
        """Describe an indexed picture, given by its path or as a hit's `item`."""
        return browse.lookup(*self._reader.latest(), image)

    @on_latest
    def lookup_many(self, images: Sequence[Target]) -> list[Hit | None]:
        """Describe indexed pictures, with None for each that is not in the index."""
        return browse.lookup_many(*self._reader.latest(), images)

    @on_latest
    def browse(
        self,
        *,
        offset: int = 0,
        limit: int = 60,
        unlabelled: bool = False,
        filters: Filters = NO_FILTERS,
        order: str = "shuffled",
        past: Target | None = None,
    ) -> list[Hit]:
        """List pictures.

        Parameters
        ----------
        offset, limit : how many to pass over, and how many to return.
        unlabelled : list only pictures without labels.
        filters : further conditions.
        order : "shuffled", which stays put, or "newest" for the latest date first.
        past : begin after this picture. Unlike an offset, it keeps its place when labels change.
        """
        snapshot, labels = self._reader.latest()
        allow = browse.allowed(snapshot, labels, unlabelled, filters)
        return browse.browse(snapshot, labels, allow, order, past, slice(offset, offset + limit))

    @on_latest
    def count(self, *, unlabelled: bool = False, filters: Filters = NO_FILTERS) -> Counts:
        """Count the pictures that `browse` would list, and their labels."""
        snapshot, labels = self._reader.latest()
        return browse.count(snapshot, labels, browse.allowed(snapshot, labels, unlabelled, filters))

    @on_latest
    def folders(self) -> dict[str, int]:
        """Return the folders that hold pictures, with how many each has at any depth."""
        return browse.folders(self._reader.snapshot())

    @on_latest
    def changed_files(self, *, filters: Filters = NO_FILTERS) -> list[str]:
        """Return the indexed files that have changed or gone since the last update."""
        snapshot, labels = self._reader.latest()
        files = snapshot.files(filters.mask(snapshot, labels).nonzero()[0])
        return list(dict.fromkeys(file.name for file in files if not file.is_unchanged()))

    @on_latest
    def original(self, image: Target) -> str:
        """Return the path of an indexed picture's file, or raise an error if that has changed or gone."""
        return browse.original(self._reader.snapshot(), image)

    @on_latest
    def thumbnail(self, image: Target, side: int = 320) -> bytes:
        """Return a JPEG of an indexed picture, at most `side` pixels long. Up to 1,024, it is cached."""
        return browse.thumbnail(self._reader.snapshot(), self._cache, image, side)
