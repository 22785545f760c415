"""Which pictures a request is about. The command line, Python and the API all build `Filters`.

A new filter is a field here and a line in `Filters.mask`, with its option on the command line.
"""

import calendar
import dataclasses
import difflib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path

import numpy as np

from cbir.errors import UsageError
from cbir.images.walk import as_folder
from cbir.store.labels import Labels, clean_labels
from cbir.store.snapshot import Snapshot, spellings
from etree.durable import StrPath
from etree.jit import Array

Names = str | Sequence[str]
Date = str | date

_DATE = re.compile(
    r"(\d{4})(?:[-/:.](\d\d?)(?:[-/:.](\d\d?)(?:[ T](\d\d?):(\d\d)(?::(\d\d))?)?)?)?", re.ASCII
)


def _span(given: Date) -> tuple[datetime, datetime]:
    """Return the first and the last second of a year, a month, a day, a minute or a second."""
    if isinstance(given, datetime):
        local = given.astimezone().replace(tzinfo=None) if given.tzinfo else given
        return local.replace(microsecond=0), local.replace(microsecond=0)
    try:
        if not (match := _DATE.fullmatch(str(given).strip())):
            raise ValueError("write it year first, as 2024, 2024-07, 2024-07-31 or 2024-07-31T18:30")
        numbers = [int(part) for part in match.groups() if part is not None]
        year, month, day, hour, minute, second = [*numbers, *(1, 1, 1, 0, 0, 0)[len(numbers) :]]
        first = datetime(year, month, day, hour, minute, second)
    except ValueError as error:
        raise UsageError(f"{given!r} is not a date: {error}") from error
    year, month, day, hour, minute, second = [*numbers, *(0, 12, 0, 23, 59, 59)[len(numbers) :]]
    return first, datetime(year, month, day or calendar.monthrange(year, month)[1], hour, minute, second)


def known_labels(names: Names, labels: Labels) -> list[str]:
    """Clean the labels of a query, and refuse a misspelt one."""
    cleaned = clean_labels(names)
    for name in cleaned:
        if name not in labels.names:
            close = [other for other in labels.names if other.casefold() == name.casefold()]
            close = close or difflib.get_close_matches(name, labels.names, 1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise UsageError(f"no image has the label {name!r}{hint}")
    return cleaned


def _files_in(given: StrPath, snapshot: Snapshot) -> Array:
    """Return the ids of the files in a folder, at any depth. A mistyped folder is refused."""
    catalogue = snapshot.catalogue
    if os.fspath(given) and "\0" not in os.fspath(given):
        for path in spellings(given):
            if len(inside := catalogue.under(as_folder(path))) or len(inside := catalogue.under(path)):
                return inside
    raise UsageError(f"no indexed image lies in {os.fspath(given)!r}")


@dataclass(frozen=True, kw_only=True)
class Filters:
    """Conditions that a picture must all meet.

    Attributes
    ----------
    label : it carries every one of these labels.
    any_label : it carries at least one of these. True asks that of `label` instead, or with no
        `label`, for any label at all.
    without_label : it carries none of these.
    folders : it lies in one of these, at any depth.
    after, before : it was taken in this span, which includes both. A picture with no date of its own
        goes by its file's. Give a `date`, a `datetime`, or text such as "2024", "2024-07",
        "2024-07-31" or "2024-07-31T18:30".

    Examples
    --------
    >>> summer = Filters(after="2024-06", before="2024-08", any_label=["sea", "lake"])
    """

    label: Names = ()
    any_label: Names | bool = ()
    without_label: Names = ()
    folders: str | Path | Sequence[str | Path] = ()
    after: Date | None = None
    before: Date | None = None

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if isinstance(given := getattr(self, field.name), Iterator):  # As from `glob`; it must last.
                object.__setattr__(self, field.name, list(given))
        first, last = self._dates()
        if first > last:
            raise UsageError(f"no date is both after {self.after} and before {self.before}")

    def __bool__(self) -> bool:
        return any(getattr(self, field.name) for field in dataclasses.fields(self))

    def _dates(self) -> tuple[datetime, datetime]:
        first = datetime.min if self.after is None else _span(self.after)[0]
        return first, datetime.max if self.before is None else _span(self.before)[1]

    def _carrying(self, snapshot: Snapshot, labels: Labels) -> Array:
        """Mask the present rows that pass the conditions on labels."""

        def masks(names: Names) -> list[Array]:
            return [snapshot.rows_of(labels.carriers(name)) for name in known_labels(names, labels)]

        required = masks(self.label)
        if self.any_label is True:
            required = [np.any(required, axis=0) if required else snapshot.rows_of(labels.labelled())]
        elif self.any_label and (choices := masks(self.any_label)):
            required.append(np.any(choices, axis=0))
        required += [~mask for mask in masks(self.without_label)]
        return np.logical_and.reduce([snapshot.present, *required])

    def mask(self, snapshot: Snapshot, labels: Labels) -> Array:
        """Mask the present rows that pass."""
        allow, catalogue = self._carrying(snapshot, labels), snapshot.catalogue
        if folders := [self.folders] if isinstance(self.folders, str | os.PathLike) else self.folders:
            allow &= snapshot.rows_of(np.concatenate([_files_in(folder, snapshot) for folder in folders]))
        if self.after is not None or self.before is not None:
            allow &= snapshot.rows_of(catalogue.dated(*self._dates(), among=catalogue.owners[allow]))
        return allow

    def with_labels(self, label: Names, without_label: Names) -> "Filters":
        """Return these filters with more labels to carry, and more to lack."""
        return dataclasses.replace(
            self,
            label=clean_labels(self.label) + clean_labels(label),
            without_label=clean_labels(self.without_label) + clean_labels(without_label),
        )


NO_FILTERS = Filters()
