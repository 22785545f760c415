"""Preparing pictures and texts as a model's own processor would, without importing transformers."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cbir.errors import import_extra
from cbir.features.networks.source import read_settings
from etree.jit import Array


def _sides(size: Any) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size["width"], size["height"])


@dataclass(frozen=True)
class Framing:
    """How a picture is scaled, cropped and normalised."""

    size: tuple[int, int]
    shorter_side: int | None  # It is scaled to this, and then cropped. With None, it is squeezed.
    resample: int
    mean: Any
    deviation: Any

    @classmethod
    def of(cls, folder: Path) -> "Framing":
        """Read a model's settings. Raise KeyError if it takes pictures of no fixed size."""
        if timm := read_settings(folder, "config.json").get("pretrained_cfg"):
            side, resample = timm["input_size"][-1], Image.Resampling[timm["interpolation"].upper()]
            return cls((side, side), int(side / timm["crop_pct"]), resample, timm["mean"], timm["std"])
        settings = read_settings(folder, "preprocessor_config.json")
        size = settings["size"]
        shorter_side = size if isinstance(size, int) else size.get("shortest_edge")
        if share := settings.get("crop_pct"):  # As ConvNeXt does it.
            size, shorter_side = shorter_side, int(shorter_side / share) if shorter_side < 384 else None
        elif shorter_side and settings.get("do_center_crop", "crop_size" in settings):
            size = settings["crop_size"]
        else:
            shorter_side = None
        normalises = settings.get("do_normalize", True)
        mean, deviation = (settings["image_mean"], settings["image_std"]) if normalises else (0, 1)
        return cls(
            _sides(size), shorter_side, settings.get("resample", Image.Resampling.BILINEAR), mean, deviation
        )

    def __call__(self, pixels: Array) -> Array:
        """Return a batch of one picture, channels first."""
        image, box = Image.fromarray(pixels), None
        if self.shorter_side:
            scaled = np.array(image.size) * self.shorter_side // min(image.size)
            corner, step = (scaled - self.size) // 2, image.size / scaled
            box = tuple(np.clip([corner * step, (corner + self.size) * step], 0, image.size).ravel().tolist())
        values = np.array(image.resize(self.size, self.resample, box), np.float32)
        values -= 255 * np.asarray(self.mean, np.float32)
        values /= 255 * np.asarray(self.deviation, np.float32)
        return np.ascontiguousarray(values.transpose(2, 0, 1)[None])


class Wording:
    """How a text becomes tokens. A large vocabulary takes a second to read, so that waits until needed."""

    def __init__(self, folder: Path) -> None:
        self._folder, settings = folder, read_settings(folder, "tokenizer_config.json")
        config = read_settings(folder, "config.json")
        is_siglip = config.get("model_type", "").startswith("siglip")
        self.length = config.get("text_config", {}).get("max_position_embeddings", 64 if is_siglip else 77)
        # SigLIP 2 was trained on lower case, but its tokenizer does not see to that.
        self._lowers = settings.get("do_lower_case", is_siglip)
        padding = settings.get("pad_token") or ""
        self._padding = padding if isinstance(padding, str) else padding["content"]

    def normalised(self, text: str) -> str:
        """Return a text in the model's case, with single spaces and nothing that cannot be encoded."""
        text = " ".join(text.encode(errors="replace").decode().split())
        return text.lower() if self._lowers else text

    @functools.cached_property
    def _tokenizer(self) -> Any:
        tokenizers = import_extra("tokenizers", "neural", "Text search")
        tokenizer = tokenizers.Tokenizer.from_file(str(self._folder / "tokenizer.json"))
        tokenizer.enable_truncation(self.length)
        # SigLIP reads its last position, and was trained on full padding.
        tokenizer.enable_padding(length=self.length, pad_id=tokenizer.token_to_id(self._padding) or 0)
        return tokenizer

    def __call__(self, text: str) -> dict[str, Array]:
        """Return a batch of one text, by the names that models give their inputs."""
        tokens = self._tokenizer.encode(self.normalised(text))
        return {"input_ids": np.array([tokens.ids]), "attention_mask": np.array([tokens.attention_mask])}
