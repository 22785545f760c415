"""JPEGs that are whole but lack their end marker, as some phones write them."""

import io
import re

from PIL import Image

START = b"\xff\xd8"
END = b"\xff\xd9"
_START_OF_SCAN = 0xDA
_FOREIGN_MARKER = re.compile(rb"\xff[\x01-\xbf]")  # Where a maker's own data has begun.
_FILLERS = b"\x00" * 64, b"\xb6\x5d" * 32


def first_scan(content: bytes) -> int:
    """Return where the picture's data begins, past any thumbnail in its metadata."""
    at = len(START)
    while content[at : at + 1] == b"\xff" and content[at + 1] != _START_OF_SCAN:
        at += 2 + int.from_bytes(content[at + 2 : at + 4], "big")
    return at


def _small(content: bytes) -> bytes:
    image = Image.open(io.BytesIO(content), formats=["JPEG"])
    image.draft(None, (image.width // 4 + 1, image.height // 4 + 1))
    return image.tobytes()


def with_end_marker(content: bytes) -> bytes | None:
    """Return the mended file, or None if it was cut off: then what is put behind it shows in the picture."""
    scan = first_scan(content)
    foreign = _FOREIGN_MARKER.search(content, scan + 2 + int.from_bytes(content[scan + 2 : scan + 4], "big"))
    body = content[: foreign.start()] if foreign else content
    try:
        is_whole = len({_small(body + filler + END) for filler in _FILLERS}) == 1
    except OSError:
        return None
    return body + END if is_whole else None
