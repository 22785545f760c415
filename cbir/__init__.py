"""Content-based image retrieval and tagging on an Evolving Tree."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cbir.collection import Collection
    from cbir.curation.results import Audit, Finding
    from cbir.duplicates.results import Duplicates
    from cbir.errors import CbirError
    from cbir.features.base import Feature
    from cbir.features.embeddings import Embeddings
    from cbir.features.neural import Neural, Text
    from cbir.images.load import Picture
    from cbir.labels.columns import LabelFormat
    from cbir.retrieval.filters import Filters
    from cbir.retrieval.query import Item
    from cbir.retrieval.results import Hit, Request
    from cbir.tagging.options import Tag, TagOptions

__all__ = [
    "Audit",
    "CbirError",
    "Collection",
    "Duplicates",
    "Embeddings",
    "Feature",
    "Filters",
    "Finding",
    "Hit",
    "Item",
    "LabelFormat",
    "Neural",
    "Picture",
    "Request",
    "Tag",
    "TagOptions",
    "Text",
]

_HOMES = {
    "Audit": "curation.results",
    "CbirError": "errors",
    "Collection": "collection",
    "Duplicates": "duplicates.results",
    "Embeddings": "features.embeddings",
    "Feature": "features.base",
    "Filters": "retrieval.filters",
    "Finding": "curation.results",
    "Hit": "retrieval.results",
    "Item": "retrieval.query",
    "LabelFormat": "labels.columns",
    "Neural": "features.neural",
    "Text": "features.neural",
    "Picture": "images.load",
    "Request": "retrieval.results",
    "Tag": "tagging.options",
    "TagOptions": "tagging.options",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `cbir --help` does not wait for numba."""
    if name not in _HOMES:
        raise AttributeError(f"module 'cbir' has no attribute {name!r}")
    return getattr(importlib.import_module(f"cbir.{_HOMES[name]}"), name)
