"""A model under PyTorch: the source of a conversion, and what runs on a GPU or where none succeeds."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cbir.errors import CbirError, import_extra
from cbir.features.networks.feeder import Feeder
from cbir.features.networks.inputs import Wording
from cbir.features.networks.source import read_settings
from etree.jit import Array

WEIGHT_FILES = (
    ("model*.safetensors", "model.safetensors.index.json"),
    ("pytorch_model*.bin", "*.bin.index.json"),
)


def _pooled(output: Any) -> Any:
    pooled = getattr(output, "pooler_output", None)
    return (output.last_hidden_state[:, 0] if pooled is None else pooled).flatten(1)


class Original:
    """A network with its own processor and tokenizer."""

    def __init__(self, folder: Path) -> None:
        self.torch = import_extra("torch", "neural", "This model")
        transformers = import_extra("transformers", "neural", "This model")
        if "pretrained_cfg" in read_settings(folder, "config.json"):
            import_extra("timm", "timm", "A timm model")
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        source = {"pretrained_model_name_or_path": folder, "trust_remote_code": False}
        network, report = transformers.AutoModel.from_pretrained(
            **source, dtype=self.torch.float32, output_loading_info=True
        )
        # Missing weights would be drawn at random at each load. A classifier's checkpoint lacks only
        # the pooler, and the class token serves in its place.
        missing = sorted(key for key in report["missing_keys"] if not key.endswith("num_batches_tracked"))
        if needed := [key for key in missing if not key.startswith("pooler.")]:
            raise CbirError(f"the model in {folder} lacks {len(needed)} of its weights, such as {needed[0]}")
        self.lacks_pooler, self.network = bool(missing), network.eval()
        if self.lacks_pooler:
            network.pooler = None
        self.processor = transformers.AutoImageProcessor.from_pretrained(**source)
        self.embeds_text = hasattr(network, "get_text_features")
        self.tokenizer: Any = (
            transformers.AutoTokenizer.from_pretrained(**source) if self.embeds_text else None
        )
        self._wording = Wording(folder)
        self._feeder: Feeder | None = None
        self.accelerator = self.torch.accelerator.current_accelerator(check_available=True)

    def accelerated(self) -> "Original":
        """Move to the GPU, if there is one."""
        if self.accelerator:
            self.network.to(self.accelerator)
            self._feeder = Feeder(self._on_accelerator)
        return self

    def image_tower(self, **inputs: Any) -> Any:
        """Return the vectors of prepared pictures."""
        return _pooled(getattr(self.network, "get_image_features", self.network)(**inputs))

    def text_tower(self, **inputs: Any) -> Any:
        """Return the vectors of tokens."""
        return _pooled(self.network.get_text_features(**inputs))

    def _run(self, inputs: dict[str, Array]) -> Array:
        tower = self.text_tower if "input_ids" in inputs else self.image_tower
        with self.torch.inference_mode():
            tensors = {
                name: self.torch.from_numpy(array).to(self.network.device) for name, array in inputs.items()
            }
            return tower(**tensors).float().cpu().numpy()

    def _on_accelerator(self, inputs: dict[str, Array]) -> Array:
        with self.torch.autocast(self.network.device.type, self.torch.float16):
            vectors = self._run(inputs)
        return vectors if np.isfinite(vectors).all() else self._run(inputs)  # Some models overflow.

    def _embed(self, tensors: Any) -> Array:
        inputs = {name: tensor.numpy() for name, tensor in tensors.items()}
        if self._feeder:
            return self._feeder.embed(inputs)
        if threading.current_thread() is not threading.main_thread():
            self.torch.set_num_threads(1)  # The pool supplies the parallelism.
        return self._run(inputs)

    def embed_pictures(self, pictures: Sequence[Array]) -> Array:
        """Return a vector for each array of pixels."""
        return self._embed(self.processor(images=list(map(Image.fromarray, pictures)), return_tensors="pt"))

    def tokens(self, texts: Sequence[str]) -> Any:
        """Return the inputs of the text tower."""
        padding = {"padding": "max_length", "max_length": self._wording.length, "truncation": True}
        return self.tokenizer(list(map(self._wording.normalised, texts)), **padding, return_tensors="pt")

    def embed_texts(self, texts: Sequence[str]) -> Array:
        """Return a vector for each text."""
        return self._embed(self.tokens(texts))
