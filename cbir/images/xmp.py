"""Keywords in XMP packets. A packet is edited as a DOM, which keeps its prefixes, comments and layout."""

from collections.abc import Collection, Iterable
from typing import Any
from xml.dom import minidom
from xml.parsers.expat import ExpatError

from cbir.errors import ImageError
from cbir.images.files import open_regular

MAX_SIDECAR_BYTES = 64 << 20
_RDF, _DC = "http://www.w3.org/1999/02/22-rdf-syntax-ns#", "http://purl.org/dc/elements/1.1/"
# Lists of keywords with their parents, by namespace and name, with what parts them.
_HIERARCHIES = {
    ("http://ns.adobe.com/lightroom/1.0/", "hierarchicalSubject"): "|",
    ("http://www.digikam.org/ns/1.0/", "TagsList"): "/",
    ("http://ns.microsoft.com/photo/1.0/", "LastKeywordXMP"): "/",
}
_BOOKKEEPING = ("darktable|", "_Digikam_Internal_Tags_/")  # A program's notes to itself.
_KEYWORD_MARKS = (b"ubject", b"TagsList", b"LastKeywordXMP", b"\0u\0b\0j")
EMPTY_SIDECAR = f"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
 <rdf:RDF xmlns:rdf="{_RDF}">
  <rdf:Description rdf:about=""></rdf:Description>
 </rdf:RDF>
</x:xmpmeta>""".encode()


def read_sidecar(path: bytes) -> bytes:
    """Return a sidecar's packet."""
    with open_regular(path) as file:
        packet = file.read(MAX_SIDECAR_BYTES + 1)
    if len(packet) > MAX_SIDECAR_BYTES:
        raise ImageError(f"it is over the limit of {MAX_SIDECAR_BYTES >> 20} MiB")
    return packet


def _parsed(packet: bytes) -> minidom.Document:
    if b"<!ENTITY" in packet:  # XMP has none, and they can expand without bound.
        raise ImageError("it is not XMP: it declares entities")
    try:
        return minidom.parseString(
            packet.rstrip(b"\0") if packet[1:2] != b"\0" and packet[:1] != b"\xff" else packet
        )
    except (ExpatError, ValueError, LookupError, RecursionError) as error:
        raise ImageError(f"it is not XMP: {error}") from error


def _items(document: minidom.Document, namespace: str, name: str) -> list[tuple[Any, str]]:
    lists = document.getElementsByTagNameNS(namespace, name)
    items = [item for found in lists for item in found.getElementsByTagNameNS("*", "li")]
    return [(item, "".join(getattr(node, "data", "") for node in item.childNodes)) for item in items]


def keywords_in(packet: bytes) -> list[str]:
    """Return a packet's keywords: the flat ones, and the last part of each hierarchical one."""
    if not any(mark in packet for mark in _KEYWORD_MARKS):
        return []
    document = _parsed(packet)
    keywords, internal, wanted = [text for _, text in _items(document, _DC, "subject")], set(), set()
    for (namespace, name), mark in _HIERARCHIES.items():
        for _, text in _items(document, namespace, name):
            if text.startswith(_BOOKKEEPING):
                internal.update(text.split(mark))
            else:
                wanted.update(text.split(mark))
                keywords.append(text.rpartition(mark)[2])
    return [word for word in dict.fromkeys(keywords) if word and (word in wanted or word not in internal)]


def _subject_bag(document: minidom.Document) -> Any:
    for subject in document.getElementsByTagNameNS(_DC, "subject"):
        for bag in subject.getElementsByTagNameNS(_RDF, "*"):
            return bag
    descriptions = [node for rdf in document.getElementsByTagNameNS(_RDF, "RDF") for node in rdf.childNodes]
    description = next(
        (node for node in descriptions if getattr(node, "localName", "") == "Description"), None
    )
    if description is None or document.getElementsByTagNameNS(_DC, "subject"):
        raise ImageError("it is not XMP of a form that can be added to")
    subject = document.createElementNS(_DC, "dc:subject")
    subject.setAttribute("xmlns:dc", _DC)
    bag = document.createElementNS(_RDF, f"{description.prefix}:Bag" if description.prefix else "Bag")
    description.appendChild(subject).appendChild(bag)
    return bag


def with_keywords(packet: bytes, added: Iterable[str], removed: Collection[str]) -> bytes:
    """Return a packet with more keywords and without some others, and all else as it was."""
    document = _parsed(packet)
    for (namespace, name), mark in {(_DC, "subject"): "\0", **_HIERARCHIES}.items():
        for item, text in _items(document, namespace, name):
            if text.rpartition(mark)[2] in removed:
                item.parentNode.removeChild(item)
    bag = _subject_bag(document)
    for keyword in added:
        item = bag.appendChild(document.createElementNS(_RDF, f"{bag.prefix}:li" if bag.prefix else "li"))
        item.appendChild(document.createTextNode(keyword))
    return document.toxml("utf-8") + b"\n"
