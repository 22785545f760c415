"""Conversion and running, on tiny random models. They show that a path works, and nothing about accuracy."""

import json
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from pictures import blobs, write_blobs

from cbir import CbirError, Collection, Neural
from cbir.features import neural
from cbir.features.networks.feeder import Feeder
from cbir.features.vectors import unit_length
from cbir.images.load import load

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
conversion = pytest.importorskip("cbir.features.networks.conversion")
PICTURES = [load(blobs(seed, (96, 64))) for seed in range(6)]


@pytest.fixture(autouse=True)
def conversions(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr(neural, "_loaded", {})
    return tmp_path / "assets" / "etree-cbir"


@pytest.fixture(scope="module")
def tiny_clip(tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("clip")
    size = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1, "num_attention_heads": 2}
    words = [
        "<|startoftext|>",
        *"abcdefghijklmnopqrstuvwxyz",
        *(f"{letter}</w>" for letter in "abcdefghijklmnopqrstuvwxyz"),
        "<|endoftext|>",
    ]
    text = size | {"vocab_size": len(words), "bos_token_id": 0, "eos_token_id": len(words) - 1}
    config = transformers.CLIPConfig(
        text_config=text, vision_config=size | {"image_size": 32, "patch_size": 8}, projection_dim=16
    )
    transformers.CLIPModel(config).save_pretrained(folder)
    transformers.CLIPTokenizer(vocab={word: at for at, word in enumerate(words)}, merges=[]).save_pretrained(
        folder
    )
    (folder / "preprocessor_config.json").write_text(
        json.dumps({"image_processor_type": "CLIPImageProcessor", "size": 32, "crop_size": 32})
    )
    return str(folder)


def test_text_search_ranks_by_the_models_own_cosines(cbir, tmp_path, tiny_clip):
    paths = write_blobs(tmp_path / "photos", range(12))
    cbir("index", "photos", "--features", "hsv", "--model", tiny_clip)
    images = np.array(Neural(tiny_clip).extract(list(map(load, paths))))
    (text,) = Neural(tiny_clip).embed_text(["a dog"])
    best = np.argsort(-(images @ text) / np.linalg.norm(images, axis=1))[:3]
    assert cbir("query", "--text", "a dog", "-k", 3, "--paths").stdout.split() == [
        str(paths[at]) for at in best
    ]
    assert (
        "cannot load the image model"
        in cbir("index", "photos", "--index", "other", "--model", tmp_path, code=1).stderr
    )


def precisions(conversions):
    return json.loads(next(conversions.glob("*/cbir.json")).read_text())["precisions"]


def cosines_to_original(folder):
    network, processor = transformers.AutoModel, transformers.AutoImageProcessor
    inputs = processor.from_pretrained(folder)(images=[one.pixels for one in PICTURES], return_tensors="pt")
    with torch.no_grad():
        truth = network.from_pretrained(folder).get_image_features(**inputs).pooler_output.numpy()
    return (unit_length(np.array(Neural(folder).extract(PICTURES))) * unit_length(truth)).sum(axis=1)


def without_pytorch(*arguments):
    script = "import sys; sys.modules.update(torch=None, transformers=None); import cbir.__main__"
    done = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_int8_agrees_with_the_original_and_needs_no_pytorch(cbir, tmp_path, tiny_clip, conversions):
    write_blobs(tmp_path / "photos", range(5))
    messages = cbir("index", "photos", "--features", "text", "--model", tiny_clip).stderr
    assert "Converting" in messages and " MB" in messages
    assert precisions(conversions) == {"pictures": "int8", "texts": "int8"}
    assert cosines_to_original(tiny_clip).min() > 0.99
    blobs(77).save("new.png")
    query = ("query", "new.png", "--text", "a dog", "--paths")
    assert without_pytorch(*query) == cbir(*query).stdout


def test_float32_is_kept_where_int8_drifts(tiny_clip, conversions, monkeypatch):
    real = conversion.quantise
    monkeypatch.setattr(conversion, "quantise", lambda model, peaks, bits: real(model, peaks, 2))
    assert cosines_to_original(tiny_clip).min() > 0.9999 and precisions(conversions)["pictures"] == "float32"


def test_a_model_that_cannot_be_exported_runs_under_pytorch(tiny_clip, conversions, monkeypatch):
    monkeypatch.setattr(torch.onnx, "export", lambda *arguments, **options: 1 / 0)
    assert cosines_to_original(tiny_clip).min() > 0.9999 and not precisions(conversions)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_joint", [False, True])
def test_a_folder_of_onnx_files_needs_no_pytorch(cbir, tmp_path, tiny_clip, is_joint):
    from cbir.features.networks.original import Original

    ready, original = tmp_path / "ready", Original(Path(tiny_clip))
    (ready / "onnx").mkdir(parents=True)
    shutil.copytree(tiny_clip, ready, ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True)
    original.processor.save_pretrained(ready)
    pixels, tokens = {"pixel_values": torch.zeros(1, 3, 32, 32)}, dict(original.tokens(["a"]))
    if is_joint:  # As Optimum exports it.
        outputs = ["logits_per_image", "logits_per_text", "text_embeds", "image_embeds"]
        inputs = {"input_ids": tokens["input_ids"], **pixels, "attention_mask": tokens["attention_mask"]}
        torch.onnx.export(
            original.network,
            tuple(inputs.values()),
            ready / "model.onnx",
            input_names=list(inputs),
            output_names=outputs,
            dynamo=False,
        )
    else:
        conversion._export(original, original.image_tower, pixels, ready / "onnx" / "vision_model.onnx")
        conversion._export(original, original.text_tower, tokens, ready / "onnx" / "text_model.onnx")
    paths = write_blobs(tmp_path / "photos", range(5))
    without_pytorch("index", "photos", "--features", "text", "--model", ready)
    blobs(3).save("new.bmp")
    assert without_pytorch("query", "new.bmp", "-k", 1, "--paths").strip() == str(paths[3])
    assert len(without_pytorch("query", "--text", "a dog", "--paths").splitlines()) == 5


def tiny_vit(folder, layers_saved=1):
    size = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "image_size": 32}
    config = transformers.ViTConfig(**size, num_hidden_layers=layers_saved)
    transformers.ViTForImageClassification(config).save_pretrained(folder)
    transformers.ViTConfig(**size, num_hidden_layers=1).save_pretrained(folder)
    settings = {"image_processor_type": "ViTImageProcessor", "size": {"width": 32, "height": 32}}
    (folder / "preprocessor_config.json").write_text(
        json.dumps(settings | {"image_mean": [0.5] * 3, "image_std": [0.5] * 3})
    )
    return str(folder)


def test_weights_that_a_checkpoint_lacks_are_never_made_up(tmp_path, conversions):
    classifier = tiny_vit(tmp_path / "classifier")
    first = Neural(classifier).extract(PICTURES)
    shutil.rmtree(conversions)
    neural._loaded.clear()
    np.testing.assert_array_equal(first, Neural(classifier).extract(PICTURES))
    with pytest.raises(CbirError, match=r"lacks .* of its weights"):
        Neural(tiny_vit(tmp_path / "partial", layers_saved=0)).settings()


def test_an_index_made_with_a_random_pooler_asks_to_be_rebuilt(tmp_path, monkeypatch):
    paths, model = write_blobs(tmp_path / "photos", range(3)), tiny_vit(tmp_path / "classifier")
    with monkeypatch.context() as released:
        released.setattr(Neural, "settings", lambda self: {"model": self.model, "revision": None})
        Collection.create(tmp_path / "index", [Neural(model)]).update(paths)
    collection = Collection.open(tmp_path / "index")
    with pytest.raises(CbirError, match="cbir rebuild"):
        collection.search(blobs(1))
    collection.rebuild()
    assert collection.search(blobs(1))[0].path == str(paths[1])


def test_the_text_feature_refuses_a_model_without_words(cbir, tmp_path):
    write_blobs(tmp_path / "photos", range(2))
    result = cbir("index", "photos", "--features=text", "--model", tiny_vit(tmp_path / "vit"), code=2)
    assert "does not embed text" in result.stderr


def test_one_thread_feeds_a_gpu_with_what_the_others_prepared():
    batches = []

    def run(inputs):
        batches.append((threading.get_ident(), len(inputs["x"])))
        time.sleep(0.02)
        return 2 * inputs["x"]

    feeder, parts = Feeder(run), [np.full((1 + at % 3, 2), at) for at in range(40)]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda part: feeder.embed({"x": part}), parts))
    assert all(map(np.array_equal, answers, (2 * part for part in parts)))
    assert len({thread for thread, _ in batches}) == 1 and max(size for _, size in batches) > 3
