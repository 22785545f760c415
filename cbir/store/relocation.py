"""Following a library that has moved with its index, or has left a link in its place."""

import functools
import os
from pathlib import Path

from cbir.images.walk import SEPARATOR, as_folder
from cbir.store.catalogue import Catalogue
from cbir.store.files import File
from cbir.store.manifest import Manifest

_PROBES = 8  # Files of each root that are looked for at its new place.


def _is_at(file: File, path: bytes) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) == file.stamp.size


def _as_seen_from(folder: Path, manifest: Manifest) -> dict[bytes, bytes]:
    """Return where each root would be if it had moved together with the index."""
    home, here = os.fsencode(manifest.home), os.fsencode(folder)
    moves = {}
    for root in map(os.fsencode, manifest.roots if home != here else ()):
        if os.path.splitdrive(root)[0] == os.path.splitdrive(home)[0]:
            moved = os.path.normpath(os.path.join(here, os.path.relpath(root, home)))
            moves[root] = as_folder(moved) if root.endswith(SEPARATOR) else moved
    return {root: moved for root, moved in moves.items() if moved != root}


def moved_with_index(folder: Path, manifest: Manifest, catalogue: Catalogue) -> dict[bytes, bytes]:
    """Return the new place of each root whose files lie where they did, as seen from the index."""
    moves = {}
    for root, moved in _as_seen_from(folder, manifest).items():
        inside = catalogue.under(root)
        probes = catalogue.files(inside[:: len(inside) // _PROBES + 1])
        has_left = not os.path.exists(root) and os.path.exists(moved)  # All that a lost catalogue can go by.
        if any(_is_at(file, moved + file.path[len(root) :]) for file in probes) or (has_left and not probes):
            moves[root] = moved
    return moves


def behind_links(manifest: Manifest) -> dict[bytes, bytes]:
    """Return the real place of each root that is now reached through a link to a folder."""
    real_folder, moves = functools.cache(os.path.realpath), {}
    for root in map(os.fsencode, manifest.roots):
        folder, name = os.path.split(root)
        if real_folder(folder) != folder and os.path.isdir(folder):
            moves[root] = os.path.join(real_folder(folder), name)
    return moves


def relocate(manifest: Manifest, catalogue: Catalogue, moves: dict[bytes, bytes]) -> None:
    """Rewrite the roots and the paths in them."""
    if moves:
        catalogue.relocate(moves)
        roots = (moves.get(root, root) for root in map(os.fsencode, manifest.roots))
        manifest.roots = list(map(os.fsdecode, dict.fromkeys(roots)))
