"""Finders follow an index as it grows and shrinks, and searches through them agree with exact ones."""

import shutil

import numpy as np
import pytest
from pictures import names

from cbir import Collection, Filters
from cbir.indexing import merge
from cbir.store import finders
from cbir.store.dense import VectorBlock, VectorTree, unit_rows
from cbir.store.postings import Postings


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "f8"])
def test_cosines_equal_numpys(dtype):
    rng = np.random.default_rng(0)
    vectors, queries = (rng.random((9, 37)) * 200).astype(dtype), unit_rows(rng.normal(size=(2, 37)))
    vectors[4] = 0
    block = VectorBlock.from_arrays(VectorBlock.build(list(vectors), {}).to_arrays(), {}, 9)
    cosines = block.scores(queries, np.repeat([0, 1], 9), np.tile(np.arange(9), 2))
    np.testing.assert_allclose(cosines.reshape(2, 9), queries @ unit_rows(vectors).T, atol=1e-5)


@pytest.fixture
def photos(demo, tmp_path, monkeypatch):
    monkeypatch.setattr(merge, "MAX_SEGMENT_ROWS", 30)
    monkeypatch.setattr(merge, "_TINY", 0)
    for kind in (VectorTree, Postings):
        monkeypatch.setattr(kind, "most_scanned", 8)
    folder = tmp_path / "photos"
    folder.mkdir()
    return [
        shutil.copy(hit.path, folder / f"{n}.jpg") for n, hit in enumerate(demo.collection.browse(limit=1000))
    ]


def stored(collection):
    return {path.name: path.stat().st_mtime_ns for path in collection.path.glob("cache/finder*")}


def assert_agrees_with_exact(collection, **options):
    for hit in collection.browse(limit=8):
        found, exact = (collection.search(hit.item, 3, exact=exact, **options) for exact in (False, True))
        assert names(found) == names(exact) and len(found) == 3


def test_finders_follow_growth_and_removal(photos, tmp_path):
    collection = Collection.create(tmp_path / "index", "hsv,sift")
    collection.update(photos[:-1])
    before = stored(collection)
    assert {"finder.hsv.0-2.h5", "finder.sift.0-2.h5"} <= before.keys()
    collection.update(photos[-1])
    assert stored(collection)["finder.sift.0-2.h5"] == before["finder.sift.0-2.h5"]
    assert collection.search(photos[-1], 1, include_self=True, features="sift")[0].path == str(photos[-1])
    assert_agrees_with_exact(collection)
    assert_agrees_with_exact(collection, filters=Filters(folders=photos[::3]))
    collection.remove(photos[::2])
    assert_agrees_with_exact(collection)
    assert len(collection.search(photos[1], 1000, features="sift")) == len(collection) - 1
    collection.remove(photos[1::2][5:])
    assert not stored(collection)


def test_rows_beyond_one_finder_get_another(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(finders, "MOST_ROWS", 50)
    collection = Collection.create(tmp_path / "index", "hsv,sift")
    collection.update(photos)
    assert "finder.sift.1-2.h5" in stored(collection)
    assert_agrees_with_exact(collection)


def test_a_lost_or_damaged_finder_is_made_again(photos, tmp_path):
    collection = Collection.create(tmp_path / "index", "hsv,sift")
    collection.update(photos)
    expected = collection.search(photos[0])
    (collection.path / "cache/finder.hsv.0-2.h5").unlink()
    (collection.path / "cache/finder.sift.0-2.h5").write_bytes(b"damaged")
    assert Collection.open(collection.path).search(photos[0]) == expected
