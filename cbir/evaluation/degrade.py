"""The ways in which a picture is spoilt, to test how robustly its original is found."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

Degradation = Callable[[Image.Image, np.random.Generator], Image.Image]


def _noise(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    pixels = np.asarray(image)
    return Image.fromarray((pixels + rng.normal(0, 20, pixels.shape)).clip(0, 255).astype(np.uint8))


def _compression(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=10)
    return Image.open(file)


def _crop(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Cut out a quarter of the area, anywhere."""
    left, top = (int(rng.integers(side // 2 + 1)) for side in image.size)
    return image.crop((left, top, left + (image.width + 1) // 2, top + (image.height + 1) // 2))


DEGRADATIONS: dict[str, Degradation] = {
    "blur": lambda image, rng: image.filter(ImageFilter.GaussianBlur(max(image.size) / 200)),
    "noise": _noise,
    "compression": _compression,
    "brightness": lambda image, rng: ImageEnhance.Brightness(image).enhance(rng.choice([0.5, 1.5])),
    "rotation": lambda image, rng: image.rotate(rng.uniform(15, 345), Image.Resampling.BICUBIC),
    "scale": lambda image, rng: image.reduce(3),
    "crop": _crop,
}
