"""The built-in features by name."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from cbir.errors import StoreError, UsageError
from cbir.features.base import Feature
from cbir.features.colour import Hsv, Thumbnail
from cbir.features.embeddings import Embeddings
from cbir.features.neural import Neural, Text
from cbir.features.vlad import Vlad
from cbir.features.words import Words

BUILT_IN: dict[str, Callable[..., Feature]] = {
    "hsv": lambda: Hsv("hsv", 1, (24, 8, 5), 16),
    "hsv-blocks": lambda: Hsv("hsv-blocks", 2, (12, 5, 5), 20),
    "sift": lambda: Words("sift", "grey"),
    "c-sift": lambda: Words("c-sift", "opponent"),
    "hsv-sift": lambda: Words("hsv-sift", "hsv"),
    "rgb-sift": lambda: Words("rgb-sift", "rgb"),
    "vlad": Vlad,
    "neural": Neural,
    "text": Text,
    "embeddings": Embeddings,
    "thumbnail": Thumbnail,
}
DEFAULT_FEATURES = ("hsv", "sift", "vlad")
THUMBNAIL = Thumbnail.name  # Every index has it, to recognise copies and edits.
_NAME = re.compile(r"[A-Za-z][\w-]{0,63}", re.ASCII)

Features = str | Sequence[str | Feature]


def listed(features: Features) -> list[str | Feature]:
    """Split a comma-separated list of names, and spell out "default"."""
    chosen = (
        [name.strip() for name in features.split(",") if name.strip()]
        if isinstance(features, str)
        else features
    )
    if not chosen:
        raise UsageError("name at least one feature")
    return [feature for given in chosen for feature in (DEFAULT_FEATURES if given == "default" else [given])]


def make_feature(feature: str | Feature) -> Feature:
    """Return a built-in feature by its name, or check one of the user's own."""
    if isinstance(feature, str):
        if feature not in BUILT_IN:
            raise UsageError(f"there is no feature {feature!r}; choose from {', '.join(BUILT_IN)}")
        return BUILT_IN[feature]()
    name = getattr(feature, "name", "")
    if not isinstance(feature, Feature) or not _NAME.fullmatch(name):
        raise UsageError(
            f"{feature!r} must be an instance of cbir.Feature, with a name of letters, digits and hyphens"
        )
    if name in BUILT_IN and not type(feature).__module__.startswith("cbir."):
        raise UsageError(f"{name!r} is the name of a built-in feature; give yours another")
    return feature


def restore_feature(name: str, settings: dict[str, Any]) -> Feature | None:
    """Make a built-in feature again. Any other gives None: no code is loaded on a file's word."""
    try:
        return BUILT_IN[name](**settings) if name in BUILT_IN else None
    except (TypeError, ValueError) as error:
        raise StoreError(f"this version cannot use the index's settings for {name}: {settings}") from error
