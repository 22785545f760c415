import os
import shutil
from pathlib import Path

import pytest
from pictures import blobs, counts, encoded, names, write_blobs
from PIL import Image

from cbir import CbirError, Collection
from cbir.features.colour import Hsv
from cbir.indexing.merge import MAX_SEGMENT_ROWS, plan_merge


def edit(path):
    Image.open(path).rotate(180).save(path)


@pytest.fixture
def extracted(monkeypatch):
    """The names of the pictures whose histograms have been extracted."""
    seen, extract = [], Hsv.extract
    monkeypatch.setattr(
        Hsv,
        "extract",
        lambda self, pictures: (
            seen.extend(Path(one.path or "").name for one in pictures) or extract(self, pictures)
        ),
    )
    return seen


@pytest.fixture
def photos(tmp_path):
    write_blobs(tmp_path / "disk/photos/trip", range(3))
    return write_blobs(tmp_path / "disk/photos", range(3, 6))[0].parent


@pytest.fixture
def collection(photos):
    made = Collection.create(photos.parent / "index.cbir", "hsv")
    assert counts(made.update(photos)) == {"added": 6}
    made.set_labels({photos / "trip/0.png": "zero", photos / "3.png": "three"})
    return made


def test_only_new_and_changed_files_are_extracted(collection, photos, extracted):
    revision = collection.info().revision
    assert counts(collection.update()) == {"unchanged": 6} and collection.info().revision == revision
    os.utime(photos / "4.png", (1, 1))
    edit(photos / "3.png")
    write_blobs(photos, [6])
    expected = {"added": 1, "changed": 1, "unchanged": 5}
    assert counts(collection.update(dry_run=True)) == expected and collection.info().revision == revision
    assert counts(collection.update(photos)) == expected and sorted(extracted) == ["3.png", "6.png"]
    assert collection.labels(photos / "3.png") == ["three"] and len(collection) == 7


def test_a_renamed_file_folder_or_root_keeps_its_labels(collection, photos, extracted):
    (photos / "3.png").rename(photos / "trip/renamed.jpg")
    assert counts(collection.update()) == {"moved": 1, "unchanged": 5}
    (photos / "trip").rename(photos / "journey")
    assert counts(collection.update()) == {"moved": 4, "unchanged": 2}
    root = Path(shutil.move(photos, photos.with_name("pictures")))
    assert counts(collection.update(root)) == {"moved": 6}
    assert collection.labels(root / "journey/renamed.jpg") == ["three"] and not extracted
    assert collection.info().folders == [str(root)]


def test_swapped_names_and_an_edit_with_a_backup(collection, photos):
    three, zero = photos / "3.png", photos / "trip/0.png"
    three.rename(photos / "swap"), zero.rename(three), (photos / "swap").rename(zero)
    assert counts(collection.update())["moved"] == 2 and collection.labels(three) == ["zero"]
    shutil.copy(three, photos / "backup.png")
    edit(three)
    assert counts(collection.update()) == {"added": 1, "changed": 1, "unchanged": 5}
    assert collection.labels(three) == collection.labels(photos / "backup.png") == ["zero"]


@pytest.mark.parametrize("mount_point_stays", [False, True])
def test_an_unplugged_drive_loses_nothing(collection, photos, extracted, mount_point_stays):
    away = photos.rename(photos.with_name("away"))
    if mount_point_stays:
        photos.mkdir()
    assert counts(collection.update(photos)) == {"missing": 6} and len(collection) == 0
    for refused in (collection.prune, collection.rebuild):
        with pytest.raises(CbirError, match="plugged in"):
            refused()
    if mount_point_stays:
        photos.rmdir()
    away.rename(photos)
    assert collection.prune() == 0
    assert counts(collection.update()) == {"unchanged": 6} and not extracted
    assert collection.info().labels == {"three": 1, "zero": 1}


def test_prune_and_remove_forget_but_delete_nothing(collection, photos):
    (photos / "3.png").unlink()
    assert collection.prune() == 0 and counts(collection.update())["missing"] == 1
    assert "3" not in names(collection.search(blobs(3))) and collection.labels(photos / "3.png") == ["three"]
    assert collection.prune() == 1 and collection.remove(photos / "trip") == 3
    assert len(collection) == 2 and len(list(photos.rglob("*.png"))) == 5
    with pytest.raises(CbirError, match="not in the index"):
        collection.remove([photos / "4.png", photos / "tr"])
    shutil.rmtree(photos)
    collection.update()
    assert collection.prune(force=True) == 2 and collection.info().segments == 0


@pytest.mark.parametrize("what", ["index", "both", "copy of both"])
def test_the_index_can_move(collection, photos, tmp_path, extracted, what):
    if what == "index":
        index = shutil.move(collection.path, tmp_path / "elsewhere")
    else:
        (shutil.move if what == "both" else shutil.copytree)(photos.parent, tmp_path / "new")
        index, photos = tmp_path / "new/index.cbir", tmp_path / "new/photos"
    moved = Collection.open(index)
    assert moved.search(label="three")[0].path == str(photos / "3.png")
    assert counts(moved.update()) == {"unchanged": 6} and not extracted


@pytest.mark.skipif(os.name != "posix", reason="makes a link")
def test_bad_files_are_reported_and_spare_the_others(collection, photos):
    for name, content in {
        "empty.jpg": b"",
        "cut.jpg": encoded(blobs(9), "JPEG")[:700],
        "raw.nef": b"II*",
        "LICENSE": b"text",
    }.items():
        (photos / name).write_bytes(content)
    (photos / "gone.jpg").symlink_to("nowhere")
    write_blobs(photos, range(10, 30))
    assert counts(collection.update()) == {"added": 20, "unchanged": 6, "skipped": 4}
    assert all(names(collection.search(blobs(seed), 1)) == [str(seed)] for seed in range(10, 30))
    assert collection.info().skipped[str(photos / "empty.jpg")] == "the file is empty"
    assert collection.info().skipped[str(photos / "gone.jpg")] == "broken link"
    blobs(9).save(photos / "cut.jpg")
    assert counts(collection.update()) == {"added": 1, "unchanged": 26, "skipped": 3}


def test_exclusions_are_remembered_and_keep_labels(collection, photos):
    assert (
        counts(collection.update(exclude="trip"))
        == counts(collection.update())
        == {"unchanged": 3, "missing": 3}
    )
    assert collection.prune() == 2  # The labelled one stays.
    collection.update(clear_excludes=True)
    assert names(collection.search(label="zero")) == ["0"]


def test_a_feature_is_added_without_extracting_the_others(collection, photos, extracted):
    away = (photos / "3.png").rename(photos.parent / "3.png")
    collection.update(features="vlad")
    away.rename(photos / "3.png")
    assert counts(collection.update()) == {"unchanged": 6} and not extracted
    assert names(collection.search(photos / "3.png", 1, features="vlad", include_self=True)) == ["3"]


def test_adding_a_feature_with_another_folder_harms_nothing(collection, photos, tmp_path):
    (photos / "trip").rename(tmp_path / "renamed")
    edit(photos / "3.png")
    report = collection.update(write_blobs(tmp_path / "more", [9]), features="hsv-blocks")
    assert counts(report) == {"added": 1, "changed": 1, "unchanged": 2, "missing": 3}
    assert collection.search(blobs(3), 1, features="hsv")[0].labels == ["three"]
    assert counts(collection.update(tmp_path / "renamed")) == {"moved": 3}
    assert collection.search(blobs(0), 1, features="hsv-blocks")[0].labels == ["zero"]


def test_labels_survive_a_move_by_copying_first(collection, photos):
    shutil.copytree(photos / "trip", photos / "copy")
    collection.update()
    shutil.rmtree(photos / "trip")
    collection.update()
    assert collection.prune() == 3 and collection.labels(photos / "copy/0.png") == ["zero"]


@pytest.mark.parametrize("update_first", [False, True])
def test_labels_survive_a_move_and_then_a_lost_catalogue(collection, photos, tmp_path, update_first):
    moved = Collection(photos.parent.rename(tmp_path / "new") / "index.cbir")
    if update_first:
        moved.update()
    shutil.rmtree(moved.path / "data")
    moved.rebuild()
    assert moved.labels(tmp_path / "new/photos/3.png") == ["three"]


def test_an_edit_is_not_cached_as_the_thumbnail_of_its_old_twin(collection, photos):
    twin = shutil.copy(photos / "3.png", photos / "twin.png")
    collection.update()
    blobs(30).save(twin)
    edited, original = (
        collection.thumbnail(collection.lookup(path).item) for path in (twin, photos / "3.png")
    )
    assert edited != original


def test_merging_keeps_segments_few_and_rewrites_rows_seldom():
    sizes, written = [], 0
    for _ in range(3000):
        sizes.append(20)
        while plan := plan_merge(dict(enumerate(sizes)), dict(enumerate(sizes)), at_end=True):
            merged = sum(sizes[number] for number in plan)
            sizes = [size for number, size in enumerate(sizes) if number not in plan] + [merged]
            written = written + merged
        assert len(sizes) <= 11 and max(sizes) <= MAX_SEGMENT_ROWS
    assert written < 20 * sum(sizes)
