"""A model's files: in a folder, or on the Hugging Face hub."""

import contextlib
import functools
import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cbir.errors import CbirError, import_extra
from cbir.work import log

SETTINGS_FILES = ("config.json", "preprocessor_config.json", "tokenizer*", "special_tokens_map.json")
VOCABULARY_FILES = ("*.model", "vocab.*", "merges.txt", "added_tokens.json", "processor_config.json")


def _hub() -> Any:
    return import_extra("huggingface_hub", "neural", "A neural model")


@contextlib.contextmanager
def loading(model: str) -> Iterator[None]:
    """Report why a model cannot be had, with the library's whole message."""
    try:
        yield
    except CbirError:
        raise
    except Exception as error:  # The hub, PyTorch and ONNX Runtime share no kind of error.
        raise CbirError(f"cannot load the image model {model!r}: {' '.join(str(error).split())}") from error


def read_settings(folder: Path, name: str) -> dict[str, Any]:
    """Return one of a model's JSON files, or nothing if it has no such file."""
    return json.loads((folder / name).read_bytes()) if (folder / name).is_file() else {}


class Source(NamedTuple):
    """A folder, or a repository at one commit."""

    model: str
    revision: str | None

    @classmethod
    def pinned(cls, model: str, revision: str | None) -> "Source":
        """Settle on the latest commit, if none is given."""
        if revision is None and not os.path.isdir(model):  # The hub's cache names folders by commit.
            revision = Path(_hub().hf_hub_download(model, "config.json")).parent.name
        return cls(model, revision)

    @property
    def identity(self) -> str:
        """Text that changes when the files do."""
        if not os.path.isdir(self.model):
            return f"{self.model}@{self.revision}"
        files = sorted(path for path in Path(self.model).rglob("*") if path.is_file())
        stamps = [(path, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
        return hashlib.sha256(ascii(stamps).encode()).hexdigest()

    def fetch(self, *choices: Sequence[str]) -> Path | None:
        """Return a folder with the settings, and the first set of files whose first pattern matches one."""
        if os.path.isdir(self.model):
            return (
                Path(self.model) if any(any(Path(self.model).glob(files[0])) for files in choices) else None
            )
        for files in choices:
            if folder := self._download(files):
                return folder
        return None

    def _download(self, files: Sequence[str]) -> Path | None:
        hub, patterns = _hub(), [*files, *SETTINGS_FILES, *VOCABULARY_FILES]
        download = functools.partial(
            hub.snapshot_download, self.model, revision=self.revision, allow_patterns=patterns
        )
        from huggingface_hub.errors import DryRunError
        from huggingface_hub.utils.tqdm import disable_progress_bars

        try:
            with disable_progress_bars():
                planned = download(dry_run=True)
        except DryRunError:  # Offline, what was fetched earlier will do.
            folder = Path(download(local_files_only=True))
            return folder if any(folder.glob(patterns[0])) else None
        if not any(Path(file.filename).match(patterns[0]) for file in planned):
            return None
        if size := sum(file.file_size for file in planned if file.will_download):
            log.info("Downloading %s: %s MB", self.model, f"{size / 1e6:,.0f}")
        with contextlib.nullcontext() if size else disable_progress_bars():
            return Path(download())
