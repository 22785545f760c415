"""Each family of model that the docs name as tested, with its real weights."""

import os

import numpy as np
import pytest
from pictures import subjects
from PIL import Image

from cbir import Collection, Neural, Text
from cbir.features.vectors import unit_length
from cbir.images.load import load

pytestmark = pytest.mark.skipif(
    not os.environ.get("CBIR_TEST_DOWNLOADS"), reason="set CBIR_TEST_DOWNLOADS=1 to fetch 3 GB of models"
)
torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")


def second_views(demo):
    return sorted((demo.folder / "photos").glob("*2.jpg"))


@pytest.mark.parametrize(
    "model",
    ["facebook/dinov2-small", "google/vit-base-patch16-224", "microsoft/resnet-50", "timm/resnet18.a1_in1k"],
)
def test_an_image_model_gives_the_vectors_that_transformers_does(demo, model):
    if model.startswith("timm/"):
        pytest.importorskip("timm")
    pictures = list(map(load, demo.queries[:4]))
    processor = transformers.AutoImageProcessor.from_pretrained(model)
    with torch.no_grad():
        output = transformers.AutoModel.from_pretrained(model)(
            **processor(images=[Image.fromarray(picture.pixels) for picture in pictures], return_tensors="pt")
        )
    truth = output.last_hidden_state[:, 0] if "vit" in model else output.pooler_output.flatten(1)
    ours = np.array(Neural(model).extract(pictures))
    assert (unit_length(ours) * unit_length(truth.numpy())).sum(axis=1).min() > 0.97


def test_the_default_model_is_pinned_and_tags(demo, tmp_path):
    collection = Collection.create(tmp_path / "index", "neural")
    collection.update(sorted((demo.folder / "photos").glob("c*[12].jpg")), demo.folder / "labels.csv")
    assert len(collection.info().features["neural"]["revision"]) == 40
    assert {tag.label for tag in collection.tag(demo.queries[1])} == {"animal", "cat"}


@pytest.mark.parametrize("model", [None, "google/siglip-base-patch16-224"])
def test_words_find_pictures_in_any_case_and_label_them(demo, tmp_path, model):
    collection = Collection.create(tmp_path / "index", [Text(model)])
    collection.update(second_views(demo))
    for text, subject in {"Cat": "chelsea", "a CUP of  coffee": "coffee", "coins": "coins"}.items():
        assert subjects(collection.search(text=text, k=1)) == [subject]
    cat, coins = collection.tag_many([demo.queries[1], demo.photo("coins3")], candidates="cat,bicycle,tree")
    assert [tag.label for tag in cat] == ["cat"] and coins == []
