"""Splitting the cells of a label file into labels."""

import ast
import contextlib
import re
from collections.abc import Sequence
from typing import Any

from cbir.errors import CbirError
from cbir.store.labels import clean_labels

_MEMBER = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d+"""
# As pandas writes a list, a tuple or a set, and as NumPy prints an array, which has no commas.
_PRINTED_LIST = re.compile(rf"[\[({{]\s*(?:(?:{_MEMBER})(?:,\s*|\s+|(?=[\])}}])))*[\])}}]")
_CONCEPT = re.compile(r"C\d+")
_MIXES_PER_WORD = 2  # With so many more different cells than words, the words are the labels.


def _printed_list(cell: str) -> list[str] | None:
    if not _PRINTED_LIST.fullmatch(cell) or (cell[0] != "[" and not re.search("['\",]", cell)):  # As "(1)".
        return None
    with contextlib.suppress(SyntaxError, ValueError):
        return [str(ast.literal_eval(member)) for member in re.findall(_MEMBER, cell)]
    return None


def _refuse(cell: str, separator: str) -> CbirError:
    return CbirError(
        f"{cell[:60]!r} could be one label or several; add --label-separator {separator!r} for several, "
        "or --label-separator ';' for one"
    )


def find_separator(cells: Sequence[Any]) -> str:
    """Return what stands between labels, from all the cells. Raise CbirError if they leave it open."""
    texts = {cell.strip() for cell in cells if isinstance(cell, str) and _printed_list(cell.strip()) is None}
    alone = {part.strip() for text in texts for part in text.split(";")}
    with_commas = {text: [part.strip() for part in text.split(",")] for text in sorted(texts) if "," in text}
    if any(
        ";" in text.strip(";") for text in texts
    ):  # Then a comma is part of a label, unless all its parts are labels.
        if mixed := [
            text for text, parts in with_commas.items() if ";" not in text and alone.issuperset(parts)
        ]:
            raise _refuse(mixed[0], ",")
        return ";"
    if any("|" in text for text in texts):
        return "|"
    if with_commas:
        parts = {part for own in with_commas.values() for part in own}
        if all(map(_CONCEPT.fullmatch, parts)):
            return ","
        raise _refuse(next(iter(with_commas)), ",")
    words = {word for text in texts for word in text.split()}
    if len(texts) > _MIXES_PER_WORD * len(words) > 0:
        raise _refuse(max(texts, key=len), " ")
    return ";"


def as_text(value: Any) -> Any:
    """Turn what JSON can hold for a name into text. Anything else is left to be refused."""
    if isinstance(value, dict):  # As `cbir tag --json` prints a label.
        return value.get("label")
    return str(value) if type(value) is int else value


def labels_in(cell: Any, separator: str) -> list[str]:
    """Return the labels of one cell."""
    if isinstance(cell, str):
        listed = _printed_list(cell.strip())
        return clean_labels(cell.split(separator) if listed is None else listed)
    return [] if cell is None else clean_labels(map(as_text, cell if isinstance(cell, list) else [cell]))
