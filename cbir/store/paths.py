"""Many paths as one array of bytes, so that a large catalogue opens without making an object of each."""

import functools
from collections.abc import Iterable, Mapping
from typing import Self

import numpy as np

from cbir.store.foreign import native
from cbir.store.strings import pack_paths, unpack_paths
from etree.arrayfile import Arrays, expect, expect_offsets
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

    def __init__(self, octets: Array, starts: Array | None = None) -> None:
        self._octets = octets
        self._starts = np.concatenate([[0], np.flatnonzero(octets == 0) + 1]) if starts is None else starts

    @classmethod
    def of(cls, paths: Iterable[bytes]) -> Self:
        """Pack some paths."""
        return cls(pack_paths(paths).copy())

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Read stored paths, and respell them if another kind of system wrote them."""
        octets, starts = arrays["paths"], arrays["path_starts"]
        expect(octets, np.uint8, len(octets))
        expect(starts, np.int64, len(starts))
        expect_offsets(starts, len(octets))
        paths = cls(octets, starts)
        return paths if not len(paths) or native(paths[0]) == paths[0] else cls.of(unpack_paths(octets))

    def to_arrays(self) -> Arrays:
        """Flatten for a file."""
        return {"paths": self._octets, "path_starts": self._starts}

    @functools.cached_property
    def listed(self) -> list[bytes]:
        """All the paths."""
        return self._octets.tobytes().split(b"\0")[:-1]

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, position: int) -> bytes:
        return self._octets[self._starts[position] : self._starts[position + 1] - 1].tobytes()

    def take(self, positions: Array) -> list[bytes]:
        """Return some of the paths."""
        source = self if _FEW * len(positions) < len(self) else self.listed
        return [source[position] for position in positions.tolist()]

    def starting_with(self, prefix: bytes) -> Array:
        """Return the positions of the paths that begin so. With a NUL at its end, they must equal it."""
        return _starting_with(self._octets, self._starts, np.frombuffer(prefix, np.uint8).copy())

    def extended(self, paths: Iterable[bytes]) -> Self:
        """Return these paths and more."""
        more = self.of(paths)
        starts = np.concatenate([self._starts[:-1], more._starts + len(self._octets)])
        return type(self)(np.concatenate([self._octets, more._octets]), starts)

    def replaced(self, paths: Mapping[int, bytes]) -> Self:
        """Return these paths with others at some positions."""
        return self.of(paths.get(position, path) for position, path in enumerate(self.listed))

    def kept(self, mask: Array) -> Self:
        """Return the masked paths."""
        return type(self)(self._octets[np.repeat(mask, np.diff(self._starts))])
