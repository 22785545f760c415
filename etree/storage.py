"""The forms in which an index holds its rows.

| Type | Holds |
|---|---|
| float32, uint8 | the values |
| int16 | the bits of float16 values, since numba has no such type |
| int8 | whole multiples of a step, then that step in four more bytes, as a float32 |
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from etree.jit import Array, aligned_zeros

STORAGES = ("lossless", "float16", "int8")
FLOAT16, BFLOAT16 = np.dtype(np.int16), np.dtype(np.uint16)
STEP_BYTES = 4
LARGEST_FLOAT16 = float(np.finfo(np.float16).max)
_BATCH_VALUES = 1 << 20
# The types to try in turn; the last is used even if it rounds.
_TYPES = {
    "lossless": (np.uint8, FLOAT16, np.float32),
    "float16": (np.uint8, FLOAT16),
    "int8": (np.uint8, np.int8),
}


def as_bfloat16(values: Array) -> Array:
    """Return the upper halves of float32 values, rounded."""
    return ((np.asarray(values, np.float32).view(np.uint32) + 0x8000) >> 16).astype(BFLOAT16)


def batches(count: int, width: int) -> Iterator[slice]:
    """Cut rows into runs of a few megabytes."""
    size = _BATCH_VALUES // width + 1
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def dimensions(rows: Array) -> int:
    """Return the length of the vectors that stored rows stand for."""
    return rows.shape[-1] - STEP_BYTES * (rows.dtype == np.int8)


def rounding_steps(rows: Array) -> Array:
    """Return the step of each int8 row, as a column."""
    return np.ascontiguousarray(rows[..., -STEP_BYTES:]).view(np.float32)


def decoded(rows: Array) -> Array:
    """Return stored rows, or bfloat16 values, as float32."""
    if rows.dtype == np.int8:
        return rows[..., :-STEP_BYTES] * rounding_steps(rows)
    if rows.dtype == BFLOAT16:
        return (rows.astype(np.uint32) << 16).view(np.float32)
    return np.asarray(rows.view(np.float16) if rows.dtype == FLOAT16 else rows, np.float32)


def _encoded(batch: Array, dtype: np.dtype) -> Array:
    if dtype == np.int8:
        steps = np.abs(batch).max(axis=1, keepdims=True) / np.float32(127)
        multiples = np.rint(batch / np.where(steps > 0, steps, np.float32(1)))
        return np.hstack([multiples.clip(-127, 127).astype(np.int8), steps.view(np.int8)])
    with np.errstate(invalid="ignore", over="ignore"):
        return batch.astype(np.float16).view(FLOAT16) if dtype == FLOAT16 else batch.astype(dtype, copy=False)


def fits_bytes(rows: Array) -> bool:
    """Say whether values are whole numbers from 0 to 255."""
    return bool((_encoded(rows, np.dtype(np.uint8)) == rows).all())


def stored(read: Callable[[], Iterable[Array]], shape: tuple[int, int], storage: str) -> Array:
    """Store the float32 batches that `read` yields, in the smallest type that the storage allows."""
    types = [np.dtype(kind) for kind in _TYPES[storage]]
    for dtype in types:
        rows, filled = aligned_zeros((shape[0], shape[1] + STEP_BYTES * (dtype == np.int8)), dtype), 0
        for batch in read():
            encoded = _encoded(batch, dtype)
            if dtype != types[-1] and not (decoded(encoded) == batch).all():
                break
            rows[filled : filled + len(batch)] = encoded
            filled += len(batch)
        else:
            break
    return rows
