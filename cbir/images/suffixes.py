"""The extensions by which files claim to be pictures."""

import os

IMAGE_SUFFIXES = frozenset(
    b"jpg jpeg jpe jfif mpo png apng gif bmp dib webp avif tif tiff jp2 j2k jpx ppm pgm pbm pnm psd ico qoi"
    b" heic heif hif jxl dcm dicom".split()
)
VIDEO_SUFFIXES = frozenset(b"mp4 m4v mov mkv webm avi mpg mpeg mts m2ts wmv flv 3gp ogv".split())
RAW_SUFFIXES = frozenset(
    b"cr2 cr3 nef arw dng orf raf rw2 pef srw nrw sr2 srf crw 3fr iiq rwl mrw erf kdc".split()
)
KNOWN_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES | RAW_SUFFIXES


def suffix_of(path: bytes) -> bytes:
    """Return the lower-case extension without its dot; empty if there is none."""
    name = os.path.basename(path)
    return name[name.rfind(b".") + 1 :].lower() if b"." in name else b""
