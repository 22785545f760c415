"""Storing a large catalogue as a file that is seldom written, and a small patch to it."""

import numpy as np

from etree.arrayfile import Arrays, group_of, prefixed
from etree.jit import Array

_SMALLEST_PATCHED = 1 << 20  # Bytes. Writing so few takes no longer than syncing them.
_LARGEST_SHARE = 0.02  # Each checkpoint writes the whole patch again, so it must stay small.
_SPARE = 4096  # Entries that even a short array may gain.
_BLOCK = 64  # Bytes that are compared and replaced together.
_BLOCKS_AT_ONCE = 1 << 16


def _octets(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _blocks(octets: Array, count: int) -> Array:
    return octets[: count * _BLOCK].reshape(count, _BLOCK)


def _differing(old: Array, new: Array) -> Array:
    runs = (slice(at, at + _BLOCKS_AT_ONCE) for at in range(0, len(old) + 1, _BLOCKS_AT_ONCE))
    words = ((run, old[run].view(np.int64) != new[run].view(np.int64)) for run in runs)
    return np.concatenate([np.flatnonzero(differs.view(np.int64)) + run.start for run, differs in words])


def with_room(arrays: Arrays) -> Arrays | None:
    """Return a base for patches: the arrays with zeros after them, to grow into. None if they are small."""
    if sum(array.nbytes for array in arrays.values()) < _SMALLEST_PATCHED:
        return None
    return {
        name: np.concatenate(
            [array, np.zeros((int(len(array) * _LARGEST_SHARE) + _SPARE, *array.shape[1:]), array.dtype)]
        )
        for name, array in arrays.items()
    }


def patch_for(base: Arrays, arrays: Arrays) -> Arrays | None:
    """Return what turns a base into other arrays of its types, or None if it is best written anew."""
    room, patch = _LARGEST_SHARE * sum(array.nbytes for array in base.values()), Arrays()
    for name, array in arrays.items():
        if len(array) > len(base[name]):
            return None
        new = _octets(array)
        count = len(new) // _BLOCK
        places = _differing(_blocks(_octets(base[name]), count), _blocks(new, count))
        if (room := room - len(places) * _BLOCK) < 0:
            return None
        parts = {"length": np.array([len(array)]), "places": places, "blocks": _blocks(new, count)[places]}
        patch |= prefixed(name, parts | {"tail": new[count * _BLOCK :]})
    return patch


def patched(base: Arrays, patch: Arrays) -> Arrays:
    """Apply a patch to a base in place, so that a mapped one is copied only where it changes."""
    arrays = {}
    for name, array in base.items():
        parts = group_of(name, patch)
        arrays[name] = np.require(array[: parts["length"][0]], requirements="W")
        octets = _octets(arrays[name])
        count = len(octets) // _BLOCK
        _blocks(octets, count)[parts["places"]], octets[count * _BLOCK :] = parts["blocks"], parts["tail"]
    return arrays
