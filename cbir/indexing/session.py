"""Opening an index for writing, and changing its settings."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from cbir.errors import UsageError
from cbir.features.base import Feature
from cbir.features.registry import DEFAULT_FEATURES, Features, listed, make_feature
from cbir.indexing.update import NO_PATHS
from cbir.indexing.upkeep import salvage
from cbir.store.manifest import DamagedManifestError, Manifest, read_manifest
from cbir.store.writer import Writer, create_store, is_vacant, write_lock
from etree.arrayfile import StrPath


def _new_manifest(folder: Path, features: Features = DEFAULT_FEATURES) -> Manifest:
    """Describe an empty index. Every index has thumbnails, by which copies are found."""
    made = [make_feature(feature) for feature in [*listed(features), "thumbnail"]]
    if not any(feature.weight for feature in made):
        raise UsageError("choose at least one feature that ranks pictures, such as hsv")
    return Manifest({feature.name: feature.settings() for feature in made}, os.fspath(folder))


def create(folder: Path, features: Features) -> None:
    """Make an empty index."""
    create_store(folder, _new_manifest(folder, features))


def _committed(folder: Path, own_features: Sequence[Feature]) -> Writer:
    return Writer.load(folder, Manifest.parse(read_manifest(folder), folder), own_features)


def _salvaged(folder: Path, own_features: Sequence[Feature]) -> Writer:
    try:
        manifest = Manifest.parse(read_manifest(folder), folder)
    except DamagedManifestError:
        manifest = _new_manifest(folder)
    return salvage(folder, manifest, own_features)


@contextlib.contextmanager
def writing(folder: Path, own_features: Sequence[Feature], *, repair: bool = False) -> Iterator[Writer]:
    """Hold the lock, and clear away what interrupted writers left."""
    with contextlib.suppress(*[DamagedManifestError] * repair):
        Manifest.parse(read_manifest(folder), folder)  # No lock file goes into a stranger's folder.
    with write_lock(folder):
        writer = (_salvaged if repair else _committed)(folder, own_features)
        if not repair:
            writer.sweep()
        yield writer
        writer.sweep()


def updating(
    folder: Path,
    own_features: Sequence[Feature],
    paths: Sequence[StrPath],
    features: Features | None,
    dry_run: bool,
) -> contextlib.AbstractContextManager[Writer]:
    """Open an index for an update, making it if need be. A dry run locks and makes nothing."""
    if is_vacant(folder):
        if not paths:  # A mistyped command must not leave an index behind.
            raise UsageError(NO_PATHS)
        for path in paths:
            if not os.path.lexists(os.path.expanduser(path)):
                raise UsageError(f"no such file or folder: {os.fspath(path)!r}")
        manifest = _new_manifest(folder, DEFAULT_FEATURES if features is None else features)
        if dry_run:
            return contextlib.nullcontext(Writer.load(folder, manifest, own_features))
        create_store(folder, manifest)
    return (
        contextlib.nullcontext(_committed(folder, own_features)) if dry_run else writing(folder, own_features)
    )


def _add_features(writer: Writer, features: Features) -> None:
    """Add features to an index. Those that it has already must be the same."""
    for given in listed(features):
        if isinstance(given, str) and given in writer.features:
            continue
        feature = make_feature(given)
        settings = feature.settings()
        if writer.manifest.features.setdefault(feature.name, settings) != settings:
            raise UsageError(
                f"the index has {feature.name} with the settings {writer.manifest.features[feature.name]}; "
                "`cbir rebuild` can change them"
            )
        writer.features[feature.name] = feature


def configure(
    writer: Writer,
    features: Features | None,
    labels_from_folders: bool | None,
    exclude: Sequence[str],
    clear_excludes: bool,
) -> None:
    """Record the settings that an update was given."""
    manifest = writer.manifest
    if features is not None:
        _add_features(writer, features)
    if labels_from_folders is not None:
        manifest.labels_from_folders = labels_from_folders
    manifest.excludes = list(
        dict.fromkeys([*([] if clear_excludes else manifest.excludes), *map(os.fspath, exclude)])
    )


def replace_features(writer: Writer, features: Features) -> None:
    """Give an index that has no rows exactly these features."""
    kept = [
        writer.features.get(given, given) if isinstance(given, str) else given for given in listed(features)
    ]
    writer.features, writer.manifest.features = {}, {}
    _add_features(writer, [*kept, "thumbnail"])
