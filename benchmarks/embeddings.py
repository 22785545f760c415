"""Neural embeddings for the vector benchmarks, cheap enough to make on a CPU.

The models run with 8-bit weights, and see pictures smaller than those that they were trained on.
Each function returns unit rows: the base, queries of the same kind, and any queries of another kind.
"""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import AutoModel, AutoTokenizer

from cbir.images.walk import images_in
from etree.jit import Array

MINILM, DINO, SIGLIP = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "facebook/dinov2-small",
    "google/siglip-base-patch16-224",
)
N_ROWS, N_QUERIES, N_FOREIGN = 100_000, 3000, 1000
_CROP_SIDE, _SIGLIP_GRID = 56, 10


def _model(name: str) -> Any:
    return torch.ao.quantization.quantize_dynamic(
        AutoModel.from_pretrained(name).eval(),
        {torch.nn.Linear: torch.ao.quantization.per_channel_dynamic_qconfig},
    )


@torch.inference_mode()
def _in_batches(embed: Callable[[Any], torch.Tensor], items: Sequence[Any], size: int) -> Array:
    rows = torch.cat([embed(items[start : start + size]) for start in range(0, len(items), size)])
    return torch.nn.functional.normalize(rows).numpy()


def _wordnet(folder: Path) -> tuple[list[str], list[str]]:
    """Return WordNet's definitions and its single nouns, shuffled."""
    lines = [line for path in sorted(folder.glob("data.*")) for line in path.read_text().splitlines()]
    definitions = {line.split("| ")[1].split(";")[0].strip() for line in lines if "| " in line}
    nouns = re.findall(r"^([a-z]{3,}) n \d+ .* [1-9]\d? \d{8}", (folder / "index.noun").read_text(), re.M)
    rng = np.random.default_rng(0)
    return rng.permutation(sorted(definitions)).tolist(), rng.permutation(nouns).tolist()


def _split_photos(folder: Path) -> tuple[list[str], list[str]]:
    """Keep every tenth photo out of the base, for the queries."""
    photos = images_in([folder])
    return [photo for at, photo in enumerate(photos) if at % 10], photos[::10]


def _tensor(pictures: list[Image.Image], mean: Any, deviation: Any) -> torch.Tensor:
    pixels = (np.stack(pictures) / 255 - mean) / deviation
    return torch.from_numpy(pixels.astype(np.float32)).permute(0, 3, 1, 2)


def sentences(wordnet: Path) -> tuple[Array, Array, Array]:
    """MiniLM of WordNet's definitions. The foreign queries are single words."""
    model, tokenizer = _model(MINILM), AutoTokenizer.from_pretrained(MINILM)

    def mean_token(texts: list[str]) -> torch.Tensor:
        tokens = tokenizer(texts, padding=True, return_tensors="pt")
        return (model(**tokens).last_hidden_state * tokens.attention_mask[..., None]).sum(1)

    def embed(texts: list[str]) -> Array:
        order = np.argsort([len(tokens) for tokens in tokenizer(texts).input_ids])  # Spares the padding.
        return _in_batches(mean_token, [texts[at] for at in order], 64)[order.argsort()]

    definitions, nouns = _wordnet(wordnet)
    return embed(definitions[:N_ROWS]), embed(definitions[-N_QUERIES:]), embed(nouns[:N_FOREIGN])


def crops(folder: Path) -> tuple[Array, Array]:
    """DINOv2 of random crops, which keep 30% to 100% of each side."""
    model, rng = _model(DINO), np.random.default_rng(0)

    def crop(path: str) -> Image.Image:
        photo = Image.open(path).convert("RGB")
        size = rng.uniform(0.3, 1, 2) * photo.size
        corner = rng.uniform(0, photo.size - size)
        return photo.resize((_CROP_SIDE, _CROP_SIDE), box=(*corner, *(corner + size)))

    def embed(paths: list[str]) -> torch.Tensor:
        pixels = _tensor(list(map(crop, paths)), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
        return model(pixel_values=pixels).pooler_output

    base, queries = _split_photos(folder)
    return (
        _in_batches(embed, rng.permutation(np.resize(base, N_ROWS)).tolist(), 64),
        _in_batches(embed, rng.permutation(np.resize(queries, N_QUERIES)).tolist(), 64),
    )


def regions(folder: Path, wordnet: Path) -> tuple[Array, Array, Array]:
    """SigLIP, pooled over random windows of each photo's patches. The foreign queries are texts."""
    model, tokenizer, rng = _model(SIGLIP), AutoTokenizer.from_pretrained(SIGLIP), np.random.default_rng(0)
    vision, grid = model.vision_model, _SIGLIP_GRID

    def windows(count: int) -> torch.Tensor:
        sides = rng.integers(2, grid // 2 + 1)  # One size for all, so that they pool in one batch.
        steps = np.arange(sides)
        tops, lefts = rng.integers(grid - sides + 1, size=(2, count, 1, 1))
        return torch.from_numpy(((tops + steps[:, None]) * grid + lefts + steps).reshape(count, -1))

    def of_photos(paths: list[str], total: int) -> Array:
        def embed(batch: list[str]) -> torch.Tensor:
            photos = [Image.open(path).convert("RGB").resize((16 * grid, 16 * grid)) for path in batch]
            patches = vision(_tensor(photos, 0.5, 0.5), interpolate_pos_encoding=True).last_hidden_state
            return vision.head(patches[:, windows(-(-total // len(paths)))].flatten(0, 1))

        return rng.permutation(_in_batches(embed, paths, 4))[:total]

    def of_texts(texts: list[str]) -> torch.Tensor:
        tokens = tokenizer(texts, padding="max_length", max_length=64, return_tensors="pt")
        return model.text_model(tokens.input_ids).pooler_output

    base, queries = _split_photos(folder)
    nouns = _wordnet(wordnet)[1][:N_FOREIGN]
    texts = [noun if at % 2 else f"a photo of a {noun}" for at, noun in enumerate(nouns)]
    return of_photos(base, N_ROWS), of_photos(queries, N_QUERIES), _in_batches(of_texts, texts, 8)
