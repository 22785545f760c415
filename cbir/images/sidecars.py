"""The files that other programs keep beside a picture."""

import functools
import os
from collections import defaultdict

from cbir.images.suffixes import KNOWN_SUFFIXES, suffix_of

# Metadata and edits: XMP, Apple's adjustments, Google's exports, RawTherapee's and DxO's settings.
SIDECAR_SUFFIXES = frozenset([b"xmp", b"aae", b"json", b"pp3", b"dop"])


def _stem(name: bytes) -> bytes:
    return os.path.splitext(name)[0].lower()


def xmp_names(path: bytes) -> list[bytes]:
    """Return the two paths that a picture's XMP sidecar can have: a.xmp, and a.jpg.xmp."""
    return list(dict.fromkeys([os.path.splitext(path)[0] + b".xmp", path + b".xmp"]))


class Folders:
    """Looks for files by name, whatever its case, listing each folder once."""

    def __init__(self) -> None:
        self._by_stem = functools.cache(self._listed)

    @staticmethod
    def _listed(folder: bytes) -> dict[bytes, list[bytes]]:
        paths = defaultdict(list)
        for name in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
            paths[_stem(name)].append(os.path.join(folder, name))
        return paths

    def namesakes(self, path: bytes) -> list[bytes]:
        """Return the other files whose names differ from a picture's only in the extension."""
        folder, name = os.path.split(path)
        return [other for other in self._by_stem(folder).get(_stem(name), ()) if other != path]

    def own_sidecars(self, path: bytes) -> list[bytes]:
        """Return a picture's sidecars, as a.jpg.xmp and a.xmp, bar those that another picture shares."""
        folder, name = os.path.split(path)
        namesakes = self.namesakes(path)
        is_shared = any(suffix_of(other) in KNOWN_SUFFIXES and os.path.lexists(other) for other in namesakes)
        found = self._by_stem(folder).get(name.lower(), []) + ([] if is_shared else namesakes)
        return list(dict.fromkeys(other for other in found if suffix_of(other) in SIDECAR_SUFFIXES))
