"""The caption model: tf-idf of words and word pairs, and a logistic regression a label."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cbir.tagging.linear import fit_binary, margins, per_label, sigmoid
from cbir.tagging.method import LabelMatrix
from etree.arrayfile import Arrays
from etree.jit import Array

_MOST_TERMS = 20_000


def _counts(captions: Sequence[str]) -> Any:
    from sklearn.feature_extraction.text import HashingVectorizer

    # Hashed, so that the model is arrays and no vocabulary of strings.
    hashing = HashingVectorizer(ngram_range=(1, 2), strip_accents="unicode", alternate_sign=False, norm=None)
    return hashing.transform(captions).log1p()


def _tfidf(counts: Any, model: Arrays) -> Any:
    from sklearn.preprocessing import normalize

    return 3 * normalize(counts[:, model["terms"]].multiply(model["idf"]).tocsr())


def fit_captions(captions: Sequence[str], label_matrix: LabelMatrix, n_jobs: int) -> Arrays:
    """Learn labels from the captions that came with them."""
    counts = _counts(captions)
    n_captions = counts.getnnz(axis=0)
    terms = np.sort(
        np.argsort(-n_captions, kind="stable")[: np.clip(np.count_nonzero(n_captions), 1, _MOST_TERMS)]
    )
    model = {"terms": terms, "idf": np.log((1 + len(captions)) / (1 + n_captions[terms])) + 1}
    return model | {"weights": fit_binary(_tfidf(counts, model), per_label(label_matrix), "logistic", n_jobs)}


def caption_signals(model: Arrays, captions: Sequence[str]) -> Array:
    """Return (n_captions, n_labels, 1) probabilities."""
    return sigmoid(margins(_tfidf(_counts(captions), model), model["weights"]))[..., None]
