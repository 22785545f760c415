import os
import shutil
from pathlib import Path

import pytest
from pictures import write_blobs

from cbir import CbirError, Collection
from cbir.store.manifest import Manifest, Segment


@pytest.fixture
def index(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("format1"), tmp_path.resolve() / "copy") / "index"
    Collection(folder).update()
    return folder


def rewrite(index, **changes):
    """Change the manifest or its feature hsv, and give it the right checksum."""
    manifest = Manifest.read(index)
    for name, value in changes.items():
        setattr(manifest if hasattr(manifest, name) else manifest.features["hsv"], name, value)
    manifest.write(index)


@pytest.mark.parametrize(
    "name, value, words",
    [
        ("features", {}, "unlisted feature 'hsv'"),
        ("settings", None, "`features`"),
        ("settings", {"bins": 3}, "settings for hsv"),
        ("home", 0, "`home`"),
        ("home", "", "path"),
        ("roots", ["\0"], "path"),
        pytest.param(
            "roots",
            ["\ud800"],
            "encode",
            marks=pytest.mark.skipif(os.name != "posix", reason="Windows allows this name"),
        ),
        ("excludes", "*.png", "`excludes`"),
        ("next_id", 2**63, "`next_id`"),
        ("segments", [Segment(3.0, {})], "`segments`"),
        ("fitted_on", "3", "`features`"),
        ("catalogue", None, "no catalogue"),
        ("model", "cc07202a828a5eaa.h5", "twice"),
    ],
    ids=range(13),
)
def test_wrong_values_under_a_right_checksum_are_named(index, name, value, words):
    rewrite(index, **{name: value})
    with pytest.raises(CbirError, match=words):
        Collection.open(index).info()


def test_an_id_is_never_handed_out_twice(index):
    rewrite(index, next_id=0)
    [new] = write_blobs(index.parent / "photos", [7])
    collection = Collection.open(index)
    collection.update()
    assert collection.labels(new) == [] and collection.info().labels == {"even": 2, "odd": 1}
