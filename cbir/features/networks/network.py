"""A model ready to run: converted once and kept in a cache, or else under PyTorch."""

import functools
import hashlib
import json
import platform
import tempfile
import threading
from collections.abc import Sequence
from importlib import metadata, util
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock
import llvmlite.binding

from cbir.errors import CbirError, import_extra
from cbir.features.networks.graphs import IMAGE_GRAPH, TEXT_GRAPH, Towers
from cbir.features.networks.source import Source, loading, read_settings
from cbir.work import log
from etree.jit import Array

if TYPE_CHECKING:
    from cbir.features.networks.original import Original

_CONVERSION = 1  # Raise it when a conversion changes.
_FACTS = "cbir.json"
_FEWEST_GPU_PICTURES = 8  # Fewer are a query, which would wait seconds for PyTorch to start.
_REMEMBERED_TEXTS = 4096  # Each page of hits, and each fold of an evaluation, asks for the same again.
_READY_GRAPHS = [
    (f"{place}{name}", f"{place}{name}_data", f"{place}{TEXT_GRAPH}*")
    for name in (IMAGE_GRAPH, "model.onnx")
    for place in ("onnx/", "")
]


def _has(module: str) -> bool:
    return util.find_spec(module) is not None


def _cache() -> Path:
    places = import_extra("huggingface_hub.constants", "neural", "A neural model")
    return Path(places.HF_ASSETS_CACHE, "etree-cbir")


def _cache_folder(source: Source) -> Path:
    """A conversion was checked on one kind of processor, and int8 may overflow on another."""
    key = ascii((source.identity, _CONVERSION, llvmlite.binding.get_host_cpu_features().flatten()))
    return _cache() / f"{Path(source.model).name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"


def _may_have_gpu() -> bool:
    """Ask PyTorch once for each of its versions on each computer, since importing it takes seconds."""
    if not _has("torch"):
        return False
    answer = _cache() / f"gpu-{platform.node()}-{metadata.version('torch')}.txt"
    if not answer.exists():
        torch = import_extra("torch", "neural", "A GPU")
        answer.write_text("yes" if torch.accelerator.is_available() else "no")
    return answer.read_text() == "yes"


def _megabytes(folder: Path, pattern: str) -> str:
    return f"{sum(path.stat().st_size for path in folder.rglob(pattern)) / 1e6:,.0f} MB"


class Network:
    """Embeds pictures, and perhaps texts, by the fastest way that is known to give the model's vectors."""

    def __init__(self, source: Source) -> None:
        self.source, self._lock = source, threading.Lock()
        self._original: Original | None = None
        self._towers: Towers | None = None
        self.embed_text = functools.lru_cache(_REMEMBERED_TEXTS)(self._embed_text)
        folder = _cache_folder(source)
        if not (folder / _FACTS).exists() and _has("onnxruntime"):
            self._convert_once(folder)
        self._facts = read_settings(folder, _FACTS)
        if self._facts.get("precisions") and _has("onnxruntime"):
            self._towers = Towers(folder)
        self.embeds_text = (self._towers or self._under_pytorch()).embeds_text
        self.lacks_pooler: bool = (
            self._facts["lacks_pooler"] if self._towers else self._under_pytorch().lacks_pooler
        )

    def _convert_once(self, folder: Path) -> None:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder.parent / f"{folder.name}.lock"):
            if folder.exists():
                return
            with tempfile.TemporaryDirectory(dir=folder.parent) as work:
                (unfinished := Path(work, "model")).mkdir()
                (unfinished / _FACTS).write_text(json.dumps(self._convert(unfinished)))
                unfinished.rename(folder)

    def _convert(self, folder: Path) -> dict[str, Any]:
        from cbir.features.networks.conversion import convert_graphs, convert_original
        from cbir.features.networks.original import WEIGHT_FILES, Original

        model = self.source.model
        facts: dict[str, Any] = {"from_pytorch": False, "lacks_pooler": False, "precisions": {}}
        if files := _has("torch") and self.source.fetch(*WEIGHT_FILES):
            original = Original(files)
            size = sum(weights.nbytes for weights in original.network.parameters())
            log.info(
                "Converting %s (%s MB) for this processor. That happens once", model, f"{size / 1e6:,.0f}"
            )
            facts |= {"from_pytorch": True, "lacks_pooler": original.lacks_pooler}
            _may_have_gpu()  # Now, while PyTorch is loaded anyway.
            try:
                facts["precisions"] = convert_original(original, files, folder, folder.parent)
            except (OSError, MemoryError):
                raise
            except Exception as error:  # Any model may defeat the exporter, each in its own way.
                log.info(
                    "%s will run under PyTorch, which is slower: %s", model, str(error).partition("\n")[0]
                )
                for path in folder.iterdir():
                    path.unlink()
                return facts
        elif files := self.source.fetch(*_READY_GRAPHS):
            image = next(files / names[0] for names in _READY_GRAPHS if (files / names[0]).exists())
            log.info(
                "Tuning %s (%s) for this processor. That happens once", model, _megabytes(files, "*.onnx*")
            )
            facts["precisions"] = convert_graphs(image, files, folder, folder.parent)
        else:
            import_extra("torch", "neural", f"{model} has no ONNX files, so it")
            raise CbirError(f"cannot load the image model {model!r}: it has no weights")
        precisions = ", ".join(f"{tower} in {precision}" for tower, precision in facts["precisions"].items())
        log.info("Converted: %s; %s in %s", precisions, _megabytes(folder, "*"), _cache())
        return facts

    def _under_pytorch(self) -> "Original":
        from cbir.features.networks.original import WEIGHT_FILES, Original

        with self._lock, loading(self.source.model):
            if self._original is None:
                import_extra("torch", "neural", "This model")
                if not (files := self.source.fetch(*WEIGHT_FILES)):
                    import_extra("onnxruntime", "onnx", "A model with no PyTorch weights")
                    raise FileNotFoundError("it has no weights")
                self._original = Original(files).accelerated()
            return self._original

    def _runner(self, n_pictures: int) -> "Original | Towers":
        if not self._towers:
            return self._under_pytorch()
        is_for_gpu = n_pictures >= _FEWEST_GPU_PICTURES and self._facts["from_pytorch"] and _may_have_gpu()
        return self._under_pytorch() if is_for_gpu and self._under_pytorch().accelerator else self._towers

    def embed_pictures(self, pictures: Sequence[Array]) -> Array:
        """Return a vector for each array of pixels."""
        with loading(self.source.model):
            return self._runner(len(pictures)).embed_pictures(pictures)

    def _embed_text(self, text: str) -> Array:
        with loading(self.source.model):
            return self._runner(0).embed_texts([text])[0]
