"""Files as cameras and phones write them, and very large ones."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
from pictures import blobs, encoded
from PIL import Image

from cbir import CbirError, Collection
from cbir.images import memory
from cbir.images.load import load

PHOTO = blobs(1, (400, 304))


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_needs_all_its_data_but_no_end_marker(options):
    whole = encoded(PHOTO, "JPEG", quality=90, **options)
    for trailer in (b"", b"\0\0\0\x18ftypmp42" + np.random.default_rng(0).bytes(5000)):
        assert (load(whole[:-2] + trailer).pixels == load(whole).pixels).all()
    for share in (0.3, 0.6, 0.95):
        with pytest.raises(CbirError, match="damaged"):
            load(whole[: int(share * len(whole))])


def dng(orientation=1, preview=PHOTO):
    """A preview, and below it the readings of a sensor with red, green and blue filters."""
    rows, columns = np.indices(PHOTO.size[::-1])
    readings = np.asarray(PHOTO)[rows, columns, rows % 2 + columns % 2].astype(np.uint16) * 257
    about = [
        (50706, "B", 4, (1, 4, 0, 0)),
        (271, "s", 0, "Maker"),
        (272, "s", 0, "Model"),
        (274, "H", 1, orientation),
    ]
    pattern = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2))]
    with tifffile.TiffWriter(content := io.BytesIO()) as tiff:
        tiff.write(
            np.asarray(preview), photometric="rgb", subfiletype=1, subifds=1, extratags=about, metadata=None
        )
        tiff.write(readings, photometric="cfa", subfiletype=0, extratags=pattern, metadata=None)
    return content.getvalue()


def test_a_raw_file_shows_its_preview_upright_and_is_never_spare(tmp_path):
    pytest.importorskip("rawpy")
    assert (load(dng()).pixels == np.asarray(PHOTO)).all()
    assert (load(dng(6)).pixels == np.rot90(np.asarray(PHOTO), -1)).all()
    assert load(dng(preview=PHOTO.reduce(4))).size == (200, 152)  # Developed, for want of a preview.
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos/a.dng").write_bytes(dng())
    PHOTO.save(tmp_path / "photos/a.jpg")
    collection = Collection.create(tmp_path / "index", "hsv")
    assert collection.update(tmp_path / "photos").added == 2
    assert [(len(group.paths), len(group.spare)) for group in collection.duplicates()] == [(2, 0)]


def test_jpeg_xl_is_read():
    pytest.importorskip("pillow_jxl")
    assert (load(encoded(PHOTO, "JXL", lossless=True)).pixels == np.asarray(PHOTO)).all()


def test_threads_share_one_budget_and_an_oversized_picture_goes_alone(monkeypatch):
    monkeypatch.setattr(memory, "_BUDGET", 10)
    inside, seen, lock = [], [], threading.Lock()

    def decode(size):
        with memory.room_for(size):
            with lock:
                inside.append(size)
                seen.append(list(inside))
            threading.Event().wait(0.002)
            with lock:
                inside.remove(size)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(decode, [4, 3, 25, 6] * 10))
    assert len(seen) == 40 and all(sum(sizes) <= 10 or sizes == [25] for sizes in seen)


def test_strips_give_the_same_picture_as_one_reduction(monkeypatch):
    monkeypatch.setattr(memory, "_HUGE", 15_000)
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(401, 301, 4), dtype=np.uint8))
    assert memory.reduced_if_huge(image).tobytes() == image.reduce(3).tobytes()
    assert load(encoded(image)).size == (301, 401)
