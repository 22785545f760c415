"""TIFF, with what Pillow misreads put right."""

from typing import IO

from PIL import ExifTags, Image, TiffImagePlugin


def is_tiff(head: bytes) -> bool:
    """Say whether a file begins as a TIFF does."""
    return head[:4] in TiffImagePlugin.PREFIXES


class Tiff(TiffImagePlugin.TiffImageFile):
    """An opened TIFF."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        if set(self.tag_v2.get(ExifTags.Base.BitsPerSample, ())) == {16}:
            depth = ";16B" if self.tag_v2.prefix == b"MM" else ";16L"
            for at, tile in enumerate(self.tile):  # Uncompressed colour planes are taken for eight bits.
                if isinstance(tile.args, tuple) and tile.args[0] in ("R", "G", "B", "A"):
                    self.tile[at] = tile._replace(args=(tile.args[0] + depth, *tile.args[1:]))

    def getexif(self) -> Image.Exif:
        """Pillow calls this while it opens a file, and fails on XMP that came from a text tag."""
        if isinstance(packet := self.info.get("xmp"), str):
            self.info["xmp"] = packet.encode("latin-1")
        return super().getexif()
