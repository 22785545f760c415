"""An index's labelled pictures, as examples for the tagging methods."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse

from cbir.errors import UsageError
from cbir.store.columns import Column, dense
from cbir.store.labels import Labels
from cbir.store.snapshot import Snapshot
from cbir.tagging.method import LabelMatrix
from cbir.tagging.options import TagOptions
from etree.jit import Array


def tagging_columns(snapshot: Snapshot, options: TagOptions) -> list[Column]:
    """Dense features say what kind of picture it is; only the ensemble gains from word counts too."""
    columns = snapshot.choose(options.features)
    if options.features is None and options.method != "logistic":
        return dense(columns) or columns
    return columns


@dataclass(frozen=True)
class Labelled:
    """The labelled pictures, each content once, so that none can vote for its own copy."""

    rows: Array
    label_matrix: LabelMatrix
    names: list[str]
    example_of_row: Array  # -1 for a row that is no example.

    @classmethod
    def of(cls, snapshot: Snapshot, labels: Labels, without: Array | None = None) -> Self:
        """Collect them from the present rows, less the test rows `without`."""
        owners, pairs = snapshot.catalogue.owners, labels.pairs
        rows = np.flatnonzero(snapshot.rows_of(labels.labelled()))
        if not len(rows):
            raise UsageError("no indexed image has labels; add some with `cbir index --labels FILE`")
        if without is not None and not len(rows := np.setdiff1d(rows, without)):
            raise UsageError("every labelled image is in the test set, which leaves none to learn from")
        _, first, examples = np.unique(snapshot.identities(rows), return_index=True, return_inverse=True)
        by_file = scipy.sparse.csr_array((np.ones(len(pairs[0]), np.float32), pairs))
        grouping = scipy.sparse.csr_array(
            (np.ones(len(rows), np.float32), (examples.ravel(), np.arange(len(rows))))
        )
        label_matrix = (grouping @ by_file[owners[rows]]).sign()
        used = sorted(np.unique(label_matrix.indices).tolist(), key=labels.names.__getitem__)
        example_of_row = np.full(len(owners), -1)
        example_of_row[rows] = examples.ravel()
        return cls(
            rows[first], label_matrix[:, used], [labels.names[number] for number in used], example_of_row
        )

    def captions(self, snapshot: Snapshot, labels: Labels) -> list[str]:
        """Return each example's caption, or an empty text."""
        return [labels.captions.get(file_id, "") for file_id in snapshot.catalogue.owners[self.rows].tolist()]


class TrainingSet(NamedTuple):
    """The rows to learn from, with their labels, and their captions if those are to be read."""

    rows: Array
    label_matrix: LabelMatrix
    names: list[str]
    captions: Sequence[str] | None
