"""A large catalogue: its packed paths, and the patches that spare it from being written whole."""

import numpy as np
import pytest
from pictures import counts, write_blobs

from cbir import Collection
from cbir.store import patches
from cbir.store.manifest import Manifest
from cbir.store.paths import Paths


@pytest.mark.parametrize("seed", range(10))
def test_paths_behave_as_a_list(seed):
    rng = np.random.default_rng(seed)
    listed = [b"/" + bytes(rng.choice(list(b"ab/\xff"), rng.integers(4)).tolist()) for _ in range(seed * 9)]
    paths, mask = Paths.of(listed[:4]).extended(listed[4:]), rng.random(len(listed)) < 0.5
    assert paths.take(np.arange(len(listed))[-2:]) == listed[-2:] and paths.listed == listed
    assert paths.kept(mask).listed == [path for path, stays in zip(listed, mask, strict=True) if stays]
    for prefix in (b"/", b"/a", b"/a\0", b"/ab/\xff", b"/aaaaaaaa"):
        expected = [at for at, path in enumerate(listed) if (path + b"\0").startswith(prefix)]
        assert paths.starting_with(prefix).tolist() == expected


@pytest.mark.parametrize("seed", range(10))
def test_a_patch_is_small_and_restores_the_arrays(seed):
    rng = np.random.default_rng(seed)
    base = {"table": rng.integers(9, size=(50_000, 3)), "few": rng.random(seed), "octets": np.ones(999, "u1")}
    arrays = {
        name: np.resize(array, (max(len(array) + rng.integers(-9, 9), 0), *array.shape[1:]))
        for name, array in base.items()
    }
    arrays["table"][rng.integers(40_000, size=20)] = -1
    base = patches.with_room(base)
    patch = patches.patch_for(base, arrays)
    assert sum(array.nbytes for array in patch.values()) < 4000
    assert all(np.array_equal(array, arrays[name]) for name, array in patches.patched(base, patch).items())
    assert patches.patch_for(base, arrays | {"table": arrays["table"] + 1}) is None


def test_updates_patch_the_catalogue_until_much_has_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(patches, "_SMALLEST_PATCHED", 0)
    monkeypatch.setattr(patches, "_SPARE", 300)
    collection, photos = Collection.create(tmp_path / "index", "hsv"), tmp_path / "photos"
    collection.update(write_blobs(photos, range(300))[0].parent)
    before, revision = Manifest.read(collection.path).catalogue, collection.info().revision
    write_blobs(photos, [300])
    collection.update()
    manifest = Manifest.read(collection.path)
    assert manifest.catalogue == before and manifest.patch and collection.info().revision != revision
    reopened = Collection.open(collection.path)
    assert reopened.verify() == [] and counts(reopened.update()) == {"unchanged": 301}
    write_blobs(photos, range(301, 400))
    assert collection.update().added == 99 and Manifest.read(collection.path).catalogue != before
