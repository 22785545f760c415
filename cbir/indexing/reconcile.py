"""Matching the files on disk with those in the catalogue: moves by content, edits by path."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from cbir.images.walk import SEPARATOR, Stamp
from cbir.store.catalogue import Catalogue, Hash, State

_TRAILING_NAMES = (6, 4, 3, 2, 1, 0)


@dataclass
class Changes:
    """What a scan means for the catalogue. Files are named by their position in it."""

    touched: dict[int, bytes] = field(default_factory=dict)  # The same content, at the same path.
    moved: dict[int, bytes] = field(default_factory=dict)
    edited: dict[int, bytes] = field(default_factory=dict)
    new: list[bytes] = field(default_factory=list)
    gone: list[int] = field(default_factory=list)
    same: list[int] = field(default_factory=list)

    def alter(self, catalogue: Catalogue) -> bool:
        """Say whether applying them would make any difference."""
        missing = catalogue.files["missing"]
        returned_or_left = missing[self.same].any() or not missing[self.gone].all()
        return bool(self.touched or self.moved or self.edited or self.new or returned_or_left)


def _pair_by_content(
    arrivals: dict[bytes, Hash], leavers: dict[int, Hash], paths: list[bytes]
) -> dict[int, bytes]:
    """Pair equal hashes. Among copies, those whose paths end most alike go together."""
    pairs: dict[int, bytes] = {}
    for depth in _TRAILING_NAMES:

        def ending(path: bytes, depth: int = depth) -> tuple[bytes, ...]:
            return tuple(path.split(SEPARATOR)[-depth:]) if depth else ()

        waiting = defaultdict(list)
        for position, content in leavers.items():
            if position not in pairs:
                waiting[content, ending(paths[position])].append(position)
        taken = set(pairs.values())
        for path, content in arrivals.items():
            if path not in taken and (queue := waiting.get((content, ending(path)))):
                pairs[queue.pop()] = path
    return pairs


def _outside_scan(catalogue: Catalogue, positions: Iterable[int], arrivals: dict[bytes, Stamp]) -> list[int]:
    """Look at unscanned files that arrivals may be; return those that have left.

    An arrival that is a link to one that is still there is dropped.
    """
    by_inode = {stamp.inode: path for path, stamp in arrivals.items() if stamp.inode}
    left = []
    for position in positions:
        try:
            status = os.stat(catalogue.paths[position])
            twin = by_inode.get(Stamp.of(status).inode)
            if twin and os.path.samestat(status, os.stat(twin)):
                arrivals.pop(twin, None)
        except OSError:
            left.append(position)
    return left


def reconcile(
    catalogue: Catalogue,
    known: dict[bytes, int],
    found: dict[bytes, Stamp],
    was_scanned: Callable[[bytes], bool],
    hashes_of: Callable[[list[bytes]], Iterable[Hash | None]],
) -> Changes:
    """Work out what happened to each file, reading only those that may have moved or been touched."""
    changes, files, paths = Changes(), catalogue.files, catalogue.paths
    stamps = list(zip(*files["stamp"][:, :3].T.tolist(), strict=True))
    arrivals = {}
    for path, stamp in found.items():
        position = known.get(path)
        if position is not None and stamps[position] == stamp[:3]:
            changes.same.append(position)
        else:
            arrivals[path] = stamp
    unsettled = np.setdiff1d(np.arange(len(files)), changes.same).tolist()
    sizes = {stamp.size for stamp in arrivals.values()}
    leavers = [at for at in unsettled if was_scanned(paths[at])]
    elsewhere = (at for at in unsettled if stamps[at][0] in sizes and not was_scanned(paths[at]))
    leavers += _outside_scan(catalogue, elsewhere, arrivals)

    old = {
        at: tuple(content)
        for at, content in zip(leavers, files["hash"][leavers].tolist(), strict=True)
        if any(content)
    }
    old_sizes = {stamps[at][0] for at in old}
    suspects = [path for path, stamp in arrivals.items() if stamp.size in old_sizes]
    new = {path: content for path, content in zip(suspects, hashes_of(suspects), strict=True) if content}
    changes.touched = {known[path]: path for path in new if old.get(known.get(path, -1)) == new[path]}
    for position, path in changes.touched.items():
        del old[position], new[path]

    changes.moved = _pair_by_content(new, old, paths)
    destinations = set(changes.moved.values())
    for position, path in list(changes.moved.items()):
        # New content at the old path, and the old content elsewhere: an edit with a backup,
        # unless the file itself went there.
        edited = paths[position] in arrivals and paths[position] not in destinations
        if edited and arrivals[path].inode != files["stamp"][position, 3]:
            del changes.moved[position]
    settled = {*changes.moved.values(), *changes.touched.values()}
    for path in sorted(arrivals.keys() - settled):
        if path in known and known[path] not in changes.moved:
            changes.edited[known[path]] = path
        else:
            changes.new.append(path)
    changes.gone = sorted(set(leavers).difference(changes.touched, changes.moved, changes.edited))
    return changes


def apply_changes(catalogue: Catalogue, changes: Changes, found: dict[bytes, Stamp], next_id: int) -> None:
    """Write the changes into the catalogue; new files take ids from `next_id` on."""
    appended = dict(enumerate(changes.new, len(catalogue.paths)))
    placed = changes.touched | changes.moved | changes.edited | appended
    catalogue.append(np.arange(len(changes.new)) + next_id, changes.new)
    for position, path in placed.items():
        catalogue.paths[position] = path
    files = catalogue.files
    if placed:
        files["stamp"][list(placed)] = [found[path] for path in placed.values()]
    files["missing"][[*placed, *changes.same]] = 0
    files["missing"][changes.gone] = 1
    files["state"][list(changes.edited)] = State.PENDING
    # A new name can change how a file is read, as when a video gets its extension back.
    renamed = np.array(list(changes.moved), np.int64)
    files["state"][renamed[files["state"][renamed] != State.INDEXED]] = State.PENDING
