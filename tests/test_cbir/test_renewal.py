"""Models follow a collection as it grows and changes, and no raw data stays behind."""

import logging
import shutil

import numpy as np
import pytest
from pictures import names, subjects
from PIL import Image
from worlds import scan, texture, write_textures

from cbir import Collection
from cbir.features.colour import Hsv
from cbir.indexing import generation, merge
from cbir.store.manifest import Manifest


def state(collection, name="vlad"):
    return Manifest.read(collection.path).features[name]


@pytest.fixture
def scans(tmp_path, monkeypatch):
    """An index of grey scans whose models had a full sample."""
    monkeypatch.setattr(generation, "FULL_SAMPLE_IMAGES", 100)
    (folder := tmp_path / "scans").mkdir()
    for seed in range(150):
        scan(seed).save(folder / f"scan{seed}.png")
    (collection := Collection.create(tmp_path / "index")).update(folder)
    assert state(collection).frozen
    return collection


def test_a_vocabulary_grows_with_the_collection_up_to_a_full_sample(demo, tmp_path, monkeypatch):
    monkeypatch.setattr(generation, "FULL_SAMPLE_IMAGES", 40)
    collection, sizes = Collection.create(tmp_path / "index", "sift"), []
    paths = np.random.default_rng(0).permutation(sorted((demo.folder / "photos").iterdir())).tolist()
    for end in (4, 6, 20, 55, 72):
        collection.update(paths[:end])
        sizes.append(len(collection.histogram(paths[0])))
        assert not any(segment.raws for segment in Manifest.read(collection.path).segments)
    assert sizes[0] == sizes[1] < sizes[2] < sizes[3] == sizes[4]
    assert subjects(collection.search(demo.queries[3], 4)) == ["rocket"] * 4


def test_a_new_kind_renews_the_models_and_more_of_the_same_does_not(scans, tmp_path, monkeypatch):
    first = state(scans).model
    for seed in range(150, 190):
        scan(seed).save(tmp_path / "scans" / f"scan{seed}.png")
    scans.update()
    assert state(scans).model == first
    extracted, extract, answers = [], Hsv.extract, []
    monkeypatch.setattr(Hsv, "extract", lambda self, some: extracted.extend(some) or extract(self, some))

    def search_meanwhile(stage, done, total):
        if stage == "Renewing":
            answers.append(
                Collection.open(scans.path).search(tmp_path / "scans" / "scan3.png", 1, include_self=True)
            )

    write_textures(tmp_path / "textures", 5)
    scans.reporting_to(search_meanwhile).update(tmp_path / "textures")
    assert (second := state(scans).model) != first and len(extracted) == 50
    assert answers and all(names(hits) == ["scan3"] for hits in answers)
    for name, picture in {"scan7": scan(7), "3-2": texture(3, 2)}.items():
        assert names(scans.search(picture, 1, features="vlad")) == [name]
    scans.update()
    assert state(scans).model == second and scans.verify() == []


def test_a_file_that_misses_a_renewal_catches_up_on_its_return(scans, tmp_path):
    first, path = state(scans).model, tmp_path / "scans" / "scan5.png"
    scans.set_labels({path: "five"})
    away = path.rename(tmp_path / "away.png")
    write_textures(tmp_path / "scans", 5)
    scans.update()
    assert state(scans).model != first and len(scans) == 199
    away.rename(path)
    scans.update()
    assert scans.search(scan(5), 1, features="vlad")[0].labels == ["five"]


def test_the_old_models_stay_while_a_drive_is_away(scans, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("cbir"), "propagate", True)
    first, away = state(scans).model, shutil.move(tmp_path / "scans", tmp_path / "away")
    write_textures(tmp_path / "textures", 5)
    with caplog.at_level(logging.INFO, "cbir"):
        scans.update(tmp_path / "textures")
    assert state(scans).model == first and len(scans) == 200 and "is not there" in caplog.text
    shutil.move(away, tmp_path / "scans")
    scans.update()
    assert state(scans).model != first


def test_an_interrupted_renewal_serves_the_old_models_and_resumes(scans, tmp_path, monkeypatch):
    monkeypatch.setattr(merge, "MAX_SEGMENT_ROWS", 60)
    first = state(scans).model

    def stop(stage, done, total):
        if stage == "Renewing" and done > 160:
            raise KeyboardInterrupt

    write_textures(tmp_path / "textures", 5)
    with pytest.raises(KeyboardInterrupt):
        scans.reporting_to(stop).update(tmp_path / "textures")
    begun = state(scans).next_model
    assert state(scans).model == first and begun and names(scans.search(scan(9), 1)) == ["scan9"]
    texture(1, 77).save(tmp_path / "textures" / "late.png")
    scans.update()
    assert state(scans).model == begun and names(scans.search(texture(1, 77), 1, features="vlad")) == ["late"]


def test_pictures_without_keypoints_do_not_count_as_a_sample(demo, tmp_path):
    for level in range(25):
        Image.new("L", (64, 64), 9 * level).save(tmp_path / f"{level}.png")
    (collection := Collection.create(tmp_path / "index")).update(tmp_path)
    collection.update([demo.photo("chelsea1"), demo.photo("coffee1")])
    assert names(collection.search(demo.photo("chelsea2"), verified=True)) == ["chelsea1"]
