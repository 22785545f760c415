"""The code of a feature of visual words: a list of keypoints."""

import numpy as np

from etree.jit import Array

# A place is x and y in 65535ths of the picture's longer side, 16 * -log2 of the keypoint's sigma
# on the same scale, and the angle in 256ths of a turn.
X, Y, SHRINK, ANGLE = range(4)
PLACE_SCALE, SHRINK_SCALE, ANGLE_SCALE = 65535, 16, 256
KEYPOINT = np.dtype(
    [("signature", "i8", (2,)), ("place", "u2", (4,)), ("word", "u2"), ("is_extra", "u1")], align=True
)


def word_histogram(keypoints: Array, idf: Array) -> Array:
    """Return the classic bag of words: counts weighted by idf, summing to 1 unless there are none."""
    weighted = np.bincount(keypoints["word"][keypoints["is_extra"] == 0], minlength=len(idf)) * idf
    return np.asarray(weighted / max(weighted.sum(), 1e-30), np.float32)
