"""When a picture was taken, by the clock of the place."""

import contextlib
import re
import struct
from collections.abc import Iterator
from datetime import datetime

from PIL import ExifTags, Image

from cbir.images.keywords import xmp_packet

_DATE = re.compile(r"\s*(\d{4})[-:/](\d\d)[-:/](\d\d)(?:[ T](\d\d):(\d\d)(?::(\d\d))?)?", re.ASCII)
# XMP writes a property as an attribute or as an element.
_XMP_DATES = [
    re.compile(name + rb"\s*(?:=\s*[\"']|>)([^\"'<]+)")
    for name in (b"exif:DateTimeOriginal", b"photoshop:DateCreated", b"xmp:CreateDate")
]


def _recorded_dates(image: Image.Image) -> Iterator[object]:
    """Yield what the metadata says, the most trustworthy first."""
    exif, camera = Image.Exif(), {}
    with contextlib.suppress(SyntaxError, ValueError, TypeError, OSError, struct.error):
        exif = image.getexif()
        camera = exif.get_ifd(ExifTags.IFD.Exif)
    yield camera.get(ExifTags.Base.DateTimeOriginal)
    yield exif.get(ExifTags.Base.DateTimeOriginal)  # Some programs put it a level too high.
    packet = xmp_packet(image)
    yield from (found[1].decode("latin-1") for pattern in _XMP_DATES if (found := pattern.search(packet)))
    yield camera.get(ExifTags.Base.DateTimeDigitized)
    yield exif.get(ExifTags.Base.DateTime)  # Of the last edit, but all that some phones write.


def date_taken(image: Image.Image) -> datetime | None:
    """Return the date in a picture's metadata. A camera whose clock was never set writes zeros."""
    for text in _recorded_dates(image):
        if isinstance(text, str) and (parts := _DATE.match(text)):
            year, month, day, hour, minute, second = map(int, parts.groups("0"))
            with contextlib.suppress(ValueError):
                return datetime(year, month, day, hour, minute, second)
    return None
