"""Storing a large catalogue as a file that is seldom written, and a small patch to it."""

import numpy as np

from etree.arrayfile import Arrays, expect
from etree.jit import Array

_SMALLEST_PATCHED = 1 << 20  # Bytes. Writing so few takes no longer than syncing them.
_LARGEST_SHARE = 0.02  # Each checkpoint writes the whole patch again, so it must stay small.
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


def patch_for(base: Arrays, arrays: Arrays) -> Arrays | None:
    """Return what turns the base into other arrays of its types, or None if it is best written anew."""
    room = sum(array.nbytes for array in base.values())
    if room < _SMALLEST_PATCHED or base.keys() != arrays.keys():
        return None
    room, patch = int(room * _LARGEST_SHARE), Arrays()
    for name, array in arrays.items():
        old, new = _octets(base[name]), _octets(array)
        count = min(len(old), len(new)) // _BLOCK
        places, tail = _differing(_blocks(old, count), _blocks(new, count)), new[count * _BLOCK :]
        if (room := room - len(places) * _BLOCK - len(tail)) < 0:
            return None
        patch |= {
            f"{name}/places": places,
            f"{name}/blocks": _blocks(new, count)[places],
            f"{name}/tail": tail,
        }
        patch[f"{name}/kept"] = np.array([count])
    return patch


def patched(base: Arrays, patch: Arrays) -> Arrays:
    """Apply a patch, raising ValueError if it does not fit."""
    arrays = {}
    for name, array in base.items():
        count, places = int(patch[f"{name}/kept"][0]), patch[f"{name}/places"]
        expect(patch[f"{name}/blocks"], np.uint8, len(places), _BLOCK)
        octets = np.concatenate([_octets(array)[: count * _BLOCK], patch[f"{name}/tail"]])
        _blocks(octets, count)[places] = patch[f"{name}/blocks"]
        arrays[name] = octets.view(array.dtype).reshape(-1, *array.shape[1:])
    return arrays
