"""What a picture is known by, wherever its file is."""

import hashlib
import re
import struct
from typing import NamedTuple

from cbir.errors import UsageError
from cbir.images.files import NO_HASH, Hash
from cbir.images.load import Picture

NO_PIXELS = 0
_LAYOUT = struct.Struct("<3q")
_TEXT = re.compile(r"([0-9a-f]{32})-([0-9a-f]{16})")


class Fingerprint(NamedTuple):
    """A hash of a file's bytes, and one of its pixels, which outlasts any change of metadata."""

    content: Hash = NO_HASH
    pixels: int = NO_PIXELS

    @property
    def is_known(self) -> bool:
        """Whether the file has ever been read."""
        return self.content != NO_HASH

    @property
    def content_text(self) -> str:
        """The first 32 hexadecimal digits of the file's SHA-256."""
        return self.to_text().partition("-")[0]

    def to_text(self) -> str:
        """Spell it in hexadecimal; the part before the hyphen begins the file's SHA-256."""
        digits = _LAYOUT.pack(*self.content, self.pixels).hex()
        return f"{digits[:32]}-{digits[32:]}" if self.is_known else ""

    @classmethod
    def from_text(cls, text: str) -> "Fingerprint":
        """Undo `to_text`."""
        if not text.strip():
            return cls()
        if not (parts := _TEXT.fullmatch(text.strip().lower())):
            raise UsageError(f"{text[:60]!r} is no fingerprint; empty the cell to go by the path")
        first, second, pixels = _LAYOUT.unpack(bytes.fromhex(parts[1] + parts[2]))
        return cls((first, second), pixels)


def content_of(text: str) -> Hash:
    """Undo `Fingerprint.content_text`."""
    return Fingerprint.from_text(f"{text}-{NO_PIXELS:016x}").content


def pixel_hash(picture: Picture, earlier: int = NO_PIXELS) -> int:
    """Hash a picture as it is shown. For a video, `earlier` is the hash of the key frames before."""
    if picture.has_more_frames:  # Two animations may share their first frame.
        return NO_PIXELS
    digest = hashlib.sha256(struct.pack("<7q", earlier, *picture.size, *picture.region))
    digest.update(picture.pixels.data)
    return int.from_bytes(digest.digest()[:8], "little", signed=True)
