"""One committed state of an index, as readers see it and writers change it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from cbir.features.base import Feature
from cbir.features.registry import restore_features
from cbir.images.walk import SEPARATOR
from cbir.store.catalogue import Catalogue
from cbir.store.manifest import DATA, Manifest
from cbir.store.shelf import Shelf, ShelfFile, interpreting, read_data
from etree.jit import Array

_PROBES = 8


@dataclass
class Snapshot:
    """A manifest with its catalogue and features."""

    folder: Path
    manifest: Manifest
    catalogue: Catalogue
    features: dict[str, Feature]

    @classmethod
    def load(cls, folder: Path, manifest: Manifest, own_features: Sequence[Feature] = ()) -> Self:
        """Read the catalogue that a manifest names."""
        catalogue = Catalogue()
        if manifest.catalogue:
            arrays = read_data(folder, manifest.catalogue, verify=True)
            with interpreting(folder / DATA / manifest.catalogue):
                catalogue = Catalogue.from_arrays(arrays, sum(segment.size for segment in manifest.segments))
        snapshot = cls(folder, manifest, catalogue, restore_features(manifest.features, own_features))
        if manifest.home != os.fspath(folder):
            snapshot._follow_move()
        return snapshot

    @property
    def starts(self) -> Array:
        """Each segment's first row, and then the number of rows."""
        return np.cumsum([0, *(segment.size for segment in self.manifest.segments)])

    def feature_of(self, key: str) -> Feature:
        """Return the feature to which a segment's file belongs."""
        return self.features[key.partition(":")[0]]

    def shelf(self, number: int) -> Shelf:
        """Return the blocks of one segment, not yet opened."""
        segment, models = self.manifest.segments[number], self.manifest.models
        files = {
            key: ShelfFile(name, models.get(key), self.feature_of(key).block)
            for key, name in segment.files.items()
        }
        return Shelf(self.folder, segment.size, tuple(files.items()))

    def _follow_move(self) -> None:
        """Rewrite the paths of each library that has moved together with the index."""
        old_home, paths = os.fsencode(self.manifest.home), self.catalogue.paths
        for number, root in enumerate(map(os.fsencode, self.manifest.roots)):
            if os.path.splitdrive(root)[0] != os.path.splitdrive(old_home)[0]:
                continue
            moved = os.path.normpath(os.path.join(os.fsencode(self.folder), os.path.relpath(root, old_home)))
            moved += SEPARATOR * root.endswith(SEPARATOR)
            inside = [at for at, path in enumerate(self.catalogue.paths) if is_under(path, root)]
            renamed = {at: moved + self.catalogue.paths[at][len(root) :] for at in inside}
            if any(self._is_there(at, renamed[at]) for at in inside[:: len(inside) // _PROBES + 1]):
                paths = [renamed.get(at, path) for at, path in enumerate(paths)]
                self.manifest.roots[number] = os.fsdecode(moved)
        self.catalogue.paths, self.manifest.home = paths, os.fspath(self.folder)

    def _is_there(self, position: int, path: bytes) -> bool:
        return bool(
            os.path.isfile(path) and os.path.getsize(path) == self.catalogue.files["stamp"][position, 0]
        )


def is_under(path: bytes, root: bytes) -> bool:
    """Say whether a path is the root file, or lies in the root folder, which ends in a separator."""
    return path.startswith(root) if root.endswith(SEPARATOR) else path == root
