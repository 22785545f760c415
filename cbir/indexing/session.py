"""Opening an index for writing, and changing its settings."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from cbir.errors import UsageError
from cbir.features.base import Feature
from cbir.features.registry import DEFAULT_FEATURES, THUMBNAIL, Features, listed, make_feature
from cbir.indexing.scan import NO_PATHS
from cbir.labels.attach import detach_folder_names
from cbir.store.catalogue import Catalogue
from cbir.store.feature_state import FeatureState
from cbir.store.manifest import Manifest, is_vacant
from cbir.store.writer import Writer, create_store, sweep, write_lock
from etree.durable import StrPath

OwnFeatures = Mapping[str, Feature]


def instances(features: Features | None) -> dict[str, Feature]:
    """Return those of some features that are given as instances, by name."""
    given = (feature for feature in listed(features or THUMBNAIL) if not isinstance(feature, str))
    return {feature.name: feature for feature in map(make_feature, given)}


def full_set(features: Iterable[str | Feature]) -> list[Feature]:
    """Return the features of a new index."""
    made = {feature.name: feature for feature in map(make_feature, [*features, THUMBNAIL])}
    if not any(feature.weight for feature in made.values()):
        raise UsageError("choose at least one feature that ranks pictures, such as hsv")
    return list(made.values())


def new_manifest(folder: Path, features: Features = DEFAULT_FEATURES) -> Manifest:
    """Describe an empty index."""
    states = {feature.name: FeatureState.of(feature) for feature in full_set(listed(features))}
    return Manifest(states, os.fspath(folder))


def create(folder: Path, features: Features) -> None:
    """Make an empty index."""
    create_store(folder, new_manifest(folder, features))


@contextlib.contextmanager
def writing(folder: Path, own_features: OwnFeatures) -> Iterator[Writer]:
    """Hold the lock, and clear away what interrupted writers left."""
    Manifest.read(folder)  # No lock file goes into a stranger's folder.
    with write_lock(folder):
        sweep(folder)
        yield Writer.open(folder, own_features)
        sweep(folder)


def updating(
    folder: Path,
    own_features: OwnFeatures,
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
        manifest = new_manifest(folder, DEFAULT_FEATURES if features is None else features)
        if dry_run:
            return contextlib.nullcontext(Writer(folder, manifest, Catalogue(), own_features, is_draft=True))
        create_store(folder, manifest)
    return (
        contextlib.nullcontext(Writer.open(folder, own_features))
        if dry_run
        else writing(folder, own_features)
    )


def configure(
    writer: Writer,
    labels_from_folders: bool | None,
    exclude: Sequence[str],
    clear_excludes: bool,
    dry_run: bool,
) -> None:
    """Record the settings that an update was given."""
    manifest = writer.manifest
    if labels_from_folders is not None:
        manifest.labels_from_folders = labels_from_folders
    if labels_from_folders is False and not dry_run:
        with writer.editing_labels() as labels:
            detach_folder_names(labels)
    earlier = [] if clear_excludes else manifest.excludes
    manifest.excludes = list(dict.fromkeys([*earlier, *map(os.fspath, exclude)]))


@contextlib.contextmanager
def adding_features(writer: Writer, features: Features | None) -> Iterator[None]:
    """Add features to an index, and take them off again if they fail within the block.

    Those that the index has already must be the same. After Ctrl-C or a full disk they stay, and
    the next update resumes.
    """
    had = set(writer.manifest.features)
    named = [] if features is None else listed(features)
    for feature in [*named, *(own for own in writer.own_features.values() if own.name in had)]:
        if not isinstance(feature, str) or feature not in had:
            writer.add_feature(make_feature(feature))
    try:
        yield
    except OSError:
        raise
    except Exception:
        committed = Writer.open(writer.folder, {}) if writer.manifest.features.keys() - had else None
        if committed and (added := committed.manifest.features.keys() - had):
            committed.drop_features(added)
            committed.commit()
        raise
