"""The keywords that photo managers embed in a file."""

import contextlib

from PIL import Image, IptcImagePlugin

from cbir.errors import CbirError
from cbir.images.xmp import keywords_in
from cbir.text import decode

_IPTC_KEYWORDS = (2, 25)


def xmp_packet(image: Image.Image) -> bytes:
    """Return a picture's XMP, or nothing."""
    if isinstance(packet := image.info.get("xmp"), bytes):
        return packet
    # ImageMagick puts it in a PNG's text, as a name, a length, and then lines of hexadecimal.
    with contextlib.suppress(ValueError):
        return bytes.fromhex("".join(str(image.info.get("Raw profile type xmp", "")).split()[2:]))
    return b""


def embedded_keywords(image: Image.Image) -> tuple[str, ...]:
    """Return the XMP keywords or, if there are none, those of the older IPTC block."""
    return _from_xmp(image) or _from_iptc(image)


def _from_xmp(image: Image.Image) -> tuple[str, ...]:
    try:
        return tuple(keywords_in(xmp_packet(image)))
    except CbirError:  # It costs the keywords only.
        return ()


def _from_iptc(image: Image.Image) -> tuple[str, ...]:
    try:
        found = (IptcImagePlugin.getiptcinfo(image) or {}).get(_IPTC_KEYWORDS)  # type: ignore[arg-type]
        if not found:
            return ()
        joined = b"\n".join(filter(None, found)) if isinstance(found, list) else found
        return tuple(decode(joined, only_usual=True).split("\n"))
    except (CbirError, SyntaxError, OSError, ValueError, LookupError, TypeError):
        return ()
