"""A model under ONNX Runtime."""

import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cbir.errors import import_extra
from cbir.features.networks.inputs import Framing, Wording
from etree.jit import Array
from etree.threads import thread_count

IMAGE_GRAPH, TEXT_GRAPH = "vision_model.onnx", "text_model.onnx"
# By what Optimum calls them. A classifier's export may have only the last.
_OUTPUTS = ("image_embeds", "text_embeds", "pooler_output", "last_hidden_state", "logits")


def inputs_for(session: Any, item: dict[str, Array]) -> dict[str, Array]:
    """Pick what a graph takes. A single input may have any name."""
    names = [port.name for port in session.get_inputs()]
    return {names[0]: next(iter(item.values()))} if len(names) == 1 else {name: item[name] for name in names}


def _pooled(output: Array) -> Array:
    if output.ndim == 2:  # Tokens, of which the first stands for the whole.
        return output[0]
    return output.mean(axis=(1, 2)) if output.ndim == 3 else output


class Graph:
    """One tower of a model. Its file is read when it is first run."""

    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, threading.Lock()
        self._sessions: dict[int, Any] = {}

    def _session(self) -> Any:
        # Elsewhere than on the main thread, a pool supplies the parallelism.
        n_threads = thread_count(None) if threading.current_thread() is threading.main_thread() else 1
        with self._lock:
            if n_threads not in self._sessions:
                runtime = import_extra("onnxruntime", "onnx", "An ONNX model")
                options = runtime.SessionOptions()
                options.intra_op_num_threads, options.log_severity_level = n_threads, 3
                self._sessions[n_threads] = runtime.InferenceSession(
                    self.path, options, ["CPUExecutionProvider"]
                )
            return self._sessions[n_threads]

    def embed(self, items: Iterable[dict[str, Array]]) -> Array:
        """Run one item at a time: int8 scales a batch as a whole, so its members would affect each other."""
        session, vectors = self._session(), []
        outputs = [port.name for port in session.get_outputs()]
        wanted = next((name for name in _OUTPUTS if name in outputs), outputs[0])
        for item in items:
            output = session.run([wanted], inputs_for(session, item))[0][0]
            vectors.append(_pooled(output))
        return np.array(vectors, np.float32)


class Towers:
    """The towers in a folder, with the model's settings beside them."""

    def __init__(self, folder: Path, image: Path | None = None, text: Path | None = None) -> None:
        self.image, self.text = Graph(image or folder / IMAGE_GRAPH), Graph(text or folder / TEXT_GRAPH)
        self.embeds_text = self.text.path.is_file()
        self._framing, self._wording = Framing.of(folder), Wording(folder)

    def embed_pictures(self, pictures: Sequence[Array]) -> Array:
        """Return a vector for each array of pixels."""
        return self.image.embed({"pixel_values": self._framing(pixels)} for pixels in pictures)

    def embed_texts(self, texts: Sequence[str]) -> Array:
        """Return a vector for each text."""
        return self.text.embed(map(self._wording, texts))
