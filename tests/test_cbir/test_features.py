import colorsys
import itertools

import numpy as np
import pytest
from pictures import blobs
from PIL import Image

from cbir.features import dense_words, grids
from cbir.features.histogram import hsv_histogram
from cbir.images.resize import resized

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


def test_heights_and_normalising_equal_numpys():
    points, sums, rarities = (
        np.zeros((6, 2), "f4"),
        rng(0).normal(size=(5, 9)).astype("f4"),
        rng(1).random(5, "f4"),
    )
    dense_words._set_heights(points, 3, 1, np.float32([6]))
    assert points.T.round(6).tolist() == [[0] * 6, [-2, -2, 0, 0, 2, 2]]
    sums[2] = 0
    roots = np.sign(sums) * np.sqrt(np.abs(sums) * rarities[:, None])
    roots /= np.sqrt(np.linalg.norm(roots, axis=1, keepdims=True) + 1e-9)
    dense_words._normalise(sums, rarities, 0.6)
    np.testing.assert_allclose(sums, 0.6 * roots / np.linalg.norm(roots), rtol=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_resizing_equals_pillows(seed):
    rng = np.random.default_rng(seed)
    height, width, *size = rng.integers(1, 10 ** rng.integers(1, 3, 4)).tolist()
    pixels = rng.integers(0, 256, (height, width, 3)[: 2 + seed % 2], np.uint8)
    expected = np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR), int)
    assert np.abs(resized(pixels, *size) - expected).max() <= 1
