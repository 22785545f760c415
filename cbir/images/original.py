"""A file at its full resolution, with all its frames, and what its encoding may have lost."""

import functools
import io
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageSequence
from PIL.JpegImagePlugin import JpegImageFile, get_sampling

from cbir.errors import ImageError
from cbir.images.files import Hash, content_hash, open_regular
from cbir.images.load import MAX_FILE_BYTES, UPRIGHT, as_image_errors, check_size, open_image, orientation_of
from cbir.images.raw import RAW_FORMAT
from cbir.images.tone import changes_colours, to_srgb, without_depth
from cbir.images.unended import END, first_scan
from etree.jit import Array

_PLAIN_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "AVIF", "HEIF", "JPEG2000", "QOI")
_PLAIN_MODES = ("1", "L", "LA", "P", "PA", "RGB", "RGBA")
_VIDEO_INSIDE = re.compile(rb"ftyp(?:mp4|iso|qt  |avc1|M4V|3gp)")
_HARMLESS_TRAILER = 1024  # Bytes of padding, or a phone's note of the time zone.
_PNG_DEPTH = 24  # Where its header gives the bits of a sample.
_CHROMA_STEPS = {1: (2, 1), 2: (2, 2)}  # By Pillow's number for the subsampling.


@dataclass(frozen=True)
class Encoding:
    """How the pixels were compressed."""

    lossy: bool
    tables: tuple[tuple[int, ...], tuple[int, ...]] | None = None  # A JPEG's steps for luma and chroma.
    chroma_step: tuple[int, int] = (1, 1)

    @property
    def is_opaque(self) -> bool:
        """Whether it is lossy by steps that we cannot read."""
        return self.lossy and not self.tables

    @property
    def coarseness(self) -> float:
        """About the mean step by which coefficients were rounded; 0 if nothing was lost."""
        if self.tables:
            return float(np.mean(self.tables[0]))
        return 30.0 if self.lossy else 0.0  # Other codecs' defaults are like a JPEG of quality 75.


@dataclass(frozen=True)
class Frame:
    """One frame or page as it is stored, before any orientation is applied."""

    image: Image.Image  # RGB or RGBA
    orientation: int
    duration: float


def _trailer_length(content: bytes) -> int:
    """Count the bytes after a JPEG's picture. Earlier segments can hold a preview, with its own end."""
    end = content.find(END, first_scan(content))
    return len(content[end + 2 :].strip(b"\0\xff")) if end >= 0 else 0


def _is_lossy(image: Image.Image, content: bytes) -> bool:
    if image.format == "WEBP":
        return b"VP8L" not in content
    if image.format == "TIFF" and "jpeg" in str(image.info.get("compression")):
        return True
    # A full palette suggests that there were more colours.
    is_quantised = image.mode == "P" and len(image.getpalette() or ()) > 3 * 128
    return is_quantised or image.format in ("JPEG", "MPO", "AVIF", "HEIF", "JPEG2000", "JXL")


def _encoding(image: Image.Image, content: bytes) -> Encoding:
    if not isinstance(image, JpegImageFile) or image.mode == "CMYK":
        return Encoding(_is_lossy(image, content))
    luma, chroma = (tuple(image.quantization[layer[3]]) for layer in (image.layer[0], image.layer[-1]))
    return Encoding(True, (luma, chroma), _CHROMA_STEPS.get(get_sampling(image), (1, 1)))


def _is_deep(image: Image.Image, content: bytes) -> bool:
    """Say whether samples have more than the eight bits that Pillow gives."""
    if image.format == "PNG":
        return content[_PNG_DEPTH] > 8
    if image.format == "PPM":
        return any(tile[0] != "raw" for tile in image.tile)  # type: ignore[attr-defined]
    bits: Any = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, image.info.get("bit_depth", 8))
    return bool(np.max(bits) > 8)


def _holds_more(image: Image.Image, content: bytes) -> str | None:
    """Name anything in a file that its eight-bit frames do not show."""
    if _VIDEO_INSIDE.search(content, 16):
        return "a video"
    if image.format == "MPO" or (image.format == "JPEG" and _trailer_length(content) > _HARMLESS_TRAILER):
        return "further images or data"
    if image.info.get("depth_images") or image.info.get("aux"):
        return "a depth or gain map"
    if image.format not in _PLAIN_FORMATS:
        return "layers, sizes or medical records"
    if image.mode not in _PLAIN_MODES or _is_deep(image, content):
        return "deeper or other colours"
    return None


def _metadata_count(image: Image.Image) -> int:
    try:
        exif = image.getexif()
        n_tags = len(exif) + sum(len(exif.get_ifd(ifd)) for ifd in (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo))
    except Exception:  # Broken metadata is worth none.
        n_tags = 0
    if image.format == "TIFF":  # Most of its tags only describe how it is stored.
        n_tags = max(n_tags - 12, 0)
    return n_tags + sum(name in image.info for name in ("xmp", "photoshop", "comment", "icc_profile"))


class Original:
    """A file read whole. Raises OSError or ImageError if that fails, or if its hash is not `expected`."""

    def __init__(self, path: str | bytes, expected: Hash | None = None) -> None:
        with open_regular(path) as file:
            # Asking for more than there is makes Windows set all of it aside.
            self._content = file.read(min(os.fstat(file.fileno()).st_size, MAX_FILE_BYTES))
        if expected and content_hash(io.BytesIO(self._content)) != expected:
            raise ImageError("it has changed since it was indexed")
        with as_image_errors():
            image = self._open()
            check_size(*image.size)
            if image.format == RAW_FORMAT:
                raise ImageError("its preview does not stand for all that it holds")
            self.encoding = _encoding(image, self._content)
            self.holds_more = _holds_more(image, self._content)
            self.n_frames: int = 1 if image.format in ("MPO", "PSD") else getattr(image, "n_frames", 1)
            self.n_bytes, self.area = len(self._content), image.width * image.height
            profile = image.info.get("icc_profile")
            self.profile = profile if changes_colours(profile, image.mode) else None

    def _open(self) -> Image.Image:
        return open_image(io.BytesIO(self._content))

    @functools.cached_property
    def n_metadata(self) -> int:
        """About how many facts its metadata holds."""
        return _metadata_count(self._open())

    def frames(self, in_srgb: bool = False) -> Iterator[Frame]:
        """Yield every frame or page; `in_srgb` applies the colour profile."""
        if self.n_frames == 1 and not (in_srgb and self.profile):
            yield self._only_frame
        else:
            yield from self._decoded(self.profile if in_srgb else None)

    @functools.cached_property
    def _only_frame(self) -> Frame:
        return next(self._decoded(None))

    def _decoded(self, profile: bytes | None) -> Iterator[Frame]:
        with as_image_errors():
            for _, stored in zip(range(self.n_frames), ImageSequence.Iterator(self._open()), strict=False):
                check_size(*stored.size)
                stored.load()
                image, alpha = without_depth(stored), None
                if image.has_transparency_data:
                    image = image.convert("RGBA")
                    alpha = image.getchannel("A")
                if image.mode not in ("RGB", "L", "CMYK") or self.n_frames > 1:
                    image = image.convert("RGB")  # A copy, since Pillow reuses a frame's memory.
                image = to_srgb(image, profile)
                if alpha and alpha.getextrema() != (255, 255):
                    image.putalpha(alpha)
                orientation = orientation_of(stored)
                yield Frame(
                    image, orientation if orientation in UPRIGHT else 1, stored.info.get("duration", 0)
                )

    @functools.cached_property
    def ycbcr(self) -> Array | None:
        """A colour JPEG's own planes. Converting its RGB back would move whatever was clipped."""
        with as_image_errors():
            image = self._open()
            if not self.encoding.tables or image.mode != "RGB" or image.info.get("adobe_transform") == 0:
                return None
            image.draft("YCbCr", None)
            return np.asarray(image) if image.mode == "YCbCr" else None
