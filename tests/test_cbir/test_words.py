"""Searching and tagging by words, with a stand-in for a text model."""

import pytest
from pictures import json_lines, names
from worlds import Scenes, scene, write_scenes

from cbir import CbirError, Collection
from cbir.features import registry


@pytest.fixture
def photos(tmp_path):
    collection = Collection.create(tmp_path / "index.cbir", [Scenes()])
    collection.update(write_scenes(tmp_path / "photos"))
    return collection


def shown(hits):
    return {name.rpartition("-")[0] for name in names(hits)}


def test_a_text_combines_with_an_example_with_feedback_and_with_filters(photos, tmp_path):
    dogs = [scene("dog", place, 99) for place in ("road", "lawn")]
    assert shown(photos.search(dogs[0], 10)) == {"dog-road"}
    assert len(shown(photos.search(text="snow", k=20))) > 1
    assert shown(photos.search(dogs[0], 8, text="snow")) == {"dog-snow"}
    assert shown(photos.search(like=dogs, k=8, text="snow")) == {"dog-snow"}
    photos.add_labels(dict.fromkeys((tmp_path / "photos").glob("cow-*"), "mine"))
    assert shown(photos.search(text="snow", label="mine", k=8)) == {"cow-snow"}
    assert not photos.search(dogs[0], text="snow", label="mine", without_label="mine")


def test_a_dislike_steers_a_text_search(photos, tmp_path):
    disliked = tmp_path / "photos" / "dog-snow-0.bmp"
    found = shown(photos.search(text="snow", unlike=disliked, k=20))
    assert "dog-snow" not in found and all(name.endswith("snow") for name in found)


def test_candidates_need_no_examples_and_may_all_be_refused(photos):
    def labels(*what, **options):
        return {tag.label for tag in photos.tag(scene(*what, 99), candidates="dog, cow,snow", **options)}

    assert labels("dog", "road") == {"dog"} and labels("cow", "snow") == {"cow", "snow"}
    assert labels("fish", "road") == set() and len(labels("fish", "road", top=2)) == 2
    with pytest.raises(CbirError, match="candidates"):
        photos.tag(scene("dog", "road", 0), candidates=" , ")


def test_a_name_helps_a_label_with_few_examples(photos, tmp_path):
    for label, path in {"dog": "dog-road", "cow": "cow-snow", "Aunt May": "fish-lawn"}.items():
        photos.add_labels({tmp_path / "photos" / f"{path}-{number}.bmp": label for number in range(3)})
    tricky = [scene("dog", "snow", number) for number in range(50, 60)]  # As like the cows as the dogs.
    assert all(tags[0].label == "dog" for tags in photos.tag_many(tricky, top=1))
    assert [tag.label for tag in photos.tag(scene("fish", "lawn", 99))] == ["Aunt May"]
    mixed = photos.tag(scene("dog", "road", 99), candidates=["dog", "road", "cow"])
    assert {tag.label: bool(tag.neighbours) for tag in mixed} == {"dog": True, "road": False}


def test_the_command_takes_candidates(cbir, photos, monkeypatch):
    monkeypatch.setitem(registry.BUILT_IN, "scenes", Scenes)
    (answer,) = json_lines(cbir("tag", "photos/cow-road-1.bmp", "--candidates", "dog,cow", "--json"))
    assert [tag["label"] for tag in answer["labels"]] == ["cow"]


def test_words_without_a_text_model_say_how_to_get_one(demo):
    with pytest.raises(CbirError, match="--features text"):
        demo.collection.search(text="cat")
    with pytest.raises(CbirError, match="--features text"):
        demo.collection.tag(demo.queries[0], candidates="cat,zebra")
    assert [tag.label for tag in demo.collection.tag(demo.queries[1], candidates="cat,space")] == ["cat"]


def test_one_example_does_not_overrule_a_name(tmp_path):
    paths = sorted(write_scenes(tmp_path / "photos", 1).glob("dog-*"))
    (collection := Collection.create(tmp_path / "index", [Scenes()])).update(paths)
    collection.add_labels({tmp_path / "photos" / "dog-snow-0.bmp": "snow"})
    assert collection.tag(scene("dog", "snow", 9)) and not collection.tag(scene("dog", "road", 9))
