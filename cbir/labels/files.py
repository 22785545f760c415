"""Label files: CSV and TSV, JSON Lines, and ImageCLEF concept lists."""

import csv
import io
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, TextIO

from cbir.errors import CbirError, UsageError
from cbir.images.fingerprint import Fingerprint
from cbir.store.label_store import StoredLabels
from cbir.store.labels import Origin, clean_labels
from cbir.text import decode, from_cell, to_cell
from etree.arrayfile import StrPath

MAX_FILE_BYTES = 512 << 20
_COLUMNS = {
    "path": ("path", "filepath", "file", "filename", "image", "imagepath", "imageid", "id", "name"),
    "labels": ("labels", "label", "tags", "tag", "keywords", "cuis", "concepts", "class", "category"),
    "caption": ("caption", "captions", "description", "text"),
    "fingerprint": ("cbirfingerprint",),
}
_DELIMITERS = ",\t;|"
_HEADER_LINES = 20
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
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


def _find_columns(cells: Iterable[str]) -> dict[str, int] | None:
    """Return where the known columns are, if these cells are a header."""
    names = ["".join(filter(str.isalpha, cell.lower())) for cell in cells]
    places = {
        field: [names.index(alias) for alias in aliases if alias in names]
        for field, aliases in _COLUMNS.items()
    }
    columns = {field: found[0] for field, found in places.items() if found}
    if any(names.count(names[place]) > 1 for place in columns.values()) and len(columns) > 1:
        raise CbirError("its header names a column twice")
    return columns if "path" in columns and len(columns) > 1 else None


def _layout(lines: list[str], bare_column: str) -> tuple[str, int, dict[str, int], int]:
    """Return the delimiter, the lines before the data, the columns' places and their number."""
    for number, line in enumerate(lines[:_HEADER_LINES]):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if columns := _find_columns(cells):
                return delimiter, number + 1, columns, len(cells)
    if "\t" in next(filter(str.strip, lines), ""):  # ImageCLEF's own files have no header.
        return "\t", 0, {"path": 0, bare_column: 1}, 2
    raise CbirError("it needs a header with the columns `path` and `labels` or `caption`")


def _table_records(text: str, bare_column: str) -> Iterator[tuple[int, dict[str, Any]]]:
    lines = list(io.StringIO(text, newline=""))
    delimiter, skipped, columns, width = _layout(lines, bare_column)
    # With no header it is ImageCLEF's form, where a quote is an ordinary character.
    quote = '"' if skipped else None
    reader = csv.reader(
        lines[skipped:], delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=True
    )
    header = lines[skipped - 1].strip() if skipped else None  # Joined files repeat it.
    try:
        for cells in reader:
            number = skipped + reader.line_num
            if delimiter == ";" and columns.get("labels") == width - 1:
                cells[width - 1 :] = [";".join(cells[width - 1 :])]
            if any(map(str.strip, cells[width:])):
                raise CbirError(
                    f"line {number} has more cells than the header; separate labels with `;`, "
                    f"and quote text that holds {delimiter!r}"
                )
            cells += [""] * (width - len(cells))
            if any(map(str.strip, cells)) and lines[number - 1].strip() != header:
                yield number, {field: from_cell(cells[place]) for field, place in columns.items()}
    except csv.Error as error:
        raise CbirError(f"line {skipped + reader.line_num}: {error}; is a quote left open?") from error


def _json_records(text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(io.StringIO(text, newline=""), 1):
        if line.strip():
            try:
                record = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise CbirError(f"line {number} is not one JSON object: {error}") from error
            if not isinstance(record, dict) or not (columns := _find_columns(record)):
                raise CbirError(f"line {number} needs the fields `path` and `labels` or `caption`")
            values = list(record.values())
            yield number, {field: values[place] for field, place in columns.items()}


def _label_text(label: Any) -> Any:
    if isinstance(label, dict):  # As `cbir tag --json` prints it.
        return label.get("label")
    return str(label) if type(label) is int else label


def _row(record: dict[str, Any], folder: str) -> LabelRow:
    name, caption, labels = _label_text(record["path"]), record.get("caption"), record.get("labels")
    if not isinstance(name, str) or not name.strip() or "\0" in name:
        raise CbirError("the path is missing or is not text")
    try:
        os.fsencode(name)
    except UnicodeError as error:
        raise CbirError(f"no file can have the path {name!r}") from error
    if not isinstance(caption, str | None):
        raise CbirError("the caption is not text")
    if "labels" in record:
        labels = clean_labels(
            map(_label_text, labels if isinstance(labels, list) else [] if labels is None else [labels])
        )
    fingerprint = Fingerprint.from_text(str(record.get("fingerprint") or ""))
    return LabelRow(
        name, folder, labels, caption and caption.strip(), fingerprint if fingerprint.is_known else None
    )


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


def read_label_file(path: StrPath, bare_column: str = "labels") -> list[LabelRow]:
    """Read every row, or raise UsageError with the line that cannot be read.

    `bare_column` says what follows the tab in a file that has no header.
    """
    path = Path(path).expanduser()
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise CbirError(f"it is over the limit of {MAX_FILE_BYTES >> 20} MiB")
            content = file.read()
        if content.startswith(_HDF5_SIGNATURE):
            return _stored_rows(path)
        text = decode(content).replace("\n\ufeff", "\n")  # Joined files keep their BOMs.
        folder, rows = os.path.realpath(path.parent), []
        records = _json_records(text) if text.lstrip().startswith("{") else _table_records(text, bare_column)
        for number, record in records:
            try:
                rows.append(_row(record, folder))
            except CbirError as error:
                raise CbirError(f"line {number}: {error}") from error
    except (OSError, CbirError, csv.Error) as error:
        raise UsageError(f"cannot read the labels in {path}: {getattr(error, 'strerror', error)}") from error
    return rows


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
