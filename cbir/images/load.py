"""Decoding any everyday image into upright sRGB pixels within a budget."""

import contextlib
import dataclasses
import functools
import io
import math
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from cbir.errors import CbirError, ImageError, UsageError, import_extra
from cbir.images import unended
from cbir.images.dates import date_taken
from cbir.images.files import open_regular
from cbir.images.keywords import embedded_keywords
from cbir.images.memory import reduced_if_huge, room_for
from cbir.images.raw import RAW_FORMAT, is_raw, read_raw
from cbir.images.resize import resized
from cbir.images.tiff import Tiff, is_tiff
from cbir.images.tone import from_array, to_srgb, without_depth, without_transparency
from etree.jit import Array

PIXEL_BUDGET = 640 * 480
MAX_PIXELS = 256_000_000  # As decoded; a JPEG is decoded at down to an eighth of its width.
MAX_FILE_BYTES = 2 << 30

Box = tuple[int, int, int, int]  # x, y, width, height, in pixels of the upright picture
Source = str | os.PathLike[str] | bytes | Image.Image | Array

_COMMON_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM")
_OTHER_FORMATS = ("WEBP", "AVIF", "JPEG2000", "PSD", "ICO", "QOI")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_JXL_STARTS = (b"\xff\x0a", b"\0\0\0\x0cJXL ")
_FIRST_DICOM_GROUPS = (b"\x02\0", b"\x08\0")  # Older archives write no preamble.
_DICOM_UID_ROOT = b"1.2.840.10008."
_T = Image.Transpose
UPRIGHT = dict(
    enumerate(
        (
            _T.FLIP_LEFT_RIGHT,
            _T.ROTATE_180,
            _T.FLIP_TOP_BOTTOM,
            _T.TRANSPOSE,
            _T.ROTATE_270,
            _T.TRANSVERSE,
            _T.ROTATE_90,
        ),
        start=2,
    )
)
_SIDEWAYS = (5, 6, 7, 8)

# Pillow's own limit comes before `draft` and would refuse a 200-megapixel phone photo.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, 2 * MAX_PIXELS)


class NotAnImageError(ImageError):
    """The content is of no known picture format."""


@dataclass(frozen=True)
class Picture:
    """What features see of an image."""

    pixels: Array  # (height, width, 3) uint8, sRGB
    size: tuple[int, int]  # Width and height of the upright original.
    region: Box  # The part of the original that `pixels` shows.
    path: str | None = None
    time: float | None = None  # Seconds into a video.
    keywords: tuple[str, ...] = ()
    taken: datetime | None = None  # By the clock of the place.
    has_more_frames: bool = False  # Whether it is the first of an animation or of several pages.

    @functools.cached_property
    def grey_image(self) -> Image.Image:
        """The brightness at full size."""
        return Image.fromarray(self.pixels).convert("L")

    @functools.cached_property
    def grey_levels(self) -> Array:
        """The same as an array of bytes."""
        return np.array(self.grey_image)

    def resized(self, width: int, height: int) -> Array:
        """Return the pixels at another size."""
        return resized(self.pixels, width, height)

    def grey(self, width: int, height: int) -> Array:
        """Return the brightness, from 0 to 255, at another size."""
        if (width, height) == self.grey_image.size:
            return self.grey_levels.astype(np.float32)
        return np.array(
            self.grey_image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=4), np.float32
        )

    def size_for(self, area: float) -> tuple[int, int]:
        """Return the width and height that keep the proportions and make about this many pixels."""
        return scaled_to(self.pixels.shape[1::-1], area)


def scaled_to(size: tuple[int, ...], area: float) -> tuple[int, int]:
    """Return the width and height that have the proportions of a size, and about this area."""
    scale = math.sqrt(area / (size[0] * size[1]))
    width, height = (min(max(round(side * scale), 1), int(area)) for side in size)
    return width, height


def load(source: Source, budget: int = PIXEL_BUDGET, box: Box | None = None) -> Picture:
    """Read a path, encoded bytes, a PIL image or an array, or only the `box` of it.

    Larger pictures are shrunk to about `budget` pixels. Raises ImageError with the reason.
    """
    if isinstance(source, str | os.PathLike):
        with open_regular(source) as file:  # By path, Pillow scrambles some rotated TIFFs.
            return load_file(file, os.fspath(source), budget, box)
    if isinstance(source, bytes):
        return load_file(io.BytesIO(source), None, budget, box)
    if isinstance(source, np.ndarray):
        source = from_array(source)
    if not isinstance(source, Image.Image):
        raise UsageError(
            f"an image is a path, bytes, a PIL image, an array or a hit's `item`, not {type(source).__name__}"
        )
    with as_image_errors():  # An opened image is not decoded yet.
        return _picture(source, None, None, budget, box)


def load_file(
    file: IO[bytes], path: str | None, budget: int = PIXEL_BUDGET, box: Box | None = None
) -> Picture:
    """Read an open file, whatever its name says."""
    n_bytes = file.seek(0, os.SEEK_END)
    if not n_bytes:
        raise NotAnImageError("the file is empty")
    if n_bytes > MAX_FILE_BYTES:
        raise ImageError(f"the file is over the limit of {MAX_FILE_BYTES >> 30} GiB")
    with as_image_errors():
        try:
            return _decoded(file, path, budget, box)
        except OSError:
            file.seek(0)
            is_jpeg = file.read(len(unended.START)) == unended.START
            if not (mended := is_jpeg and unended.with_end_marker(unended.START + file.read())):
                raise
            return _decoded(io.BytesIO(mended), path, budget, box)


def _decoded(file: IO[bytes], path: str | None, budget: int, box: Box | None) -> Picture:
    image = open_image(file)
    full_size, has_more_frames = image.size, _has_more_frames(image)
    drafted = image.draft(None, scaled_to(full_size, budget / _share_in_box(image, box)))
    check_size(*image.size)
    with room_for(image.width * image.height):
        picture = _picture(image, full_size if drafted else None, path, budget, box)
        del image  # Before the room is given to another.
    return dataclasses.replace(picture, has_more_frames=True) if has_more_frames else picture


def _has_more_frames(image: Image.Image) -> bool:
    """A camera's MPO adds only previews and gain maps to its photo."""
    try:
        return image.format != "MPO" and bool(getattr(image, "is_animated", image.info.get("is_volume")))
    except (OSError, ValueError, IndexError, struct.error):  # A GIF's second frame is damaged.
        image.seek(0)
        return True


def read_date(path: bytes) -> datetime | None:
    """Return when a picture was taken, decoding as little as the format allows."""
    with open_regular(path) as file, as_image_errors():
        return date_taken(open_image(file))


@contextlib.contextmanager
def as_image_errors() -> Iterator[None]:
    """Report whatever a decoder raises as an ImageError."""
    try:
        yield
    except CbirError:
        raise
    except Image.DecompressionBombError as error:
        raise ImageError(f"over the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except Exception as error:  # Decoders raise half a dozen unrelated kinds for a bad file.
        raise ImageError(f"damaged or unsupported: {str(error) or type(error).__name__}") from error


def is_picture(path: bytes) -> bool:
    """Say whether a file's content claims to be a picture, sound or not."""
    try:
        load(os.fsdecode(path), budget=1)
    except (OSError, CbirError) as error:
        return not isinstance(error, OSError | NotAnImageError)
    return True


def check_size(width: int, height: int) -> None:
    """Refuse a picture before it is decoded."""
    if width * height > MAX_PIXELS:
        raise ImageError(f"{width} x {height} is over the limit of {MAX_PIXELS // 10**6} megapixels")


@functools.cache
def _register_heif() -> None:
    import_extra("pillow_heif", "heif", "HEIC").register_heif_opener()


def open_image(file: IO[bytes]) -> Image.Image:
    """Open a picture by its content, without decoding it yet where the format allows."""
    file.seek(0)
    head = file.read(512)
    if head[128:132] == b"DICM" or (head[:2] in _FIRST_DICOM_GROUPS and _DICOM_UID_ROOT in head):
        from cbir.images.dicom import read_dicom

        return read_dicom(file, check_size)
    if is_raw(file, head):
        return read_raw(file, head)
    formats: tuple[str, ...] = _COMMON_FORMATS + _OTHER_FORMATS
    if head[8:12] in _HEIF_BRANDS and b"avif" not in head[:40]:
        _register_heif()
        formats = ("HEIF",)
    elif head.startswith(_JXL_STARTS):
        import_extra("pillow_jxl", "jxl", "JPEG XL")
        formats = ("JXL",)
    try:
        file.seek(0)
        return Tiff(file) if is_tiff(head) else Image.open(file, formats=formats)
    except (UnidentifiedImageError, SyntaxError) as error:
        raise NotAnImageError("not a picture in a known format") from error


def _share_in_box(image: Image.Image, box: Box | None) -> float:
    if not box:
        return 1
    # Of the formats that `draft` shrinks, only JPEG is still to be turned. Asking a PNG would decode it.
    sideways = image.format in ("JPEG", "MPO", RAW_FORMAT) and orientation_of(image) in _SIDEWAYS
    left, top, right, bottom = _clipped(box, image.size[::-1] if sideways else image.size)
    return (right - left) * (bottom - top) / (image.width * image.height)


def _picture(
    image: Image.Image, full_size: tuple[int, int] | None, path: str | None, budget: int, box: Box | None
) -> Picture:
    """Normalise a picture. `full_size` is its stored size, if it is being decoded at another."""
    image.load()
    if not image.width or not image.height:
        raise ImageError("the picture has no pixels")
    profile, keywords, taken = image.info.get("icc_profile"), embedded_keywords(image), date_taken(image)
    orientation, size = orientation_of(image), full_size or image.size
    image = without_depth(image if box else reduced_if_huge(image))
    if orientation in UPRIGHT:
        image = image.transpose(UPRIGHT[orientation])
        size = size[::-1] if orientation in _SIDEWAYS else size
    reduction = np.tile(np.divide(size, image.size), 2)  # A draft rounds each side by itself.
    x = y = 0
    if box:
        edges = _clipped(box, size) / reduction
        x, y = map(math.floor, edges[:2])
        right, bottom = map(math.ceil, np.minimum(edges[2:], image.size))
        image = image.crop((x, y, right, bottom))
    image, (left, top) = without_transparency(image)
    x, y, width, height = map(round, reduction * (x + left, y + top, *image.size))
    if image.width * image.height > budget:
        image = image.resize(scaled_to(image.size, budget), Image.Resampling.BILINEAR, reducing_gap=2)
    pixels = np.array(to_srgb(image, profile))
    return Picture(pixels, size, (x, y, width, height), path, keywords=keywords, taken=taken)


def orientation_of(image: Image.Image) -> Any:
    """Return the EXIF orientation, a key of `UPRIGHT` if the picture is to be turned."""
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error):  # Broken metadata is no reason to lose a photo.
        return None


def _clipped(box: Box, size: tuple[int, int]) -> tuple[int, int, int, int]:
    """Return the left, top, right and bottom of the part of a box that lies in the picture."""
    x, y, width, height = box
    left, top, right, bottom = max(x, 0), max(y, 0), min(x + width, size[0]), min(y + height, size[1])
    if right <= left or bottom <= top:
        raise UsageError(f"the box {x},{y},{width},{height} holds nothing of a {size[0]} x {size[1]} picture")
    return left, top, right, bottom
