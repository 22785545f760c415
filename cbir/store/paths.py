"""Many paths as one array of bytes, so that a large catalogue opens without making an object of each."""

import functools
from collections.abc import Iterable, Mapping
from typing import Self

import numpy as np

from cbir.store.foreign import native
from cbir.store.strings import pack_paths, unpack_paths
from etree.jit import Array, kernel

_FEW = 16  # A path cut out by itself takes about as long as so many in a split of all.


@kernel
def _starting_with(octets: Array, starts: Array, prefix: Array) -> Array:
    found, count = np.empty(len(starts) - 1, np.int64), 0
    for number in range(len(found)):
        at = len(prefix) - 1  # Backwards, since paths begin alike.
        if starts[number] + at < starts[number + 1]:
            while at >= 0 and octets[starts[number] + at] == prefix[at]:
                at -= 1
            found[count] = number
            count += at < 0
    return found[:count]


class Paths:
    """A list of paths that never changes. Each is ended by a NUL."""

    def __init__(self, octets: Array) -> None:
        self.octets = octets

    @classmethod
    def of(cls, paths: Iterable[bytes]) -> Self:
        """Pack some paths."""
        return cls(pack_paths(paths).copy())

    @classmethod
    def from_array(cls, octets: Array) -> Self:
        """Read stored paths, and respell them if another kind of system wrote them."""
        paths = cls(octets)
        is_native = all(native(first) == first for first in paths.take(np.arange(len(paths))[:1]))
        return paths if is_native else cls.of(unpack_paths(octets))

    @functools.cached_property
    def _starts(self) -> Array:
        return np.concatenate([[0], np.flatnonzero(self.octets == 0) + 1])

    @functools.cached_property
    def listed(self) -> list[bytes]:
        """All the paths."""
        return self.octets.tobytes().split(b"\0")[:-1]

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, position: int) -> bytes:
        return self.octets[self._starts[position] : self._starts[position + 1] - 1].tobytes()

    def take(self, positions: Array) -> list[bytes]:
        """Return some of the paths."""
        source = self if _FEW * len(positions) < len(self) else self.listed
        return [source[position] for position in positions.tolist()]

    def starting_with(self, prefix: bytes) -> Array:
        """Return the positions of the paths that begin so. With a NUL at its end, they must equal it."""
        return _starting_with(self.octets, self._starts, np.frombuffer(prefix, np.uint8).copy())

    def extended(self, paths: Iterable[bytes]) -> Self:
        """Return these paths and more."""
        return type(self)(np.concatenate([self.octets, pack_paths(paths)]))

    def replaced(self, paths: Mapping[int, bytes]) -> Self:
        """Return these paths with others at some positions."""
        return self.of(paths.get(position, path) for position, path in enumerate(self.listed))

    def kept(self, mask: Array) -> Self:
        """Return the masked paths."""
        return type(self)(self.octets[np.repeat(mask, np.diff(self._starts))])
