"""Reading the table in a label file: CSV and TSV, JSON, or a spreadsheet. Nothing is interpreted yet."""

import csv
import io
import json
import warnings
import zipfile
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from cbir.errors import CbirError
from cbir.text import decode, from_cell

MAX_FILE_BYTES = 512 << 20
_DELIMITERS = ",\t;|"
_HEADER_LINES = 20  # Titles and notes may come before the header.
_NO_HEADER = (
    "it needs a header that names a column of paths and one of labels or captions, such as `path,labels`; "
    "or name yours with --path-column and --label-column"
)

IsHeader = Callable[[Sequence[str]], bool]


class Table(NamedTuple):
    """Rows as wide as the header, each with the number of its line. JSON cells can be of any type."""

    header: list[str]
    rows: list[tuple[int, list[Any]]]
    has_lists: bool = False  # Whether the form has its own way to list labels.
    long_line: int | None = None  # The first whose last cell took up further ones.

    def column(self, place: int) -> list[Any]:
        """Return one column's cells."""
        return [cells[place] for _, cells in self.rows]


def too_many_cells(line: int, delimiter: str) -> CbirError:
    """Describe a line that is longer than the header."""
    return CbirError(
        f"line {line} has more cells than the header; separate labels with `;`, "
        f"and quote text that holds {delimiter!r}"
    )


def _body(header: list[str], rows: Iterable[tuple[int, list[str]]], delimiter: str) -> Table:
    width, body, long_line = len(header), [], None
    plain_header = [cell.strip() for cell in header]
    for number, cells in rows:
        if delimiter == ";" and header[-1].strip():  # The labels' own separator, left unquoted.
            if long_line is None and any(map(str.strip, cells[width:])):
                long_line = number
            cells[width - 1 :] = [";".join(cells[width - 1 :]).rstrip(";")]
        if any(map(str.strip, cells[width:])):
            raise too_many_cells(number, delimiter)
        cells = [*cells, *[""] * width][:width]
        is_header_again = [cell.strip() for cell in cells] == plain_header  # As in joined files.
        if any(map(str.strip, cells)) and not is_header_again:
            body.append((number, list(map(from_cell, cells))))
    return Table(header, body, long_line=long_line)


def _layout(lines: list[str], is_header: IsHeader, bare_column: str) -> tuple[str, int, list[str]]:
    """Return the delimiter, the number of lines before the data, and the header."""
    for number, line in enumerate(lines[:_HEADER_LINES]):
        options = (next(csv.reader([line], delimiter=one, skipinitialspace=True), []) for one in _DELIMITERS)
        for delimiter, cells in zip(_DELIMITERS, options, strict=True):
            if is_header(cells):
                return delimiter, number + 1, cells
    if "\t" in next(filter(str.strip, lines), ""):  # ImageCLEF's own files have no header.
        return "\t", 0, ["path", bare_column]
    raise CbirError(_NO_HEADER)


def _delimited(text: str, is_header: IsHeader, bare_column: str) -> Table:
    lines = list(io.StringIO(text, newline=""))
    delimiter, skipped, header = _layout(lines, is_header, bare_column)
    quote = '"' if skipped else None  # In ImageCLEF's form, a quote is an ordinary character.
    reader = csv.reader(
        lines[skipped:], delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=True
    )
    try:
        return _body(header, ((skipped + reader.line_num, cells) for cells in reader), delimiter)
    except csv.Error as error:
        raise CbirError(f"line {skipped + reader.line_num}: {error}; is a quote left open?") from error


def _json_records(text: str, is_header: IsHeader) -> Iterable[tuple[int, Any]]:
    """Number the lines of JSON Lines, or the entries of one array or of one object from paths to labels."""
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError) as error:
        if text.lstrip().startswith("[") or text.lstrip().partition("\n")[0].strip() == "{":
            raise CbirError(f"it is not valid JSON: {error}") from error
    else:
        if isinstance(whole, dict) and not is_header(list(whole)):
            whole = [{"path": path, "labels": labels} for path, labels in whole.items()]
        return enumerate(whole if isinstance(whole, list) else [whole], 1)
    records = []
    for number, line in enumerate(io.StringIO(text, newline=""), 1):
        try:
            records += [(number, json.loads(line))] if line.strip() else []
        except (ValueError, RecursionError) as error:
            raise CbirError(f"line {number} is not one JSON object: {error}") from error
    return records


def _json(text: str, is_header: IsHeader) -> Table:
    records = list(_json_records(text, is_header))
    for number, record in records:
        if not isinstance(record, dict):
            raise CbirError(f"line {number} needs the fields `path` and `labels` or `caption`")
    header = list(dict.fromkeys(name for _, record in records for name in record))
    if len(header) * len(records) > MAX_FILE_BYTES // 8:
        raise CbirError("its entries have too many different fields")
    if records and not is_header(header):
        raise CbirError(_NO_HEADER)
    rows = [(number, list(map(record.get, header))) for number, record in records]
    return Table(header or ["path", "labels"], rows, has_lists=True)


def _sheet_text(value: Any) -> str:
    return (
        "" if value is None else str(int(value) if isinstance(value, float) and value.is_integer() else value)
    )


def _spreadsheet(content: bytes, is_header: IsHeader) -> Table:
    import openpyxl

    try:
        if sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(content)).infolist()) > MAX_FILE_BYTES:
            raise CbirError(f"unpacked, it is over the limit of {MAX_FILE_BYTES >> 20} MiB")
        with warnings.catch_warnings(action="ignore"):  # About styles.
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # Some programs state them wrongly.
            sheets = {
                sheet.title: [list(map(_sheet_text, row)) for row in sheet.values]
                for sheet in book.worksheets
            }
    except CbirError:
        raise
    except Exception as error:  # The library passes on whatever its parsers raise.
        raise CbirError(f"it is no .xlsx workbook ({error}); save it as one, or as CSV") from error
    starts = {
        title: number
        for title, rows in sheets.items()
        for number, cells in reversed(list(enumerate(rows[:_HEADER_LINES], 1)))
        if is_header(cells)
    }
    if len(starts) != 1:
        raise CbirError(
            f"the sheets {', '.join(starts)} all hold labels; save each by itself" if starts else _NO_HEADER
        )
    [(title, start)] = starts.items()
    header = sheets[title][start - 1]
    return _body(header, enumerate((cells[: len(header)] for cells in sheets[title][start:]), start + 1), "")


def read_table(content: bytes, encoding: str | None, is_header: IsHeader, bare_column: str) -> Table:
    """Read a file by its content. `bare_column` names what follows the tab where there is no header."""
    if content.startswith(b"PK\x03\x04"):
        return _spreadsheet(content, is_header)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise CbirError("it is an old or a protected Excel file; save it as .xlsx or CSV")
    text = decode(content, encoding).replace("\n\ufeff", "\n")  # Joined files keep their BOMs.
    is_json = text.lstrip().startswith("{") or text.lstrip().removeprefix("[").lstrip()[:1] in ("{", "]")
    return _json(text, is_header) if is_json else _delimited(text, is_header, bare_column)
