"""The first step of an update: which folders to look in, and what they hold."""

import os
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from cbir.errors import UsageError
from cbir.images.walk import SEPARATOR, Exclusions, Found, absolute, as_folder, find_files, is_reached
from cbir.store.catalogue import Catalogue
from cbir.store.writer import Writer
from etree.durable import StrPath
from etree.jit import Array

_FEW_ROOTS = 20  # Looking under each of so many is quicker than looking at each file.
NO_PATHS = "name a folder or an image to index"


@dataclass
class Scan:
    """The files under some roots. A root that is a folder ends in a separator."""

    roots: list[bytes]
    found: Found

    def __post_init__(self) -> None:
        self._folders = tuple(root for root in self.roots if root.endswith(SEPARATOR))
        self._files = set(self.roots)

    def covers(self, paths: Iterable[bytes]) -> list[bool]:
        """Say of each file whether it would have been found if it were there."""
        folders, files = self._folders, self._files
        return [path in files or path.startswith(folders) for path in paths]

    def covers_files(self, catalogue: Catalogue, ids: Array) -> Array:
        """Mask the files that would have been found if they were there."""
        if 0 < len(self.roots) <= _FEW_ROOTS:
            return np.isin(ids, np.concatenate(list(map(catalogue.under, self.roots))))
        return np.array(self.covers(catalogue.paths(ids)), bool)

    def absent_folders(self) -> list[str]:
        """Return the roots that are not there now."""
        return [os.fsdecode(os.path.normpath(root)) for root in self._folders if not os.path.isdir(root)]


def known_roots(writer: Writer) -> list[bytes]:
    """Return every root of the index."""
    return list(map(os.fsencode, writer.manifest.roots))


def add_roots(writer: Writer, paths: Sequence[StrPath], strays: Container[str] = ()) -> list[bytes]:
    """Remember paths as roots, bar the `strays`; return them with the known roots inside them."""
    known = dict.fromkeys(known_roots(writer))
    roots = []
    for given in paths:
        path = absolute(given)
        folder = as_folder(path)
        if not os.fspath(given) or not (os.path.lexists(path) or path in known or folder in known):
            raise UsageError(f"no such file or folder: {os.fspath(given)!r}")
        if os.fsdecode(path) not in strays:
            roots.append(folder if os.path.isdir(path) or folder in known else path)
    given_folders = tuple(root for root in roots if root.endswith(SEPARATOR))
    roots += [root for root in known if root.startswith(given_folders)]
    # A file that a scan of a known folder finds anyway need not be a root of its own.
    folders = [root for root in [*known, *given_folders] if root.endswith(SEPARATOR)]
    added = (root for root in roots if root.endswith(SEPARATOR) or not is_reached(root, folders))
    writer.manifest.roots = list(map(os.fsdecode, known | dict.fromkeys(added)))
    return list(dict.fromkeys(roots))


def look(writer: Writer, roots: list[bytes]) -> Scan:
    """Walk some roots, and change nothing."""
    present = [
        root for root in roots if (os.path.isdir if root.endswith(SEPARATOR) else os.path.lexists)(root)
    ]
    exclusions, own_folder = Exclusions(writer.manifest.excludes), os.fsencode(writer.folder)
    return Scan(roots, find_files(present, exclusions, writer.catalogue.holders, own_folder))


def scan(writer: Writer, roots: list[bytes]) -> Scan:
    """Walk some roots, and record what could not be reached.

    Links to folders are not followed, unless one has taken the place of an indexed folder.
    """
    result = look(writer, roots)
    links = (as_folder(link) for link in result.found.linked_folders)
    moves = {link: as_folder(os.path.realpath(link)) for link in links if len(writer.catalogue.under(link))}
    if moves:
        writer.catalogue.relocate(moves)
        return scan(writer, roots + add_roots(writer, list(map(os.fsdecode, moves.values()))))
    elsewhere = {
        path: reason
        for path, reason in writer.manifest.unreachable.items()
        if not any(result.covers([os.fsencode(path), as_folder(os.fsencode(path))]))
    }
    problems = {os.fsdecode(path): reason for path, reason in result.found.problems.items()}
    writer.manifest.unreachable = elsewhere | problems
    return result
