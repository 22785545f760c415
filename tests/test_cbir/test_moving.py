"""Moving spares aside and back loses no file and no label."""

import errno
import itertools
import os
import shutil
from pathlib import Path

import pytest
from pictures import blobs, counts, write_blobs

from cbir import Collection


@pytest.fixture
def photos(tmp_path):
    folder = tmp_path.resolve() / "photos"
    for path in write_blobs(folder, range(3)):
        os.utime(path, (0, 1e9))
        (folder / "old").mkdir(exist_ok=True)
        shutil.copy(path, folder / "old")
    for name in ("old/0.png.xmp", "old/1.XMP", "old/2.xmp", "old/2.nef", "0.xmp"):
        (folder / name).write_text(name)
    return folder


@pytest.fixture
def collection(photos):
    made = Collection.create(photos.with_name("index.cbir"), "hsv")
    made.update(photos)
    made.set_labels({photos / "old/0.png": ["both", "spare"], photos / "0.png": "both"})
    return made


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and "spares.cbir" not in path.parts)
    return {
        path.relative_to(folder).as_posix(): (path.read_bytes(), path.stat().st_mtime_ns) for path in paths
    }


@pytest.fixture(params=["one drive", "two drives"])
def drives(request, monkeypatch):
    rename = os.rename

    def within_folders(source, target):
        if Path(source).parent != Path(target).parent:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        rename(source, target)

    if request.param == "two drives":
        monkeypatch.setattr(os, "rename", within_folders)


def test_spares_go_with_their_sidecars_and_come_back(cbir, collection, photos, drives):
    before = files_in(photos)
    assert cbir("duplicates", "--move-to", "photos/aside").stdout == "3 moved, with 2 sidecars\n"
    assert sorted(files_in(photos)) == ["0.png", "0.xmp", "1.png", "2.png", "old/2.nef", "old/2.xmp"]
    assert collection.labels(photos / "0.png") == ["both", "spare"] and len(collection) == 3
    assert "added" not in counts(collection.update()) and collection.duplicates() == []
    assert cbir("duplicates", "--undo", "photos/aside").stdout == "3 restored, with 2 sidecars\n"
    assert files_in(photos) == before and len(collection) == 6
    assert [collection.labels(photos / name) for name in ("0.png", "old/0.png")] == [
        ["both"],
        ["both", "spare"],
    ]


def test_a_spare_stays_if_it_or_its_keeper_has_changed(collection, photos, tmp_path):
    groups = collection.duplicates()
    blobs(8).save(photos / "0.png"), blobs(9).save(photos / "old/1.png")
    report = collection.move_spares(groups, tmp_path / "aside")
    assert report.moved == [str(photos / "old/2.png")] and len(report.left) == 2
    assert collection.labels(photos / "0.png") == ["both"]


def test_nothing_is_overwritten_on_either_way(cbir, collection, photos, tmp_path):
    (mine := tmp_path / "aside/spares.cbir/0.png").parent.mkdir(parents=True)
    mine.write_text("mine")
    cbir("duplicates", "--move-to", "aside")
    (photos / "old/1.png").write_text("new")
    assert "in the way" in cbir("duplicates", "--undo", "aside", code=1).stderr
    assert mine.read_text() == "mine" and (photos / "old/1.png").read_text() == "new"
    (photos / "old/1.png").unlink()
    shutil.rmtree(collection.path)
    cbir("duplicates", "--undo", "aside")
    assert (photos / "old/1.png").read_bytes() == (photos / "1.png").read_bytes()


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    "error", [Killed(), OSError(errno.ENOSPC, "No space left on device")], ids=["kill", "disk"]
)
@pytest.mark.parametrize("resume", [False, True])
def test_a_failure_at_any_step_can_be_undone(
    collection, photos, tmp_path, monkeypatch, drives, error, resume
):
    before, fsync = files_in(photos), os.fsync
    for failing in itertools.count():
        calls = itertools.count()

        def limited(descriptor, calls=calls, failing=failing):
            if next(calls) >= failing:
                raise error

        monkeypatch.setattr(os, "fsync", limited)
        try:
            collection.move_spares(collection.duplicates(variants=False), tmp_path / "aside")
            break
        except (Killed, OSError):
            monkeypatch.setattr(os, "fsync", fsync)
        if resume:
            collection.move_spares(collection.duplicates(variants=False), tmp_path / "aside")
            assert len(files_in(photos)) == 6
        if (tmp_path / "aside/spares.cbir/journal.json").exists():
            assert not collection.restore_spares(tmp_path / "aside").left
        assert files_in(photos) == before and collection.labels(photos / "0.png") == ["both"]
    assert failing > (8 if os.name == "posix" else 3)  # Windows syncs no folder.
