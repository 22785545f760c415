"""An index knows what made its codes, and a rebuild replaces them all or none."""

import errno
import itertools
import os
import shutil

import numpy as np
import pytest
from pictures import blobs, counts, names, write_blobs

from cbir import CbirError, Collection, Embeddings, Feature, TagOptions


class Corner(Feature):
    name = "corner"
    weight = 5.0

    def __init__(self, side=8):
        self.side = side

    def settings(self):
        return {"side": self.side}

    def extract(self, pictures):
        return [
            picture.pixels[: self.side, : self.side].mean(axis=0)[:8].ravel() - 128 for picture in pictures
        ]


class Broken(Feature):
    name = "broken"

    def extract(self, pictures):
        return [np.full(3, np.nan) for _ in pictures]


@pytest.fixture
def paths(tmp_path):
    return write_blobs(tmp_path / "photos", range(20))


@pytest.fixture
def collection(tmp_path, paths):
    made = Collection.create(tmp_path / "index", ["hsv", Corner()])
    made.update(tmp_path / "photos")
    made.set_labels({paths[1]: "one"})
    return made


def embeddings(paths, vectors):
    folder = paths[0].parent
    np.save(folder / "e.npy", vectors)
    (folder / "e.txt").write_text("\n".join(path.name for path in paths))
    return Embeddings(folder / "e.npy")


def test_a_failed_rebuild_leaves_the_index_as_it_was(collection, paths):
    collection.update(features=[embeddings(paths, np.eye(20))])
    before = collection.search(paths[0]), sorted(os.listdir(collection.path / "data"))
    with pytest.raises(CbirError, match="class of your own"):
        Collection.open(collection.path).rebuild()
    (paths[0].parent / "e.npy").unlink()
    for features in (None, ["hsv", Broken()]):
        with pytest.raises(CbirError, match=r"embeddings|NaN"):
            collection.rebuild(features=features)
    assert (collection.search(paths[0]), sorted(os.listdir(collection.path / "data"))) == before


def test_a_full_disk_at_any_write_of_a_rebuild_loses_nothing(collection, paths, monkeypatch):
    fsync, expected = os.fsync, names(collection.search(paths[0]))
    for failing in itertools.count():
        calls = itertools.count()

        def limited(descriptor, calls=calls, failing=failing):
            if next(calls) >= failing:
                raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(os, "fsync", limited)
        try:
            collection.rebuild()
            break
        except OSError:
            monkeypatch.setattr(os, "fsync", fsync)
        assert collection.verify() == [] and names(collection.search(paths[0])) == expected
        assert collection.labels(paths[1]) == ["one"]
    assert failing > 5


def test_searches_answer_throughout_a_rebuild(collection, paths):
    reader, seen = Collection.open(collection.path), []
    watched = collection.reporting_to(lambda *_: seen.append(len(reader.search(paths[0]))))
    watched.rebuild(features="hsv,vlad")
    assert set(seen) == {10} and set(reader.search(paths[0])[0].shares) == {"hsv", "vlad"}


def test_a_rebuild_does_not_give_up_photos_that_it_cannot_read_just_now(collection, paths, monkeypatch):
    open_file = os.open

    def refusing(path, *arguments, **options):
        if os.fsdecode(path).endswith("1.png"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return open_file(path, *arguments, **options)

    monkeypatch.setattr(os, "open", refusing)
    with pytest.raises(CbirError, match="Permission denied"):
        collection.rebuild()
    assert len(collection) == 20 and collection.rebuild(force=True).skipped == 2


@pytest.mark.parametrize("how", ["rebuild", "remove"])
def test_a_tagger_does_not_outlive_its_codes(tmp_path, paths, how):
    kinds = np.eye(2)[np.arange(20) % 2] + np.random.default_rng(0).normal(0, 0.05, (20, 2))
    collection = Collection.create(tmp_path / "index", [embeddings(paths, kinds)])
    for vectors in (kinds, kinds[:, ::-1]):
        embeddings(paths, vectors)
        if len(collection):
            collection.rebuild() if how == "rebuild" else collection.remove(paths)
        collection.update(paths)
        collection.set_labels({path: "ab"[at % 2] for at, path in enumerate(paths[:10])})
        assert [tags[0].label for tags in collection.tag_many(paths[10:])] == list("ab" * 5)


class Other(Corner):
    pass


def newer():
    feature = Corner()
    feature.version = 2
    return feature


@pytest.mark.parametrize("make", [lambda: Corner(16), Other, newer], ids=["settings", "class", "version"])
def test_another_extractor_never_adds_to_old_codes(collection, paths, make):
    write_blobs(paths[0].parent, [30])
    other = Collection.open(collection.path, [make()])
    for attempt in (other.update, lambda: other.search(blobs(0)), lambda: other.update(features=[make()])):
        with pytest.raises(CbirError, match="rebuild"):
            attempt()
    assert len(other) == 20 and other.rebuild().added == 21 and names(other.search(blobs(30), 1)) == ["30"]


def test_vectors_of_another_length_are_refused(collection, paths):
    collection.update(features=[embeddings(paths, np.eye(20))])
    embeddings(paths + write_blobs(paths[0].parent, [30]), np.eye(21))
    with pytest.raises(CbirError, match="21 numbers"):
        collection.update()
    assert len(collection.search(paths[0])) == 10


@pytest.mark.parametrize("refused", [Corner(16), Broken()], ids=["settings", "output"])
def test_a_refused_feature_is_forgotten(collection, paths, tmp_path, refused):
    with pytest.raises(CbirError):
        collection.update(features=[refused])
    write_blobs(paths[0].parent, [30])
    assert counts(collection.update()) == {"added": 1, "unchanged": 20}
    assert names(collection.search(blobs(3), 1, features="corner")) == ["3"]
    assert list(collection.info().features) == ["hsv", "corner", "thumbnail"]


def test_a_features_weight_is_stored_and_rebuild_keeps_its_instance(collection, paths):
    without = Collection.open(collection.path)
    assert without.search(paths[0]) == collection.search(paths[0])
    without.rebuild(features=["hsv", Corner(16)])
    assert names(without.search(blobs(3), 1, features="corner")) == ["3"]


class Bytes(Feature):
    name = "bytes"

    def extract(self, pictures):
        return [picture.pixels[0, 0] for picture in pictures]


def test_byte_vectors_are_compared_by_cosine(tmp_path):
    from PIL import Image

    colours = [(20, 10, 5)] + [(200, 110 + number, 50) for number in range(100)]
    for number, colour in enumerate(colours):
        Image.new("RGB", (8, 8), colour).save(tmp_path / f"{number}.png")
    collection = Collection.create(tmp_path / "index", [Bytes()])
    collection.update(tmp_path)
    assert names(collection.search(Image.new("RGB", (8, 8), (200, 100, 50)), 1)) == ["0"]


@pytest.mark.parametrize("options", [{}, {"method": "vote", "features": "hsv"}])
def test_evaluate_scores_the_tagger_that_tag_uses(own_demo, options):
    collection, folder = own_demo.collection, own_demo.folder
    collection.set_labels({hit.item: [] for hit in collection.browse(limit=99)})
    collection.set_labels({own_demo.photo(f"coffee{number}"): "coffee" for number in (1, 2, 3)})
    shutil.copy(own_demo.queries[1], folder / "cat.jpg")
    tested = [*own_demo.queries, folder / "cat.jpg"]
    (folder / "test.csv").write_text("path,labels\n" + "".join(f"{path},coffee\n" for path in tested))
    share = np.mean([bool(tags) for tags in collection.tag_many(tested, **options)])
    settings = [TagOptions("vote", features="sift", top=1), TagOptions(**options)]
    row = collection.evaluate_tagging(settings, test=folder / "test.csv")[1]
    assert share < 1 and row["image_f1"] == pytest.approx(share, abs=1e-3)
