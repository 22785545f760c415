"""The methods that tidy a collection, and hand it on as a data set."""

import contextlib
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cbir.collection.base import Base, Paths, listed, on_latest
from cbir.errors import CbirError, UsageError, checking_arguments
from cbir.features.registry import THUMBNAIL
from cbir.retrieval.filters import NO_FILTERS, Filters, Names
from cbir.retrieval.results import Hit, Hits, hits_of
from cbir.store.manifest import is_vacant
from etree.arguments import whole_number
from etree.durable import StrPath
from etree.jit import Array

if TYPE_CHECKING:
    from cbir.curation.results import Audit
    from cbir.curation.split import Split
    from cbir.duplicates.moving import MoveReport
    from cbir.duplicates.results import Duplicates


def _warn(error: CbirError) -> None:
    warnings.warn(str(error), stacklevel=2)


class Curating(Base):
    """A part of `Collection`."""

    @on_latest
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
            return find_pairs(snapshot, allow, listed(against), self._n_jobs, self._progress, on_error)
        contents = Contents(snapshot, labels, allow, listed(prefer))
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

    @on_latest
    def audit(self, *, filters: Filters = NO_FILTERS) -> "Audit":
        """Find wrong and missing labels, outliers, and blurry, dark, bright and blank pictures.

        Pictures are judged against the others that pass the `filters`. Nothing is changed.
        """
        from cbir.curation.audit import audit

        snapshot, labels = self._reader.latest()
        allow = filters.mask(snapshot, labels)
        return audit(snapshot, labels, allow, self._graphs, self._cache, self._n_jobs, self._progress)

    @on_latest
    def sample(self, n: int, *, filters: Filters = NO_FILTERS) -> list[Hit]:
        """Return the n unlabelled pictures that are the most useful to label next, the most useful first."""
        from cbir.curation.sample import sample

        with checking_arguments():
            whole_number("n", n, 1)
        snapshot, labels = self._reader.latest()
        if not (allow := filters.mask(snapshot, labels)).any():
            return Hits()
        graph = self._graphs.of(snapshot, self._progress)
        rows = sample(graph, allow, snapshot.rows_of(labels.labelled()), n, self._n_jobs)
        return hits_of(snapshot, labels, rows, np.zeros(len(rows)))

    @on_latest
    def split(self, test: float = 0.2, *, seed: int = 0, filters: Filters = NO_FILTERS) -> "Split":
        """Return the paths for training and those for testing.

        Each label gets about its share on each side. Copies, variants, crops and bursts stay together.

        Parameters
        ----------
        test : the share of the files to test on, between 0 and 1.
        seed : another gives another split.
        filters : which pictures to divide.
        """
        from cbir.curation.split import split

        with checking_arguments():
            whole_number("the seed", seed, 0)
        if not 0 < test < 1:
            raise UsageError(f"the test share must lie between 0 and 1, as in 0.2, not {test}")
        snapshot, labels = self._reader.latest()
        allow = filters.mask(snapshot, labels)
        return split(snapshot, labels, allow, test, seed, self._n_jobs, self._progress)

    @on_latest
    def vectors(
        self, feature: str | None = None, *, filters: Filters = NO_FILTERS
    ) -> tuple[list[str], Array]:
        """Return the pictures' paths in order, and a float32 row of length 1 for each.

        A video has a row for each shot. With no `feature`, a row joins all dense ones in up to 128 numbers.
        """
        from cbir.curation.export import in_order, vectors_of

        snapshot, labels = self._reader.latest()
        rows = in_order(snapshot, filters.mask(snapshot, labels))
        if feature is None and len(rows):
            matrix = self._graphs.of(snapshot, self._progress).points(rows)
        else:
            matrix = vectors_of(snapshot.choose([feature or THUMBNAIL])[0], rows)
        return [file.name for file in snapshot.files(rows)], matrix

    @on_latest
    def export(
        self, file: StrPath, *, k: int = 10, features: Names | None = None, filters: Filters = NO_FILTERS
    ) -> int:
        """Write paths, labels, vectors and neighbours; return how many pictures.

        Parameters
        ----------
        file : ends in .npz for `numpy.load`, .csv for `pandas.read_csv`, or .jsonl. Only an earlier
            export is overwritten.
        k : how many neighbours to list for each picture, among those that are written.
        features : the names of the features whose vectors to write; by default the dense ones.
        filters : which pictures to write.
        """
        from cbir.curation.export import check_target, export, in_order

        with checking_arguments():
            whole_number("k", k, 1)
        check_target(path := Path(file).expanduser())
        snapshot, labels = self._reader.latest()
        if not len(rows := in_order(snapshot, filters.mask(snapshot, labels))):
            raise UsageError("there is no picture to export")
        graph = self._graphs.of(snapshot, self._progress)
        columns = graph.columns if features is None else snapshot.choose(features)
        export(graph, labels, rows, columns, k, path, self._n_jobs)
        return len(rows)
