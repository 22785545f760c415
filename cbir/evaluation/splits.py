"""Dividing labelled pictures into those to learn from and those to test on."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cbir.errors import UsageError, checked
from cbir.images.walk import Exclusions, find_files
from cbir.labels.attach import match_rows
from cbir.labels.files import LabelRow
from cbir.retrieval.joining import Codes, stored_codes
from cbir.retrieval.query import describe_many, query_codes
from cbir.store.columns import Column
from cbir.store.labels import Labels
from cbir.store.snapshot import Snapshot
from cbir.tagging.examples import Labelled
from cbir.work import Progress
from etree.jit import Array


class Split(NamedTuple):
    """Training examples by their number, and the test pictures."""

    training: Array
    codes: Codes
    truth: Array  # (n_test, n_names)
    captions: list[str]


class Trial(NamedTuple):
    """One or more splits over the same examples."""

    labelled: Labelled
    names: list[str]  # The examples' labels, and then those that only test pictures have.
    splits: Iterable[Split]
    n_splits: int


def _test_paths(snapshot: Snapshot, rows: Sequence[LabelRow]) -> list[str]:
    """Return the files that test rows may mean: by their own paths, indexed, or beside the file."""
    named = {os.path.join(row.folder, row.name) for row in rows}
    paths = {os.path.realpath(path) for path in named if os.path.isfile(path)}
    if not all(map(os.path.isfile, named)):
        paths.update(map(os.fsdecode, find_files([os.fsencode(rows[0].folder)], Exclusions([])).files))
        paths.update(file.name for file in snapshot.files(np.flatnonzero(snapshot.present)))
    return sorted(paths)


def against_file(
    snapshot: Snapshot,
    labels: Labels,
    columns: list[Column],
    rows: Sequence[LabelRow],
    n_jobs: int,
    progress: Progress,
) -> Trial:
    """Test on a label file's pictures. Any of them that are indexed are not learnt from."""
    paths = _test_paths(snapshot, rows)
    listed, captions, unmatched = match_rows(rows, paths)
    if unmatched:
        raise UsageError(f"{len(unmatched)} test rows match no image, such as {unmatched[0]!r}")
    if not any(listed.values()):
        raise UsageError("the test file has no labels")
    tested = [paths[number] for number in listed]
    queries = list(map(checked, describe_many(snapshot, tested, columns, n_jobs, progress)))
    leaked = np.concatenate([rows for query in queries for rows in (query.own_rows, query.copies)])
    labelled = Labelled.of(snapshot, labels, without=leaked)
    names = list(dict.fromkeys(itertools.chain(labelled.names, *listed.values())))
    numbers = {name: number for number, name in enumerate(names)}
    truth = np.zeros((len(tested), len(names)), bool)
    for at, due in enumerate(listed.values()):
        truth[at, [numbers[name] for name in due]] = True
    texts = [captions.get(number, "") for number in listed]
    split = Split(np.arange(len(labelled.rows)), query_codes(queries, columns), truth, texts)
    return Trial(labelled, names, [split], 1)


def in_folds(snapshot: Snapshot, labels: Labels, columns: list[Column], n_folds: int) -> Trial:
    """Test on each share of the labelled pictures in turn."""
    labelled = Labelled.of(snapshot, labels)
    everyone, captions = np.arange(len(labelled.rows)), labelled.captions(snapshot, labels)
    if not 2 <= n_folds <= len(everyone):
        raise UsageError(
            f"the folds must number from 2 to the {len(everyone)} labelled images, not {n_folds}"
        )

    def splits() -> Iterator[Split]:
        for fold in np.array_split(np.random.default_rng(0).permutation(everyone), n_folds):
            codes = stored_codes(columns, labelled.rows[fold])
            truth = labelled.label_matrix[fold].toarray() > 0
            yield Split(np.setdiff1d(everyone, fold), codes, truth, [captions[at] for at in fold])

    return Trial(labelled, labelled.names, splits(), n_folds)
