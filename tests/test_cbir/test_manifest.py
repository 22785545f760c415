import dataclasses
import shutil
from pathlib import Path

import pytest
from pictures import write_blobs

from cbir import CbirError, Collection
from cbir.store.manifest import Manifest, Segment, read_manifest


@pytest.fixture
def index(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format1"), tmp_path.resolve() / "copy") / "index"


def rewrite(index, **changes):
    """Change the manifest, and give it the right checksum."""
    dataclasses.replace(Manifest.parse(read_manifest(index), index), **changes).write(index)


@pytest.mark.parametrize(
    "name, value, words",
    [
        ("features", {"hsv": None}, "`features`"),
        ("features", {"sift": {}, "thumbnail": {}}, "unlisted feature 'hsv'"),
        ("features", {"hsv": {"bins": 3}, "sift": {}, "thumbnail": {}}, "settings for hsv"),
        ("home", 0, "`home`"),
        ("home", "", "path"),
        ("roots", ["\0"], "path"),
        ("roots", ["\ud800"], "encode"),
        ("excludes", "*.png", "`excludes`"),
        ("next_id", 2**63, "`next_id`"),
        ("segments", [Segment(3.0, {})], "`segments`"),
        ("fitted_on", {"sift": "3"}, "`fitted_on`"),
        ("catalogue", None, "no catalogue"),
        ("models", {"sift": "ea46b8db331c53a2.h5"}, "twice"),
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
