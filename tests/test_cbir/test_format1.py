"""Indexes that were written in format 1 open whole, with or without their photos."""

import csv
import io
import shutil
from pathlib import Path

import pytest
from pictures import counts, names, with_comment, write_blobs

from cbir import Collection, Feature, Filters

# Of six labelled photos, 2 was moved over 3, 4 was deleted, and 5 was zeroed; 5.jpg is its backup.
LABELS = {f"picture {number}": f"listed;n{number}" for number in range(6)} | {"picture 1": "mine;n1"}


class Corner(Feature):
    name, weight = "corner", 3.0

    def extract(self, pictures):
        return [one.resized(3, 3).ravel() // (1 + int(one.pixels[0, 0, 0]) % 7) for one in pictures]


def copied(name, tmp_path):
    return shutil.copytree(Path(__file__).with_name(name), tmp_path.resolve() / "moved")


@pytest.fixture
def library(tmp_path):
    return copied("format1_history", tmp_path)


def exported(collection):
    collection.export_labels(table := io.StringIO())
    return {row["caption"]: row["labels"] for row in csv.DictReader(table.getvalue().splitlines())}


def test_codes_and_models_serve_old_and_new_photos(tmp_path):
    folder = copied("format1", tmp_path)
    collection = Collection.open(folder / "index")
    assert collection.verify() == [] and collection.info().labels == {"even": 2, "odd": 1}
    for feature in ("hsv", "sift"):
        hit = collection.search((folder / "photos/1.png").read_bytes(), 1, features=feature)[0]
        assert (hit.path, hit.labels) == (str(folder / "photos/1.png"), ["odd"])
        assert hit.match or feature == "hsv"
    write_blobs(folder / "photos", [7])
    assert counts(collection.update()) == {"added": 1, "unchanged": 3}


def test_reading_changes_nothing_and_the_migration_needs_no_photo(library):
    shutil.rmtree(library / "photos")
    files = {path: path.read_bytes() for path in library.rglob("*.*")}
    collection = Collection.open(library / "index")
    hits = collection.search(label="n0")
    assert exported(collection) == LABELS and collection.info().format == 1 and len(collection) == 3
    assert files == {path: path.read_bytes() for path in library.rglob("*.*")}
    collection.prune(force=True)
    assert collection.info().format == 2 and collection.verify() == []
    assert exported(collection) == LABELS and collection.search(label="n0") == hits


@pytest.mark.parametrize("first", ["nothing", "edit", "update", "rebuild"])
def test_labels_follow_their_pictures_from_the_first_update_on(library, first):
    collection, photos = Collection.open(library / "index", [Corner()]), library / "photos"
    if first == "edit":
        collection.add_labels({photos / "0.jpg": "n0"})
    elif first != "nothing":
        getattr(collection, first)()
    zero, one = ((photos / name).read_bytes() for name in ("0.jpg", "1.jpg"))
    (photos / "0.jpg").write_bytes(with_comment(one, "swapped"))
    (photos / "1.jpg").write_bytes(with_comment(zero, "swapped"))
    shutil.copy(library / "5.jpg", photos)
    collection.update()
    shown = {Path(hit.path).stem: hit.labels[1] for hit in collection.browse()}
    assert shown == {"0": "n1", "1": "n0", "3": "n2", "5": "n5"} and exported(collection) == LABELS


def test_dates_are_read_from_the_photos_until_an_update_stores_them(library):
    collection, filters = Collection.open(library / "index", [Corner()]), Filters(after="2011", before="2011")
    assert names(collection.search(filters=filters)) == ["1"]
    collection.update()
    shutil.rmtree(library / "photos")
    assert names(Collection.open(library / "index").search(filters=filters)) == ["1"]


def test_byte_vectors_of_any_length_are_searched_by_cosine(library):
    collection = Collection.open(library / "index", [Corner()])
    content = (library / "photos/1.jpg").read_bytes()
    assert names(collection.search(content, 1, features="corner")) == ["1"]


def test_a_backup_of_format_1_goes_by_its_paths_and_never_by_its_ids(library, tmp_path):
    new = Collection.create(tmp_path / "new", "hsv")
    new.update(write_blobs(tmp_path / "others", range(8)))
    shutil.copy(library / "index/labels.h5", new.path)
    assert new.info().labels == {} and exported(new) == LABELS


def test_a_backup_of_format_1_is_not_trusted_after_renames(library, tmp_path):
    backup, photos = shutil.copy(library / "index/labels.h5", tmp_path), library / "photos"
    for old, new in (("0", "swap"), ("1", "0"), ("swap", "1")):
        (photos / f"{old}.jpg").rename(photos / f"{new}.jpg")
    collection = Collection.open(library / "index", [Corner()])
    collection.update()
    shutil.copy(backup, collection.path)
    assert collection.labels(photos / "0.jpg") == [] and exported(collection) == LABELS
