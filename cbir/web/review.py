"""Duplicates under review: what a search found, less what has changed since, with the user's keepers."""

import dataclasses
import os
from typing import Self

from cbir.collection import Collection
from cbir.duplicates.results import Duplicates
from cbir.errors import UsageError
from cbir.retrieval.filters import Filters
from cbir.retrieval.query import Item

_WITNESSES = 50  # Of the files that were away, so many are watched for their return.


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


class Review:
    """The result of one search for duplicates."""

    def __init__(self, groups: list[Duplicates], items: dict[str, Item], away: list[str]) -> None:
        self._found, self._keepers, self.items = groups, dict[int, str](), items
        self._stamps = {path: stamp for path in items if (stamp := _stamp(path))}
        self._witnesses = {path: _stamp(path) for path in away[:: len(away) // _WITNESSES + 1]}
        self.n_away = len(away)

    @classmethod
    def begin(cls, collection: Collection, filters: Filters) -> Self:
        """Search a collection."""
        away = collection.changed_files(filters=filters)
        groups = collection.duplicates(filters=filters)
        paths = list({path for group in groups for path in group.paths})
        hits = filter(None, collection.lookup_many(paths))
        return cls(groups, {hit.path: Item(hit.id, None, hit.content) for hit in hits}, away)

    def is_stale(self) -> bool:
        """Say whether files that could not be compared have come back."""
        return any(_stamp(path) != stamp for path, stamp in self._witnesses.items())

    def _is_intact(self, path: str) -> bool:
        return path in self._stamps and _stamp(path) == self._stamps[path]

    def _as_it_is_now(self, number: int) -> Duplicates:
        group = self._found[number]
        group = group.keeping(self._keepers.get(number, group.keep))
        files = [member for member in group.files if self._is_intact(member.path)]
        paths = [member.path for member in files]
        if group.keep not in paths:  # The others were compared with it, and not with one another.
            return Duplicates(paths, group.kind, "", [], "the file to keep has changed or gone", files)
        return dataclasses.replace(
            group, paths=paths, files=files, spare=[one for one in group.spare if one in paths]
        )

    def groups(self) -> dict[int, Duplicates]:
        """Return the groups that still have several files, by number."""
        current = {number: self._as_it_is_now(number) for number in range(len(self._found))}
        return {number: group for number, group in current.items() if len(group.paths) > 1}

    def keep(self, path: str) -> None:
        """Make a file the keeper of the group in which it is spare."""
        for number, group in self.groups().items():
            if path in group.spare or (number in self._keepers and path == self._found[number].keep):
                self._keepers[number] = path
                return
        raise UsageError("that file is not a spare any more; load the page again")
