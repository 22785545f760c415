import contextlib
import json
import os
import struct
import subprocess
import sys
from fractions import Fraction

import h5py
import numpy as np
import pytest
from pictures import blobs, counts, names, write_blobs

from cbir import CbirError, Collection, Embeddings, Feature, Neural
from cbir.demo import PHOTOS, bundled_photo
from cbir.images.video import key_frames, picture_at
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
    [("torch", "--features=neural", "neural"), ("distributed", "--scheduler=tcp://127.0.0.1:1", "dask")],
)
def test_an_option_that_needs_an_extra_names_it(cbir, monkeypatch, module, option, extra):
    monkeypatch.setitem(sys.modules, module, None)
    assert f'pip install ".[{extra}]"' in cbir("index", ".", option, code=1).stderr and not os.listdir()


def test_a_grabbed_frame_finds_its_shot(tmp_path):
    av = pytest.importorskip("av")
    shots = [
        [bundled_photo(name).resize((360, 280)).crop((2 * n, n, 320 + 2 * n, 240 + n)) for n in range(20)]
        for name in list(PHOTOS)[:10]
    ]
    with av.open(tmp_path / "film.mp4", "w") as container:
        stream = container.add_stream("mpeg4", 10, width=320, height=240, bit_rate=800_000)
        for frame in (frame for shot in shots for frame in shot):
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile film.mp4\n")
    collection = Collection.create(tmp_path / "index")
    assert counts(collection.update(tmp_path)) == {"added": 1, "skipped": 1} and collection.map().size == 10
    hits = [collection.search(shot[17], 1)[0] for shot in shots]
    assert [int(hit.time // 2) for hit in hits] == list(range(10))
    assert collection.search(collection.thumbnail(hits[7].item), 1)[0].time == hits[7].time
    collection.update(features="hsv-blocks")
    assert collection.search(shots[4][2], 1, features="hsv-blocks")[0].time == hits[4].time


def write_film(path, codec, n_shots=1, pixel_aspect=1, cover=False):
    """Write shots of a second each, with an intra frame only every four."""
    av = pytest.importorskip("av")
    options = {
        "g": "100",
        "bf": "2",
        "qmax": "8",
        "sc_threshold": "0" if codec == "libx264" else "1000000000",
    }
    with av.open(path, "w") as container:
        art = container.add_stream("mjpeg", 25, width=32, height=32, pix_fmt="yuvj420p") if cover else None
        stream = container.add_stream(codec, 25, width=64, height=48, options=options)
        stream.codec_context.sample_aspect_ratio = Fraction(pixel_aspect)
        if cover:
            container.mux(art.encode(av.VideoFrame.from_image(blobs(99))))
        for number in range(25 * n_shots):
            container.mux(stream.encode(av.VideoFrame.from_image(blobs(number // 25))))
        container.mux(stream.encode())
    return str(path)


def shots_of(path):
    with open(path, "rb") as file:
        return list(key_frames(file, str(path), lambda: None))


def looks_like(picture, expected):
    return np.abs(picture.pixels.astype(int) - np.asarray(expected)).mean() < 12


@pytest.mark.parametrize("suffix, codec", [("m2ts", "libx264"), ("mpg", "mpeg2video"), ("avi", "libx264")])
def test_every_frame_of_a_video_is_found_by_its_time(tmp_path, suffix, codec):
    path = write_film(tmp_path / f"film.{suffix}", codec, 9)
    shots = shots_of(path)
    assert np.diff([shot.time for shot in shots]) == pytest.approx([1] * 8)
    for number, shot in enumerate(shots):
        assert looks_like(shot, blobs(number))
        assert np.array_equal(picture_at(path, shot.time).pixels, shot.pixels)


def test_a_video_with_wide_pixels_is_stretched(tmp_path):
    (shot,) = shots_of(write_film(tmp_path / "film.mp4", "libx264", pixel_aspect=1.5))
    assert shot.size == (96, 48) and looks_like(shot, blobs(0).resize((96, 48)))


def test_a_still_beside_a_video_is_passed_over(tmp_path):
    (shot,) = shots_of(write_film(tmp_path / "film.mkv", "libx264", cover=True))
    assert shot.size == (64, 48)


@pytest.mark.parametrize(
    "matrix, shown",
    [
        ((0, 1, -1, 0), lambda pixels: np.rot90(pixels, -1)),
        ((-1, 0, 0, 1), np.fliplr),
        ((0, 1, 1, 0), lambda pixels: pixels.swapaxes(0, 1)),
    ],
)
def test_a_video_is_turned_and_mirrored_by_its_matrix(tmp_path, matrix, shown):
    write_film(path := tmp_path / "film.mp4", "libx264")
    content = bytearray(path.read_bytes())
    struct.pack_into(">2i4x2i", content, content.rindex(b"tkhd") + 44, *(value << 16 for value in matrix))
    path.write_bytes(content)
    assert looks_like(shots_of(path)[0], shown(np.asarray(blobs(0))))


def test_a_damaged_packet_does_not_lose_a_video(tmp_path):
    write_film(path := tmp_path / "film.mp4", "libx264", 3)
    with pytest.importorskip("av").open(path) as container:
        position = [packet.pos for packet in container.demux()][65]
    content = bytearray(path.read_bytes())
    content[position : position + 4] = b"\x7f" * 4
    path.write_bytes(content)
    assert [int(shot.time) for shot in shots_of(path)] == [0, 1, 2]


@pytest.fixture(scope="module")
def tiny_clip(tmp_path_factory):
    """A random model: it shows that the path works, and nothing about accuracy."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("clip")
    size = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    words = [
        "<|startoftext|>",
        *"abcdefghijklmnopqrstuvwxyz",
        *(f"{letter}</w>" for letter in "abcdefghijklmnopqrstuvwxyz"),
        "<|endoftext|>",
    ]
    text = size | {"vocab_size": len(words), "bos_token_id": 0, "eos_token_id": len(words) - 1}
    config = transformers.CLIPConfig(
        text_config=text, vision_config=size | {"image_size": 32, "patch_size": 8}, projection_dim=16
    )
    transformers.CLIPModel(config).save_pretrained(folder)
    transformers.CLIPTokenizer(vocab={word: at for at, word in enumerate(words)}, merges=[]).save_pretrained(
        folder
    )
    (folder / "preprocessor_config.json").write_text(
        json.dumps({"image_processor_type": "CLIPImageProcessor", "size": 32, "crop_size": 32})
    )
    return str(folder)


def test_text_search_ranks_by_the_models_own_cosines(cbir, tmp_path, tiny_clip):
    paths = write_blobs(tmp_path / "photos", range(12))
    cbir("index", "photos", "--features", "hsv", "--model", tiny_clip)
    from cbir.images.load import load

    images = np.array(Neural(tiny_clip).extract(list(map(load, paths))))
    (text,) = Neural(tiny_clip).embed_text(["a dog"])
    best = np.argsort(-(images @ text) / np.linalg.norm(images, axis=1))[:3]
    assert cbir("query", "--text", "a dog", "-k", 3, "--paths").stdout.split() == [
        str(paths[at]) for at in best
    ]
    assert (
        "cannot load the image model"
        in cbir("index", "photos", "--index", "other", "--model", tmp_path, code=1).stderr
    )


@pytest.mark.skipif(
    not os.environ.get("CBIR_TEST_DOWNLOADS"), reason="set CBIR_TEST_DOWNLOADS=1 to fetch the default model"
)
def test_the_default_model_is_pinned_and_tags(demo, tmp_path):
    collection = Collection.create(tmp_path / "index", "neural")
    collection.update(sorted((demo.folder / "photos").glob("c*[12].jpg")), demo.folder / "labels.csv")
    assert len(collection.info().features["neural"]["revision"]) == 40
    assert {tag.label for tag in collection.tag(demo.queries[1])} == {"animal", "cat"}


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
