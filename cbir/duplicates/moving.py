"""Moving spares aside, and back. A journal records every move before it is made."""

import contextlib
import dataclasses
import itertools
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import filelock

from cbir.duplicates.contents import identity
from cbir.duplicates.results import Duplicates, Member
from cbir.duplicates.transfer import are_twins, move
from cbir.errors import CbirError, UsageError
from cbir.images.files import hash_of
from cbir.images.fingerprint import Fingerprint
from cbir.images.sidecars import Folders
from cbir.store.writer import Writer
from cbir.work import Progress
from etree.durable import StrPath, replacing

SPARES = "spares.cbir"  # A scan passes over a folder of such a name, so that spares do not come back.
_JOURNAL = "journal.json"


@dataclass
class MoveReport:
    """What became of the files."""

    moved: list[str] = field(default_factory=list)  # By their paths in the library.
    sidecars: int = 0
    left: dict[str, str] = field(default_factory=dict)  # The reason for each file that stayed where it was.


@dataclass
class _Move:
    """One line of the journal."""

    source: str
    target: str  # Relative to the folder of spares, which may itself be moved.
    keeper: str | None = None  # None for a sidecar.
    labels: list[str] = field(default_factory=list)  # Those that the keeper got from this file.
    caption: str | None = None  # Likewise.


class _Journal:
    """The moves into one folder."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._path = folder, folder / _JOURNAL
        try:
            entries = json.loads(self._path.read_bytes()) if self._path.exists() else []
            self.moves = [_Move(**entry) for entry in entries]
            if not all(self.place(entry).resolve().is_relative_to(folder.resolve()) for entry in self.moves):
                raise ValueError("it names a file outside its folder")
        except (ValueError, TypeError) as error:
            raise CbirError(
                f"{self._path} is damaged ({error}); the files beside it are untouched"
            ) from error

    def place(self, entry: _Move) -> Path:
        """Return where a file is kept."""
        return self.folder / entry.target

    def save(self) -> None:
        """Replace the journal."""
        with replacing(self._path) as file:
            file.write(json.dumps(list(map(dataclasses.asdict, self.moves)), indent=1).encode())


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[_Journal]:
    try:
        with filelock.FileLock(folder / "journal.lock", timeout=0):
            yield _Journal(folder)
    except filelock.Timeout as error:
        raise CbirError(f"another process is moving files to or from {folder}") from error


def _obstacle(keeper: Member, spare: Member) -> str | None:
    """Read both files again."""
    for member, name in ((keeper, f"its keeper {keeper.path}"), (spare, "it")):
        if hash_of(member.path) != Fingerprint.from_text(member.fingerprint).content:
            return f"{name} has changed or is gone"
    return "it is its keeper under another name" if identity(keeper.path) == identity(spare.path) else None


class _Planner:
    """Finds each file a free place, in folders like those that it comes from."""

    def __init__(self, journal: _Journal, sources: Sequence[str]) -> None:
        self._journal, self._earlier = journal, {entry.source: entry for entry in journal.moves}
        self._taken = {name.casefold() for name in (_JOURNAL, *(entry.target for entry in journal.moves))}
        try:
            self._base = os.path.commonpath([os.path.dirname(source) for source in sources])
        except ValueError:  # They are on several drives.
            self._base = ""

    def plan(self, source: str, keeper: str | None = None) -> _Move:
        """Enter a move in the journal, or take up one that an earlier run did not finish."""
        if earlier := self._earlier.get(source):
            place = self._journal.place(earlier)
            if not os.path.lexists(place) or are_twins(place, Path(source)):
                return earlier
        inside = Path(source).relative_to(self._base or Path(source).anchor)
        for number in itertools.count(1):
            target = (inside if number == 1 else f"again {number}" / inside).as_posix()
            if target.casefold() not in self._taken and not os.path.lexists(self._journal.folder / target):
                break
        self._taken.add(target.casefold())
        self._earlier[source] = entry = _Move(source, target, keeper)
        self._journal.moves.append(entry)
        return entry


def _id_of(writer: Writer, path: str | None) -> int | None:
    return writer.catalogue.holders.get(os.fsencode(path or ""))


def _indexed(writer: Writer, entries: Sequence[_Move]) -> Iterator[tuple[_Move, int, int]]:
    """Yield the moves whose spare and keeper are both in the index, with their ids."""
    for entry in entries:
        spare, keeper = _id_of(writer, entry.source), _id_of(writer, entry.keeper)
        if spare is not None and keeper is not None:
            yield entry, spare, keeper


def _pass_labels(writer: Writer, journal: _Journal, entries: Sequence[_Move]) -> None:
    """Give keepers their spares' labels, once the journal says which, so that they can be taken back."""
    with writer.editing_labels() as labels:
        gained: dict[int, list[str]] = {}
        for entry, spare, keeper in _indexed(writer, entries):
            own = gained.get(keeper, labels.of(keeper))
            if new := [name for name in labels.of(spare) if name not in own]:
                entry.labels, gained[keeper] = sorted({*entry.labels, *new}), own + new
            if spare in labels.captions and keeper not in labels.captions:
                entry.caption = labels.captions[keeper] = labels.captions[spare]
        journal.save()
        labels.assign(gained)


def _spares(groups: Sequence[Duplicates]) -> list[tuple[Member, Member]]:
    """Return (keeper, spare) pairs, unless some keeper is to go as well."""
    pairs = []
    for group in groups:
        members = {member.path: member for member in group.files}
        pairs += [(members[group.keep], members[path]) for path in group.spare]
    if both := {keeper.path for keeper, _ in pairs} & {spare.path for _, spare in pairs}:
        raise UsageError(f"{min(both)} is both a keeper and a spare")
    return pairs


def move_spares(
    writer: Writer, groups: Sequence[Duplicates], destination: StrPath, progress: Progress
) -> MoveReport:
    """Move the groups' spares with their sidecars, and pass their labels to their keepers."""
    report, pairs, folders = MoveReport(), [], Folders()
    for done, (keeper, spare) in enumerate(all_pairs := _spares(groups)):
        progress("Checking", done, len(all_pairs))
        if obstacle := _obstacle(keeper, spare):
            report.left[spare.path] = obstacle
        else:
            pairs.append((keeper, spare))
    if not pairs:
        return report
    (folder := Path(destination).expanduser().resolve() / SPARES).mkdir(parents=True, exist_ok=True)
    with _opened(folder) as journal:
        planner = _Planner(journal, [spare.path for _, spare in pairs])
        entries = [planner.plan(spare.path, keeper.path) for keeper, spare in pairs]
        beside = [list(map(os.fsdecode, folders.own_sidecars(os.fsencode(one.source)))) for one in entries]
        sidecars = [list(map(planner.plan, paths)) for paths in beside]
        _pass_labels(writer, journal, entries)
        try:
            for done, (pair, entry, own) in enumerate(zip(pairs, entries, sidecars, strict=True)):
                progress("Moving", done, len(pairs))
                _move_one(journal, pair, entry, own, report)
        finally:
            _record_whereabouts(writer, report.moved, missing=True)
    return report


def _move_one(
    journal: _Journal, pair: tuple[Member, Member], entry: _Move, sidecars: list[_Move], report: MoveReport
) -> None:
    if obstacle := _obstacle(*pair):  # The first check may be hours old.
        report.left[entry.source] = obstacle
        return
    try:
        # Sidecars go first: while the picture is still there, another run finds the rest of them.
        for sidecar in sidecars:
            if os.path.lexists(sidecar.source):
                move(Path(sidecar.source), journal.place(sidecar))
                report.sidecars += 1
        move(Path(entry.source), journal.place(entry))
    except (PermissionError, FileExistsError) as error:
        report.left[entry.source] = str(error.strerror)
    else:
        report.moved.append(entry.source)


def _record_whereabouts(writer: Writer, paths: Sequence[str], missing: bool) -> None:
    if ids := [file_id for path in paths if (file_id := _id_of(writer, path)) is not None]:
        writer.catalogue.set_missing(ids, missing)
        writer.commit()


def _take_labels_back(writer: Writer, entries: Sequence[_Move]) -> None:
    """Take off a keeper only what its spare, which is back, still has."""
    with writer.editing_labels() as labels:
        kept: dict[int, list[str]] = {}
        for entry, spare, keeper in _indexed(writer, entries):
            if returned := set(entry.labels).intersection(labels.of(spare)):
                kept[keeper] = [name for name in kept.get(keeper, labels.of(keeper)) if name not in returned]
            if entry.caption and labels.captions.get(keeper) == labels.captions.get(spare) == entry.caption:
                del labels.captions[keeper]
        labels.assign(kept)


def restore_spares(writer: Writer | None, origin: StrPath, progress: Progress) -> MoveReport:
    """Put back all that was moved to a folder. Without its index, only the files are."""
    folder = Path(origin).expanduser().resolve()
    folder = folder if folder.name == SPARES else folder / SPARES
    if not (folder / _JOURNAL).is_file():
        raise UsageError(f"no spares were moved to {os.fspath(origin)!r}")
    report, back = MoveReport(), []
    away: list[_Move] = []
    with _opened(folder) as journal:
        for done, entry in enumerate(reversed(journal.moves)):  # The last file to leave a path gets it.
            progress("Moving back", done, len(journal.moves))
            try:
                if os.path.lexists(place := journal.place(entry)):
                    move(place, Path(entry.source))
                    if entry.keeper:
                        report.moved.append(entry.source)
                    else:
                        report.sidecars += 1
                back.append(entry)
            except (PermissionError, FileExistsError, NotADirectoryError) as error:
                report.left[entry.source] = f"{error.strerror}; it is still at {place}"
                away.insert(0, entry)
        if writer:
            pictures = [entry for entry in back if entry.keeper and os.path.lexists(entry.source)]
            _record_whereabouts(writer, [entry.source for entry in pictures], missing=False)
            _take_labels_back(writer, pictures)
        journal.moves = away
        journal.save()
    return report
