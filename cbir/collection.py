"""`Collection`: the one facade over an index of pictures."""

import contextlib
import copy
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TextIO

from cbir import work
from cbir.errors import CbirError, UsageError, checked
from cbir.features.base import Feature
from cbir.features.postings import Postings, word_histogram
from cbir.features.registry import DEFAULT_FEATURES, Features, listed
from cbir.images.load import Source
from cbir.images.walk import images_in
from cbir.labels import edit
from cbir.labels.files import read_label_file
from cbir.retrieval.browse import browse, thumbnail
from cbir.retrieval.map import MapNode, map_node
from cbir.retrieval.query import Item, describe, row_of
from cbir.retrieval.reader import Reader
from cbir.retrieval.results import Hit, Request, hit_of
from cbir.retrieval.search import Search
from cbir.retrieval.view import View
from cbir.store.cache import Cache
from cbir.store.info import Info, info_of
from cbir.store.labels import Labels
from cbir.store.manifest import Manifest, read_manifest
from cbir.tagging.options import Tag, TagOptions
from etree.arrayfile import StrPath
from etree.jit import Array

if TYPE_CHECKING:  # Jobs other than searching are imported where they are used, to start sooner.
    from cbir.duplicates.files import Duplicates
    from cbir.indexing.report import UpdateReport

Paths = StrPath | Iterable[StrPath]
Table = list[dict[str, Any]]


def _listed(paths: Any) -> list[Any]:
    return [paths] if isinstance(paths, str | bytes | os.PathLike) else list(paths)


def _warn(error: CbirError) -> None:
    warnings.warn(str(error), stacklevel=2)


class Collection:
    """An index of pictures in a folder. Every call sees the latest commit, and threads may share it.

    An image is given as a path, encoded bytes, a PIL image, an RGB array, or the `item` of a hit.
    Bad input raises a `CbirError` that names the cause.
    """

    def __init__(
        self,
        path: StrPath,
        features: Sequence[Feature] = (),
        *,
        n_jobs: int | None = None,
        scheduler: str | None = None,
        progress: work.Progress = work.no_progress,
    ) -> None:
        """Refer to an index without reading it. `open` and `create` explain the arguments."""
        self.path = Path(path).expanduser().resolve()
        self._own_features = list(features)
        self._n_jobs, self._scheduler, self._progress = work.jobs_count(n_jobs), scheduler, progress
        self._read = Reader(self.path, self._own_features).read
        self._cache = Cache(self.path)

    @classmethod
    def open(cls, path: StrPath, features: Sequence[Feature] = (), **options: Any) -> Self:
        """Open an index.

        Parameters
        ----------
        features : instances of any feature classes of your own that the index uses.
        n_jobs : threads; by default one a core.
        scheduler : the address of a Dask scheduler whose workers index and search.
        progress : called with (stage, done, total) during long work.
        """
        collection = cls(path, features, **options)
        Manifest.parse(read_manifest(collection.path), collection.path)
        return collection

    @classmethod
    def create(cls, path: StrPath, features: Features = DEFAULT_FEATURES, **options: Any) -> Self:
        """Make an empty index in a new or empty folder, with features by name or as instances."""
        from cbir.indexing.session import create

        collection = cls(
            path, [feature for feature in listed(features) if isinstance(feature, Feature)], **options
        )
        create(collection.path, features)
        return collection

    def __len__(self) -> int:
        return self._read(lambda view, labels: int(view.present.sum()))

    def __repr__(self) -> str:
        return f"Collection({os.fspath(self.path)!r})"

    def reporting_to(self, progress: work.Progress) -> Self:
        """Return this collection with another receiver of progress."""
        other = copy.copy(self)
        other._progress = progress
        return other

    def _cluster(self) -> contextlib.AbstractContextManager[work.Workers | None]:
        return self._workers() if self._scheduler else contextlib.nullcontext()

    def _workers(self) -> contextlib.AbstractContextManager[work.Workers]:
        if not self._scheduler:
            return work.threads(self._n_jobs)
        from cbir.cluster import cluster

        return cluster(self._scheduler)

    def update(
        self,
        paths: Paths = (),
        labels: Paths | None = None,
        *,
        features: Features | None = None,
        labels_from_folders: bool | None = None,
        exclude: str | Sequence[str] = (),
        clear_excludes: bool = False,
        dry_run: bool = False,
    ) -> "UpdateReport":
        """Index what is new or changed in these files and folders, or with none, in all known ones.

        `labels` is a label file, or several. `features` are added to those that the index has. They,
        `labels_from_folders` and the shell patterns in `exclude` are remembered;
        `labels_from_folders=False` takes those labels off again. If there is no index yet, one is made.
        """
        from cbir.indexing import session
        from cbir.indexing.update import update
        from cbir.labels.attach import detach_folder_labels

        roots = _listed(paths)
        rows = [row for file in _listed(() if labels is None else labels) for row in read_label_file(file)]
        self._own_features += [
            given for given in listed(features or "thumbnail") if isinstance(given, Feature)
        ]
        with contextlib.ExitStack() as stack:
            workers = None if dry_run else stack.enter_context(self._workers())
            writer = stack.enter_context(
                session.updating(self.path, self._own_features, roots, features, dry_run)
            )
            session.configure(writer, features, labels_from_folders, _listed(exclude), clear_excludes)
            if labels_from_folders is False and not dry_run:
                detach_folder_labels(writer)
            return update(writer, roots, rows, workers, self._n_jobs, self._progress)

    def rebuild(
        self, paths: Paths = (), *, features: Features | None = None, force: bool = False
    ) -> "UpdateReport":
        """Read every file again and learn new vocabularies, keeping the labels. This mends damage.

        `features` replace the index's. An absent folder is refused unless `force` is set.
        """
        from cbir.indexing import session, upkeep
        from cbir.indexing.update import update

        with (
            self._workers() as workers,
            session.writing(self.path, self._own_features, repair=True) as writer,
        ):
            upkeep.clear(writer, force)
            if features is not None:
                session.replace_features(writer, features)
            known = list(map(os.path.normpath, writer.manifest.roots))
            return update(writer, known + _listed(paths), [], workers, self._n_jobs, self._progress)

    def remove(self, paths: Paths) -> int:
        """Forget files or folders, with their labels; return how many files. None is deleted."""
        from cbir.indexing import session, upkeep

        with session.writing(self.path, self._own_features) as writer:
            return upkeep.remove(writer, _listed(paths), self._n_jobs, self._progress)

    def prune(self, *, force: bool = False) -> int:
        """Forget the missing files; return how many. An absent folder is refused unless forced."""
        from cbir.indexing import session, upkeep

        with session.writing(self.path, self._own_features) as writer:
            return upkeep.prune(writer, force, self._n_jobs, self._progress)

    def verify(self) -> list[str]:
        """Check every stored byte, and return what is wrong."""
        from cbir.indexing.upkeep import verify

        return verify(self.path, self._progress)

    def info(self) -> Info:
        """Summarise the index."""
        return self._read(lambda view, labels: info_of(view.snapshot, labels))

    def search(self, image: Source | Item | None = None, k: int = 10, **options: Any) -> list[Hit]:
        """Return the best hits for an image, a text, liked images or labels. See `Request`."""
        request = Request(k, **options)
        if request.suggest and image is None:
            from cbir.tagging.unlabelled import rank_unlabelled

            return self._read(
                lambda view, labels: rank_unlabelled(view, labels, request, self._cache, self._n_jobs)
            )
        if image is not None:
            return checked(next(self.search_many([image], k, **options)))
        with self._cluster() as cluster:
            return self._read(lambda view, labels: Search(view, labels, request, cluster).without_example())

    def search_many(
        self, images: Sequence[Source | Item], k: int = 10, **options: Any
    ) -> Iterator[list[Hit] | CbirError]:
        """Yield each image's hits, or the error that kept it from being read."""
        request = Request(k, **options)
        with self._cluster() as cluster:

            def answer(batch: Sequence[Source | Item]) -> list[list[Hit] | CbirError]:
                return self._read(
                    lambda view, labels: Search(view, labels, request, cluster).by_example(batch)
                )

            yield from work.in_batches(answer, _listed(images), self._n_jobs, self._progress, "Searching")

    def tag(self, image: Source | Item, *, caption: str | None = None, **options: Any) -> list[Tag]:
        """Suggest labels for an image, the most probable first. See `TagOptions`."""
        return checked(self.tag_many([image], captions=[caption] if caption else None, **options)[0])

    def tag_many(
        self,
        images: Sequence[Source | Item],
        *,
        captions: StrPath | Sequence[str] | None = None,
        **options: Any,
    ) -> list[list[Tag] | CbirError]:
        """Tag each image, or give its error. `captions` is a label file, or a text an image."""
        from cbir.tagging.suggest import Suggester, captions_of

        images = _listed(images)
        settings, texts = TagOptions(**options), captions_of(images, captions)

        def tag(view: View, labels: Labels) -> list[list[Tag] | CbirError]:
            suggester = Suggester(
                view, labels, settings, texts is not None, self._cache, self._n_jobs, self._progress
            )
            return suggester.tag(images, texts)

        return self._read(tag)

    def labels(self, image: edit.Target) -> list[str]:
        """Return the labels of an indexed file."""
        return self._read(lambda view, labels: labels.of(edit.file_id(view, image)))

    def set_labels(self, changes: Mapping[edit.Target, Iterable[str] | str]) -> None:
        """Give indexed files exactly these labels, whatever a label file or a folder says."""
        self._read(lambda view, labels: edit.change_labels(view, changes, lambda old, given: given))

    def add_labels(self, changes: Mapping[edit.Target, Iterable[str] | str]) -> None:
        """Add labels to indexed files."""
        self._read(lambda view, labels: edit.change_labels(view, changes, lambda old, given: old + given))

    def remove_labels(self, changes: Mapping[edit.Target, Iterable[str] | str]) -> None:
        """Take labels off indexed files."""
        self._read(
            lambda view, labels: edit.change_labels(
                view, changes, lambda old, given: [name for name in old if name not in given]
            )
        )

    def export_labels(self, file: TextIO) -> int:
        """Write all labels and captions as CSV that `update` reads; return how many files."""
        return self._read(lambda view, labels: edit.export_labels(view, labels, file))

    def duplicates(
        self, against: Paths | None = None, *, on_error: Callable[[CbirError], None] = _warn
    ) -> list["Duplicates"]:
        """Return groups of identical files, copies and crops; or pairs with the pictures in `against`."""
        from cbir.duplicates.groups import find_groups
        from cbir.duplicates.pairs import find_pairs

        if against is None:
            return self._read(lambda view, labels: find_groups(view, self._n_jobs, self._progress))
        others = images_in(_listed(against))
        if absent := [path for path in others if not os.path.lexists(path)]:
            raise UsageError(f"no such file or folder: {absent[0]!r}")
        return self._read(
            lambda view, labels: find_pairs(view, others, self._n_jobs, self._progress, on_error)
        )

    def map(self, node: int = 0, *, offset: int = 0, limit: int = 60) -> MapNode:
        """Return a node of the tree that groups the collection by looks; 0 is the root."""
        return self._read(
            lambda view, labels: map_node(view, labels, self._cache, node, slice(offset, offset + limit))
        )

    def lookup(self, image: edit.Target) -> Hit:
        """Describe an indexed picture."""

        def find(view: View, labels: Labels) -> Hit:
            return hit_of(view, labels, row_of(view, edit.item_of(view, image)), 1.0)

        return self._read(find)

    def browse(self, *, offset: int = 0, limit: int = 60, unlabelled: bool = False) -> list[Hit]:
        """List pictures, in an order that is shuffled but stays put."""
        return self._read(lambda view, labels: browse(view, labels, offset, limit, unlabelled))

    def thumbnail(self, image: edit.Target, side: int = 320) -> bytes:
        """Return a JPEG of an indexed picture, from the cache if it is there."""
        return self._read(lambda view, labels: thumbnail(view, self._cache, edit.item_of(view, image), side))

    def histogram(self, image: Source | Item, feature: str = "sift") -> Array:
        """Return an image's bag of visual words: counts weighted by idf, summing to 1."""

        def count(view: View, labels: Labels) -> Array:
            chosen = view.choose([feature])
            if chosen[0].block is not Postings:
                raise UsageError(f"{feature} is not a feature of visual words")
            return word_histogram(
                checked(describe(view, [image], chosen)[0]).codes[feature], view.model(feature)["idf"]
            )

        return self._read(count)

    def evaluate_retrieval(
        self,
        measure: str = "accuracy",
        *,
        k: int = 20,
        n_queries: int = 1000,
        features: str | Sequence[str] | None = None,
    ) -> Table:
        """Measure the "accuracy", "robustness" or "feedback" of search on the index's own images."""
        from cbir.evaluation.retrieval import RetrievalTest

        return self._read(
            lambda view, labels: RetrievalTest(
                view, labels, view.choose(features), k, n_queries, self._n_jobs, self._progress
            ).run(measure)
        )

    def evaluate_tagging(
        self,
        settings: Sequence[TagOptions] = (TagOptions(),),
        *,
        test: StrPath | None = None,
        folds: int = 5,
        captions: bool = False,
        per_label: bool = False,
    ) -> Table:
        """Score ways of tagging on the label file `test`, or else by cross-validation."""
        from cbir.evaluation.tagging import TaggingTest

        rows = None if test is None else read_label_file(test)
        return self._read(
            lambda view, labels: TaggingTest(
                view, labels, settings, captions, self._n_jobs, self._progress
            ).run(rows, folds, per_label)
        )

    def bench(
        self, *, k: int = 10, n_queries: int = 1000, features: str | Sequence[str] | None = None
    ) -> Table:
        """Time each feature's index against a flat scan."""
        from cbir.evaluation.speed import bench_index

        return self._read(
            lambda view, labels: bench_index(
                view, view.choose(features), k, n_queries, self._n_jobs, self._progress
            )
        )
