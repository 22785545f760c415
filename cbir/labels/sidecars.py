"""Writing labels into XMP sidecars."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field

from cbir.errors import ImageError
from cbir.images.sidecars import Folders
from cbir.images.xmp import EMPTY_SIDECAR, keywords_in, read_sidecar, with_keywords
from cbir.retrieval.query import Target, file_id_of
from cbir.store.files import File
from cbir.store.labels import Labels, Origin, clean_keywords
from cbir.store.snapshot import Snapshot
from cbir.work import Progress
from etree.durable import replacing

_NOT_IN_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass
class XmpReport:
    """What became of the sidecars."""

    written: list[str] = field(default_factory=list)
    unchanged: int = 0
    left: dict[str, str] = field(
        default_factory=dict
    )  # The reason for each picture whose labels were not written.


def _write(path: bytes, names: list[str], rejected: set[str]) -> bool:
    """Bring one sidecar up to date, and say whether that changed it."""
    exists = os.path.lexists(path)
    packet = (read_sidecar(path) if exists else b"") or EMPTY_SIDECAR
    held = keywords_in(packet)
    known = set(clean_keywords(held))
    removed = {word for word in held if rejected.intersection(clean_keywords([word]))}
    added = [name for name in names if name not in known or name in clean_keywords(removed)]
    if not added and not removed:
        return False
    content, target = with_keywords(packet, added, removed), os.fsdecode(os.path.realpath(path))
    if not target.lower().endswith(".xmp"):
        raise ImageError("it is a link to a file of another kind")
    with replacing(target) as file:
        file.write(content)
        if exists:
            shutil.copymode(target, file.name)
    return True


def _obstacle(file: File, names: list[str]) -> str | None:
    if not file.is_unchanged():
        return "it has changed or is gone; run `cbir index` first"
    return "a label has a character that XML cannot hold" if any(map(_NOT_IN_XML.search, names)) else None


def write_sidecars(
    snapshot: Snapshot, labels: Labels, targets: Sequence[Target] | None, progress: Progress
) -> XmpReport:
    """Give each picture's own sidecars its labels, and take out those that the user has removed."""
    ids = set(labels.files().tolist()).intersection(snapshot.catalogue.ids(missing=False).tolist())
    if targets is not None:
        ids &= {file_id_of(snapshot, target, must_be_current=True) for target in targets}
    report, folders, records, in_force = XmpReport(), Folders(), labels.with_origins(), labels.of_all()
    written: dict[int, list[str]] = {}
    for done, file in enumerate(snapshot.catalogue.files(sorted(ids))):
        progress("Writing sidecars", done, len(ids))
        names = in_force.get(file.id, [])
        rejected = {name for name, origin in records.get(file.id, ()) if origin is Origin.REJECTED} - set(
            names
        )
        if obstacle := _obstacle(file, names):
            report.left[file.name] = obstacle
            continue
        own = [path for path in folders.own_sidecars(file.path) if path.lower().endswith(b".xmp")]
        try:
            changed = [path for path in own or [file.path + b".xmp"] if _write(path, names, rejected)]
        except (PermissionError, ImageError) as error:
            report.left[file.name] = f"its sidecar cannot be changed: {getattr(error, 'strerror', error)}"
            continue
        report.written += map(os.fsdecode, changed)
        report.unchanged += not changed
        written[file.id] = names
    labels.replace(Origin.SIDECAR, written)  # Or a label removed before the next update would come back.
    return report
