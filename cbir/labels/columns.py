"""Telling which columns of a label file hold the paths, the labels and the captions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from cbir.errors import CbirError
from cbir.images.suffixes import KNOWN_SUFFIXES
from cbir.labels.tables import Table

# Names are compared by their letters alone, so `label_2` is a `label`. The surest come first.
_PATHS = """path filepath sourcefile imagepath imgpath fullpath relativepath file filename fname imagename
    imgname imagefile imagefilename image img photo picture imageindex imageid imgid name id
    """.split()  # noqa: SIM905
_TO_FILL_IN = "newlabels"  # The heading in what `cbir sample` prints.
_CLASSES = ("labels", "label", "class", "classes", "target", "targets")  # Even a column of 0 and 1.
_LABELS = (
    *_CLASSES,
    *"""tags tag keywords keyword subject cuis concepts category categories classname classnames labelname
    findinglabels""".split(),  # noqa: SIM905
    _TO_FILL_IN,
)
_CAPTIONS = ("caption", "captions", "description", "text")
_FINGERPRINT = "cbirfingerprint"
_SYNONYMS = {"subject", "keywords"}  # exiftool prints XMP's list and IPTC's side by side.
_YES = {"1", "true", "yes", "x", "y"}
_NO = {"", "0", "false", "no", "n", "none", "nan", "na", "n/a"}
_SUFFIXES = tuple("." + suffix.decode() for suffix in KNOWN_SUFFIXES)
_SAMPLE = 200


@dataclass(frozen=True, kw_only=True)
class LabelFormat:
    """What settles a label file that could be read in several ways.

    Attributes
    ----------
    encoding : the name of a code page, such as "cp1251", "gbk" or "mac-roman".
    path_column : the name of the column of paths.
    label_columns : the names of those that hold labels; "none" if there are only captions.
    separator : what stands between two labels in a cell. A semicolon always does.
    """

    encoding: str | None = None
    path_column: str | None = None
    label_columns: str | Sequence[str] = ()
    separator: str | None = None

    def is_header(self, cells: Sequence[str]) -> bool:
        """Say whether some cells name the columns."""
        if sum(bool(cell.strip()) for cell in cells) < 2:
            return False
        if self.path_column is not None:
            return _places(self.path_column, cells) != []
        names = list(map(_letters, cells))
        has_file_name = any(cell.strip().lower().endswith(_SUFFIXES) for cell in cells)
        is_numbered = all(any(map(str.isdigit, cell)) for cell in cells)  # As image_1,class_1.
        return not has_file_name and not is_numbered and any(name in (*_PATHS, *_LABELS) for name in names)


class Columns(NamedTuple):
    """Places in the header."""

    path: int
    lists: list[int]  # Each cell lists labels.
    flags: list[int]  # Each cell says whether the column's name is a label.
    caption: int | None
    fingerprint: int | None


def _letters(name: str) -> str:
    return "".join(filter(str.isalpha, name.lower()))


def _places(name: str, header: Sequence[str]) -> list[int]:
    return [place for place, cell in enumerate(header) if cell.strip().casefold() == name.strip().casefold()]


def _named(name: str, header: Sequence[str]) -> int:
    if not (places := _places(name, header)):
        raise CbirError(f"it has no column {name!r}; it has {', '.join(header)}")
    return places[0]


def _plain(cell: Any) -> str:
    return "" if cell is None else str(cell).strip().lower()


def _flag(cell: Any) -> bool | None:
    """Read a yes or a no; None for anything else."""
    text = _plain(cell)
    if text in _YES or text in _NO:
        return text in _YES
    try:
        return {1.0: True, 0.0: False, -1.0: False}.get(float(text.replace(",", ".")))
    except ValueError:
        return None


def is_unanswered(heading: str, cell: Any) -> bool:
    """Say whether a cell tells nothing. Except in a form to fill in, an empty one clears the labels."""
    return cell is None or (_letters(heading) == _TO_FILL_IN and not _plain(cell))


def is_yes(cell: Any) -> bool:
    """Read a cell of a column of flags."""
    return bool(_flag(cell))


def _is_flags(cells: list[Any]) -> bool:
    return all(_flag(cell) is not None for cell in cells) and any(map(_plain, cells))


def _is_words(cells: list[Any]) -> bool:
    return any(
        character.isalpha() for cell in cells[:_SAMPLE] for character in _plain(cell)
    ) and not _is_flags(cells)


def _names_files(cells: list[Any]) -> bool:
    return 2 * sum(_plain(cell).endswith(_SUFFIXES) for cell in cells[:_SAMPLE]) > len(cells[:_SAMPLE])


def _path_column(table: Table, names: list[str]) -> int:
    """File names outrank any header, since `id` is as often the row's number."""
    known = sorted(
        (place for place, name in enumerate(names) if name in _PATHS), key=lambda at: _PATHS.index(names[at])
    )
    files = [place for place in range(len(names)) if _names_files(table.column(place))]
    if both := [place for place in known if place in files]:
        return both[0]
    if len(files) == 1 or (not files and len(known) == 1):
        return (files or known)[0]
    counts = [[str(first + number) for number in range(len(table.rows))] for first in (0, 1)]
    telling = [place for place in known if list(map(_plain, table.column(place))) not in counts]
    if not files and (telling or known) and (len(telling) < 2 or names[telling[0]] != "name"):
        return (telling or known)[0]
    choices = " or ".join(repr(table.header[place]) for place in files or known) or "no column"
    raise CbirError(f"{choices} could hold the paths; say which with --path-column")


def _label_lists(table: Table, names: list[str], places: list[int]) -> list[int]:
    """Choose among the columns that are named as labels. Numbered ones add up."""
    headings = [table.header[place].strip().lower() for place in places]
    if len(set(headings)) < len(headings):
        raise CbirError("its header names a column twice")
    kinds = {names[place] for place in places}
    if len(kinds) <= 1 or kinds == _SYNONYMS:
        return places
    if "labels" in headings and "path" in names:  # The project's own form.
        return [places[headings.index("labels")]]
    choices = " or ".join(repr(table.header[place]) for place in places)
    raise CbirError(f"{choices} could hold the labels; say which with --label-column, which may be repeated")


def _check_not_spoilt(table: Table, place: int) -> None:
    """One stray cell must not turn a label's column into one that is passed over."""
    filled = [(number, cells[place]) for number, cells in table.rows if _plain(cells[place])]
    strays = [(number, cell) for number, cell in filled if _flag(cell) is None]
    if 0 < 2 * len(strays) < len(filled):
        number, cell = strays[0]
        raise CbirError(
            f"line {number}: {table.header[place]!r} holds {cell!r} among its 0 and 1; "
            "mend that, or name the labels' columns with --label-column"
        )


def _guessed_labels(table: Table, names: list[str], free: list[int]) -> tuple[list[int], list[int]]:
    """Return the columns of lists and of flags."""
    flags = [place for place in free if table.header[place].strip() and _is_flags(table.column(place))]
    is_one_hot = len(flags) > 1
    named = [
        at
        for at in free
        if names[at] in _LABELS and not (is_one_hot and at in flags and names[at] not in _CLASSES)
    ]
    if named:
        return _label_lists(table, names, named), []
    if any(names[place] in ("caption", "captions") and place not in flags for place in free):
        return [], flags if is_one_hot else []
    if flags:
        return [], flags
    unknown = [at for at in free if names[at] not in (*_CAPTIONS, *_PATHS) and _is_words(table.column(at))]
    has_caption = any(names[place] in _CAPTIONS for place in free)
    if has_caption and not unknown:
        return [], []
    if len(unknown) == 1 and len(free) == 1:
        return unknown, []
    others = ", ".join(table.header[place] for place in free)
    raise CbirError(
        f"none of its columns ({others}) is named as labels; say which is with --label-column, or `none`"
    )


def with_synonyms_joined(table: Table) -> Table:
    """Make one column of JSON fields that mean the same and never meet, as in joined files."""
    header, rows = list(table.header), [(number, list(cells)) for number, cells in table.rows]
    for family in (_PATHS, _LABELS, _CAPTIONS):
        places = [place for place, name in enumerate(header) if _letters(name) in family]
        if len(places) > 1 and all(sum(cells[at] is not None for at in places) < 2 for _, cells in rows):
            for _, cells in rows:
                cells[places[0]] = next((cells[at] for at in places if cells[at] is not None), None)
                for place in places[:0:-1]:
                    del cells[place]
            for place in places[:0:-1]:
                del header[place]
    return table._replace(header=header, rows=rows)


def choose_columns(table: Table, form: LabelFormat) -> Columns:
    """Return the columns to read, or raise CbirError with the option that would settle them."""
    names = list(map(_letters, table.header))
    path = _path_column(table, names) if form.path_column is None else _named(form.path_column, table.header)
    fingerprint = names.index(_FINGERPRINT) if _FINGERPRINT in names else None
    free = [
        place for place, cell in enumerate(table.header) if place not in (path, fingerprint) and cell.strip()
    ]
    wanted = [form.label_columns] if isinstance(form.label_columns, str) else list(form.label_columns)
    if not wanted:
        lists, flags = _guessed_labels(table, names, free)
        for place in free if flags else ():
            if place not in flags and names[place] not in _PATHS:
                _check_not_spoilt(table, place)
    else:
        places = [
            _named(name, table.header) for name in wanted if name != "none" or _places(name, table.header)
        ]
        flags = [place for place in places if names[place] not in _CLASSES and _is_flags(table.column(place))]
        lists = [place for place in places if place not in flags]
    captions = (at for name in _CAPTIONS for at in free if names[at] == name and at not in lists + flags)
    return Columns(path, lists, flags, next(captions, None), fingerprint)
