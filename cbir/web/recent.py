"""What the server keeps for a while, in memory only."""

import secrets
import threading
from collections.abc import Sized
from typing import Generic, TypeVar

from cbir.errors import UsageError

Kept = TypeVar("Kept", bound=Sized)
_MOST_KEPT = 256


class Recent(Generic[Kept]):
    """The latest of some things, whose lengths add up to at most `room`."""

    def __init__(self, room: int, if_forgotten: str) -> None:
        self._room, self._if_forgotten = room, if_forgotten
        self._things: dict[str, Kept] = {}
        self._lock = threading.Lock()

    def add(self, thing: Kept) -> str:
        """Keep something, and return the key to it."""
        key = secrets.token_urlsafe(12)
        with self._lock:
            self._things[key] = thing
            while sum(map(len, self._things.values())) > self._room or len(self._things) > _MOST_KEPT:
                del self._things[next(iter(self._things))]
        return key

    def __getitem__(self, key: str) -> Kept:
        if (thing := self._things.get(key)) is None:
            raise UsageError(self._if_forgotten)
        return thing
