"""The baseline for postings: the same scores from a pass over every picture's keypoints."""

from collections.abc import Callable, Sequence

import numpy as np

from cbir.features.keypoints import KEYPOINT
from cbir.store.postings import agreement, hamming, query_weights
from etree.jit import Array, kernel


@kernel
def _scan(
    stored: Array, owners: Array, repeats: Array, query: Array, weights: Array, starts: Array, scores: Array
) -> None:
    for at, keypoint in enumerate(stored):
        for asked in range(starts[keypoint.word], starts[keypoint.word + 1]):
            distance = hamming(query[asked].signature, keypoint.signature[0], keypoint.signature[1])
            scores[owners[at]] += weights[asked] * agreement(distance, repeats[at])


def flat_scan(codes: Sequence[Array], idf: Array) -> Callable[[Array], Array]:
    """Return a function from a query's keypoints, in order of word, to every picture's score."""
    stored = np.concatenate(codes, dtype=KEYPOINT)
    owners = np.repeat(np.arange(len(codes), dtype=np.int32), list(map(len, codes)))
    repeats = (
        np.concatenate([np.bincount(code["word"])[code["word"]] for code in codes])
        .clip(max=255)
        .astype(np.uint8)
    )
    norms = np.array([query_weights(code, idf)[1] for code in codes])

    def score(query: Array) -> Array:
        weights, own_norm = query_weights(query, idf)
        starts = np.concatenate([[0], np.cumsum(np.bincount(query["word"], minlength=len(idf)))])
        scores = np.zeros(len(codes), np.float32)
        _scan(stored, owners, repeats, query, weights, starts, scores)
        return np.asarray(scores / np.maximum(np.sqrt(own_norm * norms), 1e-30))

    return score
