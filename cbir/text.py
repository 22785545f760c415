"""Users' text on its way in from files and out to terminals and spreadsheets."""

import dataclasses
import json
import re
from typing import Any

from cbir.errors import CbirError

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_WESTERN = "cp1252"
_USUAL_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", _WESTERN)
_OTHER_ENCODINGS = (
    "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp874", "koi8-r", "cp932", "cp949",
    "gb18030", "big5hkscs", "mac-roman",
)  # fmt: skip
_ALSO_CENTRAL = str.maketrans("ńŕčęăőĺűď", "ñàèêãõåûï")  # The detector takes these Western letters for those.
_MISREAD_UTF8 = re.compile(rb"[\xc3-\xd1][\x80-\xbf]|[\xe2-\xef][\x80-\xbf]{2}")


def _decoded(data: bytes, encoding: str) -> str:
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise CbirError(
            f"line {line} is not {encoding} text; mend it, or name the right --encoding"
        ) from error
    except (LookupError, UnicodeError) as error:
        raise CbirError(f"there is no text encoding {encoding!r}") from error


def decode(data: bytes, encoding: str | None = None, *, only_usual: bool = False) -> str:
    """Decode Unicode, or the Western code page that Excel writes. Any other must be named.

    A word or two are too few to tell more code pages apart; `only_usual` then considers no other.
    """
    import chardet

    if encoding:
        return _decoded(data, encoding)
    # Lines of plain English would drown the few bytes that tell.
    telling = data if b"\0" in data else b"\n".join(line for line in data.splitlines() if not line.isascii())
    choices = _USUAL_ENCODINGS if only_usual else _USUAL_ENCODINGS + _OTHER_ENCODINGS
    found = chardet.detect(telling, max_bytes=len(telling) + 1, include_encodings=choices, compat_names=False)
    guess = found["encoding"] or "utf-8"
    if guess.startswith("utf"):
        return _decoded(data, guess)
    western = telling.decode(_WESTERN, "replace")
    if guess in (_WESTERN, "cp1250") and _MISREAD_UTF8.search(telling):
        return _decoded(data, "utf-8")  # This names the line with the stray byte.
    if telling.decode(guess, "replace").translate(_ALSO_CENTRAL if guess == "cp1250" else {}) != western:
        raise CbirError(
            f"it is not Unicode, and looks like {guess}; confirm with --encoding {guess}, or name another"
        )
    return _decoded(data, _WESTERN)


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
