"""Hugging Face models as features."""

import os
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cbir.errors import UsageError
from cbir.features.base import Feature
from cbir.images.load import Picture
from etree.jit import Array

if TYPE_CHECKING:
    from cbir.features.networks.network import Network

DEFAULT_MODEL = "facebook/dinov2-small"
DEFAULT_TEXT_MODEL = "google/siglip2-base-patch16-224"
_loading = threading.Lock()
_loaded: dict[tuple[str, str | None], "Network"] = {}


class Neural(Feature):
    """The pooled output of an image model, given by its name on the hub or by a folder.

    `pooling` is what an index recorded, and is not a choice.
    """

    name = "neural"
    weight = 4.0
    default_model = DEFAULT_MODEL

    def __init__(
        self, model: str | None = None, revision: str | None = None, pooling: str | None = None
    ) -> None:
        model = self.default_model if model is None else model
        self.model = os.path.abspath(model) if os.path.isdir(model) else model
        self.revision = revision

    def _network(self) -> "Network":
        from cbir.features.networks.network import Network
        from cbir.features.networks.source import Source, loading

        with _loading, loading(self.model):
            if (self.model, self.revision) not in _loaded:
                source = Source.pinned(self.model, self.revision)
                _loaded[self.model, self.revision] = _loaded[source] = _loaded.get(source) or Network(source)
            return _loaded[self.model, self.revision]

    def settings(self) -> dict[str, Any]:
        """Pin the revision, so that later images meet the same weights."""
        network = self._network()
        # Version 0.1 gave such a model a random pooler, so its vectors must not pass for these.
        pooling = {"pooling": "class token"} if network.lacks_pooler else {}
        return {"model": self.model, "revision": network.source.revision, **pooling}

    def extract(self, pictures: Sequence[Picture]) -> list[Array]:
        """Embed a batch of pictures."""
        return list(self._network().embed_pictures([picture.pixels for picture in pictures]))

    def embed_text(self, texts: Sequence[str]) -> list[Array] | None:
        """Embed texts, if the model has a text tower as CLIP and SigLIP do."""
        network = self._network()
        return [network.embed_text(text).copy() for text in texts] if network.embeds_text else None


class Text(Neural):
    """A model that embeds pictures and texts alike, for searching by words."""

    name = "text"
    default_model = DEFAULT_TEXT_MODEL

    def settings(self) -> dict[str, Any]:
        """Pin the revision, and refuse a model that knows no words."""
        if not self._network().embeds_text:
            raise UsageError(f"{self.model} does not embed text; use it for the neural feature instead")
        return super().settings()
