"""Duplicates under review: what a search found, less what has changed since, with the user's keepers."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Self

from cbir.collection import Collection
from cbir.duplicates.results import Duplicates, Member
from cbir.retrieval.filters import Filters
from cbir.retrieval.query import Item

_WITH_SPARES = ("identical", "copy")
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
        self._found, self.items = groups, items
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
        return cls(groups, {hit.path: hit.file_item for hit in hits}, away)

    def is_stale(self) -> bool:
        """Say whether files that could not be compared have come back."""
        return any(_stamp(path) != stamp for path, stamp in self._witnesses.items())

    def _is_intact(self, path: str) -> bool:
        return path in self._stamps and _stamp(path) == self._stamps[path]

    def _as_it_is_now(self, group: Duplicates, stand_ins: dict[str, Member]) -> Duplicates:
        if group.kind not in _WITH_SPARES:  # Its files are keepers elsewhere, and must stay so.
            members = [
                dataclasses.replace(stand_ins.get(member.path, member), note=member.note)
                for member in group.files
            ]
            group = Duplicates.of(group.kind, members, group.reason)
        files = [member for member in group.files if self._is_intact(member.path)]
        paths = [member.path for member in files]
        if group.keep not in paths:  # The others were compared with it, and not with one another.
            return Duplicates(paths, group.kind, "", [], "the file to keep has changed or gone", files)
        spare = [path for path in group.spare if path in paths]
        return dataclasses.replace(group, paths=paths, files=files, spare=spare)

    def groups(self, keepers: Mapping[str, int]) -> list[Duplicates]:
        """Return the groups that still have several files. Of the chosen `keepers`, a higher number wins."""
        chosen = [
            group.keeping(max([group.keep, *group.spare], key=lambda path: keepers.get(path, 0)))
            for group in self._found
        ]
        stand_ins = {
            old.keep: new.files[0]
            for old, new in zip(self._found, chosen, strict=True)
            if old.keep != new.keep
        }
        current = (self._as_it_is_now(group, stand_ins) for group in chosen)
        return [group for group in current if len(group.paths) > 1]
