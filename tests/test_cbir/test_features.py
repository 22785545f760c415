import colorsys
import itertools
from collections import Counter

import numpy as np
import pytest
from pictures import blobs
from PIL import Image

from cbir.evaluation.flat_words import flat_scan
from cbir.features import dense_words, grids
from cbir.features.histogram import hsv_histogram
from cbir.features.keypoints import KEYPOINT, word_histogram
from cbir.images.resize import resized
from cbir.retrieval.geometry import verify
from cbir.store.postings import MATCH, Postings

rng = np.random.default_rng


@pytest.mark.parametrize("grid", [1, 2])
def test_histogram_equals_a_plain_count(grid):
    pixels = np.array(blobs(1, (16, 24)))
    pixels[:6] = pixels[:6] // 30 + 100  # Nearly grey.
    expected = np.zeros((grid, grid, 6 * 3 * 4 + 5))

    def shares(position, count):
        return np.maximum(1 - np.abs(position * (count - 1) - np.arange(count)), 0)

    for y, x in itertools.product(range(24), range(16)):
        hue, saturation, value = colorsys.rgb_to_hsv(*pixels[y, x] / 255)
        coloured, hues = min(np.ptp(pixels[y, x]) / 12, 1), shares(hue, 7)
        hues[0] += hues[6]
        colours = np.einsum("h,s,v->hsv", hues[:6], shares(saturation, 3), shares(value, 4))
        expected[y * grid // 24, x * grid // 16] += np.append(
            coloured * colours, (1 - coloured) * shares(value, 5)
        )
    np.testing.assert_allclose(
        hsv_histogram(pixels, grid, (6, 3, 4), 5), expected.ravel() / expected.sum(), atol=1e-6
    )


def test_colour_cells_equal_plain_means_and_contrasts():
    pixels = np.array(blobs(2))
    values = pixels / 255 @ np.array([[1 / 3, 1, 0.5], [1 / 3, -1, 0.5], [1 / 3, 0, -1]])
    values[..., 1:] = np.sign(values[..., 1:]) * (np.sqrt(np.abs(values[..., 1:]) + 0.02) - np.sqrt(0.02))
    cells = values.reshape(24, 2, 32, 2, 3)
    expected = np.dstack([cells.mean(axis=(1, 3)), np.sqrt(cells.std(axis=(1, 3)) + 0.003)])
    np.testing.assert_allclose(grids.colour_grids(pixels)[0][..., :6], expected[:-1, :-1], atol=1e-4)
    np.testing.assert_allclose(grids.colour_grids(pixels)[0][..., 18:], expected[1:, 1:], atol=1e-4)


@pytest.mark.parametrize("n_words", [1, 64, 70])
def test_dense_words_and_moments_equal_numpy(n_words):
    points, centres, precisions = (
        rng(seed).random((count, 5), "f4") for seed, count in enumerate((300, n_words, n_words))
    )
    words = dense_words._nearest_words(points, centres)
    assert (words == ((points[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)).all()
    sums, expected = np.zeros((2, n_words, 2, 5), "f4")
    dense_words._add_moments(points, words, centres, precisions, sums)
    residuals = (points - centres[words]) * precisions[words]
    np.add.at(expected, words, np.stack([residuals, (residuals**2 - 1) / np.sqrt(2)], axis=1))
    np.testing.assert_allclose(sums, expected, atol=1e-3)


def keypoints(seed, count):
    made = np.zeros(count, KEYPOINT)
    made["word"] = np.sort(rng(seed).integers(12, size=count))
    made["place"] = rng(seed).integers(999, size=(count, 4))
    made["signature"] = np.packbits(rng(seed).random((count, 128)) < 0.25, axis=1).view("i8")
    return made


CODES = [keypoints(seed, count) for seed, count in enumerate([20, 0, 1, 33, 9])]
IDF = rng(0).uniform(1, 3, 12).astype("f4")
POSTINGS, QUERY = Postings.build(CODES, {"idf": IDF}), keypoints(9, 25)


def distance(first, second):
    return int(np.unpackbits((first["signature"] ^ second["signature"]).view(np.uint8)).sum())


def scores(tfidf):
    return POSTINGS.search([QUERY], 2, np.ones(5, bool), False, tfidf)[1](np.arange(5)[None])[0]


def test_postings_give_back_their_keypoints():
    assert all(
        np.array_equal(found, CODES[row])
        for found, row in zip(POSTINGS.codes(np.array([3, 1, 0])), [3, 1, 0], strict=True)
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
    np.testing.assert_allclose(flat_scan(CODES, IDF)(QUERY), expected, rtol=1e-4)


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
        (match["slot"], match["distance"], *match["query"], *match["found"])
        for match in POSTINGS.matches(QUERY, np.array([3, 0]))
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
            (slot, distance(a, b), *a["place"], *b["place"]) for slot, a, b in pairs if distance(a, b) <= 44
        )
        != []
    )


def test_verification_finds_a_planted_map_among_outliers_and_none_in_noise():
    matches = np.zeros(300, MATCH)
    matches["slot"], matches["distance"] = np.arange(300) // 150, rng(0).integers(40, size=300)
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


@pytest.mark.parametrize("seed", range(20))
def test_resizing_equals_pillows(seed):
    rng = np.random.default_rng(seed)
    height, width, *size = rng.integers(1, 10 ** rng.integers(1, 3, 4)).tolist()
    pixels = rng.integers(0, 256, (height, width, 3)[: 2 + seed % 2], np.uint8)
    expected = np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR), int)
    assert np.abs(resized(pixels, *size) - expected).max() <= 1
