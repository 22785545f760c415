"""The code of a feature of visual words: a list of keypoints, the strongest first."""

from collections.abc import Sequence

import numpy as np

from etree.jit import Array

# A place is x and y in 65535ths of the picture's longer side, 16 * -log2 of the keypoint's sigma
# on the same scale, and the angle in 256ths of a turn.
X, Y, SHRINK, ANGLE = range(4)
PLACE_SCALE, SHRINK_SCALE, ANGLE_SCALE = 65535, 16, 256
KEYPOINT = np.dtype(
    [("signature", "i8", (2,)), ("word", "u2"), ("x", "u2"), ("y", "u2"), ("shrink", "u1"), ("angle", "u1")],
    align=True,
)
WORD_LIMIT = 1 << 16


def make_keypoints(signatures: Array, words: Array, places: Array) -> Array:
    """Put keypoints together."""
    keypoints = np.empty(len(words), KEYPOINT)
    keypoints["signature"], keypoints["word"] = signatures, words
    keypoints["x"], keypoints["y"] = places[:, X], places[:, Y]
    keypoints["shrink"], keypoints["angle"] = places[:, SHRINK].clip(max=255), places[:, ANGLE] % ANGLE_SCALE
    return keypoints


def places_of(keypoints: Array) -> Array:
    """Return a row of four numbers for each keypoint."""
    return np.stack([keypoints[name] for name in ("x", "y", "shrink", "angle")], axis=1)


def end_to_end(codes: Sequence[Array]) -> tuple[Array, Array]:
    """Return several pictures' keypoints as one array, and where each picture's start."""
    octets = np.concatenate([code.view(np.uint8) for code in codes])  # NumPy copies records field by field.
    return octets.view(KEYPOINT), np.cumsum([0, *map(len, codes)], dtype=np.int64)


def word_histogram(keypoints: Array, idf: Array) -> Array:
    """Return the classic bag of words: counts weighted by idf, summing to 1 unless there are none."""
    weighted = np.bincount(keypoints["word"], minlength=len(idf))[: len(idf)] * idf
    return np.asarray(weighted / max(weighted.sum(), 1e-30), np.float32)
