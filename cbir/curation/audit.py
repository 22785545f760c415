"""Auditing a collection. Nothing is changed."""

from collections import Counter, defaultdict

import numpy as np

from cbir.curation.labels import LabelCheck
from cbir.curation.lookalikes import count_duplicates
from cbir.curation.outliers import flag_outliers
from cbir.curation.quality import flag_quality
from cbir.curation.results import PROBLEMS, Audit, Finding, Flag
from cbir.retrieval.graph import Graphs
from cbir.store.cache import Cache
from cbir.store.columns import with_keypoints
from cbir.store.info import info_of
from cbir.store.labels import Labels
from cbir.store.snapshot import Snapshot
from cbir.tagging.examples import Labelled
from cbir.work import Progress
from etree.jit import Array

_FEWEST_LABELLED = 10
_MOSTLY = 0.5  # Where a smaller share has labels, the rest are not missing theirs.


def _flag_labels(
    snapshot: Snapshot,
    labels: Labels,
    allow: Array,
    strays: list[int],
    graphs: Graphs,
    n_jobs: int,
    progress: Progress,
) -> list[Flag]:
    """Labels are learnt from the whole index. Unlabelled `strays` get no suggestion."""
    has_labels = snapshot.rows_of(labels.labelled())
    if np.count_nonzero(has_labels) < _FEWEST_LABELLED:
        return []
    labelled = Labelled.of(snapshot, labels)
    check = LabelCheck(labelled, graphs.of(snapshot, progress), n_jobs, progress)
    of_example, owners = defaultdict(list), snapshot.catalogue.owners
    for flag in check.of_examples():
        of_example[labelled.example_of_row[flag.row]].append(flag)
    flags = [
        flag._replace(row=int(row))
        for row in np.flatnonzero(allow & np.isin(labelled.example_of_row, list(of_example)))
        for flag in of_example[labelled.example_of_row[row]]
        if flag.label is None or flag.label in labels.of(owners[row])  # Copies may disagree.
    ]
    unlabelled = np.setdiff1d(np.flatnonzero(allow & ~has_labels), strays)
    if len(unlabelled) and has_labels[allow].mean() >= _MOSTLY:
        flags += check.of_unlabelled(unlabelled)
    return flags


def _finding(snapshot: Snapshot, flag: Flag) -> Finding:
    file, time = snapshot.file(flag.row), snapshot.catalogue.time(flag.row)
    score, voters = round(float(flag.score), 4), list(map(snapshot.path, flag.voters))
    return Finding(file.name, flag.problem, score, file.id, time, flag.label, flag.suggested, voters)


def audit(
    snapshot: Snapshot,
    labels: Labels,
    allow: Array,
    graphs: Graphs,
    cache: Cache,
    n_jobs: int,
    progress: Progress,
) -> Audit:
    """Judge the allowed rows against one another."""
    rows, flags = np.flatnonzero(allow), []
    if len(rows):
        flags = flag_quality(snapshot, rows, cache, n_jobs, progress)
        blank = [flag.row for flag in flags if flag.problem == "blank"]
        outliers = flag_outliers(snapshot, np.setdiff1d(rows, blank), n_jobs, progress)
        strays = blank + [flag.row for flag in outliers]
        flags += outliers + _flag_labels(snapshot, labels, allow, strays, graphs, n_jobs, progress)
    flags.sort(key=lambda flag: (PROBLEMS.index(flag.problem), -flag.score))
    counts = Counter(flag.problem for flag in flags)
    summary = {"pictures": len(rows)} | {problem: counts[problem] for problem in PROBLEMS}
    summary["duplicates"] = count_duplicates(snapshot, rows, n_jobs)
    summary["unreadable"] = len(info_of(snapshot, labels).skipped)
    if column := with_keypoints(snapshot.ready.values()):
        summary["without-keypoints"] = column.count_empty(rows)
    return Audit([_finding(snapshot, flag) for flag in flags], summary)
