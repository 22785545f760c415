"""The Evolving Tree, and a vector index built on it."""

import importlib
from typing import TYPE_CHECKING, Any

from etree.index import FlatIndex, TreeIndex

if TYPE_CHECKING:
    from etree.estimators import EvolvingTree, TreeNeighborsTransformer

__all__ = ["EvolvingTree", "FlatIndex", "TreeIndex", "TreeNeighborsTransformer"]


def __getattr__(name: str) -> Any:
    """Load the estimators on first use: importing scikit-learn takes most of a second."""
    if name in __all__:
        return getattr(importlib.import_module("etree.estimators"), name)
    raise AttributeError(f"module 'etree' has no attribute {name!r}")
