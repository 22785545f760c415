"""The catalogue: every file that the index knows, and which of them owns each row."""

import functools
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Self

import numpy as np

from cbir.images.files import Hash, Stamp
from cbir.images.walk import SEPARATOR
from cbir.store import format1
from cbir.store.files import FLAGS, FRAME_FIELDS, RECORD, File, State, clock_seconds
from cbir.store.paths import Paths
from cbir.store.strings import pack_texts, unpack_texts
from etree.arrayfile import Arrays, expect
from etree.jit import Array

_DEAD = -1  # The owner of a row whose file was changed or removed.
_FEW_SOUGHT = 100  # So many scans of the paths take as long as making a dictionary of them.
_UNIX_YEARS = (1971, 2200)  # Every system can convert these, and nanoseconds fit in 64 bits.

Ids = Sequence[int] | Array


def _nanoseconds(moment: datetime) -> int:
    """Convert a local time to a file system's."""
    if moment.year < _UNIX_YEARS[0]:
        return max(clock_seconds(moment) * 10**9, -(2**63))
    return int(moment.timestamp()) * 10**9 if moment.year < _UNIX_YEARS[1] else 2**63 - 1


class Catalogue:
    """Files in order of id, and the rows of all segments end to end.

    An image owns one row, and a video one for each key frame. A missing file keeps its rows, even
    when another has taken its path: it is then displaced.
    """

    def __init__(self) -> None:
        self._records = np.zeros(0, RECORD)
        self._paths = Paths.of([])
        self._n_sought = 0
        self._reasons: dict[int, str] = {}  # Why a file was skipped, by id.
        self._former = np.zeros((0, 3), np.int64)  # (id, hash) of what edited files used to hold.
        self._moves: list[Mapping[bytes, bytes]] = []  # Applied since it was read.
        self.began_in_format1 = False  # Then labels without fingerprints may have been made for its ids.
        self.owners = np.zeros(0, np.int64)  # A file id a row.
        self._times = np.zeros(0)  # Seconds a row; NaN for an image.

    # Files

    @functools.cached_property
    def _ids(self) -> Array:
        return np.ascontiguousarray(self._records["id"])

    @functools.cached_property
    def _flags(self) -> Array:
        """The end of each record by itself, which is far quicker to scan."""
        return self._records.view(np.int64).reshape(-1, RECORD.itemsize // 8)[:, -1].copy().view(FLAGS)

    @functools.cached_property
    def _position_of_id(self) -> Array:
        positions = np.zeros(self._ids.max(initial=0) + 1, np.int64)
        positions[self._ids] = np.arange(len(self._ids))
        return positions

    def _positions(self, ids: Ids) -> Array:
        return self._position_of_id.take(np.asarray(ids, np.int64), mode="clip")

    def file(self, file_id: int) -> File:
        """Return one file's record."""
        position = self._position_of_id[file_id]
        return File.from_record(self._records[position].item(), self._paths[position])

    def files(self, ids: Ids) -> list[File]:
        """Return some files' records."""
        return list(map(File.from_record, self._records[self._positions(ids)].tolist(), self.paths(ids)))

    def paths(self, ids: Ids) -> list[bytes]:
        """Return some files' paths."""
        return self._paths.take(self._positions(ids))

    def ids(
        self,
        *states: State,
        missing: bool | None = None,
        surveyed: bool | None = None,
        is_new: bool | None = None,
    ) -> Array:
        """Return the ids of all files, or of those in one of some states and with these flags."""
        mask = np.full(len(self._records), not states)
        for state in states:
            mask |= self._flags["state"] == state.value
        for name, wanted in (("missing", missing), ("surveyed", surveyed), ("is_new", is_new)):
            if wanted is not None:
                mask &= self._flags[name] == wanted
        return self._ids[mask]

    def knows(self, ids: Ids) -> Array:
        """Mask the ids that some file has."""
        return np.isin(ids, self._ids)

    @functools.cached_property
    def holders(self) -> Mapping[bytes, int]:
        """The id of the file that has each path. A missing file gives way to a present one."""
        holders = dict(zip(self._paths.listed, self._ids.tolist(), strict=True))
        if len(holders) < len(self._paths):
            present = self.ids(missing=False)
            holders.update(zip(self.paths(present), present.tolist(), strict=True))
        return holders

    def holder(self, path: bytes) -> int | None:
        """Return the id of the file that has a path. A few are found sooner without listing all `holders`."""
        self._n_sought += 1
        if self._n_sought > _FEW_SOUGHT:
            return self.holders.get(path)
        positions = self._paths.starting_with(path + b"\0").tolist()
        present = [position for position in positions if not self._records["missing"][position]]
        return int(self._ids[(present or positions)[-1]]) if positions else None

    def displaced(self, ids: Ids) -> list[int]:
        """Return those of the files whose path another has taken."""
        missing = self.ids(missing=True)
        missing = missing[np.isin(missing, ids)].tolist()
        return [
            id_ for id_, path in zip(missing, self.paths(missing), strict=True) if self.holders[path] != id_
        ]

    def under(self, root: bytes) -> Array:
        """Return the ids of the files that a path is, or holds if it ends in a separator."""
        return self._ids[self._paths.starting_with(root if root.endswith(SEPARATOR) else root + b"\0")]

    def compare(self, found: Mapping[bytes, Stamp]) -> tuple[list[int], dict[bytes, Stamp]]:
        """Split a scan into the ids of the files that are as recorded, and the other paths."""
        holders = self.holders
        ids = np.array([holders.get(path, -1) for path in found], np.int64)
        stamps = np.fromiter(itertools.chain.from_iterable(found.values()), np.int64).reshape(
            -1, len(Stamp._fields)
        )
        is_same = ids >= 0
        positions = self._positions(ids[is_same])
        recorded = np.stack(
            [self._records[name][positions] for name in ("bytes", "modified", "changed")], axis=1
        )
        is_same[is_same] = (recorded == stamps[is_same, :3]).all(axis=1)
        return ids[is_same].tolist(), dict(itertools.compress(found.items(), (~is_same).tolist()))

    def with_sizes(self, sizes: Collection[int]) -> Array:
        """Return the ids of the files that are one of these numbers of bytes long."""
        return self._ids[np.isin(self._records["bytes"], list(sizes))]

    def with_sidecars(self) -> Array:
        """Return the ids of the files that had a sidecar."""
        return self._ids[self._records["sidecars"] != 0]

    def fingerprints(self, ids: Ids) -> Array:
        """Return each file's fingerprint as three numbers."""
        positions = self._positions(ids)
        return np.array([self._records[name][positions] for name in ("hash0", "hash1", "pixels")]).T.copy()

    def resembling(self, fingerprints: Array) -> Array:
        """Return the ids of the files that share bytes or pixels with some fingerprints, or once did."""
        known = fingerprints[fingerprints[:, 0] != 0]
        if not len(known):
            return self._ids[:0]
        mask = np.isin(self._records["hash0"], known[:, 0])
        mask |= np.isin(self._records["pixels"], known[known[:, 2] != 0, 2])
        return np.union1d(self._ids[mask], self._former[np.isin(self._former[:, 1], known[:, 0]), 0])

    def former_contents(self) -> list[tuple[int, Hash]]:
        """Return the id and the old hash for every edit that was seen."""
        return [(file_id, (first, second)) for file_id, first, second in self._former.tolist()]

    def dated(self, first: datetime, last: datetime, among: Ids) -> Array:
        """Return those of the files that were taken in a span of whole seconds, or else modified."""
        among, unsurveyed = np.asarray(among, np.int64), self.ids(surveyed=False)
        self.put([file.survey(False) for file in self.files(unsurveyed[np.isin(unsurveyed, among)])])
        positions = self._positions(among)
        taken, modified = (
            self._records["taken"][positions],
            self._records["modified"][positions] // 10**9 * 10**9,
        )
        is_taken = (taken >= clock_seconds(first)) & (taken <= clock_seconds(last))
        is_written = (modified >= _nanoseconds(first)) & (modified <= _nanoseconds(last))
        return np.asarray(among[np.where(self._flags["has_date"][positions], is_taken, is_written)])

    def dates(self, ids: Ids) -> Array:
        """Return about when files were taken, or else modified, in seconds. It serves to order them."""
        positions = self._positions(ids)
        taken, modified = self._records["taken"][positions], self._records["modified"][positions] // 10**9
        return np.where(self._flags["has_date"][positions], taken, modified)

    def skipped(self, ids: Ids) -> dict[str, str]:
        """Return the path and the reason of each of these files that could not be read."""
        unread = self.ids(State.SKIPPED, State.BLOCKED)
        return {file.name: self._reasons[file.id] for file in self.files(unread[np.isin(unread, ids)])}

    # Rows

    def living_rows(self) -> Array:
        """Mask the rows that still have a file."""
        return np.asarray(self.owners != _DEAD)

    def rows_of(self, ids: Ids) -> Array:
        """Mask the rows of some files."""
        return np.isin(self.owners, ids)

    def first_rows(self) -> dict[int, int]:
        """Return the first row of each file that has any."""
        ids, rows = np.unique(self.owners, return_index=True)
        return dict(zip(ids.tolist(), rows.tolist(), strict=True))

    def time(self, row: int) -> float | None:
        """Return how far into its video a row's frame is; None for an image."""
        seconds = self._times.item(row)
        return None if np.isnan(seconds) else seconds

    def times(self, rows: Array) -> Array:
        """Return how far into their videos some rows are; NaN for an image."""
        return self._times[rows]

    def frames(self, rows: Array) -> tuple[Array, Array]:
        """Return the size of each row's picture, and the region of it that was indexed."""
        records = self._records[self._positions(self.owners[rows])]
        numbers = np.stack([records[name] for name in FRAME_FIELDS], axis=1)
        return numbers[:, :2], numbers[:, 2:]

    def row_hashes(self) -> Array:
        """Return the first half of the hash of each row's file."""
        if not len(self._records):
            return np.zeros(len(self.owners), np.int64)
        return np.ascontiguousarray(self._records["hash0"])[self._positions(self.owners)]

    # Changes

    def _forget_lookups(self) -> None:
        for name in ("_ids", "_flags", "_position_of_id", "holders"):
            self.__dict__.pop(name, None)

    def append(self, files: Sequence[File]) -> None:
        """Add files, whose ids are above all others."""
        if files:
            added = np.array([file.to_record() for file in files], RECORD)
            self._records = np.concatenate([self._records.view(np.uint8), added.view(np.uint8)]).view(RECORD)
            self._paths = self._paths.extended(file.path for file in files)
            self._forget_lookups()

    def put(self, files: Sequence[File]) -> None:
        """Replace the records that have these files' ids."""
        positions = self._positions([file.id for file in files])
        records = np.array([file.to_record() for file in files], RECORD)
        is_rearranged = (self._records["missing"][positions] != records["missing"]).any()
        self._records[positions] = records
        self._flags[positions] = records[list(FLAGS.names or ())]
        placed = zip(positions.tolist(), self._paths.take(positions), files, strict=True)
        if moved := {position: file.path for position, old, file in placed if file.path != old}:
            self._paths = self._paths.replaced(moved)
        if is_rearranged or moved:
            self._forget_lookups()

    def set_reason(self, file_id: int, reason: str | None) -> None:
        """Record why a file was skipped, or that it no longer is."""
        self._reasons.pop(file_id, None)
        if reason:
            self._reasons[file_id] = reason

    def set_missing(self, ids: Ids, missing: bool) -> None:
        """Record that files have left, or are back."""
        positions = self._positions(ids)
        if (self._records["missing"][positions] != missing).any():
            self._records["missing"][positions] = missing
            self._forget_lookups()

    def settle(self) -> None:
        """Record that no file which has been read is a missing one in a new form."""
        settled = self._positions(self.ids(State.INDEXED, is_new=True))
        self._records["is_new"][settled] = self._flags["is_new"][settled] = False

    def relocate(self, moves: Mapping[bytes, bytes]) -> None:
        """Change the beginnings of paths. Of two roots that hold a file, the later one decides."""
        self._paths = self._paths.replaced(
            {
                position: new + self._paths[position][len(old) :]
                for old, new in moves.items()
                for position in self._positions(self.under(old)).tolist()
            }
        )
        self._moves.append(moves)
        self._forget_lookups()

    @property
    def was_relocated(self) -> bool:
        """Whether any path differs from the stored one."""
        return bool(self._moves)

    def relocated(self, path: bytes) -> bytes:
        """Return what `relocate` has made of a stored path."""
        for moves in self._moves:
            inside = (
                old for old in reversed(list(moves)) if old.endswith(SEPARATOR) and path.startswith(old)
            )
            if old := path if path in moves else next(inside, None):
                path = moves[old] + path[len(old) :]
        return path

    def succeed(self, successors: Mapping[int, int]) -> None:
        """Give each old id the content, path and rows of a new file, and forget that one's id."""
        old, new = self.files(list(successors)), self.files(list(successors.values()))
        former = np.array([(file.id, *file.fingerprint.content) for file in old], np.int64).reshape(-1, 3)
        self._former = np.unique(np.concatenate([self._former, former]), axis=0)
        self.release_rows(list(successors))
        rows = np.flatnonzero(self.rows_of(list(successors.values())))
        old_ids = {new_id: old_id for old_id, new_id in successors.items()}
        self.owners[rows] = [old_ids[new_id] for new_id in self.owners[rows].tolist()]
        self.put(
            [file._replace(id=was.id, sidecars=was.sidecars) for was, file in zip(old, new, strict=True)]
        )
        self.drop(list(old_ids))

    def release_rows(self, ids: Ids) -> None:
        """Mark the rows of these files as dead."""
        self.owners = np.where(self.rows_of(ids), _DEAD, self.owners)

    def drop(self, ids: Ids) -> None:
        """Forget files."""
        if not len(ids):
            return
        self.release_rows(ids)
        stays = ~np.isin(self._ids, ids)
        for file_id in self._ids[~stays].tolist():
            self._reasons.pop(file_id, None)
        self._records = self._records[stays]
        self._paths = self._paths.kept(stays)
        self._former = self._former[~np.isin(self._former[:, 0], ids)]
        self._forget_lookups()

    def add_rows(self, owners: Ids, times: Iterable[float | None]) -> None:
        """Append a segment's rows."""
        self.owners = np.concatenate([self.owners, np.asarray(owners, np.int64)])
        self._times = np.concatenate([self._times, np.array(list(times), np.float64)])

    def keep_rows(self, mask: Array) -> None:
        """Remove all other rows."""
        self.owners, self._times = self.owners[mask], self._times[mask]

    def unread_copy(self) -> Self:
        """Return the same files with no rows, all waiting to be read."""
        copy = type(self)()
        copy._records, copy._paths, copy._former = self._records.copy(), self._paths, self._former
        copy._records["state"] = State.PENDING
        copy._moves, copy.began_in_format1 = list(self._moves), self.began_in_format1
        return copy

    # Storage

    def to_arrays(self) -> Arrays:
        """Flatten for a file."""
        arrays: Arrays = {"owners": self.owners, "times": self._times, "former": self._former}
        arrays["began_in_format1"] = np.array([self.began_in_format1], np.uint8)
        arrays["records"] = self._records.view(np.uint8).reshape(-1, RECORD.itemsize)
        return arrays | self._paths.to_arrays() | pack_texts("reasons", self._reasons)

    @classmethod
    def from_arrays(cls, arrays: Arrays, n_rows: int, version: int) -> Self:
        """Restore a catalogue, raising ValueError if the arrays do not fit together."""
        if version == 1:
            arrays = format1.migrate_catalogue(arrays)
        expect(arrays["owners"], np.int64, n_rows)
        expect(arrays["times"], np.float64, n_rows)
        expect(arrays["former"], np.int64, len(arrays["former"]), 3)
        catalogue = cls()
        catalogue._paths, catalogue._reasons = Paths.from_arrays(arrays), unpack_texts("reasons", arrays)
        expect(arrays["records"], np.uint8, len(catalogue._paths), RECORD.itemsize)
        catalogue._records = np.require(arrays["records"], requirements="W").reshape(-1).view(RECORD)
        catalogue.owners, catalogue._times = arrays["owners"].copy(), arrays["times"]
        catalogue._former = arrays["former"].copy()
        catalogue.began_in_format1 = version == 1 or bool(arrays["began_in_format1"][0])
        return catalogue
