import struct
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from pictures import blobs, counts, write_blobs

from cbir import Collection
from cbir.demo import PHOTOS, bundled_photo
from cbir.images.video import key_frames, picture_at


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


def test_a_title_that_is_not_utf_8_does_no_harm(tmp_path):
    write_film(path := tmp_path / "film.avi", "libx264")
    content = path.read_bytes()
    assert b"Lavf" in content
    path.write_bytes(content.replace(b"Lavf", "café".encode("latin-1")))
    assert len(shots_of(str(path))) == 1


def test_a_video_is_renewed_and_split_with_the_still_that_it_shows(tmp_path):
    write_film(tmp_path / "film.mp4", "mpeg4", n_shots=3)
    (collection := Collection.create(tmp_path / "index")).update(tmp_path)
    write_blobs(tmp_path, [1, *range(10, 17)])
    collection.update()
    assert int(collection.search(blobs(2), 1, features="vlad")[0].time) == 2
    for seed in range(6):
        assert len({Path(path).stem for path in collection.split(0.5, seed=seed).test} & {"film", "1"}) != 1
