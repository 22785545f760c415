"""Users' own names for rows: whole numbers or strings."""

import json
from numbers import Integral
from typing import Any

import numpy as np

from etree.jit import Array

_INT64 = np.iinfo(np.int64)


def as_keys(given: Any, name: str) -> Array:
    """Return keys of any shape as int64, or as objects if they are strings or larger numbers."""
    if isinstance(given, np.ndarray) and given.dtype.kind == "i":
        return given.astype(np.int64)
    keys = np.array(given, object)
    if all(isinstance(key, str) for key in keys.flat) and keys.size:
        return np.array([str(key) for key in keys.flat], object).reshape(keys.shape)
    for key in keys.flat:
        if isinstance(key, bool) or not isinstance(key, Integral):
            raise TypeError(f"{name} must be all whole numbers or all strings; one is {key!r}")
    numbers = [int(key) for key in keys.flat]
    fits = all(_INT64.min <= number <= _INT64.max for number in numbers)
    return np.array(numbers, np.int64 if fits else object).reshape(keys.shape)


def are_strings(keys: Array) -> bool:
    """Say whether keys, of which there are some, are strings."""
    return isinstance(keys.flat[0], str)


def check_distinct(keys: Array) -> None:
    """Raise ValueError if a key is given twice."""
    ordered = np.sort(keys)
    if len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
        raise ValueError(f"the key {repeated[:1].tolist()[0]!r} is given twice")


def keys_to_array(keys: Array) -> Array:
    """Return keys as numbers that a file can hold: int64, or the bytes of a JSON list."""
    return keys if keys.dtype == np.int64 else np.frombuffer(json.dumps(keys.tolist()).encode(), np.uint8)


def keys_from_array(stored: Array) -> Array:
    """Undo `keys_to_array`."""
    return stored if stored.dtype == np.int64 else np.array(json.loads(stored.tobytes()), object)
