"""Camera RAW files, seen through the preview that the camera stored in them."""

import contextlib
import io
from typing import IO

from PIL import ExifTags, Image

from cbir.errors import import_extra

RAW_FORMAT = "RAW"
_TIFF_STARTS = (b"II*\0", b"MM\0*")
_OWN_STARTS = (b"FUJIFILM", b"IIRO", b"IIRS", b"MMOR", b"IIU\0", b"\0MRM", b"II\x1a\0\0\0HEAPCCDR")
_PENTAX_COMPRESSION = 65535
_ORIENTATIONS = {3: 3, 5: 8, 6: 6}  # From LibRaw's numbers to EXIF's.
_SMALLEST_PREVIEW = 320  # Pixels across; below that it is a thumbnail, often with black bars.
_Tag = ExifTags.Base


def _tiff_tags(file: IO[bytes], head: bytes) -> Image.Exif:
    tags = Image.Exif()
    if head.startswith(_TIFF_STARTS):
        file.seek(0)
        tags.load_from_fp(file)
    return tags


def is_raw(file: IO[bytes], head: bytes) -> bool:
    """Most are TIFFs whose first picture is a small stand-in for the sensor's data."""
    if head.startswith(_OWN_STARTS) or head[4:12] == b"ftypcrx " or head[8:11] == b"CR\x02":
        return True
    tags = _tiff_tags(file, head)
    is_stand_in = tags.get(_Tag.NewSubfileType) == 1 or _Tag.ImageWidth not in tags
    return (
        _Tag.DNGVersion in tags
        or tags.get(_Tag.Compression) == _PENTAX_COMPRESSION
        or (_Tag.Make in tags and _Tag.SubIFDs in tags and is_stand_in)
    )


def read_raw(file: IO[bytes], head: bytes) -> Image.Image:
    """Open the preview, or develop the picture at half size if there is none to speak of."""
    rawpy = import_extra("rawpy", "raw", "Camera RAW")
    taken = _tiff_tags(file, head).get_ifd(ExifTags.IFD.Exif).get(_Tag.DateTimeOriginal)
    file.seek(0)
    image = None
    with rawpy.imread(file) as raw:
        with contextlib.suppress(rawpy.LibRawNoThumbnailError, rawpy.LibRawUnsupportedThumbnailError):
            preview = raw.extract_thumb()
            is_jpeg = preview.format == rawpy.ThumbFormat.JPEG
            image = (
                Image.open(io.BytesIO(preview.data), formats=["JPEG"])
                if is_jpeg
                else Image.fromarray(preview.data)
            )
        orientation = _ORIENTATIONS.get(raw.sizes.flip, 1)
        if image is None or max(image.size) < _SMALLEST_PREVIEW:
            image = Image.fromarray(raw.postprocess(half_size=True, use_camera_wb=True, user_flip=0))
    exif = image.getexif()
    exif[_Tag.Orientation] = orientation
    if taken:
        exif.get_ifd(ExifTags.IFD.Exif)[_Tag.DateTimeOriginal] = taken
    image.format = RAW_FORMAT
    return image
