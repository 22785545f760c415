"""Bit depth, transparency and colour profiles: from what a file holds to what a viewer shows."""

import functools
import io
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageCms

from cbir.errors import ImageError
from etree.jit import Array

_USUAL_MAXIMA = (1, 255, 1023, 4095, 16383, 65535)
_BRIGHTEST_HIGHLIGHT = 16  # Floats up to here overshoot a scale of 1; on one of 255 they would be black.
_WHITE_IS_ZERO = 0


def to_bytes(values: Array) -> Array:
    """Scale by the smallest usual range that holds the values, or else by their own."""
    is_float = values.dtype.kind == "f"
    values = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0, copy=False)
    low, high = min(values.min(), 0), values.max()
    if low == 0 and not (is_float and 1 < high < _BRIGHTEST_HIGHLIGHT):
        high = next((top for top in _USUAL_MAXIMA if high <= top * 1.001), high)
    values -= low
    values *= 255 / max(float(high) - float(low), 1e-30)
    return np.rint(values, out=values).clip(0, 255).astype(np.uint8)


def from_array(array: Array) -> Image.Image:
    """Wrap a grey, RGB or RGBA array of any numeric type."""
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if (
        array.dtype.kind not in "biuf"
        or not array.size
        or array.ndim < 2
        or array.shape[2:] not in ((), (3,), (4,))
    ):
        raise ImageError(
            f"an image array is numeric and (height, width[, 3 or 4]), not {array.dtype} {array.shape}"
        )
    return Image.fromarray(array if array.dtype == np.uint8 else to_bytes(array))


def without_depth(image: Image.Image) -> Image.Image:
    """Bring deep grey down to eight bits, which `convert` would clip to white."""
    if not image.mode.startswith(("I", "F")):
        return image
    grey = to_bytes(np.asarray(image))
    tags = getattr(image, "tag_v2", {})  # Pillow inverts such a TIFF only at eight bits or fewer.
    inverted = tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO
    return Image.fromarray(255 - grey if inverted else grey)


def without_transparency(image: Image.Image) -> tuple[Image.Image, tuple[int, int]]:
    """Crop clear margins and put the rest on white; return it with the crop's corner."""
    if not image.has_transparency_data:
        return (image if image.mode in ("RGB", "L", "CMYK") else image.convert("RGB")), (0, 0)
    image = image.convert("RGBA")
    edges = image.getbbox() or (0, 0, *image.size)
    image = image.crop(edges)
    flat = Image.new("RGB", image.size, "white")
    flat.paste(image, mask=image)
    if np.min(flat.getextrema()) > 240 and image.getbbox():  # A white shape would vanish.
        flat = Image.new("RGB", image.size, "black")
        flat.paste(image, mask=image)
    return flat, edges[:2]


@functools.lru_cache(maxsize=32)
def _transform(profile: bytes, mode: str) -> Any:
    """Return the transform to sRGB, or None if the profile is unusable or changes nothing."""
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    probe = Image.fromarray(np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 1 else None


def changes_colours(profile: Any, mode: str) -> bool:
    """Say whether an ICC profile is usable, and other than sRGB."""
    return isinstance(profile, bytes) and bool(_transform(profile, mode if mode in ("L", "CMYK") else "RGB"))


def to_srgb(image: Image.Image, profile: Any) -> Image.Image:
    """Convert to RGB through the embedded ICC profile, if there is one."""
    if isinstance(profile, bytes) and (transform := _transform(profile, image.mode)):
        image = transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")
