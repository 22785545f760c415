"""The code of a dense feature: a vector, of which only the direction counts."""

import numpy as np

from etree.jit import Array

BYTE_LENGTH = 255


def unit_length(vectors: Array) -> Array:
    """Scale vectors along their last axis to length 1. Zeros stay zeros."""
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30))


def as_bytes(vector: Array) -> Array:
    """Round a non-negative vector's direction to bytes, which take a quarter of the room."""
    return np.rint(unit_length(vector) * BYTE_LENGTH).astype(np.uint8)


def as_halves(vectors: Array) -> Array:
    """Round vectors' directions so that they can be stored as float16, in half the room."""
    return unit_length(vectors).astype(np.float16).astype(np.float32)
