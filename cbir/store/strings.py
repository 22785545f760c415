"""Lists of byte strings as arrays."""

import itertools
from collections.abc import Iterable

import numpy as np

from cbir.store.foreign import all_native
from etree.arrayfile import Arrays, expect_offsets
from etree.jit import Array


def pack_bytes(name: str, strings: Iterable[bytes]) -> Arrays:
    """Return the strings end to end, and their offsets."""
    listed = list(strings)
    offsets = np.fromiter(itertools.accumulate(map(len, listed), initial=0), np.int64, len(listed) + 1)
    return {f"{name}/bytes": np.frombuffer(b"".join(listed), np.uint8), f"{name}/offsets": offsets}


def unpack_bytes(name: str, arrays: Arrays) -> list[bytes]:
    """Undo `pack_bytes`."""
    data, offsets = arrays[f"{name}/bytes"].tobytes(), arrays[f"{name}/offsets"]
    expect_offsets(offsets, len(data))
    return [data[start:end] for start, end in itertools.pairwise(offsets.tolist())]


def pack_paths(paths: Iterable[bytes]) -> Array:
    """End each path with a NUL, which none can hold. That is quicker to undo than offsets."""
    return np.frombuffer(b"\0".join([*paths, b""]), np.uint8)


def unpack_paths(array: Array) -> list[bytes]:
    """Undo `pack_paths`, whichever system did it."""
    return all_native(array.tobytes().split(b"\0")[:-1])


def pack_texts(name: str, texts: dict[int, str]) -> Arrays:
    """Return the arrays that hold a text for each of some numbers."""
    encoded = (text.encode(errors="surrogatepass") for text in texts.values())
    return {f"{name}/keys": np.fromiter(texts, np.int64, len(texts)), **pack_bytes(name, encoded)}


def unpack_texts(name: str, arrays: Arrays) -> dict[int, str]:
    """Undo `pack_texts`."""
    texts = (text.decode(errors="surrogatepass") for text in unpack_bytes(name, arrays))
    return dict(zip(arrays[f"{name}/keys"].tolist(), texts, strict=True))
