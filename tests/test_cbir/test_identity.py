"""Labels follow the picture: through renames, edits, backups and exports."""

import csv
import io
import os
import shutil
import sys
from pathlib import Path

import pytest
from pictures import blobs, counts, encoded, taken_on, with_comment
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from PIL.JpegImagePlugin import JpegImageFile

from cbir import CbirError, Collection
from cbir.demo import bundled_photo

N = 5


def jpeg(seed):
    return encoded(blobs(seed, (160, 120)), "JPEG", quality=92)


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path.resolve() / "photos").mkdir()
    for seed in range(N):
        (folder / f"{seed}.jpg").write_bytes(jpeg(seed))
    return folder


@pytest.fixture
def collection(photos):
    made = Collection.create(photos.with_name("index"), "hsv")
    made.update(photos)
    made.set_labels({photos / f"{seed}.jpg": f"n{seed}" for seed in range(N)})
    return made


def labelled(collection):
    return {Path(hit.path).stem: ";".join(hit.labels) for hit in collection.browse() if hit.labels}


def exported(collection):
    collection.export_labels(table := io.StringIO(newline=""))
    return list(csv.DictReader(io.StringIO(table.getvalue(), newline="")))


def shift_names(photos, rewrite=lambda content: content):
    for seed in reversed(range(N)):
        (photos / f"{seed + 1}.jpg").write_bytes(rewrite((photos / f"{seed}.jpg").read_bytes()))
    (photos / "0.jpg").unlink()


SAME = {str(seed): f"n{seed}" for seed in range(N)}
SHIFTED = {str(seed + 1): f"n{seed}" for seed in range(N)}
REWRITES = {
    "none": lambda content: content,
    "metadata": lambda content: with_comment(content, "rated"),
    "saved again": lambda content: encoded(Image.open(io.BytesIO(content)), "JPEG", quality=95),
}


@pytest.mark.parametrize("how", ["update", "rebuild"])
@pytest.mark.parametrize("copy_indexed_first", [False, True])
def test_a_newcomer_under_an_old_name_gets_no_labels(collection, photos, copy_indexed_first, how):
    shutil.copy(photos / "0.jpg", photos / "kept.jpg")
    if copy_indexed_first:
        collection.update()
    (photos / "0.jpg").unlink()
    (photos / "0.jpg").write_bytes(jpeg(50))
    getattr(collection, how)()
    assert collection.labels(photos / "0.jpg") == [] and collection.labels(photos / "kept.jpg") == ["n0"]


@pytest.mark.parametrize("how", ["update", "rebuild"])
@pytest.mark.parametrize("rewrite", REWRITES)
def test_labels_follow_a_chain_of_renames(collection, photos, rewrite, how):
    shift_names(photos, REWRITES[rewrite])
    getattr(collection, how)()
    assert labelled(collection) == SHIFTED and collection.info().missing == 0


def test_a_replaced_photos_labels_wait_for_it(collection, photos, cbir):
    (photos / "0.jpg").write_bytes(jpeg(50))
    assert "kept aside" in cbir("index", "--index", collection.path).stderr
    collection.prune(), collection.rebuild()
    assert "0" not in labelled(collection) and collection.info().aside == 1
    (photos / "back.jpg").write_bytes(with_comment(jpeg(0), "found again"))
    collection.update()
    assert labelled(collection)["back"] == "n0" and collection.info().aside == 0


def test_labels_kept_aside_can_be_taken_back_by_hand(collection, photos, cbir):
    (photos / "0.jpg").write_bytes(jpeg(50))
    collection.update()
    cbir("labels", photos / "0.jpg", "--restore", "--index", collection.path)
    assert labelled(collection) == SAME and collection.info().aside == 0


def _captioned(photo):
    ImageDraw.Draw(photo := photo.copy()).rectangle((20, 20, 120, 50), "white")
    return photo


EDITS = {
    "brighter": lambda photo: ImageEnhance.Brightness(photo).enhance(1.3),
    "grey": lambda photo: photo.convert("L"),
    "smaller": lambda photo: photo.reduce(2),
    "turned": lambda photo: photo.transpose(Image.Transpose.ROTATE_90),
    "mirrored": ImageOps.mirror,
    "cropped": lambda photo: photo.crop((60, 30, 500, 380)),
    "straightened": lambda photo: photo.rotate(2, Image.Resampling.BICUBIC),
    "captioned": _captioned,
}


@pytest.mark.parametrize("how", ["update", "rebuild"])
@pytest.mark.parametrize("features", ["hsv", "sift"])
def test_labels_stay_with_an_edit(tmp_path, features, how):
    originals = {}
    for (name, _), source in zip(EDITS.items(), ["coffee.png", "astronaut.png"] * 4, strict=True):
        originals[name] = bundled_photo(source).resize((600 + len(originals), 400))
        originals[name].save(tmp_path / f"{name}.jpg")
    collection = Collection.create(tmp_path / "index", features)
    collection.update(tmp_path)
    collection.set_labels({tmp_path / f"{name}.jpg": name for name in EDITS})
    for name, edit in EDITS.items():
        edit(originals[name]).save(tmp_path / f"{name}.jpg")
        getattr(collection, how)()
    assert labelled(collection) == {name: name for name in EDITS}


@pytest.mark.parametrize("features", ["hsv", "sift"])
def test_another_shot_of_the_scene_is_no_edit(tmp_path, features):
    left, right = (bundled_photo(f"motorcycle_{side}.png") for side in ("left", "right"))
    left.save(tmp_path / "view.jpg")
    (coffee := bundled_photo("coffee.png")).save(tmp_path / "burst.jpg", exif=taken_on("2020:01:01 10:00:00"))
    collection = Collection.create(tmp_path / "index", features)
    collection.update(tmp_path)
    collection.set_labels({tmp_path / "view.jpg": "left", tmp_path / "burst.jpg": "first"})
    right.save(tmp_path / "view.jpg")
    _captioned(coffee).save(tmp_path / "burst.jpg", exif=taken_on("2020:01:01 10:00:01"))
    assert collection.update().aside and labelled(collection) == {}


def test_files_that_share_a_first_frame_or_a_form_are_different_pictures(tmp_path):
    def write(number):
        blobs(0).save(tmp_path / f"animation{number}.gif", save_all=True, append_images=[blobs(number)])
        ImageDraw.Draw(page := Image.new("L", (900, 1200), 255)).text((90, 90), f"Invoice {number}")
        page.save(tmp_path / f"invoice{number}.png")
        return [tmp_path / f"animation{number}.gif", tmp_path / f"invoice{number}.png"]

    collection = Collection.create(tmp_path / "index", "hsv")
    first = write(6)
    collection.update(tmp_path)
    collection.set_labels(dict.fromkeys(first, "first"))
    for path in first:
        path.unlink()
    write(8)
    collection.update()
    assert labelled(collection) == {}


@pytest.mark.parametrize("rewrite", ["none", "metadata"])
@pytest.mark.parametrize("way", ["copied in", "rebuilt around", "imported", "exported"])
def test_a_backup_finds_its_photos_by_content(collection, photos, tmp_path, cbir, way, rewrite):
    backup = shutil.copy(collection.path / "labels.h5", tmp_path / "backup.h5")
    Path("export.csv").write_bytes(cbir("labels", "--index", collection.path).stdout_bytes)
    shift_names(photos, REWRITES[rewrite])
    (photos / "0.jpg").write_bytes(jpeg(50))
    moved, new = photos.rename(tmp_path / "moved"), Collection(tmp_path / "new")
    if way == "rebuilt around":
        new.path.mkdir()
        shutil.copy(backup, new.path / "labels.h5")
        new.rebuild(moved, features="hsv")
    else:
        new.update(moved, {"imported": backup, "exported": "export.csv"}.get(way), features="hsv")
    if way == "copied in":
        shutil.copy(backup, new.path / "labels.h5")
    assert labelled(new) == SHIFTED and new.verify() == []


def test_labels_alone_remember_their_folders(collection):
    for entry in set(collection.path.iterdir()) - {collection.path / "labels.h5"}:
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    Collection(collection.path).rebuild(features="hsv")
    assert labelled(collection) == SAME


def test_lost_labels_are_reported_until_they_are_back(collection, photos, tmp_path):
    backup = (collection.path / "labels.h5").rename(tmp_path / "backup.h5")
    (photos / "new.jpg").write_bytes(jpeg(50))
    collection.update(), collection.prune()
    assert "labels.h5" in collection.verify()[0]
    backup.rename(collection.path / "labels.h5")
    assert collection.verify() == [] and labelled(collection) == SAME


def test_an_old_backup_knows_a_photo_that_was_edited_since(collection, photos, tmp_path):
    backup = shutil.copy(collection.path / "labels.h5", tmp_path / "backup.h5")
    for factor in (1.2, 0.9):
        ImageEnhance.Brightness(Image.open(photos / "0.jpg")).enhance(factor).save(photos / "0.jpg")
        collection.update()
    shutil.copy(backup, collection.path / "labels.h5")
    assert labelled(collection) == SAME


def test_identical_files_keep_their_own_labels_through_a_backup(collection, photos, tmp_path):
    (photos / "sub").mkdir()
    twins = [shutil.copy(photos / "0.jpg", photos / name) for name in ("twin.jpg", "sub/0.jpg")]
    collection.update()
    collection.set_labels({twins[0]: "twin"})
    new = Collection.create(tmp_path / "new", "hsv")
    new.update(moved := photos.rename(tmp_path / "moved"))
    shutil.copy(collection.path / "labels.h5", new.path)
    assert [new.labels(moved / name) for name in ("0.jpg", "twin.jpg", "sub/0.jpg")] == [["n0"], ["twin"], []]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse these names")
def test_an_export_with_odd_names_and_captions_reads_back(collection, photos, tmp_path, cbir):
    odd = ["carriage\rreturn.jpg", os.fsdecode(b"latin_\xe9.jpg"), " new\nline.jpg"]
    for seed, name in enumerate(odd):
        (photos / f"{seed}.jpg").rename(photos / name)
    Path("captions.jsonl").write_text('{"path": "photos/4.jpg", "caption": "two\\rlines"}')
    collection.update(labels="captions.jsonl")
    Path("export.csv").write_bytes(cbir("labels", "--index", collection.path).stdout_bytes)
    new = Collection(tmp_path / "new")
    assert new.update(photos, "export.csv", features="hsv").unmatched == []
    assert labelled(new) == labelled(collection) and exported(new) == exported(collection)


def test_an_export_lists_each_path_once_and_loses_nothing(collection, photos):
    (photos / "0.jpg").replace(photos / "1.jpg")
    collection.update()
    for _ in range(2):
        rows = {row["path"]: row["labels"] for row in exported(collection)}
        assert rows[str(photos / "1.jpg")] == "n0" and sorted(rows.values()) == sorted(SAME.values())
        collection.prune()


def test_an_exports_rows_for_absent_photos_are_kept(collection, photos, tmp_path, cbir):
    Path("export.csv").write_bytes(cbir("labels", "--index", collection.path).stdout_bytes)
    (photos / "0.jpg").write_bytes(jpeg(50))
    new = Collection(tmp_path / "new")
    assert len(new.update(photos, "export.csv", features="hsv").unmatched) == 1 and "0" not in labelled(new)
    (photos / "0.jpg").write_bytes(jpeg(0))
    new.update()
    assert labelled(new) == SAME


@pytest.mark.parametrize("mount_point_stays", [False, True])
def test_prune_keeps_the_labels_of_an_unmounted_subfolder(collection, photos, tmp_path, mount_point_stays):
    (photos / "card").mkdir()
    (photos / "0.jpg").rename(photos / "card/0.jpg")
    collection.update()
    away = (photos / "card").rename(tmp_path / "away")
    if mount_point_stays:
        (photos / "card").mkdir()
    collection.update()
    assert collection.prune(force=True) == 1 and len(exported(collection)) == N
    if mount_point_stays:
        (photos / "card").rmdir()
    away.rename(photos / "card")
    collection.update()
    assert labelled(collection) == SAME


def test_labels_are_discarded_when_that_is_asked_for(collection, photos, cbir):
    (photos / "0.jpg").unlink()
    collection.update()
    assert "kept aside" in cbir("prune", "--index", collection.path).stderr
    cbir("prune", "--discard-labels", "--index", collection.path)
    collection.remove(photos / "1.jpg")
    assert [row["labels"] for row in exported(collection)] == ["n2", "n3", "n4"]


@pytest.mark.skipif(os.name != "posix", reason="makes links")
@pytest.mark.parametrize("first", ["labels", "remove", "rebuild", "update"])
def test_a_library_that_moved_and_left_a_link(collection, photos, tmp_path, first):
    len(collection)
    photos.symlink_to(moved := photos.rename(tmp_path.resolve() / "moved"))
    if first in ("rebuild", "update"):
        assert not getattr(collection, first)().missing
    if first != "remove":
        assert collection.labels(photos / "0.jpg") == collection.labels(moved / "0.jpg") == ["n0"]
    assert collection.remove(photos / "1.jpg") == collection.remove(moved / "2.jpg") == 1
    assert labelled(collection) == {"0": "n0", "3": "n3", "4": "n4"}


@pytest.mark.skipif(os.name != "posix", reason="makes links")
def test_a_subfolder_that_moved_and_left_a_link(collection, photos, tmp_path):
    (photos / "sub").mkdir()
    (photos / "0.jpg").rename(photos / "sub/0.jpg")
    collection.update()
    (photos / "sub").symlink_to((photos / "sub").rename(tmp_path / "moved"))
    assert collection.labels(photos / "sub/0.jpg") == collection.labels(tmp_path / "moved/0.jpg") == ["n0"]
    assert counts(collection.update()) == {"unchanged": N} and labelled(collection) == SAME


def test_a_damaged_photo_returns_when_it_is_restored(collection, photos):
    (photos / "0.jpg").write_bytes(bytes(len(jpeg(0))))
    assert counts(collection.update())["skipped"] == 1
    (photos / "0.jpg").write_bytes(jpeg(0))
    assert not collection.update().skipped and labelled(collection) == SAME and not collection.info().missing


def test_a_photo_rewritten_while_it_is_read_is_read_again(photos, tmp_path, monkeypatch):
    (photos / "0.jpg").write_bytes(jpeg(0).ljust(9000, b"\0"))
    load, pending = JpegImageFile.load, [jpeg(50).ljust(9000, b"\0")]

    def rewriting(image):
        pixels = load(image)
        if pending:
            (photos / "0.jpg").write_bytes(pending.pop())
        return pixels

    monkeypatch.setattr(JpegImageFile, "load", rewriting)
    collection = Collection.create(tmp_path / "index", "hsv")
    collection.update(photos / "0.jpg")
    collection.update(photos)
    assert Path(collection.search(blobs(50, (160, 120)), 1)[0].path).name == "0.jpg"


@pytest.mark.skipif(os.name != "posix", reason="makes a FIFO")
def test_a_fifo_in_a_photos_place_hangs_nothing(collection, photos):
    item = collection.lookup(photos / "0.jpg").item
    (photos / "0.jpg").unlink()
    os.mkfifo(photos / "0.jpg")
    assert collection.duplicates() == []
    for attempt in (lambda: collection.thumbnail(item), lambda: collection.search(item, box=(0, 0, 9, 9))):
        with pytest.raises(CbirError, match="not a file"):
            attempt()
    assert counts(collection.update()) == {"unchanged": N - 1, "missing": 1}


def test_an_unmounted_photo_keeps_its_labels_although_a_copy_gets_them(collection, photos, tmp_path):
    (photos / "card").mkdir()
    shutil.copy(photos / "0.jpg", photos / "card/0.jpg")
    collection.update()
    collection.set_labels({photos / "card/0.jpg": "mine"})
    away = (photos / "card").rename(tmp_path / "away")
    collection.update(), collection.prune()
    away.rename(photos / "card")
    collection.update()
    assert collection.labels(photos / "card/0.jpg") == ["mine"] and labelled(collection)["1"] == "n1"


def test_importing_a_backup_adds_and_keeps_the_users_edits_their_own(collection, photos, tmp_path):
    backup, new = shutil.copy(collection.path / "labels.h5", tmp_path), Collection(tmp_path / "new")
    (listed := tmp_path / "listed.csv").write_text("path,labels\nphotos/0.jpg,listed\n")
    assert new.update(photos, backup, features="hsv", dry_run=True).labelled == N
    for file in (listed, backup, listed):
        new.update(photos, file, features="hsv")
    assert new.labels(photos / "0.jpg") == ["listed", "n0"]


def test_an_edit_of_labels_goes_to_the_picture_that_the_path_has_now(collection, photos):
    shift_names(photos)
    (photos / "0.jpg").write_bytes(jpeg(50))
    collection.add_labels({photos / "1.jpg": "more"})
    with pytest.raises(CbirError, match="has changed"):
        collection.add_labels({photos / "0.jpg": "newcomer"})
    collection.update()
    assert labelled(collection) == SHIFTED | {"1": "more;n0"}


def test_labels_are_not_restored_to_a_damaged_file(collection, photos):
    (photos / "0.jpg").write_bytes(b"damaged")
    collection.update()
    with pytest.raises(CbirError, match="mended"):
        collection.restore_labels(photos / "0.jpg")


def test_labels_set_aside_by_an_interrupted_update_are_reported_by_the_next(collection, photos):
    def interrupt(stage, done, total):
        if stage == "Indexing":
            raise KeyboardInterrupt

    (photos / "0.jpg").write_bytes(jpeg(50))
    with pytest.raises(KeyboardInterrupt):
        collection.reporting_to(interrupt).update()
    assert collection.update().aside == [str(photos / "0.jpg")]
