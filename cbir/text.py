"""Users' text on its way in from files and out to terminals and spreadsheets."""

import dataclasses
import json
import re
from typing import Any

from cbir.errors import CbirError

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252")
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def decode(data: bytes) -> str:
    """Decode Unicode, or the Western code page that Excel writes. Other guesses are often wrong."""
    import chardet

    guess = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS, compat_names=False)
    try:
        return data.decode(guess["encoding"] or "utf-8")
    except UnicodeError as error:
        raise CbirError("it is not text in a known encoding; save it as UTF-8") from error


def printable(text: str) -> str:
    """Escape what a terminal would obey or could not encode."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def to_json(content: Any) -> str:
    """Render data and dataclasses on one line of ASCII."""
    return json.dumps(
        content,
        default=lambda value: {field.name: getattr(value, field.name) for field in dataclasses.fields(value)},
    )


def to_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return "'" + text if _FORMULA.match(text) else text


def from_cell(cell: str) -> str:
    """Undo `to_cell`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
