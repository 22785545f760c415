"""Scoring, matching and finding keypoints."""

from collections import Counter

import numpy as np
import pytest
from numpy.random import default_rng as rng

from cbir.features.keypoints import make_keypoints, places_of, word_histogram
from cbir.retrieval.geometry import verify
from cbir.store import postings
from cbir.store.keypoints import MATCH, Asked, KeypointBlock
from cbir.store.postings import Postings


def keypoints(seed, count):
    signatures = np.packbits(rng(seed).random((count, 128)) < 0.25, axis=1).view("i8")
    return make_keypoints(
        signatures, rng(seed).integers(12, size=count), rng(seed).integers(999, size=(count, 4))
    )


CODES = [keypoints(seed, count) for seed, count in enumerate([20, 0, 1, 33, 9])]
IDF = rng(0).uniform(1, 3, 12).astype("f4")
BLOCK, QUERY = KeypointBlock.build(CODES, {"idf": IDF}), keypoints(9, 25)
ASKED = Asked.of([keypoints(8, 30), QUERY], [30, 25], IDF)


def distance(first, second):
    return int(np.unpackbits((first["signature"] ^ second["signature"]).view(np.uint8)).sum())


def scores(tfidf):
    return BLOCK.scores(ASKED, np.repeat([0, 1], 5), np.tile(np.arange(5), 2), tfidf)[5:]


def test_a_block_gives_back_its_keypoints():
    assert all(
        np.array_equal(found, CODES[row])
        for found, row in zip(BLOCK.codes(np.array([3, 1, 0])), [3, 1, 0], strict=True)
    )


def test_signature_scores_equal_a_sum_over_pairs():
    def norm(code):
        return np.sqrt((IDF[np.unique(code["word"])] ** 2).sum()) or 1

    def worth(first, second, code):
        repeats = (QUERY["word"] == first["word"]).sum() * (code["word"] == first["word"]).sum()
        return IDF[first["word"]] ** 2 * max(1 - distance(first, second) / 64, 0) ** 2 / np.sqrt(repeats)

    expected = [
        sum(worth(a, b, code) for a in QUERY for b in code if a["word"] == b["word"])
        / norm(QUERY)
        / norm(code)
        for code in CODES
    ]
    np.testing.assert_allclose(scores(tfidf=False), expected, rtol=1e-4)


def test_tfidf_scores_are_one_less_half_the_l1_distance():
    histogram = word_histogram(QUERY, IDF)
    weighted = np.array([Counter(QUERY["word"])[word] for word in range(12)]) * IDF
    np.testing.assert_allclose(histogram, weighted / weighted.sum(), rtol=1e-5)
    expected = [
        1 - np.abs(histogram - word_histogram(code, IDF)).sum() / 2 if len(code) else 0 for code in CODES
    ]
    np.testing.assert_allclose(scores(tfidf=True), expected, rtol=1e-4)


def test_matches_are_the_close_pairs():
    found = sorted(
        (match["pair"], match["distance"], *match["query"], *match["found"])
        for match in BLOCK.matches(ASKED, np.array([1, 1]), np.array([3, 0]))
    )
    pairs = (
        (slot, a, b)
        for slot, row in enumerate([3, 0])
        for a in QUERY
        for b in CODES[row]
        if a["word"] == b["word"]
    )
    assert (
        found
        == sorted(
            (slot, distance(a, b), *places_of(a[None])[0], *places_of(b[None])[0])
            for slot, a, b in pairs
            if distance(a, b) <= 44
        )
        != []
    )


def test_verification_finds_a_planted_map_among_outliers_and_none_in_noise():
    matches = np.zeros(300, MATCH)
    matches["pair"], matches["distance"] = np.arange(300) // 150, rng(0).integers(40, size=300)
    for seed, side in enumerate(("query", "found")):
        matches[side] = rng(seed + 1).integers([0, 0, 90, 0], [65535, 65535, 130, 256], (300, 4))
    affine = np.array([[0.42, -0.25, 0.3], [0.25, 0.45, 0.1]])  # Half the size, a twelfth of a turn.
    planted = matches["query"][:40].astype(int)
    matches["found"][:40] = np.column_stack(
        [
            planted[:, :2] @ affine[:, :2].T + affine[:, 2] * 65535,
            planted[:, 2] + 16,
            (planted[:, 3] + 21) % 256,
        ]
    )
    inliers, affines = verify(matches, 3)
    assert 38 <= inliers[0] <= 41 and inliers[1] < 5 and inliers[2] == 0
    np.testing.assert_allclose(affines[0], affine, atol=0.005)


def noisy(code, share, seed):
    copy = code.copy()
    copy["signature"] ^= np.packbits(rng(seed).random((len(code), 128)) < share, axis=1).view("i8")
    return copy


@pytest.fixture(scope="module")
def many():
    """So few words that each must split."""
    draws = rng(0)
    codes = [
        make_keypoints(
            draws.integers(-(2**63), 2**63, (count, 2)), draws.integers(12, size=count), np.zeros((count, 4))
        )
        for count in draws.integers(30, 60, 3000)
    ]
    blocks = [KeypointBlock.build(some, {"idf": IDF}) for some in (codes[:1000], codes[1000:])]
    return codes, Postings.build(blocks, 2)


def test_each_posting_lies_in_the_nearest_cell_of_its_word(many):
    codes, finder = many
    lists, low = postings.Lists(**finder.to_arrays()), 2**20 - 1
    assert len(lists.postings) == sum(map(len, codes)) and np.diff(lists.starts).max() < 300
    for row in (0, 999, 1000, 2999):
        for keypoint in codes[row]:
            cells = slice(*lists.first_cells[keypoint["word"] :][:2])
            gaps = (lists.centres[cells] ^ keypoint["signature"] & [~low, -1]).view(np.uint64)
            cell = cells.start + np.bitwise_count(gaps).sum(axis=1).argmin()
            assert keypoint["signature"][0] & ~low | row in lists.postings[slice(*lists.starts[cell:][:2])]


def test_noisy_halves_find_their_rows_among_the_allowed(many):
    codes, finder = many
    rows = np.arange(0, 3000, 30)
    queries = [noisy(codes[row][::2], 0.15, row) for row in rows]
    asked = Asked.of(queries, list(map(len, queries)), IDF)
    assert (finder.propose(asked, 5, np.ones(3000, bool)) == rows[:, None]).any(axis=1).mean() >= 0.97
    found = finder.propose(asked, 1200, np.arange(3000) % 2 == 1)
    assert (found % 2 == 1).all() and all(len(set(own)) == 1200 for own in found.tolist())
