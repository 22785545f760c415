import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from pictures import blobs
from PIL import Image, ImageEnhance

from cbir import Collection
from cbir.demo import bundled_photo
from cbir.duplicates import confirm, copies
from cbir.duplicates.resample import warp
from cbir.duplicates.thumbnails import likely_copies
from cbir.features.colour import Thumbnail
from cbir.features.vectors import unit_length
from cbir.images.load import load

PHOTOS = [
    "astronaut.png",
    "coffee.png",
    "chelsea.png",
    "ihc.png",
    "camera.png",
    "motorcycle_left.png",
    "motorcycle_right.png",
]
T = Image.Transpose
PAIRS = [
    ("copy", ["astronaut", "small"]),
    ("crop", ["chelsea", "mirrored_cut"]),
    ("crop", ["cut", "ihc"]),
    ("identical", ["camera", "same"]),
    ("variant", ["astronaut", "grey_turned"]),
    ("variant", ["bright_mirrored", "coffee"]),
]


def found(collection, **options):
    return [
        (group.kind, sorted(Path(path).stem for path in group.paths))
        for group in collection.duplicates(**options)
    ]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    for name in PHOTOS:
        bundled_photo(name).save(folder / name)
    astronaut, coffee, chelsea, tissue, camera = map(bundled_photo, PHOTOS[:5])
    (edits := tmp_path_factory.mktemp("edits")).joinpath("same.png").write_bytes(
        (folder / "camera.png").read_bytes()
    )
    astronaut.reduce(3).save(edits / "small.jpg", quality=40)
    astronaut.convert("L").transpose(T.TRANSPOSE).save(edits / "grey_turned.jpg")
    ImageEnhance.Brightness(coffee.transpose(T.FLIP_LEFT_RIGHT)).enhance(1.3).save(
        edits / "bright_mirrored.jpg"
    )
    tissue.crop((60, 100, 380, 400)).save(edits / "cut.jpg")
    chelsea.crop((0, 20, 400, 280)).transpose(T.FLIP_LEFT_RIGHT).save(edits / "mirrored_cut.jpg")
    chelsea.transform(chelsea.size, Image.Transform.AFFINE, (1, 0, 5, 0, 1, -4)).save(
        edits / "burst_panned.jpg"
    )
    moved = camera.copy()
    moved.paste(camera.crop((180, 70, 300, 190)), (192, 70))
    moved.save(edits / "burst_moved.jpg")
    collection = Collection.create(tmp_path_factory.mktemp("index"))
    collection.update(folder)
    return collection, folder, edits


def test_pairs_across_two_sets(library):
    collection, _, edits = library
    assert found(collection) == []  # The two motorcycles are other views.
    assert sorted(found(collection, against=edits)) == PAIRS


def test_groups_within_an_index(library, tmp_path):
    _, folder, edits = library
    collection = Collection.create(tmp_path / "index")
    collection.update([folder, edits])
    before = {path: path.read_bytes() for path in edits.iterdir()}
    assert sorted(found(collection)) == PAIRS
    assert len(found(collection, against=edits)) == 6
    assert before == {path: path.read_bytes() for path in edits.iterdir()}


def test_one_file_is_never_its_own_duplicate_nor_an_edited_one_identical(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    first.mkdir(), second.mkdir()
    blobs(0).save(first / "a.png")
    os.link(first / "a.png", second / "hard.png")
    os.symlink(first / "a.png", second / "soft.png")
    collection = Collection.create(tmp_path / "index", "hsv")
    for root in (first, second, tmp_path):
        collection.update(root)
        assert len(collection) == 1 and found(collection) == found(collection, against=second) == []
    shutil.copy(first / "a.png", first / "b.png")
    collection.update()
    assert found(collection) == [("identical", ["a", "b"])]
    blobs(1).save(first / "b.png")
    assert found(collection) == []


def test_a_large_group_needs_no_comparison_of_all_pairs(tmp_path, monkeypatch):
    (photo := bundled_photo("astronaut.png").reduce(4)).save(tmp_path / "best.png")
    for number in range(60):
        photo.resize((127 - number, 127 - number)).save(tmp_path / f"{number}.jpg", quality=90)
    for number in range(500):
        shutil.copy(tmp_path / "0.jpg", tmp_path / f"again{number}.jpg")
    collection, calls, compare = Collection.create(tmp_path / "index", "hsv"), [], copies.compare
    collection.update(tmp_path)
    monkeypatch.setattr(copies, "compare", lambda *arguments: calls.append(1) or compare(*arguments))
    [group] = collection.duplicates()
    assert (Path(group.keep).stem, len(group.spare)) == ("best", 560) and len(calls) < 4 * 60


def test_warp_agrees_with_a_plain_spline():
    def weight(distance):
        d = abs(distance)
        return 1.5 * d**3 - 2.5 * d**2 + 1 if d < 1 else -0.5 * d**3 + 2.5 * d**2 - 4 * d + 2

    rng = np.random.default_rng(0)
    plane = rng.random((9, 13), np.float32)
    for affine in np.eye(3)[:2] + rng.normal(0, 0.3, (5, 2, 3)) * [1, 1, 10]:
        expected = np.zeros((7, 11))
        for row, column in np.ndindex(expected.shape):
            x, y = (affine @ [column + 0.5, row + 0.5, 1] - 0.5).clip(0, [12, 8])
            for down, across in np.argwhere(np.ones((4, 4))) + np.array([int(y), int(x)]) - 1:
                value = plane[down.clip(0, 8), across.clip(0, 12)]
                expected[row, column] += value * weight(y - down) * weight(x - across)
        np.testing.assert_allclose(warp(plane, affine, 11, 7), expected, atol=1e-4)


def test_pictures_that_share_only_a_layout_are_not_read(tmp_path, monkeypatch):
    rng, sky = np.random.default_rng(0), np.linspace(220, 30, 24)[:, None, None]
    for number in range(40):
        scene = Image.fromarray(
            (sky + rng.normal(0, 25, (24, 32, 1)) * [1, 1, 1]).clip(0, 255).astype(np.uint8)
        )
        scene.resize((160, 120), Image.Resampling.BICUBIC).save(tmp_path / f"{number}.png")
    Image.open(tmp_path / "7.png").reduce(2).transpose(T.ROTATE_180).save(tmp_path / "small.jpg")
    collection, read = Collection.create(tmp_path / "index", "hsv"), []
    collection.update(tmp_path)
    monkeypatch.setattr(confirm, "load", lambda path: read.append(Path(path).stem) or load(path))
    assert found(collection) == [("variant", ["7", "small"])] and sorted(read) == ["7", "small"]


def test_nested_crops_are_joined_without_testing_every_pair(tmp_path, monkeypatch):
    for number in range(7):
        bundled_photo("ihc.png").crop((30 * number, 30 * number, 512, 512)).save(tmp_path / f"{number}.png")
    collection = Collection.create(tmp_path / "index", "sift", n_jobs=1)
    calls = []
    relation = confirm.relation
    collection.update(tmp_path)
    monkeypatch.setattr(confirm, "relation", lambda *arguments: calls.append(1) or relation(*arguments))
    assert (
        found(collection) == [("crop", list("0123456"))] and len(calls) < 15
    )  # Of 21 pairs, some suspected twice.


@pytest.mark.parametrize("name", PHOTOS[:5])
def test_thumbnails_tell_a_recoloured_picture_from_a_reframed_one(name):
    photo = bundled_photo(name).convert("RGB")
    reframed = photo.crop((photo.width // 30, 0, photo.width, photo.height))
    edits = [reframed, ImageEnhance.Brightness(photo).enhance(1.4), photo.getchannel("G")]
    original, *others = unit_length(np.array(Thumbnail().extract(list(map(load, [photo, *edits])))))
    assert sorted(likely_copies(np.tile(original, (3, 1)), np.array(others))) == [1, 2]
