import contextlib
import os
import subprocess
import sys

import h5py
import numpy as np
import pytest
from pictures import blobs, counts, names, write_blobs

from cbir import CbirError, Collection, Embeddings, Feature
from cbir.indexing import merge


class Corner(Feature):
    name = "corner"

    def extract(self, pictures):
        return [picture.pixels[:16, :16].ravel() - 128.0 for picture in pictures]


def test_a_feature_class_of_ones_own(tmp_path):
    paths = write_blobs(tmp_path, range(9))
    Collection.create(tmp_path / "index", ["hsv", Corner()]).update(paths)
    query = blobs(0)
    query.paste(blobs(5).crop((0, 0, 16, 16)))
    assert names(Collection.open(tmp_path / "index", [Corner()]).search(query, 1, features="corner")) == ["5"]
    without = Collection.open(tmp_path / "index")
    assert "corner" in without.search(paths[0])[0].shares
    with pytest.raises(CbirError, match="class of your own"):
        without.search(query)


@pytest.mark.parametrize("suffix", [".npy", ".h5"])
def test_embeddings_of_ones_own(tmp_path, suffix):
    paths = write_blobs(tmp_path, range(9))
    vectors, listed = np.eye(4)[np.arange(8) % 4], [path.name for path in paths[:8]]
    np.save(tmp_path / "e.npy", vectors)
    (tmp_path / "e.txt").write_text("\r\n".join(listed) + "\n")
    with h5py.File(tmp_path / "e.h5", "w") as file:
        file["embeddings"], file["paths"] = vectors, listed
    Collection.create(tmp_path / "index", ["hsv", Embeddings(tmp_path / f"e{suffix}")]).update(paths)
    collection = Collection.open(tmp_path / "index")
    assert names(collection.search(paths[1], 1)) == ["5"] and names(collection.search(blobs(8), 1)) == ["8"]


@pytest.mark.parametrize(
    "module, extra, name, content",
    [("av", "video", "a.mp4", b"x"), ("pydicom", "dicom", "a.dcm", bytes(128) + b"DICM")],
)
def test_a_file_that_needs_an_extra_names_it_and_is_tried_again(
    tmp_path, monkeypatch, module, extra, name, content
):
    (tmp_path / name).write_bytes(content)
    collection = Collection.create(tmp_path / "index", "hsv")
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, module, None)
        assert f'pip install ".[{extra}]"' in collection.update(tmp_path).reasons[str(tmp_path / name)]
    pytest.importorskip(module)
    assert "pip" not in collection.update().reasons[str(tmp_path / name)]


@pytest.mark.parametrize(
    "module, option, extra",
    [
        ("huggingface_hub", "--features=neural", "neural"),
        ("distributed", "--scheduler=tcp://127.0.0.1:1", "dask"),
    ],
)
def test_an_option_that_needs_an_extra_names_it(cbir, monkeypatch, module, option, extra):
    monkeypatch.setitem(sys.modules, module, None)
    assert f'pip install ".[{extra}]"' in cbir("index", ".", option, code=1).stderr and not os.listdir()


@contextlib.contextmanager
def dask_cluster(folder):
    """Start a real scheduler and two worker processes on loopback."""
    distributed, file = pytest.importorskip("distributed"), str(folder / "scheduler.json")
    common = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        file,
    ]
    commands = [["scheduler", "--port", "0"], *[["worker", "--nthreads", "1", "--no-nanny"]] * 2]
    processes = [
        subprocess.Popen([sys.executable, "-m", "dask", *command, *common], stderr=subprocess.DEVNULL)
        for command in commands
    ]
    try:
        with distributed.Client(scheduler_file=file, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
            address = client.scheduler.address
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_indexes_and_searches_like_one_machine_and_survives_a_worker(demo, tmp_path, monkeypatch):
    monkeypatch.setattr(merge, "MAX_SEGMENT_ROWS", 40)
    with dask_cluster(tmp_path) as (address, workers):
        remote = Collection.create(tmp_path / "index", scheduler=address)
        remote.update(demo.folder / "photos", demo.folder / "labels.csv")
        local = Collection.open(tmp_path / "index")
        assert local.info().segments > 1
        for options in ({}, {"label": "space"}, {"without_label": "cat", "like": demo.photo("coins1")}):
            assert list(remote.search_many(demo.queries, **options)) == list(
                local.search_many(demo.queries, **options)
            )
        assert set(names(local.search(demo.queries[1], 6))) == set(
            names(demo.collection.search(demo.queries[1], 6))
        )

        def kill_one(stage, done, total):
            if stage == "Indexing" and done > 600:
                workers[0].kill()

        write_blobs(tmp_path / "many", range(1500))
        wounded = Collection.create(tmp_path / "wounded", "hsv", scheduler=address, progress=kill_one)
        assert counts(wounded.update(tmp_path / "many")) == {"added": 1500} and workers[0].poll() is not None
        assert (
            sorted(map(int, names(wounded.browse(limit=2000)))) == list(range(1500))
            and wounded.verify() == []
        )
