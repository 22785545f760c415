import os
import shutil
from pathlib import Path

import naive
import numpy as np
import pytest
from pictures import blobs, encoded, names, subjects, write_blobs
from PIL import Image

from cbir import CbirError, Collection, Feature, Item
from cbir.demo import bundled_photo
from cbir.features.colour import Hsv
from cbir.indexing import merge
from cbir.retrieval.feedback import rbf_similarity
from cbir.retrieval.fusion import standardise
from etree.planner import Planner


@pytest.mark.parametrize("options", [{}, {"exact": True}, {"features": "sift"}, {"features": ["vlad"]}])
def test_other_views_of_a_photo_come_first(demo, options):
    for query, hits in zip(
        demo.queries, demo.collection.search_many(demo.queries, 8, **options), strict=True
    ):
        assert subjects(hits[:5]) == [Path(query).stem] * 5
        assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
        assert sum(hits[0].shares.values()) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("feature", ["hsv", "hsv-blocks", "c-sift", "hsv-sift", "rgb-sift"])
def test_each_feature_finds_another_view(demo, tmp_path, feature):
    collection = Collection.create(tmp_path / "index", feature)
    collection.update(sorted((demo.folder / "photos").glob("*[12].jpg")))
    found = [
        subjects(collection.search(demo.photo(f"{name}3"), 1))[0]
        for name in ("coffee", "chelsea", "motorcycle", "ihc")
    ]
    assert found == ["coffee", "chelsea", "motorcycle", "ihc"]


def test_every_form_of_a_query_gives_the_same_hits(demo):
    path = demo.photo("coffee1")
    forms = [
        path,
        Path(path),
        Path(path).read_bytes(),
        Image.open(path),
        np.asarray(Image.open(path)),
        demo.collection.lookup(path).item,
    ]
    first, *others = [demo.collection.search(form, include_self=True) for form in forms]
    assert names(first)[0] == "coffee1"
    for hits in others:
        assert names(hits) == names(first)
        assert [hit.score for hit in hits] == pytest.approx([hit.score for hit in first], abs=1e-3)


@pytest.mark.skipif(os.name != "posix", reason="makes links")
def test_a_file_is_not_its_own_hit_by_any_link_but_a_copy_finds_it(own_demo, tmp_path):
    path = own_demo.photo("coffee1")
    os.link(path, tmp_path / "hard.jpg")
    os.symlink(path, tmp_path / "soft.jpg")
    for query in (path, tmp_path / "hard.jpg", tmp_path / "soft.jpg"):
        assert "coffee1" not in names(own_demo.collection.search(query, 99))
    assert names(own_demo.collection.search(shutil.copy(path, tmp_path), 1)) == ["coffee1"]


def test_a_turned_crop_finds_its_original_and_says_where(demo):
    crop = Image.open(demo.photo("motorcycle1")).crop((100, 60, 300, 200))
    hit = next(
        hit
        for hit in demo.collection.search(crop.resize((300, 210)).rotate(15), 6)
        if hit.path == demo.photo("motorcycle1")
    )
    assert np.mean(hit.match.corners, axis=0) == pytest.approx([200, 130], abs=3)
    boxed = demo.collection.search(hit.path, 6, box=(100, 60, 200, 140), include_self=True)
    assert {one.path: one.match.box for one in boxed}[hit.path] == pytest.approx((100, 60, 200, 140), abs=2)
    assert not any(hit.match for hit in demo.collection.search(crop, 30, without_label="motorcycle"))


def test_the_classic_histogram_and_its_ranking(demo):
    histogram = demo.collection.histogram(demo.photo("coins1"))
    assert histogram.sum() == pytest.approx(1) and histogram.min() >= 0
    hits = demo.collection.search(demo.photo("coins1"), 20, features="sift", ranking="tfidf")
    distances = [np.abs(histogram - demo.collection.histogram(hit.path)).sum() for hit in hits]
    assert distances == sorted(distances) and subjects(hits)[0] == "coins"


def test_label_filters_return_every_eligible_image(demo):
    search = demo.collection.search
    assert subjects(search(demo.queries[1], 10, label="rocket")) == ["rocket"] * 6
    assert set(subjects(search(demo.queries[1], 99, label="space", without_label=["person", "stars"]))) == {
        "rocket"
    }
    assert search(demo.queries[1], label=["cat", "rocket"]) == []
    assert len(search(demo.photo("rocket1"), label="rocket")) == 5
    with pytest.raises(CbirError, match="did you mean 'rocket'"):
        search(label="rokcet")


def test_a_label_alone_ranks_the_typical_first_and_suggest_ranks_the_rest(own_demo):
    collection = own_demo.collection
    collection.add_labels({own_demo.photo("brick1"): "cat"})
    assert subjects(collection.search(label="cat")) == ["chelsea"] * 6 + ["brick"]
    collection.update(own_demo.folder / "queries")
    hits = collection.search(label="coffee", suggest=True)
    assert names(hits)[0] == "coffee" and hits[0].score > 0.5 > hits[1].score
    assert not any("coffee" in hit.labels for hit in hits)


@pytest.mark.parametrize("features", ["sift", "hsv", None])
def test_a_label_query_takes_disliked_pictures_with_any_features(demo, features):
    hits = demo.collection.search(label="cat", unlike=demo.photo("chelsea1"), features=features)
    assert subjects(hits) == ["chelsea"] * 5 and "chelsea1" not in names(hits)


def test_segments_rank_as_one(tmp_path, monkeypatch):
    paths = write_blobs(tmp_path / "photos", range(150))
    whole, pieces = (Collection.create(tmp_path / name, "hsv,hsv-blocks") for name in ("whole", "pieces"))
    whole.update(paths)
    monkeypatch.setattr(merge, "MAX_SEGMENT_ROWS", 40)
    pieces.update(paths)
    assert pieces.info().segments > whole.info().segments == 1
    assert [(hit.path, hit.score) for hit in pieces.search(paths[0])] == [
        (hit.path, hit.score) for hit in whole.search(paths[0])
    ]


def test_featureless_pictures_get_finite_scores(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    collection = Collection.create(tmp_path / "index")
    assert collection.search(blobs(0)) == []
    for name, size in (("black", (64, 64)), ("white", (1, 1)), ("blue", (2, 3000)), ("red", (640, 480))):
        Image.new("RGB", size, name).save(folder / f"{name}.png")
        collection.update(folder)
        hits = collection.search(encoded(Image.new("RGB", (9, 9), name)))
        assert np.isfinite([hit.score for hit in hits]).all() and names(hits)[0] == name
    assert collection.duplicates() == []


def test_a_feature_that_tells_nothing_apart_is_not_amplified():
    noise = 0.99 + 1e-4 * np.random.default_rng(0).normal(size=(1, 200, 1))
    assert np.abs(standardise(noise, noise, [Hsv.floor])).max() < 0.05


def test_feedback_moves_towards_the_liked_and_leaves_marks_out(demo):
    like = [demo.photo("coins1"), demo.photo("coins2")]
    unlike = [demo.photo("gravel2"), demo.photo("gravel3")]
    hits = demo.collection.search(demo.photo("brick1"), 9, like=like, unlike=unlike)
    assert set(subjects(hits)) == {"coins", "brick"} and not {hit.path for hit in hits} & set(like)
    assert subjects(demo.collection.search(k=4, like=like[0], features="sift")) == ["coins"] * 4


def test_rbf_is_strict_where_the_liked_agree():
    liked, points = np.array([[0.0, -3], [0, 3]]), np.array([[2.0, 0], [0, 2], [-2, 0], [0, -2]])
    scores = rbf_similarity(points, liked, liked[:0])
    assert scores[1] > scores[0] == scores[2]
    assert np.diff(rbf_similarity(points, liked, np.array([[1.0, 0]]))[[0, 2]]) > 0


def test_the_map_holds_every_picture_once(demo):
    def leaves(node):
        here = demo.collection.map(node, limit=100)
        assert len(here.images) == here.size and sum(child.size for child in here.children) in (0, here.size)
        return [leaf for child in here.children for leaf in leaves(child.node)] or [here]

    found = leaves(0)
    assert len({hit.path for leaf in found for hit in leaf.images}) == 72 and all(
        leaf.trail[0] == 0 for leaf in found
    )
    assert sum(len(set(subjects(leaf.images))) for leaf in found) <= 16


@pytest.mark.parametrize(
    "image, options, words",
    [
        ("nowhere.jpg", {}, "no such file"),
        (None, {}, "give an image"),
        (7, {}, "not int"),
        (Item(999), {}, "no image with the id"),
        (Item(0), {"k": 0}, "k must"),
        (Item(0), {"box": (1, 2, 3)}, "four numbers"),
        (Item(0), {"features": "neural"}, "no feature 'neural'"),
        (Item(0), {"features": "hsv", "ranking": "tfidf"}, "visual words"),
        (None, {"text": "a dog"}, "--features text"),
    ],
)
def test_bad_requests_are_explained(demo, image, options, words):
    with pytest.raises(CbirError, match=words):
        demo.collection.search(image, **options)


def test_retrieval_floors_on_degraded_photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for name in (
        "astronaut.png",
        "coffee.png",
        "motorcycle_left.png",
        "camera.png",
        "ihc.png",
        "coins.png",
        "chelsea.png",
        "text.png",
    ):
        bundled_photo(name).save(folder / name)
    collection = Collection.create(tmp_path / "index")
    collection.update(folder)
    assert all(row["fused"] >= 0.87 for row in collection.evaluate_retrieval("robustness"))


class Planted(Feature):
    """Reads a row's number from a picture, and gives it a vector as a network would."""

    name = "planted"
    vectors = naive.embeddings(6100, 64)

    def extract(self, pictures):
        return [self.vectors[256 * int(one.pixels[0, 0, 0]) + int(one.pixels[0, 0, 1])] for one in pictures]

    def embed_text(self, texts):
        return [np.random.default_rng(int(text)).normal(size=64) for text in texts]


def test_the_tree_finds_what_an_exact_search_does(tmp_path, monkeypatch):
    def picture(number):
        return Image.new("RGB", (8, 8), (*divmod(number, 256), 0))

    for number in range(6000):
        picture(number).save(tmp_path / f"{number}.bmp")
    collection, scanned = Collection.create(tmp_path / "index", [Planted()]), []
    collection.update(tmp_path)
    scan = Planner._scan
    monkeypatch.setattr(Planner, "_scan", lambda *arguments: scanned.append(1) or scan(*arguments))
    for queries in (
        [{"image": picture(6000 + at)} for at in range(60)],
        [{"text": str(at)} for at in range(60)],
    ):
        found = [set(names(collection.search(**query))) for query in queries]
        assert "text" in queries[0] or len(scanned) < 10
        exact = [set(names(collection.search(**query, exact=True))) for query in queries]
        assert sum(map(len, map(set.intersection, found, exact))) >= 0.95 * 600
