"""What the parts of `Collection` share: the open index, its caches and its workers."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from cbir import work
from cbir.errors import NotIndexedError
from cbir.features.base import Feature
from cbir.images.load import Source
from cbir.retrieval.graph import Graphs
from cbir.retrieval.query import Item
from cbir.store.cache import Cache
from cbir.store.datafiles import VanishedError
from cbir.store.reader import Reader
from etree.durable import StrPath

if TYPE_CHECKING:
    from cbir.tagging.predictor import Resources

Paths = StrPath | Iterable[StrPath]
Image = Source | Item
Rows = list[dict[str, Any]]
Arguments = ParamSpec("Arguments")
Part = TypeVar("Part", bound="Base")


def listed(given: Any) -> list[Any]:
    """Make a list of one path or image, or of several."""
    return [given] if isinstance(given, str | bytes | os.PathLike | Item) else list(given)


def on_latest(
    method: Callable[Concatenate[Part, Arguments], work.Result],
) -> Callable[Concatenate[Part, Arguments], work.Result]:
    """Run a method again if it failed because the index changed under it."""

    @functools.wraps(method)
    def run(self: Part, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> work.Result:
        while True:
            try:
                return method(self, *args, **kwargs)
            except (VanishedError, NotIndexedError):
                if not self._reader.is_outdated():
                    raise

    return run


class Base:
    """An index's folder, and the means to work on it."""

    def __init__(
        self,
        path: StrPath,
        features: Sequence[Feature] = (),
        *,
        n_jobs: int | None = None,
        scheduler: str | None = None,
        progress: work.Progress = work.no_progress,
    ) -> None:
        """Refer to an index without reading it. `open` explains the arguments."""
        self.path = Path(path).expanduser().resolve()
        self._own_features = {feature.name: feature for feature in features}
        self._n_jobs, self._scheduler, self._progress = work.jobs_count(n_jobs), scheduler, progress
        self._cache = Cache(self.path, self._n_jobs)
        self._reader = Reader(self.path, self._own_features, self._cache)
        self._graphs = Graphs(self._cache, self._n_jobs)

    def _cluster(self) -> contextlib.AbstractContextManager[work.Workers | None]:
        return self._workers() if self._scheduler else contextlib.nullcontext()

    def _workers(self) -> contextlib.AbstractContextManager[work.Workers]:
        if not self._scheduler:
            return work.threads(self._n_jobs)
        from cbir.cluster import cluster

        return cluster(self._scheduler)

    def _resources(self) -> "Resources":
        from cbir.tagging.predictor import Resources

        return Resources(self._graphs, self._cache, self._n_jobs, self._progress)
