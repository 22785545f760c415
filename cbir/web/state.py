"""What the server remembers between requests: recent uploads, and the search for duplicates."""

import secrets
import threading
from dataclasses import dataclass

from cbir.collection import Collection
from cbir.errors import UsageError
from cbir.retrieval.results import Hit

_UPLOAD_ROOM = 256 << 20
_MOST_UPLOADS = 256


class Uploads:
    """The latest uploaded pictures, in memory only."""

    def __init__(self) -> None:
        self._files: dict[str, bytes] = {}
        self._lock = threading.Lock()

    def add(self, content: bytes) -> str:
        """Keep a file, and return the key to it."""
        key = secrets.token_urlsafe(12)
        with self._lock:
            self._files[key] = content
            while sum(map(len, self._files.values())) > _UPLOAD_ROOM or len(self._files) > _MOST_UPLOADS:
                del self._files[next(iter(self._files))]
        return key

    def __getitem__(self, key: str) -> bytes:
        if (content := self._files.get(key)) is None:
            raise UsageError("that upload is no longer kept; drop the picture again")
        return content


@dataclass
class Group:
    """Duplicates with their details."""

    kind: str
    images: list[Hit]  # The keeper first.
    spare: list[str]
    reason: str


@dataclass
class DuplicateSearch:
    """A search that runs in the background, as it can take minutes."""

    revision: str
    stage: str = "Starting"
    done: int = 0
    total: int = 1
    groups: list[Group] | None = None  # None until it has finished.
    error: str | None = None

    def start(self, collection: Collection) -> None:
        """Begin on a thread that does not keep the process alive."""
        threading.Thread(target=self._run, args=(collection,), daemon=True).start()

    def _report(self, stage: str, done: int, total: int) -> None:
        self.stage, self.done, self.total = stage, done, total

    def _run(self, collection: Collection) -> None:
        try:
            found = collection.reporting_to(self._report).duplicates()
            self.groups = [
                Group(group.kind, list(map(collection.lookup, group.paths)), group.spare, group.reason)
                for group in found
            ]
        except Exception as error:  # Nothing else would tell the page to stop waiting.
            self.error = str(error) or type(error).__name__
