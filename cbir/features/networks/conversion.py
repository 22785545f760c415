"""Converting a model for ONNX Runtime, at the lowest precision that still agrees with the original."""

import shutil
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx

from cbir.features.networks.graphs import IMAGE_GRAPH, TEXT_GRAPH, Graph, Towers
from cbir.features.networks.inputs import Framing, Wording
from cbir.features.networks.original import Original
from cbir.features.networks.quantise import channel_peaks, quantise
from cbir.features.networks.source import SETTINGS_FILES
from cbir.features.vectors import unit_length
from cbir.work import log
from etree.jit import Array

_PHOTOS = ("astronaut", "coffee", "chelsea", "rocket", "immunohistochemistry", "camera")
_TEXTS = (
    "cat",
    "A red bicycle, leaning on a wall",
    "x-ray of a hand",
    "Sunset",
    "un café à Paris",
    "two dogs",
)
# Cosines to the original's vectors, on average and at the least. Retrieval loses under 0.01 at these.
_MEAN_AGREEMENT, _LEAST_AGREEMENT = 0.985, 0.97
_OPSET = 20  # The first with GELU as one operation.


class DisagreementError(Exception):
    """Even at full precision, a graph gives other vectors than the original."""


def _photos() -> list[Array]:
    from skimage import color, data

    photos = (getattr(data, name)() for name in _PHOTOS)
    return [photo if photo.ndim == 3 else color.gray2rgb(photo) for photo in photos]


def _export(original: Original, tower: Callable[..., Any], inputs: dict[str, Any], path: Path) -> None:
    class Tower(original.torch.nn.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.network = original.network

        def forward(self, *tensors: Any) -> Any:
            return tower(**dict(zip(inputs, tensors, strict=True)))

    names = {"input_names": list(inputs), "output_names": ["pooler_output"]}
    with warnings.catch_warnings(action="ignore"), original.torch.no_grad():
        # Tracing takes a fifth of the time of the newer exporter, and the shapes are fixed anyway.
        original.torch.onnx.export(
            Tower().eval(), tuple(inputs.values()), path, **names, opset_version=_OPSET, dynamo=False
        )


def _save(model: Any, path: Path) -> None:
    """Keep the weights in a file of their own, which is mapped and not read: a vocabulary's are huge."""
    weights = path.with_suffix(".weights")
    weights.unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=True, location=weights.name)


def _agrees(vectors: Array, truth: Array) -> bool:
    cosines = (unit_length(vectors) * unit_length(truth)).sum(axis=1)
    return bool(cosines.mean() >= _MEAN_AGREEMENT and cosines.min() >= _LEAST_AGREEMENT)


def _settle(full: Path, target: Path, items: list[dict[str, Array]], truth: Array) -> str:
    """Write the fastest form of a graph that agrees with the truth on the items; return its name."""
    _save(onnx.load(full), target)
    if not _agrees(Graph(target).embed(items[:2]), truth[:2]):
        raise DisagreementError("its conversion gives other vectors than the original")
    peaks = channel_peaks(target, items[::2])  # The other items show how well that carries over.
    # Without VNNI, an x86 processor adds pairs of products in 16 bits, which only 7-bit weights keep within.
    for bits in (8, 7) if peaks else ():
        quantise(model := onnx.load(full), peaks, bits)
        _save(model, target)
        if _agrees(Graph(target).embed(items), truth):
            return "int8"
    _save(onnx.load(full), target)
    return "float32"


def _copy_settings(source: Path, folder: Path) -> None:
    for pattern in SETTINGS_FILES:
        for path in source.glob(pattern):
            shutil.copyfile(path, folder / path.name)


def _settle_towers(reference: Original | Towers, image: Path, text: Path, folder: Path) -> dict[str, str]:
    photos, framing = _photos(), Framing.of(folder)
    log.info("Checking its pictures against the original's")
    items = [{"pixel_values": framing(photo)} for photo in photos]
    precisions = {"pictures": _settle(image, folder / IMAGE_GRAPH, items, reference.embed_pictures(photos))}
    if reference.embeds_text:
        log.info("Checking its texts against the original's")
        items = list(map(Wording(folder), _TEXTS))
        precisions["texts"] = _settle(text, folder / TEXT_GRAPH, items, reference.embed_texts(_TEXTS))
    return precisions


def convert_original(original: Original, source: Path, folder: Path, work: Path) -> dict[str, str]:
    """Fill a folder with a PyTorch model's graphs and settings; return each tower's precision."""
    _copy_settings(source, folder)
    original.processor.to_json_file(folder / "preprocessor_config.json")  # With its class's defaults.
    image, text = work / IMAGE_GRAPH, work / TEXT_GRAPH
    pixels = original.torch.from_numpy(Framing.of(folder)(_photos()[0]))
    _export(original, original.image_tower, {"pixel_values": pixels}, image)
    if original.embeds_text:
        if not (folder / "tokenizer.json").exists():
            original.tokenizer.save_pretrained(folder)
        _export(original, original.text_tower, dict(original.tokens(_TEXTS[:1])), text)
    return _settle_towers(original, image, text, folder)


def convert_graphs(image: Path, source: Path, folder: Path, work: Path) -> dict[str, str]:
    """Do the same for a model that came as ONNX files: one a tower, or as Optimum writes it, one for both."""
    _copy_settings(source, folder)
    text, graph = image.with_name(TEXT_GRAPH), onnx.load(image, load_external_data=False).graph
    if {"image_embeds", "text_embeds"} <= {port.name for port in graph.output}:
        towers, image, text = onnx.utils.Extractor(onnx.load(image)), work / IMAGE_GRAPH, work / TEXT_GRAPH
        tokens = [port.name for port in graph.input if port.name != "pixel_values"]
        _save(towers.extract_model(["pixel_values"], ["image_embeds"]), image)
        _save(towers.extract_model(tokens, ["text_embeds"]), text)
    return _settle_towers(Towers(source, image, text), image, text, folder)
