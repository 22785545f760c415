import itertools

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.color import rgb2hsv
from skimage.feature import SIFT, match_descriptors

from cbir.demo import bundled_photo
from cbir.features.sift import describe, detect
from cbir.features.sift.extract import channels, sift
from cbir.features.sift.scale_space import blur, octaves

PHOTO = bundled_photo("astronaut.png").resize((320, 320))
PIXELS = np.array(PHOTO)
GREY = channels(PIXELS, "grey")[0]


@pytest.mark.parametrize("shape", [(1, 16), (18, 18), (40, 33), (25, 97)])
def test_blur_equals_scipys(shape):
    plane = GREY[: shape[0], : shape[1]].copy()
    np.testing.assert_allclose(
        blur(plane, 2.0), ndimage.gaussian_filter(plane, 2.0, mode="nearest", radius=6), atol=1e-6
    )


def test_colour_spaces():
    rgb = PIXELS / 255
    np.testing.assert_allclose(channels(PIXELS, "rgb"), rgb.transpose(2, 0, 1), atol=1e-6)
    np.testing.assert_allclose(channels(PIXELS, "hsv"), rgb2hsv(rgb).transpose(2, 0, 1), atol=1e-4)
    opponents = rgb @ (np.array([[1, -1, 0], [1, 1, -2], [1, 1, 1]]).T / np.sqrt([2, 6, 3]))
    expected = opponents[..., :2] / (opponents[..., 2:] + 0.05 * np.sqrt(3))
    np.testing.assert_allclose(channels(PIXELS, "opponent")[:2], expected.transpose(2, 0, 1), atol=1e-5)


def test_extrema_equal_a_plain_search():
    levels = octaves(GREY)[0]
    dog, expected = np.diff(levels.astype("f8"), axis=0), []
    peaks = (dog == ndimage.maximum_filter(dog, 3)) | (dog == ndimage.minimum_filter(dog, 3))
    for at in np.argwhere(
        peaks[1:-1, 4:-4, 4:-4] & (np.abs(dog[1:-1, 4:-4, 4:-4]) > detect.CONTRAST)
    ) + np.array([1, 4, 4]):
        cube = dog[tuple(slice(i - 1, i + 2) for i in at)]
        slopes = np.gradient(cube)
        hessian = np.array([[second[1, 1, 1] for second in np.gradient(first)] for first in slopes])
        np.fill_diagonal(hessian, [np.diff(cube, 2, axis).squeeze()[1, 1] for axis in range(3)])
        offset, plane = -np.linalg.solve(hessian, [slope[1, 1, 1] for slope in slopes]), hessian[1:, 1:]
        if np.abs(offset).max() < 0.6 and np.trace(plane) ** 2 < 12.1 * np.linalg.det(plane):
            expected.append((at + offset)[::-1])
    found = detect.find_extrema(levels)[:, :3]
    assert len(expected) > 100 and len(found) < 1.25 * len(expected)
    assert KDTree(found).query(expected)[0].max() < 1e-2


def plain_descriptor(patch):
    dy, dx = (slope[1:-1, 1:-1] * 2 for slope in np.gradient(patch.astype("f8")))
    sums = np.zeros((4, 4, 8))
    for y, x in itertools.product(range(16), repeat=2):
        position = np.arctan2(dy[y, x], dx[y, x]) / (2 * np.pi) * 8
        for direction, share in (
            (int(position // 1), 1 - position % 1),
            (int(position // 1) + 1, position % 1),
        ):
            sums[..., direction % 8] += (
                share * np.hypot(dx[y, x], dy[y, x]) * np.outer(describe.SHARES[x], describe.SHARES[y])
            )
    sums = sums.ravel().clip(max=0.2 * np.linalg.norm(sums))
    return (512 * np.sqrt(sums / sums.sum())).clip(max=255)


def test_grid_descriptors_equal_a_plain_sum():
    grid = describe.describe_grid(GREY[100:140, 100:150].copy(), 5, 1e-9)
    assert grid.shape == (5, 7, 128)
    for row, column in [(0, 0), (4, 6), (2, 3)]:
        assert (
            np.abs(
                grid[row, column] - plain_descriptor(GREY[100 + 5 * row :, 100 + 5 * column :][:18, :18])
            ).mean()
            < 0.6
        )


def test_keypoint_descriptors_equal_a_plain_resampling():
    levels, (x, y, level, angle) = octaves(GREY)[0], (150.3, 120.7, 1.8, 0.3)
    v, u = (np.indices((18, 18)) - 8.5) * 0.9 * 1.6 * 2 ** (level / 3)
    turned = (u + 1j * v) * np.exp(2j * np.pi * angle)
    patch = ndimage.map_coordinates(levels[2], [y + turned.imag, x + turned.real], order=1)
    assert (
        np.abs(
            describe.describe_frames(levels, np.float32([[x, y, level, angle]]), 1e-9)[0]
            - plain_descriptor(patch)
        ).mean()
        < 0.6
    )


@pytest.mark.parametrize("angle", [0.02, 0.26, 0.55, 0.9])
def test_the_orientation_of_a_ramp_is_its_slope(angle):
    y, x = np.indices((64, 64))
    ramp = (x * np.cos(2 * np.pi * angle) + y * np.sin(2 * np.pi * angle)).astype("f4")
    assert describe.orient(octaves(ramp)[0], np.float32([[32, 32, 1, 1]]))[:, 3] == pytest.approx(
        [angle], abs=0.015
    )


def ours(image):
    frames, descriptors = sift(np.array(image))
    return frames[:, :2], descriptors


def scikit_images(image):
    extractor = SIFT(upsampling=1)
    extractor.detect_and_extract(np.asarray(image.convert("L")))
    return extractor.positions[:, ::-1], extractor.descriptors


@pytest.mark.parametrize("degrees, zoom", [(30, 1.0), (100, 0.7)])
def test_it_repeats_and_matches_as_well_as_scikit_image(degrees, zoom):
    side = round(320 * zoom)
    other, results = PHOTO.rotate(degrees, Image.Resampling.BICUBIC).resize((side, side)), []
    for extract in (ours, scikit_images):
        (first, first_descriptors), (second, second_descriptors) = extract(PHOTO), extract(other)
        moved = (
            ((second @ [1, 1j] + 0.5 + 0.5j) / zoom - 160 - 160j) * np.exp(1j * np.radians(degrees))
            + 159.5
            + 159.5j
        )
        gaps = np.abs((first @ [1, 1j])[:, None] - moved)
        pairs = match_descriptors(
            first_descriptors.astype(float), second_descriptors.astype(float), max_ratio=0.8
        )
        right = gaps[tuple(pairs.T)] < 3
        results.append([(gaps.min(axis=0) < 2.5).mean(), right.mean(), right.sum()])
    assert (np.array(results[0]) >= 0.95 * np.array(results[1])).all(), results


@pytest.mark.parametrize("space", ["grey", "rgb", "hsv", "opponent"])
def test_blank_tiny_and_grey_pictures(space):
    width = 128 if space == "grey" else 384
    for shape in ((1, 1), (17, 900), (64, 64)):
        assert sift(np.full((*shape, 3), 9, np.uint8), space).descriptors.shape == (0, width)
    descriptors = sift(np.array(PHOTO.convert("L").convert("RGB")), space).descriptors
    assert descriptors[:, -128:].any(axis=1).all()
    assert (descriptors[:, :256].max() > 3) == (space in ("grey", "rgb"))
