"""What other systems and shares do, for real where this is one of them and otherwise with mocks."""

import contextlib
import errno
import mmap
import os
import shutil
import socket
import stat
import subprocess
import sys
import threading
from pathlib import Path

import httpx
import numpy as np
import pytest
from pictures import counts, write_blobs

from cbir import Collection
from cbir.cli import parsing
from cbir.images import files, walk
from cbir.store import foreign
from cbir.store.label_store import StoredLabels
from cbir.store.manifest import Manifest
from cbir.store.paths import Paths
from cbir.store.strings import unpack_paths
from etree import TreeIndex
from etree.arrayfile import read_arrays, write_arrays


@pytest.fixture
def library(tmp_path):
    drive = tmp_path.resolve() / "drive"
    paths = write_blobs(drive / "photos", [1, 2, 3])
    collection = Collection.create(drive / "index", "hsv")
    collection.update(drive / "photos")
    collection.add_labels({paths[0]: "sea"})
    return collection, drive


@pytest.mark.parametrize(
    "path", [b"/media/usb/a.jpg", b"/E:/photos/\xc3\xa9/", b"//server/share/a", b"/x/\xe9.jpg"]
)
def test_a_path_survives_a_trip_to_windows(path):
    abroad = foreign._for_windows(path)
    assert b"/" not in abroad and abroad.decode(errors="surrogatepass")
    assert foreign._for_posix(abroad) == path


def test_an_index_from_the_other_system_reads_nothing_again(library, monkeypatch, tmp_path):
    collection, drive = library
    place, separator = ("/media/usb", "/") if sys.platform == "win32" else ("E:", "\\")

    def abroad(path):
        return os.fsdecode(path).replace(str(drive), place).replace(os.sep, separator)

    folder = collection.path
    manifest, labels = Manifest.read(folder), StoredLabels.read(folder / "labels.h5")
    stored = folder / "data" / manifest.catalogue
    arrays, header = read_arrays(stored)
    arrays = {name: array.copy() for name, array in arrays.items()}
    arrays |= Paths.of(os.fsencode(abroad(path)) for path in unpack_paths(arrays["paths"])).to_arrays()
    write_arrays(stored, arrays, header)
    manifest.home, *manifest.roots = map(abroad, (manifest.home, *manifest.roots))
    manifest.write(folder)
    labels.paths, labels.roots = [os.fsencode(abroad(path)) for path in labels.paths], manifest.roots
    labels.write(folder / "labels.h5")

    here = shutil.copytree(drive, tmp_path.resolve() / "mounted")
    carried = Collection.open(here / "index")
    assert carried.labels(here / "photos/1.png") == ["sea"]
    monkeypatch.setattr(files, "_open_without_waiting", lambda *_: pytest.fail("a photo was read"))
    assert counts(carried.update()) == counts(carried.update()) == {"unchanged": 3}


def test_placeholders_are_counted_and_never_opened(library, monkeypatch):
    collection, drive = library
    [new] = write_blobs(drive / "photos", [4])
    in_the_cloud = {os.stat(path).st_size for path in (new, drive / "photos/1.png")}
    for module in (files, walk):
        monkeypatch.setattr(module, "is_placeholder", lambda status: status.st_size in in_the_cloud)
    report = collection.update()
    assert (report.placeholders, counts(report)) == (2, {"unchanged": 3})
    assert collection.labels(drive / "photos/1.png") == ["sea"]


def test_apples_own_files_are_passed_over(tmp_path):
    for folder in ("originals/0", "resources/derivatives"):
        write_blobs(tmp_path / "home/Photos Library.photoslibrary" / folder, [1])
    (tmp_path / "home/._1.png").write_bytes(b"\0\5\x16\7")
    assert counts(Collection.create(tmp_path / "index", "hsv").update(tmp_path / "home")) == {"added": 1}


def test_repeated_inode_numbers_join_no_files(tmp_path):
    status = os.stat_result((stat.S_IFREG, 7, 1, 1, 0, 0, 100, 0, 0, 0))
    assert files.identity(tmp_path / "a.jpg", status) != files.identity(tmp_path / "b.jpg", status)


def test_a_share_may_refuse_to_sync_a_folder(library, monkeypatch):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    collection, drive = library
    monkeypatch.setattr(os, "fsync", fsync)
    write_blobs(drive / "photos", [4])
    assert collection.update().added == 1


@pytest.mark.parametrize("name", ["manifest.json", "labels.h5"])
def test_a_commit_waits_for_a_program_that_has_its_file_open(library, name):
    collection, drive = library
    write_blobs(drive / "photos", [4])
    with (collection.path / name).open("rb") as file:
        threading.Timer(1, file.close).start()
        collection.add_labels({drive / "photos/2.png": "sky"})
        collection.update()
    assert len(collection) == 4 and collection.labels(drive / "photos/2.png") == ["sky"]


def test_a_vector_index_is_saved_over_its_own_file(tmp_path):
    X = np.random.default_rng(0).normal(size=(3000, 8))
    TreeIndex.build(X[:2500]).save(tmp_path / "index.h5")
    index = TreeIndex.load(tmp_path / "index.h5")
    index.add(X[2500:])
    index.save(tmp_path / "index.h5")
    assert len(TreeIndex.load(tmp_path / "index.h5", verify=True)) == len(index) == 3000


def test_a_file_larger_than_memory_is_mapped_to_be_read(tmp_path, monkeypatch):
    def refusing(descriptor, length, access, real=mmap.mmap):
        if access == mmap.ACCESS_COPY:
            raise OSError(errno.ENOMEM, "Cannot allocate memory")
        return real(descriptor, length, access=access)

    write_arrays(tmp_path / "a.h5", {"a": np.arange(5)}, {})
    monkeypatch.setattr(mmap, "mmap", refusing)
    assert read_arrays(tmp_path / "a.h5", verify=True)[0]["a"].tolist() == [0, 1, 2, 3, 4]


def test_wildcards_are_expanded_in_paths_but_not_in_patterns(cbir, monkeypatch):
    monkeypatch.setattr(parsing, "_SHELL_LEAVES_WILDCARDS", True)
    write_blobs(Path("[new]"), [1, 2])
    Path("a.tmp").touch()
    assert "2 added" in cbir("index", "[new]/*.png", "--exclude", "*.tmp", "--features", "hsv").stdout
    assert Collection.open("index.cbir").info().excludes == ["*.tmp"]


def test_updates_and_edits_succeed_while_a_server_answers(library):
    collection, drive = library
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "cbir", "serve", "--port", str(port), "--index", collection.path]
    is_over, answers = threading.Event(), []

    def ask():
        with httpx.Client(base_url=f"http://127.0.0.1:{port}/api", trust_env=False, timeout=120) as client:
            while not is_over.wait(0.005):
                with contextlib.suppress(httpx.ConnectError, httpx.ConnectTimeout):
                    answers.append(client.get("/info"))

    def next_answer():
        wanted = len(answers) + 2
        while len(answers) < wanted:
            assert server.poll() is None and asker.is_alive()
            is_over.wait(0.01)
        return answers[-1].json()

    asker = threading.Thread(target=ask)
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as server:
        try:
            asker.start()
            next_answer()
            for seed in range(4, 14):
                [path] = write_blobs(drive / "photos", [seed])
                collection.update()
                collection.add_labels({path: "new"})
            last = next_answer()
        finally:
            is_over.set()
            asker.join()
            server.kill()
    assert (last["images"], last["labelled"]) == (13, 11) and all(answer.is_success for answer in answers)
