"""Reading format 1 as format 2. This happens in memory, and the next write stores the result."""

from typing import Any

import numpy as np

from cbir.features.base import Feature
from cbir.features.registry import restore_feature
from cbir.store.strings import pack_paths, unpack_bytes
from etree.arrayfile import Arrays

_PARTS = {"": "codes", "raw": "raws", "next": "next_codes"}  # By what follows the colon in a key.
_SKIPPED, _BLOCKED = 2, 3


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
    return {"size": segment["size"], **parts}


def migrate_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """Gather each feature's fields into its state, and sort each segment's files."""
    kept = {key: value for key, value in manifest.items() if key not in ("models", "fitted_on", "frozen")}
    return kept | {
        "features": {name: _feature_state(name, manifest) for name in manifest["features"]},
        "segments": list(map(_segment, manifest["segments"])),
    }


def migrate_catalogue(arrays: Arrays) -> Arrays:
    """Add the columns that only reading a file can fill, with `surveyed` unset."""
    count = len(arrays["files/id"])
    migrated = dict(arrays)
    for name in ("pixels", "taken", "has_date", "has_more_frames", "surveyed", "is_new", "sidecars"):
        migrated[f"files/{name}"] = np.zeros(count, np.int64)
    # A photo that was damaged and then restored could be left as skipped. It gets another try.
    was_readable = (arrays["files/state"] == _SKIPPED) & arrays["files/hash"].any(axis=1)
    migrated["files/state"] = np.where(was_readable, _BLOCKED, arrays["files/state"])
    return migrated | {
        "paths": pack_paths(unpack_bytes("paths", arrays)),
        "former": np.zeros((0, 3), np.int64),
    }


def migrate_labels(arrays: Arrays) -> Arrays:
    """Give every file an unknown fingerprint, so that its path identifies it."""
    paths = {"paths": pack_paths(unpack_bytes("paths", arrays)), "roots": pack_paths([])}
    return arrays | paths | {"fingerprints": np.zeros((len(arrays["files"]), 3), np.int64)}
