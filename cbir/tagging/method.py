"""The contract of a tagging method. Methods see plain arrays, and store plain arrays."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy.sparse

from etree.arrayfile import Arrays
from etree.jit import Array

# (n_examples, n_labels) float32: 1 where an example has the label
LabelMatrix: TypeAlias = scipy.sparse.csr_array


class Examples(NamedTuple):
    """Labelled vectors. Their columns are those of one or more features, side by side."""

    vectors: Array  # (n_examples, n_dimensions) float32
    label_matrix: LabelMatrix
    edges: Array  # Where each feature's columns start, and then their total.
    weights: Array  # Each feature's share in an ensemble.
    most_landmarks: int = 5000  # A kernel method's time grows with the square of this.

    def take(self, rows: Array) -> "Examples":
        """Keep some examples."""
        return self._replace(vectors=self.vectors[rows], label_matrix=self.label_matrix[rows])


class Opinion(NamedTuple):
    """A method's view of some vectors, before calibration."""

    signals: Array  # (n_vectors, n_labels, n_signals), from 0 to 1, rising with the evidence
    voters: Array  # (n_vectors, n_voters): examples, the weightiest first; -1 for none


class Method(NamedTuple):
    """`fit(examples, learner, n_jobs)` gives a model for `predict(model, label_matrix, vectors, own)`.

    `own` names the example that each vector is, or -1. A method that `votes` leaves it out.
    """

    fit: Callable[[Examples, str, int], Arrays]
    predict: Callable[[Arrays, LabelMatrix, Array, Array], Opinion]
    votes: bool = False


def without_voters(signals: Array) -> Opinion:
    """Wrap one signal a label."""
    return Opinion(signals[..., None], np.empty((len(signals), 0), np.int64))
