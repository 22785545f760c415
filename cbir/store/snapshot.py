"""One committed state of an index, as readers see it and writers change it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from cbir.features.base import Feature
from cbir.features.registry import restore_features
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
        # An id that was handed out twice would give a new file another's labels.
        manifest.next_id = max(manifest.next_id, int(catalogue.files["id"].max(initial=-1)) + 1)
        snapshot = cls(folder, manifest, catalogue, restore_features(manifest.features, own_features))
        snapshot.follow_move()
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

    def follow_move(self) -> None:
        """Rewrite the paths of each library that has moved together with the index."""
        manifest, paths = self.manifest, self.catalogue.paths
        if manifest.home == os.fspath(self.folder):
            return
        renamed: dict[int, bytes] = {}
        for number, inside in enumerate(self.catalogue.under(manifest.roots)):
            root = manifest.roots[number]
            if os.path.splitdrive(root)[0] != os.path.splitdrive(manifest.home)[0]:
                continue
            moved = os.path.normpath(self.folder / os.path.relpath(root, manifest.home))
            moved = os.path.join(moved, "") if root.endswith(os.sep) else moved
            prefix, cut = os.fsencode(moved), len(os.fsencode(root))
            if any(
                self._is_there(at, prefix + paths[at][cut:]) for at in inside[:: len(inside) // _PROBES + 1]
            ):
                renamed |= {at: prefix + paths[at][cut:] for at in inside}
                manifest.roots[number] = moved
        self.catalogue.paths = [renamed.get(at, path) for at, path in enumerate(paths)]
        manifest.home = os.fspath(self.folder)

    def _is_there(self, position: int, path: bytes) -> bool:
        size = self.catalogue.files["stamp"][position, 0]  # Unknown in a salvaged catalogue.
        return os.path.isfile(path) and size in (0, os.path.getsize(path))
