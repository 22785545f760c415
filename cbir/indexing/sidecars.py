"""Noticing which XMP sidecars have changed, and reading their keywords."""

import hashlib
import os

import numpy as np

from cbir.errors import ImageError
from cbir.images.sidecars import xmp_names
from cbir.images.xmp import keywords_in, read_sidecar
from cbir.indexing.plan import Plan
from cbir.indexing.scan import Scan
from cbir.store.files import File, State
from cbir.store.labels import clean_keywords
from cbir.store.writer import Writer
from etree.jit import Array


def _sidecars_of(file: File, scan: Scan) -> tuple[list[bytes], int]:
    """Return a file's sidecars, and a number that changes whenever they do."""
    paths, facts = [], []
    for name in xmp_names(file.path):
        if path := scan.found.sidecars.get(name.lower()):
            status = os.stat(path)
            paths.append(path)
            facts.append((status.st_size, status.st_mtime_ns))
    return paths, int.from_bytes(hashlib.sha256(repr(facts).encode()).digest()[:7], "little") if paths else 0


class SidecarReader:
    """Keeps the labels that come from sidecars up to date, through one update."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._left_behind: set[tuple[bytes, int]] = set()
        self._moved: set[int] = set()

    def note_departures(self, plan: Plan) -> None:
        """A sidecar that stays where a picture was is not about the next picture there."""
        self._left_behind |= {
            (file.path, file.sidecars) for file in plan.gone + plan.origins if file.sidecars
        }
        self._moved |= {file.id for file in plan.gone + plan.origins}

    def read_changed(self, scan: Scan, seen: Array, problems: dict[str, str]) -> bool:
        """Give the writer the keywords of the sidecars that have changed; say whether any has."""
        catalogue, changed = self._writer.catalogue, []
        ids = catalogue.ids(State.INDEXED, missing=False)
        ids = ids[
            np.isin(ids, seen if scan.found.sidecars else np.intersect1d(seen, catalogue.with_sidecars()))
        ]
        for file in catalogue.files(ids):
            try:
                paths, stamp = _sidecars_of(file, scan)
                if stamp == file.sidecars:
                    continue
                is_without_its_own = (file.path, stamp) in self._left_behind or (
                    not paths and file.id in self._moved
                )
                if not is_without_its_own:
                    keywords = [word for path in paths for word in keywords_in(read_sidecar(path))]
                    self._writer.sidecar_keywords[file.id] = clean_keywords(keywords)
                changed.append(file._replace(sidecars=stamp))
            except (OSError, ImageError) as error:  # Its labels stay as they were.
                problems[f"{file.name}.xmp"] = f"cannot read the sidecar: {getattr(error, 'strerror', error)}"
        catalogue.put(changed)
        return bool(changed)
