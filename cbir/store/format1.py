"""Reading format 1 as format 2. This happens in memory, and the next write stores the result."""

from typing import Any

import numpy as np

from cbir.features.base import Feature
from cbir.features.keypoints import KEYPOINT, SHRINK, make_keypoints
from cbir.features.registry import restore_feature
from cbir.images.quality import Quality
from cbir.store.files import FRAME_FIELDS, RECORD, State
from cbir.store.paths import Paths
from cbir.store.strings import pack_paths, unpack_bytes
from etree.arrayfile import Arrays, group_of
from etree.index import FlatIndex

_PARTS = {"": "codes", "raw": "raws", "next": "next_codes"}  # By what follows the colon in a key.
_FILE_COLUMNS = {
    "id": ("id",),
    "stamp": ("bytes", "modified", "changed", "inode"),
    "hash": ("hash0", "hash1"),
    "state": ("state",),
    "missing": ("missing",),
    "size": FRAME_FIELDS[:2],
    "region": FRAME_FIELDS[2:],
}


def _feature_state(name: str, manifest: dict[str, Any]) -> dict[str, Any]:
    settings, models = manifest["features"][name], manifest["models"]
    built_in = restore_feature(name, settings)
    feature = built_in or Feature()
    has_raws = any(f"{name}:raw" in segment["files"] for segment in manifest["segments"])
    return {
        "extractor": type(built_in).__name__ if built_in else None,
        "version": 1,
        "settings": settings,
        "kind": feature.kind,
        "weight": feature.weight,
        "floor": feature.floor,
        "fits": feature.fits or has_raws or name in models,
        "codes_id": f"{name} of {manifest['catalogue']}",
        "model": models.get(name),
        "next_model": models.get(f"{name}:next"),
        "fitted_on": manifest["fitted_on"].get(name, 0),
        "fitted_below": manifest["next_id"],
        "frozen": name in manifest["frozen"],
    }


def _segment(segment: dict[str, Any]) -> dict[str, Any]:
    parts: dict[str, dict[str, str]] = {part: {} for part in _PARTS.values()}
    for key, file in segment["files"].items():
        name, _, suffix = key.partition(":")
        parts[_PARTS[suffix]][name] = file
    return {"size": segment["size"], **parts, "is_outdated": True}


def migrate_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """Gather each feature's fields into its state, and sort each segment's files."""
    kept = {key: value for key, value in manifest.items() if key not in ("models", "fitted_on", "frozen")}
    return kept | {
        "features": {name: _feature_state(name, manifest) for name in manifest["features"]},
        "segments": list(map(_segment, manifest["segments"])),
    }


def migrate_catalogue(arrays: Arrays) -> Arrays:
    """Join the columns into records. What only reading a file can tell is left, with `surveyed` unset."""
    records = np.zeros(len(arrays["files/id"]), RECORD)
    for dataset, names in _FILE_COLUMNS.items():
        columns = arrays[f"files/{dataset}"].reshape(len(records), len(names))
        for name, column in zip(names, columns.T, strict=True):
            records[name] = column
    records["sharpness"] = Quality().sharpness
    # A photo that was damaged and then restored could be left as skipped. It gets another try.
    was_readable = (records["state"] == State.SKIPPED) & arrays["files/hash"].any(axis=1)
    records["state"][was_readable] = State.BLOCKED
    return arrays | {
        "records": records.view(np.uint8).reshape(-1, RECORD.itemsize),
        **Paths.of(unpack_bytes("paths", arrays)).to_arrays(),
        "former": np.zeros((0, 3), np.int64),
    }


def migrate_labels(arrays: Arrays) -> Arrays:
    """Give every file an unknown fingerprint, so that its path identifies it."""
    paths = {"paths": pack_paths(unpack_bytes("paths", arrays)), "roots": pack_paths([])}
    return arrays | paths | {"fingerprints": np.zeros((len(arrays["files"]), 3), np.int64)}


def migrate_vectors(arrays: Arrays, n_rows: int) -> Arrays:
    """Take a segment's vectors out of the index that held them."""
    vectors = FlatIndex.from_arrays(group_of("index", arrays)).vectors(np.arange(n_rows))
    lengths = np.linalg.norm(vectors, axis=1)
    return {"vectors": vectors.astype(np.uint8) if arrays["holds_bytes"][0] else vectors, "lengths": lengths}


def migrate_postings(arrays: Arrays, n_rows: int) -> Arrays:
    """Order a segment's keypoints by row instead of by word. The large ones pass for the strong."""
    rows, places = arrays["rows"], arrays["places"]
    words = np.repeat(np.arange(len(arrays["starts"]) - 1, dtype=np.uint16), np.diff(arrays["starts"]))
    keypoints = (
        make_keypoints(arrays["signatures"], words, places).view(np.uint8).reshape(-1, KEYPOINT.itemsize)
    )
    starts = np.concatenate([[0], np.cumsum(np.bincount(rows, minlength=n_rows))])
    order = np.lexsort((places[:, SHRINK], rows))
    return {"keypoints": keypoints.take(order, axis=0), "starts": starts, "norms": arrays["norms"]}
