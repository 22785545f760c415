"""Opening and making a collection."""

import copy
import os
from collections.abc import Sequence
from typing import Self

from cbir import work
from cbir.collection.base import on_latest
from cbir.collection.browsing import Browsing
from cbir.collection.curating import Curating
from cbir.collection.indexing import Indexing
from cbir.collection.labelling import Labelling
from cbir.collection.measuring import Measuring
from cbir.collection.searching import Searching
from cbir.features.base import Feature
from cbir.features.registry import DEFAULT_FEATURES, Features
from cbir.store.manifest import Manifest
from etree.durable import StrPath


class Collection(Indexing, Searching, Browsing, Labelling, Curating, Measuring):
    """An index of pictures in a folder. Every call sees the latest commit, and threads may share it.

    An image is given as a path, encoded bytes, a PIL image, an RGB array, or the `item` of a hit.
    Bad input raises a `CbirError` that names the cause.

    Examples
    --------
    >>> photos = Collection.create("photos.cbir")
    >>> report = photos.update("~/Pictures")
    >>> hits = photos.search("photo.jpg", k=5, filters=Filters(after="2024"))
    """

    @classmethod
    def open(
        cls,
        path: StrPath,
        features: Sequence[Feature] = (),
        *,
        n_jobs: int | None = None,
        scheduler: str | None = None,
        progress: work.Progress = work.no_progress,
    ) -> Self:
        """Open an index.

        Parameters
        ----------
        path : the index's folder.
        features : instances of any feature classes of your own that the index uses. One whose class,
            version or settings differ from the recorded ones serves only to `rebuild`.
        n_jobs : threads; by default one a core.
        scheduler : the address of a Dask scheduler whose workers index and search.
        progress : called with (stage, done, total) during long work.
        """
        collection = cls(path, features, n_jobs=n_jobs, scheduler=scheduler, progress=progress)
        Manifest.read(collection.path)
        return collection

    @classmethod
    def create(
        cls,
        path: StrPath,
        features: Features = DEFAULT_FEATURES,
        *,
        n_jobs: int | None = None,
        scheduler: str | None = None,
        progress: work.Progress = work.no_progress,
    ) -> Self:
        """Make an empty index.

        Parameters
        ----------
        path : a new or empty folder. A labels.h5 that lies there is taken over.
        features : names, as a list or separated by commas, or instances of `Feature`.
        n_jobs, scheduler, progress : as for `open`.
        """
        from cbir.indexing import session

        own = list(session.instances(features).values())
        collection = cls(path, own, n_jobs=n_jobs, scheduler=scheduler, progress=progress)
        session.create(collection.path, features)
        return collection

    @on_latest
    def __len__(self) -> int:
        return len(self._reader.snapshot())

    def __repr__(self) -> str:
        return f"Collection({os.fspath(self.path)!r})"

    def reporting_to(self, progress: work.Progress) -> Self:
        """Return this collection with another receiver of (stage, done, total)."""
        other = copy.copy(self)
        other._progress = progress
        return other
