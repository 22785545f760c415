"""The methods that build an index and look after it."""

import contextlib
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cbir.collection.base import Base, Paths, listed, on_latest
from cbir.features.base import Feature
from cbir.features.registry import Features
from cbir.labels.columns import LabelFormat
from cbir.labels.files import read_label_file
from cbir.store.datafiles import VanishedError
from cbir.store.info import Info, info_of

if TYPE_CHECKING:
    from cbir.indexing.report import UpdateReport


class Indexing(Base):
    """A part of `Collection`."""

    def _settle(self, features: dict[str, Feature]) -> None:
        """After a write, keep the instances that the index has accepted, and spare the next search a wait."""
        if features:
            self._own_features.update(features)
            self._reader.refresh()
        with contextlib.suppress(VanishedError):  # Another writer has begun.
            snapshot = self._reader.snapshot()
            kinds = [
                kind for column in snapshot.ready.values() for kind in column.finders.prepare(self._progress)
            ]
            self._cache.discard("finder.", but=kinds)
            self._graphs.for_ranking(snapshot, self._progress)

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

        roots, given = listed(paths), session.instances(features)
        files = {os.fspath(file): read_label_file(file, label_format) for file in listed(labels or ())}
        with contextlib.ExitStack() as stack:
            workers = None if dry_run else stack.enter_context(self._workers())
            opening = session.updating(self.path, self._own_features | given, roots, features, dry_run)
            writer = stack.enter_context(opening)
            session.configure(writer, labels_from_folders, listed(exclude), clear_excludes, dry_run)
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
            own, roots = self._own_features, listed(paths)
            report = rebuild(self.path, own, roots, features, force, workers, self._n_jobs, self._progress)
        self._settle(instances(features))
        return report

    def remove(self, paths: Paths) -> int:
        """Forget indexed files or folders, with their labels; return how many files. None is deleted."""
        from cbir.indexing import session, upkeep

        with session.writing(self.path, self._own_features) as writer:
            count = upkeep.remove(writer, listed(paths), self._n_jobs, self._progress)
        self._settle({})
        return count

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
            count = upkeep.prune(writer, force, discard_labels, self._n_jobs, self._progress)
        self._settle({})
        return count

    def verify(self) -> list[str]:
        """Check every stored byte, and return a sentence for each fault."""
        from cbir.indexing.upkeep import verify

        return verify(self.path, self._progress)

    @on_latest
    def info(self) -> Info:
        """Return the index's counts, folders, features and labels, and the files that were skipped."""
        return info_of(*self._reader.latest())
