import errno
import itertools
import json
import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
from pictures import blobs, names, write_blobs

from cbir import CbirError, Collection
from cbir.store.writer import write_lock


@pytest.fixture
def collection(tmp_path):
    made = Collection.create(tmp_path / "index", "hsv")
    made.update(write_blobs(tmp_path / "photos", range(4))[0].parent)
    made.set_labels({tmp_path / "photos/1.png": "one"})
    return made


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_one_writer_at_a_time_and_readers_are_not_blocked(collection, tmp_path):
    with write_lock(collection.path):
        with pytest.raises(CbirError, match="another process is writing"):
            collection.update()
        collection.add_labels({tmp_path / "photos/2.png": "two"})
        assert collection.search(blobs(2), 1)[0].labels == ["two"]


def test_reading_writes_nothing(collection):
    before = contents(collection.path)
    Collection.open(collection.path).search(blobs(1))
    assert collection.verify() == [] and contents(collection.path) == before


@pytest.mark.parametrize(
    "files",
    [
        {"notes.txt": "mine"},
        {"manifest.json": '{"name": "app"}', "data/x.csv": "mine"},
        {"manifest.json": "[1"},
    ],
)
def test_a_folder_that_is_no_index_is_left_alone(collection, tmp_path, files):
    for name, text in files.items():
        (tmp_path / "other" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "other" / name).write_text(text)
    before, other = contents(tmp_path / "other"), Collection(tmp_path / "other")
    for attempt in (
        Collection.open,
        Collection.create,
        lambda _: other.update(tmp_path / "photos"),
        lambda _: other.rebuild(tmp_path / "photos"),
    ):
        with pytest.raises(CbirError, match="not an index"):
            attempt(tmp_path / "other")
    assert contents(tmp_path / "other") == before


def test_a_newer_format_is_refused_untouched(collection):
    manifest = collection.path / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 3}))
    before = contents(collection.path)
    for attempt in (collection.info, collection.update, collection.rebuild):
        with pytest.raises(CbirError, match="newer format"):
            attempt()
    assert contents(collection.path) == before


@pytest.mark.parametrize("damage", ["flip", "cut", "delete"])
def test_any_damaged_file_is_found_and_rebuild_keeps_the_labels(collection, tmp_path, damage):
    for number, file in enumerate([collection.path / "manifest.json", *(collection.path / "data").iterdir()]):
        copy = shutil.copytree(collection.path, tmp_path / f"copy{number}")
        victim, content = copy / file.relative_to(collection.path), file.read_bytes()
        if damage == "delete":
            victim.unlink()
        else:
            victim.write_bytes(
                content[:-9] if damage == "cut" else content[:-2] + bytes([content[-2] ^ 1]) + content[-1:]
            )
        with pytest.raises(CbirError, match="cbir rebuild"):
            Collection(copy).search(blobs(1), features="hsv,thumbnail")
        if file.suffix == ".h5":
            assert file.name in Collection(copy).verify()[0]
        Collection(copy).rebuild(tmp_path / "photos", features="hsv")
        assert Collection(copy).verify() == [] and names(Collection(copy).search(label="one")) == ["1"]


def test_damaged_labels_are_never_overwritten(collection, tmp_path):
    (collection.path / "labels.h5").write_bytes(b"damaged")
    with pytest.raises(CbirError, match="backup"):
        collection.set_labels({tmp_path / "photos/1.png": "x"})
    assert (collection.path / "labels.h5").read_bytes() == b"damaged" and collection.verify()


def test_a_mangled_manifest_is_an_error_or_harmless(collection):
    manifest, rng = collection.path / "manifest.json", np.random.default_rng(0)
    text, expected = manifest.read_bytes(), collection.info()
    for _ in range(300):
        at = rng.integers(len(text))
        manifest.write_bytes(
            text[:at]
            + rng.choice([b"", b"0", b'"', b"[", b"null", b"\xff", b"-1"])
            + text[at + rng.integers(3) :]
        )
        try:
            assert collection.info() == expected
        except CbirError as error:
            assert "index" in str(error)


def test_a_full_disk_at_any_write_loses_nothing(collection, tmp_path, monkeypatch):
    write_blobs(tmp_path / "photos", range(4, 40))
    fsync = os.fsync
    for failing in itertools.count():
        copy = Collection(shutil.copytree(collection.path, tmp_path / f"copy{failing}"), n_jobs=1)
        calls = itertools.count()

        def limited(descriptor, calls=calls, failing=failing):
            if next(calls) >= failing:
                raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(os, "fsync", limited)
        try:
            copy.update()
            break
        except OSError as error:
            assert error.errno == errno.ENOSPC
        finally:
            monkeypatch.setattr(os, "fsync", fsync)
        assert copy.verify() == [] and copy.search(blobs(1), 1)[0].labels == ["one"]
        copy.update()
        assert len(copy) == 40
        if os.name == "posix":  # Windows keeps what the search has mapped, until a later update.
            assert len(os.listdir(copy.path / "data")) == 3
    assert failing > (10 if os.name == "posix" else 4)  # Windows syncs no folder.


# The command signals itself midway, so that no race decides where. It may swallow the first
# KeyboardInterrupt, as libraries do, and then has to be interrupted again.
SIGNALLING_ITSELF = """
import contextlib, os, signal, sys, time
from cbir.cli import app, options

how, swallow = sys.argv.pop(1), sys.argv.pop(1) == "True"

def progress(stage, done, total):
    if stage == "Indexing" and done:
        with contextlib.suppress(*[KeyboardInterrupt] * swallow):
            signal.raise_signal(getattr(signal, how))
        for _ in range(6000):
            time.sleep(0.01)
        os._exit(3)

signal.signal(signal.SIGINT, signal.default_int_handler)
options.progress = progress
app.main()
"""


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize(
    "how, swallow, code", [("SIGKILL", False, -9), ("SIGINT", False, 130), ("SIGINT", True, 130)]
)
def test_a_stopped_run_is_resumed_and_a_reader_never_fails(collection, tmp_path, how, swallow, code):
    write_blobs(tmp_path / "photos", range(4, 2500))
    command = [sys.executable, "-c", SIGNALLING_ITSELF, how, str(swallow), "index", "-j", "1"]
    with subprocess.Popen([*command, "--index", collection.path], stderr=subprocess.PIPE) as writer:
        while writer.poll() is None:
            assert collection.search(blobs(1), 1)[0].labels == ["one"]
            time.sleep(0.01)
        assert b"Traceback" not in writer.stderr.read() and writer.returncode == code
    kept = len(collection)
    assert collection.verify() == []
    report = collection.update()
    assert (report.added, report.unchanged, len(collection)) == (2500 - kept, kept, 2500)


def test_an_interrupt_keeps_what_was_extracted(collection, tmp_path):
    write_blobs(tmp_path / "photos", range(4, 1500))

    def interrupt(stage, done, total):
        if stage == "Indexing" and done >= 20:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        collection.reporting_to(interrupt).update()
    assert 20 < len(collection) < 1500 == len(collection) + collection.info().pending


def test_a_reader_retries_when_a_merge_removes_its_segment(collection, tmp_path, monkeypatch):
    from cbir.store import segments

    reader, read_data = Collection.open(collection.path), segments.read_data

    def merge_first(*arguments):
        monkeypatch.setattr(segments, "read_data", read_data)
        collection.update(write_blobs(tmp_path / "photos", [9]))
        return read_data(*arguments)

    monkeypatch.setattr(segments, "read_data", merge_first)
    assert names(reader.search(blobs(9), 1)) == ["9"]
