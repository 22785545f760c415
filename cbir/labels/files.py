"""Label files: from any of their forms to rows, and from rows to CSV."""

import csv
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, TextIO

from cbir.errors import CbirError, UsageError
from cbir.images.fingerprint import Fingerprint
from cbir.labels.cells import as_text, find_separator, labels_in
from cbir.labels.columns import (
    Columns,
    LabelFormat,
    choose_columns,
    is_unanswered,
    is_yes,
    with_synonyms_joined,
)
from cbir.labels.tables import MAX_FILE_BYTES, Table, read_table, too_many_cells
from cbir.store.label_store import StoredLabels
from cbir.store.labels import Origin, clean_labels
from cbir.text import to_cell
from etree.durable import StrPath

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_SHOWN_COLUMNS = 5
_REPLACED = re.compile(r" \(replaced \d+\)\Z")


class LabelRow(NamedTuple):
    """What one row says. A field that the file does not have is None."""

    name: str  # A path, relative to `folder`, or an ImageCLEF id.
    folder: str
    labels: list[str] | None
    caption: str | None
    fingerprint: Fingerprint | None = None  # An export has one, which outranks the path.
    records: Sequence[tuple[str, Origin]] = ()  # A labels.h5 has these in place of `labels`.

    @property
    def former_path(self) -> bytes:
        """Where the picture was when the row was written."""
        return os.fsencode(os.path.join(self.folder, _REPLACED.sub("", self.name)))


def replaced_name(path: str, number: int) -> str:
    """Name a picture whose path another has taken, so that no path is listed twice."""
    return f"{path} (replaced {number})"


class LabelFile(NamedTuple):
    """A file's rows, and how it was read."""

    rows: list[LabelRow]
    reading: str  # Which columns gave what, for a person.


def _row(cells: list[Any], header: list[str], columns: Columns, separator: str, folder: str) -> LabelRow:
    name = as_text(cells[columns.path])
    caption = None if columns.caption is None else cells[columns.caption]
    if not isinstance(name, str) or not name.strip() or "\0" in name:
        raise CbirError("the path is missing or is not text")
    try:
        os.fsencode(name)
    except UnicodeError as error:
        raise CbirError(f"no file can have the path {name!r}") from error
    if not isinstance(caption, str | None):
        raise CbirError("the caption is not text")
    labels = None
    if not all(is_unanswered(header[place], cells[place]) for place in columns.lists + columns.flags):
        listed = [label for place in columns.lists for label in labels_in(cells[place], separator)]
        labels = clean_labels(listed + [header[place] for place in columns.flags if is_yes(cells[place])])
    fingerprint = Fingerprint.from_text(
        "" if columns.fingerprint is None else str(cells[columns.fingerprint] or "")
    )
    return LabelRow(
        name, folder, labels, caption and caption.strip(), fingerprint if fingerprint.is_known else None
    )


def _separator(table: Table, columns: Columns, form: LabelFormat) -> str:
    if form.separator:
        return form.separator
    if columns.fingerprint is not None:  # An export.
        return ";"
    if table.header[columns.path] == "SourceFile":  # From exiftool, whose CSV joins a list with commas.
        return ";" if table.has_lists else ","
    is_numbered = len(columns.lists) > 1 and all(
        any(map(str.isdigit, table.header[at])) for at in columns.lists
    )
    return (
        ";"
        if is_numbered
        else find_separator([cell for place in columns.lists for cell in table.column(place)])
    )


def _reading(header: list[str], columns: Columns, separator: str) -> str:
    def names(places: list[int]) -> str:
        listed = ", ".join(repr(header[place].strip()) for place in places[:_SHOWN_COLUMNS])
        return (
            listed if len(places) <= _SHOWN_COLUMNS else f"{listed} and {len(places) - _SHOWN_COLUMNS} more"
        )

    parts = [f"paths from {names([columns.path])}"]
    if columns.lists:
        parts.append(
            f"labels from {names(columns.lists)}" + (f", split at {separator!r}" if separator != ";" else "")
        )
    if columns.flags:
        parts.append(f"a label for each of the columns {names(columns.flags)}")
    if columns.caption is not None:
        parts.append(f"captions from {names([columns.caption])}")
    return "; ".join(parts)


def _interpreted(table: Table, form: LabelFormat, folder: str) -> LabelFile:
    table = with_synonyms_joined(table) if table.has_lists else table
    columns, rows = choose_columns(table, form), []
    if table.long_line and len(table.header) - 1 not in columns.lists:
        raise too_many_cells(table.long_line, ";")
    separator = _separator(table, columns, form)
    for number, cells in table.rows:
        try:
            rows.append(_row(cells, table.header, columns, separator, folder))
        except CbirError as error:
            raise CbirError(f"line {number}: {error}") from error
    return LabelFile(rows, _reading(table.header, columns, separator))


def _stored_rows(path: Path) -> list[LabelRow]:
    """Read an index's labels.h5, or a backup of one."""
    stored = StoredLabels.read(path)
    rows: list[LabelRow] = []
    n_holders, records = Counter(stored.paths), stored.labels.with_origins()
    for file_id, (held, fingerprint) in zip(stored.ids.tolist(), stored.claims(), strict=True):
        name = os.fsdecode(held) if n_holders[held] == 1 else replaced_name(os.fsdecode(held), len(rows) + 1)
        caption, known = stored.labels.captions.get(file_id), fingerprint if fingerprint.is_known else None
        rows.append(LabelRow(name, os.sep, None, caption, known, records.get(file_id, ())))
    return rows


def read_label_file(path: StrPath, form: LabelFormat | None = None, bare_column: str = "labels") -> LabelFile:
    """Read every row, or raise UsageError with the line that cannot be read or the option that is needed.

    `bare_column` says what follows the tab in a file that has no header.
    """
    path, form = Path(path).expanduser(), form or LabelFormat()
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise CbirError(f"it is over the limit of {MAX_FILE_BYTES >> 20} MiB")
            content = file.read()
        if content.startswith(_HDF5_SIGNATURE):
            return LabelFile(_stored_rows(path), "the labels of an index")
        table = read_table(content, form.encoding, form.is_header, bare_column)
        return _interpreted(table, form, os.path.realpath(path.parent))
    except (OSError, CbirError, csv.Error) as error:
        raise UsageError(f"cannot read the labels in {path}: {getattr(error, 'strerror', error)}") from error


def write_label_table(
    file: TextIO, rows: Iterable[tuple[str, ...]], columns: tuple[str, ...], delimiter: str = ","
) -> None:
    """Write CSV that `read_label_file` reads back and in which a spreadsheet runs nothing."""
    lines: list[str] = []
    # Before Python 3.13, a carriage return is quoted only if it is part of the line ending.
    writer = csv.writer(SimpleNamespace(write=lines.append), delimiter=delimiter, lineterminator="\r\n")
    writer.writerows([columns] if columns else [])
    writer.writerows(map(to_cell, row) for row in rows)
    text = "".join(line.removesuffix("\r\n") + "\n" for line in lines)
    file.write(text.encode(errors="backslashreplace").decode())  # A path need not be Unicode.
