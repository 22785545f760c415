"""The keywords that photo managers embed in a file."""

from xml.etree import ElementTree

from PIL import Image, IptcImagePlugin

from cbir.errors import CbirError
from cbir.text import decode

_XMP_KEYWORD = ".//{http://purl.org/dc/elements/1.1/}subject//{*}li"
_IPTC_KEYWORDS = (2, 25)


def embedded_keywords(image: Image.Image) -> tuple[str, ...]:
    """Return the XMP keywords or, if there are none, those of the older IPTC block."""
    return _from_xmp(image) or _from_iptc(image)


def _from_xmp(image: Image.Image) -> tuple[str, ...]:
    packet = image.info.get("xmp")
    if not isinstance(packet, bytes) or b"subject" not in packet:
        return ()
    try:
        root = ElementTree.fromstring(packet.rstrip(b"\0"))
    except (ElementTree.ParseError, ValueError, LookupError):  # It costs the keywords only.
        return ()
    return tuple(item.text for item in root.iterfind(_XMP_KEYWORD) if item.text)


def _from_iptc(image: Image.Image) -> tuple[str, ...]:
    try:
        found = (IptcImagePlugin.getiptcinfo(image) or {}).get(_IPTC_KEYWORDS)  # type: ignore[arg-type]
        if not found:
            return ()
        joined = b"\n".join(filter(None, found)) if isinstance(found, list) else found
        return tuple(decode(joined).split("\n"))
    except (CbirError, SyntaxError, OSError, ValueError, LookupError, TypeError):
        return ()
