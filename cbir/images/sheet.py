"""Pictures that we draw: previews and contact sheets. None overwrites one of the user's."""

import base64
import contextlib
import html
import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from cbir.errors import CbirError, UsageError
from cbir.images.load import Box, Picture
from cbir.images.video import picture_at
from cbir.text import printable
from etree.durable import replacing

MAX_TILES = 2000
_MARK = "Drawn by etree-cbir"
_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_SIDE, _GAP, _CAPTION, _COLUMNS = 200, 10, 22, 11
_PAPER, _INK, _ACCENT = "#16181d", "#e8e8ea", "#ffc53d"


class Tile(NamedTuple):
    """A picture with its caption, and a shape to outline on it in the original's pixels."""

    path: str
    caption: str
    time: float | None = None
    outline: Sequence[Sequence[float]] | None = None


def box_outline(box: Box) -> list[list[float]]:
    """Return a box's corners."""
    x, y, width, height = box
    return [[x, y], [x + width, y], [x + width, y + height], [x, y + height]]


def check_target(path: Path) -> None:
    """Refuse a name that is no picture's, or that belongs to a file which we did not draw."""
    if path.suffix.lower() not in _FORMATS:
        raise UsageError(f"{path} must end in .png or .jpg")
    if not path.parent.is_dir():
        raise UsageError(f"there is no folder {path.parent}")
    if path.exists():
        with contextlib.suppress(OSError, ValueError), Image.open(path) as image:
            if image.info.get("comment") in (_MARK, _MARK.encode()):
                return
        raise UsageError(f"{path} exists and was not drawn by cbir; choose another name")


def save_drawing(image: Image.Image, path: Path) -> None:
    """Save a picture, marked as one that may be replaced."""
    check_target(path)
    text = PngImagePlugin.PngInfo()
    text.add_text("comment", _MARK)
    with replacing(path) as file:
        image.convert("RGB").save(
            file, _FORMATS[path.suffix.lower()], pnginfo=text, comment=_MARK, quality=90, compress_level=3
        )


def with_margins(picture: Picture, side: int) -> Image.Image:
    """Fit a picture within a square, with any clear margins back in place."""
    scale = side / max(picture.size)
    x, y, width, height = (round(value * scale) for value in picture.region)
    frame = Image.new("RGB", [max(round(length * scale), 1) for length in picture.size], "white")
    shown = Image.fromarray(picture.pixels)
    frame.paste(shown.resize((max(width, 1), max(height, 1)), Image.Resampling.LANCZOS), (x, y))
    return frame


def preview(picture: Picture, side: int) -> bytes:
    """Encode a picture for a browser, no larger than it is and with none of its metadata."""
    with_margins(picture, min(side, max(picture.size))).save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()


def _thumbnail(tile: Tile) -> Image.Image:
    try:
        picture = picture_at(tile.path, tile.time, 2 * _SIDE**2)
    except CbirError:
        return Image.new("RGB", (_SIDE, _SIDE), "#2a2d35")
    image, scale = with_margins(picture, _SIDE), _SIDE / max(picture.size)
    if tile.outline:
        points = [(x * scale, y * scale) for x, y in tile.outline]
        ImageDraw.Draw(image).line([*points, points[0]], _ACCENT, 2, "curve")
    return image


def as_html(tile: Tile) -> str:
    """Return a figure that holds its picture, and in which a notebook typesets no formula."""
    _thumbnail(tile).save(file := io.BytesIO(), "JPEG", quality=85)
    path, caption = (html.escape(printable(text)) for text in (tile.path, tile.caption))
    style = f"display:inline-block;vertical-align:top;margin:4px;width:{_SIDE}px"
    return (
        f'<figure class="tex2jax_ignore mathjax_ignore" style="{style}">'
        f'<img title="{path}" src="data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}">'
        f"<figcaption>{caption}</figcaption></figure>"
    )


def draw_sheet(rows: Sequence[Sequence[Tile]]) -> Image.Image:
    """Draw each row of tiles, wrapping long ones."""
    lines = [row[start : start + _COLUMNS] for row in rows for start in range(0, len(row), _COLUMNS)]
    if sum(map(len, lines)) > MAX_TILES or len(lines) > MAX_TILES // 8:
        raise UsageError(f"a contact sheet holds at most {MAX_TILES} pictures in {MAX_TILES // 8} rows")
    across, down = _SIDE + _GAP, _SIDE + _CAPTION + _GAP
    sheet = Image.new(
        "RGB", (max(map(len, lines), default=1) * across + _GAP, len(lines) * down + _GAP), _PAPER
    )
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    for line, tiles in enumerate(lines):
        for column, tile in enumerate(tiles):
            x, y, image = _GAP + column * across, _GAP + line * down, _thumbnail(tile)
            sheet.paste(image, (x + (_SIDE - image.width) // 2, y + (_SIDE - image.height) // 2))
            caption = printable(tile.caption)[:60]
            while draw.textlength(caption, font) > _SIDE:
                caption = caption[:-4] + "..."
            draw.text((x, y + _SIDE + 4), caption, _INK, font)
    return sheet
