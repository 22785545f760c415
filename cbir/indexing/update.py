"""An update, in a straight line: scan, plan, extract, settle identities, attach labels, commit."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from cbir.errors import UsageError
from cbir.images.files import Hash, hash_of
from cbir.images.fingerprint import Fingerprint
from cbir.images.walk import absolute, is_other_file
from cbir.indexing.pipeline import Pipeline, lacking_a_feature, unfinished
from cbir.indexing.plan import Plan, make_plan
from cbir.indexing.report import Tally, UpdateReport
from cbir.indexing.scan import NO_PATHS, Scan, add_roots, known_roots, scan
from cbir.indexing.sidecars import SidecarReader
from cbir.indexing.succession import find_successions, pass_on_labels
from cbir.labels.attach import attach_folder_names, attach_rows
from cbir.labels.files import LabelFile
from cbir.store.files import File, State
from cbir.store.info import kept_aside
from cbir.store.labels import Labels, differing_by_case
from cbir.store.matching import copies_of
from cbir.store.snapshot import Snapshot
from cbir.store.writer import Writer
from cbir.work import Progress, Workers, in_batches, threads
from etree.durable import StrPath

_NO_PICTURE = "not a picture; a label file goes after --labels"
_UNSTEADY = "it changed while it was being read"
_COMMONEST = 10
_PASSES = 2  # A file that changes while it is read is scanned and read once more.


class Update:
    """Brings an index up to date with some paths, or with every known root."""

    def __init__(
        self,
        writer: Writer,
        paths: Sequence[StrPath],
        label_files: Mapping[str, LabelFile],
        n_jobs: int,
        progress: Progress,
    ) -> None:
        self._writer, self._label_files, self._n_jobs, self._progress = writer, label_files, n_jobs, progress
        self._label_rows = [row for file in label_files.values() for row in file.rows]
        self._old_names = writer.labels().names_in_use() if label_files else []
        self._sidecars = SidecarReader(writer)
        self._tally = Tally()
        self._arrivals: list[int] = []  # Files that have taken their paths since the last finished update.
        self._problems = {
            os.fsdecode(path): _NO_PICTURE for path in map(absolute, paths) if is_other_file(path)
        }
        if not paths and not writer.manifest.roots:
            raise UsageError(NO_PATHS)
        self._roots = add_roots(writer, paths, self._problems)
        # A new feature serves only once every folder has it.
        if not paths or writer.is_draft or len(lacking_a_feature(writer)):
            self._roots = list(dict.fromkeys(self._roots + known_roots(writer)))

    def dry_run(self) -> UpdateReport:
        """Report what would be read, and write nothing."""
        scanned, plan = self._plan()
        self._apply(plan)
        report = self._report(scanned)
        catalogue = self._writer.catalogue
        if any(row.fingerprint for row in self._label_rows):
            new = catalogue.files(catalogue.ids(is_new=True))
            contents = zip(new, self._hash_files([file.path for file in new]), strict=True)
            catalogue.put(
                [file._replace(fingerprint=Fingerprint(content)) for file, content in contents if content]
            )
        report.labelled, report.unmatched = attach_rows(catalogue, Labels(), self._label_rows)
        return report

    def run(self, workers: Workers, before: Snapshot | None = None) -> UpdateReport:
        """Do the update. A draft is given the index's last state, which holds the missing files' codes."""
        writer = self._writer
        pipeline = Pipeline(writer, workers, self._n_jobs, self._progress)
        is_altered = writer.has_new_settings()
        with pipeline.stoppable():
            for _ in range(_PASSES):
                scanned, plan = self._plan()
                is_altered |= plan.alters(writer.catalogue) or writer.has_new_settings()
                if plan.moved and not writer.is_draft:
                    writer.save_labels()  # Any that know only a path must learn the picture first.
                self._apply(plan)
                if len(unread := unfinished(writer, self._tally.seen)):
                    pipeline.check_extractors()
                    self._prepare_to_read()
                    if not self._tally.just_left:  # Their codes must first tell whether they were edited.
                        pipeline.prepare_for_growth()
                    pipeline.extract(unread)
                    is_altered = True
                if not pipeline.changed:
                    break
            self._problems |= {file.name: _UNSTEADY for file in writer.catalogue.files(pipeline.changed)}
            is_altered |= self._survey()
            if is_altered or len(writer.catalogue.ids(State.INDEXED, is_new=True)):
                self._settle(before, pipeline.keywords)
                is_altered = True
            is_altered |= self._sidecars.read_changed(scanned, self._tally.seen, self._problems)
            if is_altered:
                writer.commit()
            report = self._report(scanned)
            if not writer.is_draft and (
                is_altered or self._label_rows or writer.manifest.labels_from_folders
            ):
                self.attach_labels(report)
            pipeline.finish()
        return report

    def _hash_files(self, paths: list[bytes]) -> Iterator[Hash | None]:
        with threads(self._n_jobs) as workers:
            for done, content in enumerate(workers.map(hash_of, paths), 1):
                self._progress("Comparing", done, len(paths))
                yield content

    def _plan(self) -> tuple[Scan, Plan]:
        self._progress("Scanning", 0, 1)
        scanned = scan(self._writer, self._roots)
        self._progress("Scanning", 1, 1)
        return scanned, make_plan(self._writer.catalogue, scanned, self._hash_files)

    def _apply(self, plan: Plan) -> None:
        self._arrivals += [file.id for file in plan.moved]
        self._sidecars.note_departures(plan)
        self._tally.note_plan(plan, plan.apply(self._writer), self._writer.catalogue)

    def _prepare_to_read(self) -> None:
        """Store the scan and the labels given by path, so that an interrupted run loses neither."""
        writer = self._writer
        writer.commit()
        if rows := [row for row in self._label_rows if not row.fingerprint]:
            with writer.editing_labels() as labels:
                attach_rows(writer.catalogue, labels, rows)

    def _survey(self) -> bool:
        """Read the dates that format 1 did not record, and the pixels of labelled files; say if any."""
        writer, catalogue = self._writer, self._writer.catalogue
        ids = catalogue.ids(State.INDEXED, missing=False, surveyed=False)
        if not len(ids):
            return False
        labelled = set(writer.labels().files().tolist())

        def survey(files: Sequence[File]) -> list[File]:
            return [file.survey(with_pixels=file.id in labelled) for file in files]

        files = catalogue.files(ids[np.isin(ids, self._tally.seen)])
        for file in in_batches(survey, files, self._n_jobs, self._progress, "Reading dates"):
            catalogue.put([file])
            writer.checkpoint()
        return len(catalogue.ids(State.INDEXED, missing=False, surveyed=False)) < len(ids)

    def _settle(self, before: Snapshot | None, keywords: dict[int, list[str]]) -> None:
        """Join new files to the missing ones that they continue, and forget what is of no more use."""
        writer, catalogue = self._writer, self._writer.catalogue
        if len(catalogue.ids(missing=True)):
            now, labels = writer.snapshot(), writer.labels()
            successions = find_successions(
                now if before is None else before, now, labels, self._tally.just_left
            )
            self._tally.note_successions(successions)
            catalogue.succeed({old.id: new.id for old, new in successions})
            had_keywords = labels.with_keywords()
            for old, new in successions:
                writer.keywords.pop(new.id, None)
                if new.id in keywords or old.id in had_keywords:
                    writer.keywords[old.id] = keywords.get(new.id, [])
            missing = catalogue.ids(missing=True)
            never_read = np.setdiff1d(missing, catalogue.ids(State.INDEXED))
            useless = np.union1d(never_read, catalogue.displaced(missing)).astype(np.int64)
            catalogue.drop(np.setdiff1d(useless, labels.files()))
        self._arrivals += catalogue.ids(State.INDEXED, is_new=True).tolist()
        catalogue.settle()
        writer.forget_absent_roots()

    def attach_labels(self, report: UpdateReport) -> None:
        """Store the labels that come from files and folders, and say in the report what became of them."""
        writer, catalogue = self._writer, self._writer.catalogue
        with writer.editing_labels() as labels:
            arrivals = np.unique(np.array(self._arrivals, np.int64))
            arrivals = arrivals[np.isin(arrivals, catalogue.ids(missing=False))]
            pass_on_labels(catalogue, labels, self._tally.just_left, arrivals)
            report.labelled, report.unmatched = attach_rows(catalogue, labels, self._label_rows)
            if writer.manifest.labels_from_folders:
                attach_folder_names(catalogue, labels, writer.manifest.roots)
            if aside := kept_aside(catalogue, labels):
                taken = set(catalogue.paths(arrivals))
                passed_on = copies_of(catalogue, [id_ for id_ in aside if id_ >= 0], unfit=())
                paths = {claim.path for id_, claim in aside.items() if id_ not in passed_on}
                report.aside = sorted(map(os.fsdecode, paths & taken))

    def _report(self, scanned: Scan) -> UpdateReport:
        problems = {os.fsdecode(path): reason for path, reason in scanned.found.problems.items()}
        report = self._tally.report(self._writer.catalogue, self._problems | problems)
        roots = set(map(os.path.normpath, self._writer.manifest.roots))
        report.placeholders = len(scanned.found.placeholders)
        report.label_files = {path: file.reading for path, file in self._label_files.items()}
        counts = Counter(label for row in self._label_rows for label in row.labels or ())
        report.commonest = dict(counts.most_common(_COMMONEST))
        report.lookalike_labels = differing_by_case(counts, self._old_names)
        report.absent = [folder for folder in scanned.absent_folders() if folder in roots]
        return report
