"""`Collection`: the one facade over an index of pictures.

Jobs other than searching are imported where they are used, so that a search starts sooner.
"""

import contextlib
import copy
import functools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TextIO

from cbir import work
from cbir.errors import CbirError, NotIndexedError, checked
from cbir.features.base import Feature
from cbir.features.registry import DEFAULT_FEATURES, Features
from cbir.images.load import Box, Source
from cbir.labels import edit
from cbir.labels.columns import LabelFormat
from cbir.labels.files import read_label_file
from cbir.retrieval import browse
from cbir.retrieval.filters import NO_FILTERS, Filters, Names
from cbir.retrieval.graph import Graphs
from cbir.retrieval.map import MapNode, map_node
from cbir.retrieval.query import Item, Target, describe, file_id_of
from cbir.retrieval.results import Hit, Request
from cbir.retrieval.search import Search
from cbir.store.cache import Cache
from cbir.store.datafiles import VanishedError
from cbir.store.info import Info, info_of
from cbir.store.manifest import Manifest, is_vacant
from cbir.store.reader import Reader
from cbir.tagging.options import Tag, TagOptions
from etree.durable import StrPath
from etree.jit import Array

if TYPE_CHECKING:
    from cbir.duplicates.moving import MoveReport
    from cbir.duplicates.results import Duplicates
    from cbir.indexing.report import UpdateReport
    from cbir.labels.sidecars import XmpReport
    from cbir.tagging.predictor import Resources

Paths = StrPath | Iterable[StrPath]
Image = Source | Item
Rows = list[dict[str, Any]]
Arguments = ParamSpec("Arguments")


def _listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | bytes | os.PathLike | Item) else list(given)


def _warn(error: CbirError) -> None:
    warnings.warn(str(error), stacklevel=2)


def _on_latest(
    method: Callable[Concatenate["Collection", Arguments], work.Result],
) -> Callable[Concatenate["Collection", Arguments], work.Result]:
    """Run a method again if it failed because the index changed under it."""

    @functools.wraps(method)
    def run(self: "Collection", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> work.Result:
        while True:
            try:
                return method(self, *args, **kwargs)
            except (VanishedError, NotIndexedError):
                if not self._reader.is_outdated():
                    raise

    return run


class Collection:
    """An index of pictures in a folder. Every call sees the latest commit, and threads may share it.

    An image is given as a path, encoded bytes, a PIL image, an RGB array, or the `item` of a hit.
    Bad input raises a `CbirError` that names the cause.

    Examples
    --------
    >>> photos = Collection.create("photos.cbir")
    >>> report = photos.update("~/Pictures")
    >>> hits = photos.search("photo.jpg", k=5, filters=Filters(after="2024"))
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
        """Refer to an index without reading it. `open` explains the arguments."""
        self.path = Path(path).expanduser().resolve()
        self._own_features = {feature.name: feature for feature in features}
        self._n_jobs, self._scheduler, self._progress = work.jobs_count(n_jobs), scheduler, progress
        self._reader = Reader(self.path, self._own_features)
        self._cache = Cache(self.path)
        self._graphs = Graphs(self._cache, self._n_jobs)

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

    @_on_latest
    def __len__(self) -> int:
        return len(self._reader.snapshot())

    def __repr__(self) -> str:
        return f"Collection({os.fspath(self.path)!r})"

    def reporting_to(self, progress: work.Progress) -> Self:
        """Return this collection with another receiver of (stage, done, total)."""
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

    def _resources(self) -> "Resources":
        from cbir.tagging.predictor import Resources

        return Resources(self._graphs, self._cache, self._n_jobs, self._progress)

    def _settle(self, features: dict[str, Feature]) -> None:
        """After a write, keep the instances that the index has accepted, and spare the next search a wait."""
        if features:
            self._own_features.update(features)
            self._reader.refresh()
        with contextlib.suppress(VanishedError):  # Another writer has begun.
            self._graphs.for_ranking(self._reader.snapshot(), self._progress)

    def update(
        self,
        paths: Paths = (),
        labels: Paths | None = None,
        *,
        label_format: LabelFormat | None = None,
        features: Features | None = None,
        labels_from_folders: bool | None = None,
        exclude: str | Sequence[str] = (),
        clear_excludes: bool = False,
        dry_run: bool = False,
    ) -> "UpdateReport":
        """Index what is new or changed. If there is no index yet, one is made.

        Parameters
        ----------
        paths : files and folders; by default all that the index knows.
        labels : a label file, or several. An export or a labels.h5 finds its pictures by content.
        label_format : what settles a label file that could be read in several ways.
        features : features to add. If one of them fails, none is added.
        labels_from_folders : label images with their folders' names from now on; False takes those off.
        exclude : shell patterns of files and folders to leave out from now on.
        clear_excludes : forget the earlier patterns.
        dry_run : only count what would be read.

        Returns
        -------
        How many files were found in each condition, and why any were skipped.
        """
        from cbir.indexing import session
        from cbir.indexing.update import Update

        roots, given = _listed(paths), session.instances(features)
        files = {os.fspath(file): read_label_file(file, label_format) for file in _listed(labels or ())}
        with contextlib.ExitStack() as stack:
            workers = None if dry_run else stack.enter_context(self._workers())
            opening = session.updating(self.path, self._own_features | given, roots, features, dry_run)
            writer = stack.enter_context(opening)
            session.configure(writer, labels_from_folders, _listed(exclude), clear_excludes, dry_run)
            stack.enter_context(session.adding_features(writer, features))
            update = Update(writer, roots, files, self._n_jobs, self._progress)
            if workers is None:
                return update.dry_run()
            report = update.run(workers)
        self._settle(given)
        return report

    def rebuild(
        self, paths: Paths = (), *, features: Features | None = None, force: bool = False
    ) -> "UpdateReport":
        """Read every file again and learn new vocabularies, keeping the labels. This mends damage.

        Searches see the old index until the new one is whole. If this fails, the old one stays.

        Parameters
        ----------
        paths : files and folders to index beside the known ones.
        features : the features to have from now on; by default the present ones.
        force : go on even if a whole folder is absent, or indexed files cannot be read.
        """
        from cbir.indexing.rebuild import rebuild
        from cbir.indexing.session import instances

        with self._workers() as workers:
            own, roots = self._own_features, _listed(paths)
            report = rebuild(self.path, own, roots, features, force, workers, self._n_jobs, self._progress)
        self._settle(instances(features))
        return report

    def remove(self, paths: Paths) -> int:
        """Forget indexed files or folders, with their labels; return how many files. None is deleted."""
        from cbir.indexing import session, upkeep

        with session.writing(self.path, self._own_features) as writer:
            return upkeep.remove(writer, _listed(paths), self._n_jobs, self._progress)

    def prune(self, *, force: bool = False, discard_labels: bool = False) -> int:
        """Forget the missing files, and return how many.

        Their labels pass to an identical file, or else are kept aside until the picture returns.

        Parameters
        ----------
        force : go on even if a whole folder is absent.
        discard_labels : forget all labels that are kept aside, for good.
        """
        from cbir.indexing import session, upkeep

        with session.writing(self.path, self._own_features) as writer:
            return upkeep.prune(writer, force, discard_labels, self._n_jobs, self._progress)

    def verify(self) -> list[str]:
        """Check every stored byte, and return a sentence for each fault."""
        from cbir.indexing.upkeep import verify

        return verify(self.path, self._progress)

    @_on_latest
    def info(self) -> Info:
        """Return the index's counts, folders, features and labels, and the files that were skipped."""
        return info_of(*self._reader.latest())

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
        )
        with self._cluster() as cluster:
            yield from self._search_by_examples(_listed(images), request, cluster)

    def _search_by_examples(
        self, images: Sequence[Image], request: Request, cluster: work.Workers | None
    ) -> Iterator[list[Hit] | CbirError]:
        answer = functools.partial(self._search_batch, request=request, cluster=cluster)
        return work.in_batches(answer, images, self._n_jobs, self._progress, "Searching")

    @_on_latest
    def _search_batch(
        self, images: Sequence[Image], request: Request, cluster: work.Workers | None
    ) -> list[list[Hit] | CbirError]:
        return Search(*self._reader.latest(), request, self._graphs, cluster).by_example(images)

    @_on_latest
    def _search_without_example(self, request: Request, cluster: work.Workers | None) -> list[Hit]:
        if not request.suggest:
            return Search(*self._reader.latest(), request, self._graphs, cluster).without_example()
        from cbir.tagging.lacking import rank_lacking

        return rank_lacking(*self._reader.latest(), request, self._resources())

    def tag(
        self,
        image: Image,
        *,
        caption: str | None = None,
        method: str = "learnt",
        threshold: str = "tuned",
        top: int | None = None,
        learner: str = "logistic",
        features: Names | None = None,
        candidates: Names = (),
    ) -> list[Tag]:
        """Suggest labels for an image, the most probable first. Nothing is stored.

        Parameters
        ----------
        image : the picture to tag. If it is indexed, it does not vote for itself.
        caption : its caption, for a model fitted to the indexed captions to read.
        method : "learnt", "vote", "two-pass", "ml-knn" or "logistic"; for one class an image,
            "softmax", "ovr", "ovo", "dag" or "hierarchical".
        threshold : the rule that turns probabilities into labels: "tuned", "fixed", "cardinality",
            "top" or "fallback".
        top : give this many labels instead, the most probable.
        learner : "logistic" or "svm", the base of the methods that do not vote.
        features : the names of the features to learn from; by default the dense ones.
        candidates : the only labels to consider, as a list or separated by commas. Those that no image
            has are judged by their names, which needs the text feature.
        """
        options = TagOptions(method, threshold, top, learner, features, candidates)
        return checked(self._tag([image], [caption] if caption else None, options)[0])

    def tag_many(
        self,
        images: Sequence[Image],
        *,
        captions: StrPath | Sequence[str] | None = None,
        method: str = "learnt",
        threshold: str = "tuned",
        top: int | None = None,
        learner: str = "logistic",
        features: Names | None = None,
        candidates: Names = (),
    ) -> list[list[Tag] | CbirError]:
        """Return each image's tags, or the error that kept it from being read.

        `captions` is a label file, or a text for each image. The other arguments are those of `tag`.
        """
        return self._tag(
            _listed(images), captions, TagOptions(method, threshold, top, learner, features, candidates)
        )

    @_on_latest
    def _tag(
        self, images: Sequence[Image], captions: StrPath | Sequence[str] | None, options: TagOptions
    ) -> list[list[Tag] | CbirError]:
        from cbir.tagging.job import Tagging

        job = Tagging(*self._reader.latest(), options, self._resources())
        return job.run(images, captions)

    @_on_latest
    def labels(self, image: Target) -> list[str]:
        """Return the labels of an indexed file, given by its path or as a hit's `item`."""
        snapshot, labels = self._reader.latest()
        return labels.of(file_id_of(snapshot, image))

    @_on_latest
    def set_labels(self, changes: edit.Changes) -> None:
        """Give files exactly the labels in `{image: labels}`, whatever a label file or a folder says."""
        with self._reader.editing() as (snapshot, labels):
            edit.set_labels(snapshot, labels, changes)

    @_on_latest
    def add_labels(self, changes: edit.Changes) -> None:
        """Add the labels in `{image: labels}` to indexed files."""
        with self._reader.editing() as (snapshot, labels):
            edit.add_labels(snapshot, labels, changes)

    @_on_latest
    def remove_labels(self, changes: edit.Changes) -> None:
        """Take the labels in `{image: labels}` off indexed files."""
        with self._reader.editing() as (snapshot, labels):
            edit.remove_labels(snapshot, labels, changes)

    def rename_label(self, old: str, new: str) -> int:
        """Rename a label on every picture, or merge it into another; return how many pictures had it."""
        with self._reader.editing() as (_, labels):
            return edit.rename_label(labels, old, new)

    def write_xmp(self, images: Sequence[Target] | None = None) -> "XmpReport":
        """Put labels into XMP sidecars, for other programs to read. No image is touched.

        A sidecar keeps all else that it holds. One that cannot be read is left as it is, and reported.

        Parameters
        ----------
        images : indexed files; by default all.
        """
        from cbir.labels.sidecars import write_sidecars

        with self._reader.editing() as (snapshot, labels):
            return write_sidecars(
                snapshot, labels, None if images is None else _listed(images), self._progress
            )

    @_on_latest
    def restore_labels(self, images: Target | Sequence[Target]) -> int:
        """Give files the labels kept aside for the pictures that they replaced; return how many got any."""
        with self._reader.editing() as (snapshot, labels):
            return edit.restore_labels(snapshot, labels, _listed(images))

    @_on_latest
    def export_labels(self, file: TextIO) -> int:
        """Write all labels and captions to an open file, as CSV that `update` reads; return how many rows.

        Each row has a fingerprint, by which it finds its picture after a move or a rename.
        """
        return edit.export_labels(*self._reader.latest(), file)

    @_on_latest
    def duplicates(
        self,
        against: Paths | None = None,
        *,
        prefer: Paths = (),
        variants: bool = True,
        bursts: bool = False,
        filters: Filters = NO_FILTERS,
        on_error: Callable[[CbirError], None] = _warn,
    ) -> list["Duplicates"]:
        """Return groups of identical files, copies, variants and crops.

        Deleting every file in a group's `spare` loses nothing that its `keep` does not show as well.

        Parameters
        ----------
        against : other images or folders. Only pairs of one of these and an indexed file are returned.
        prefer : folders whose files are kept, among equals.
        variants : also look for variants and crops, which takes most of the time. They are never spare.
        bursts : also group shots of one moment, the sharpest first. They are never spare.
        filters : which indexed pictures to look at.
        on_error : called for each image in `against` that cannot be read.
        """
        from cbir.duplicates.contents import Contents
        from cbir.duplicates.groups import find_groups
        from cbir.duplicates.pairs import find_pairs

        snapshot, labels = self._reader.latest()
        allow = filters.mask(snapshot, labels)
        if against is not None:
            return find_pairs(snapshot, allow, _listed(against), self._n_jobs, self._progress, on_error)
        contents = Contents(snapshot, labels, allow, _listed(prefer))
        return find_groups(contents, variants, bursts, self._n_jobs, self._progress)

    def move_spares(self, groups: Sequence["Duplicates"], folder: StrPath) -> "MoveReport":
        """Move spare files aside with their sidecars, and pass their labels to their keepers.

        Both files are read again first, and a spare stays if either has changed. Nothing is
        overwritten or deleted.

        Parameters
        ----------
        groups : some of those that `duplicates` returned.
        folder : where to put them; it may be on another drive.
        """
        from cbir.duplicates.moving import move_spares
        from cbir.indexing.session import writing

        with writing(self.path, self._own_features) as writer:
            return move_spares(writer, groups, folder, self._progress)

    def restore_spares(self, folder: StrPath) -> "MoveReport":
        """Put back all that `move_spares` moved to a folder, and take back the labels that it passed on.

        A file whose old path is taken stays where it is. The files return even if the index is gone.
        """
        from cbir.duplicates.moving import restore_spares
        from cbir.indexing.session import writing

        with (
            contextlib.nullcontext()
            if is_vacant(self.path)
            else writing(self.path, self._own_features) as writer
        ):
            return restore_spares(writer, folder, self._progress)

    @_on_latest
    def map(self, node: int = 0, *, offset: int = 0, limit: int = 60) -> MapNode:
        """Return a node of the tree that groups the collection by looks; 0 is the root.

        `offset` and `limit` choose a page of its pictures, the most typical first.
        """
        return map_node(*self._reader.latest(), self._cache, node, slice(offset, offset + limit))

    @_on_latest
    def lookup(self, image: Target) -> Hit:
        """Describe an indexed picture, given by its path or as a hit's `item`."""
        return browse.lookup(*self._reader.latest(), image)

    @_on_latest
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

    @_on_latest
    def thumbnail(self, image: Target, side: int = 320) -> bytes:
        """Return a JPEG of an indexed picture, at most `side` pixels long. It is cached."""
        return browse.thumbnail(self._reader.snapshot(), self._cache, image, side)

    @_on_latest
    def histogram(self, image: Image, feature: str = "sift") -> Array:
        """Return an image's bag of a feature's visual words: counts weighted by idf, summing to 1."""
        snapshot = self._reader.snapshot()
        column = snapshot.choose([feature])[0]
        return column.histogram(checked(describe(snapshot, [image], [column])[0]).codes[column.name])

    @_on_latest
    def evaluate_retrieval(
        self, measure: str = "accuracy", *, k: int = 20, n_queries: int = 1000, features: Names | None = None
    ) -> Rows:
        """Measure search on the index's own images, and return a table.

        Parameters
        ----------
        measure : "accuracy", where a hit is relevant if it shares a label with the query; "robustness"
            to spoilt images; or the gain from "feedback".
        k : the number of hits at which precision is measured.
        n_queries : draw at most this many queries.
        features : the names of the features to rank by; by default all.
        """
        from cbir.evaluation.retrieval import RetrievalTest

        snapshot, labels = self._reader.latest()
        columns = snapshot.choose(features)
        graph = self._graphs.for_ranking(snapshot, self._progress) if features is None else None
        test = RetrievalTest(snapshot, labels, columns, graph, k, n_queries, self._n_jobs, self._progress)
        return test.run(measure)

    @_on_latest
    def evaluate_tagging(
        self,
        settings: Sequence[TagOptions] = (TagOptions(),),
        *,
        test: StrPath | None = None,
        label_format: LabelFormat | None = None,
        folds: int = 5,
        captions: bool = False,
        per_label: bool = False,
    ) -> Rows:
        """Score the taggers that `tag` would use, and return a table.

        Parameters
        ----------
        settings : the ways of tagging to compare.
        test : a label file of test images, none of which is learnt from.
        label_format : what settles that file, if it could be read in several ways.
        folds : without `test`, cross-validate in so many folds.
        captions : let a text model read the captions.
        per_label : score each label under the first setting instead.
        """
        from cbir.evaluation.tagging import TaggingTest

        rows = None if test is None else read_label_file(test, label_format).rows
        trial = TaggingTest(
            *self._reader.latest(), settings, captions, self._graphs, self._n_jobs, self._progress
        )
        return trial.run(rows, folds, per_label)

    @_on_latest
    def bench(self, *, k: int = 10, n_queries: int = 1000, features: Names | None = None) -> Rows:
        """Time each feature's index against a flat scan, and return a table.

        Parameters
        ----------
        k : neighbours for each query.
        n_queries : hold out at most this many pictures as queries.
        features : the names of the features to time; by default all.
        """
        from cbir.evaluation.speed import bench_index

        snapshot = self._reader.snapshot()
        return bench_index(snapshot, snapshot.choose(features), k, n_queries, self._n_jobs, self._progress)
