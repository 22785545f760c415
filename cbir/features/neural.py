"""Any Hugging Face image model as a feature."""

import contextlib
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from cbir.errors import CbirError, import_extra
from cbir.features.base import Feature
from cbir.images.load import Picture
from etree.jit import Array

DEFAULT_MODEL = "facebook/dinov2-small"
_loading = threading.Lock()


class _Loaded(NamedTuple):
    torch: Any
    network: Any
    processor: Any
    tokenizer: Any  # None unless the model embeds text too.
    revision: str | None


_loaded: dict[tuple[str, str | None], _Loaded] = {}
_accelerator = threading.Lock()


def _turn_on(device: Any) -> contextlib.AbstractContextManager[Any]:
    """Apple's accelerator crashes under two threads."""
    return _accelerator if device.type == "mps" else contextlib.nullcontext()


def _load(model: str, revision: str | None) -> _Loaded:
    torch = import_extra("torch", "neural", "The neural feature")
    transformers = import_extra("transformers", "neural", "The neural feature")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        if revision is None and not os.path.isdir(model):  # The hub's cache names folders by commit.
            revision = Path(transformers.utils.cached_file(model, "config.json")).parent.name
        source = {"pretrained_model_name_or_path": model, "revision": revision, "trust_remote_code": False}
        network = transformers.AutoModel.from_pretrained(**source, dtype=torch.float32)
        processor = transformers.AutoImageProcessor.from_pretrained(**source)
        tokenizer = (
            transformers.AutoTokenizer.from_pretrained(**source)
            if hasattr(network, "get_text_features")
            else None
        )
    except (OSError, ValueError, ImportError) as error:
        raise CbirError(
            f"cannot load the image model {model!r}: {str(error).strip().splitlines()[0]}"
        ) from error
    device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
    return _Loaded(torch, network.to(device).eval(), processor, tokenizer, revision)


def _pooled(output: Any) -> list[Array]:
    pooled = getattr(output, "pooler_output", None)
    vectors = output.last_hidden_state[:, 0] if pooled is None else pooled
    return list(vectors.flatten(1).float().cpu().numpy())


class Neural(Feature):
    """The pooled output of an image model, given by its name on the hub or by a folder."""

    name = "neural"
    weight = 4.0

    def __init__(self, model: str = DEFAULT_MODEL, revision: str | None = None) -> None:
        self.model = os.path.abspath(model) if os.path.isdir(model) else model
        self.revision = revision

    def _parts(self) -> _Loaded:
        with _loading:
            if (self.model, self.revision) not in _loaded:
                loaded = _load(self.model, self.revision)
                _loaded[self.model, self.revision] = _loaded[self.model, loaded.revision] = loaded
            return _loaded[self.model, self.revision]

    def settings(self) -> dict[str, Any]:
        """Pin the revision, so that later images meet the same weights."""
        return {"model": self.model, "revision": self._parts().revision}

    def extract(self, pictures: Sequence[Picture]) -> list[Array]:
        """Embed a batch of pictures."""
        torch, network, processor, *_ = self._parts()
        if threading.current_thread() is not threading.main_thread():
            torch.set_num_threads(1)  # The pool supplies the parallelism.
        inputs = processor(
            images=[Image.fromarray(picture.pixels) for picture in pictures], return_tensors="pt"
        )
        with _turn_on(network.device), torch.inference_mode():
            return _pooled(getattr(network, "get_image_features", network)(**inputs.to(network.device)))

    def embed_text(self, texts: Sequence[str]) -> list[Array] | None:
        """Embed texts, if the model has a text tower as CLIP and SigLIP do."""
        torch, network, _, tokenizer, _ = self._parts()
        if tokenizer is None:
            return None
        length = network.config.text_config.max_position_embeddings  # SigLIP was trained on full padding.
        inputs = tokenizer(
            list(texts), padding="max_length", max_length=length, truncation=True, return_tensors="pt"
        )
        with _turn_on(network.device), torch.inference_mode():
            return _pooled(network.get_text_features(**inputs.to(network.device)))
