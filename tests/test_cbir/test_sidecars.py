"""Keywords in XMP sidecars, read and written."""

import pytest
from pictures import blobs, write_blobs
from PIL.PngImagePlugin import PngInfo

from cbir import Collection
from cbir.images.load import load


def packet(*words, more=""):
    items = "".join(f"<rdf:li>{word}</rdf:li>" for word in words)
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description rdf:about="" xmlns:dc="http://purl.org/dc/elements/1.1/" xmp:Rating="4"'
        ' xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmlns:lr="http://ns.adobe.com/lightroom/1.0/">'
        f"<dc:subject><rdf:Bag>{items}</rdf:Bag></dc:subject>{more}</rdf:Description></rdf:RDF></x:xmpmeta>"
    )


@pytest.fixture
def library(tmp_path):
    photos = tmp_path.resolve() / "photos"
    write_blobs(photos, [1, 2, 3])
    (photos / "1.xmp").write_text(packet("sea", "old"))
    tree = "<lr:hierarchicalSubject><rdf:Bag><rdf:li>animal|cat</rdf:li></rdf:Bag></lr:hierarchicalSubject>"
    (photos / "2.png.xmp").write_text(packet(more=tree))
    collection = Collection.create(tmp_path / "index", "hsv")
    collection.update(photos)
    return collection, photos


def test_sidecars_are_read_in_both_namings_and_again_when_they_change(library):
    collection, photos = library
    assert collection.labels(photos / "1.png") == ["old", "sea"] and "cat" in collection.labels(
        photos / "2.png"
    )
    (photos / "1.xmp").write_text(packet("sea", "newer"))
    (photos / "2.png.xmp").unlink()
    assert collection.update().unchanged == 3
    assert [collection.labels(photos / name) for name in ("1.png", "2.png")] == [["newer", "sea"], []]


def test_writing_keeps_all_else_and_touches_no_image(library, cbir, tmp_path):
    collection, photos = library
    before = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in photos.glob("*.png")}
    collection.add_labels({photos / "1.png": "<b> & été", photos / "3.png": "mine"})
    collection.remove_labels({photos / "1.png": "old"})
    assert "2 sidecars written" in cbir("labels", "--write-xmp", "--index", collection.path).stdout
    assert 'Rating="4"' in (photos / "1.xmp").read_text("utf-8") and not collection.write_xmp().written
    assert before == {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in before}
    fresh = Collection.create(tmp_path / "fresh", "hsv")
    fresh.update(photos)
    assert [fresh.labels(photos / name) for name in ("1.png", "3.png")] == [["<b> & été", "sea"], ["mine"]]


def test_a_damaged_sidecar_is_left_as_it_is(library):
    collection, photos = library
    (photos / "3.png.xmp").write_text("<x:xmpmeta")
    collection.update()
    collection.add_labels({photos / "3.png": "mine"})
    assert list(collection.write_xmp().left) == [str(photos / "3.png")]
    assert (photos / "3.png.xmp").read_text() == "<x:xmpmeta"


def test_imagemagicks_chunk_is_read(tmp_path):
    content, info = packet("sea").encode(), PngInfo()
    info.add_text("Raw profile type xmp", f"\nxmp\n{len(content):8}\n{content.hex()}\n", zip=True)
    blobs(1).save(tmp_path / "a.png", pnginfo=info)
    assert load(tmp_path / "a.png").keywords == ("sea",)
