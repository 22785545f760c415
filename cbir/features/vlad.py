"""The dense word vector, which finds the same kind of picture.

The statistics of dense texture words and of dense colour words are joined and reduced by PCA.
"""

from collections.abc import Sequence

import numpy as np

from cbir.features.base import Feature
from cbir.features.dense_words import DenseWords, Part, fit_words, statistics
from cbir.features.grids import colour_grids, texture_grids
from cbir.images.load import Picture
from etree.arrayfile import Arrays, group_of, prefixed
from etree.jit import Array
from etree.projection import principal_axes
from etree.threads import over_slices, serial_blas

DIMENSIONS = 384
_AREA = 192 * 128
_SHORTEST_SIDE = 32
_TRAINING_PICTURES = 400
_MOST_PCA_PICTURES = 4096
_PANEL = 256  # Rows of the axes that are widened at once, within the cache.
_PARTS = {"texture": Part(texture_grids, 47, 64, 0.6), "colour": Part(colour_grids, 23, 128, 0.8)}


def _long_vectors(raws: Sequence[Array], model: Arrays) -> Array:
    parts = [(part, DenseWords(**group_of(name, model))) for name, part in _PARTS.items()]
    return np.stack([np.concatenate([statistics(pixels, *part) for part in parts]) for pixels in raws])


class Vlad(Feature):
    """Statistics of dense visual words, as one short vector."""

    name = "vlad"
    weight = 2.0
    fits = True

    def extract(self, pictures: Sequence[Picture]) -> list[Array]:
        """Return small copies of the pictures, which take less room than their descriptors."""
        sizes = (
            np.clip(picture.size_for(_AREA), _SHORTEST_SIDE, _AREA // _SHORTEST_SIDE) for picture in pictures
        )
        return [picture.resized(*size.tolist()) for picture, size in zip(pictures, sizes, strict=True)]

    def fit(self, sample: Sequence[Array], n_jobs: int) -> Arrays:
        """Grow the words of each part, then find the principal components of their statistics."""
        rng = np.random.default_rng(0)
        sample = [sample[at] for at in rng.permutation(len(sample))[:_MOST_PCA_PICTURES]]
        parts = list(_PARTS.items())

        def fit_part(which: slice) -> Arrays:
            name, part = parts[which.start]
            words = fit_words(sample[:_TRAINING_PICTURES], part, np.random.default_rng(0))
            return prefixed(name, words._asdict())

        with serial_blas():
            model = {
                name: array
                for found in over_slices(fit_part, len(parts), n_jobs, 1)
                for name, array in found.items()
            }
            vectors = np.concatenate(
                over_slices(lambda some: _long_vectors(sample[some], model), len(sample), n_jobs, 32)
            )
            axes = principal_axes(vectors, min(DIMENSIONS, len(sample)), rng)[1]
        steps = np.maximum(np.abs(axes).max(axis=0) / 127, 1e-30).astype(np.float32)
        whole = np.ascontiguousarray(np.rint(axes / steps), np.int8)  # As floats, they would be 19 MB.
        return model | {"mean": vectors.mean(axis=0), "axes": whole, "steps": steps}

    def encode(self, raws: Sequence[Array], model: Arrays) -> list[Array]:
        """Return each picture's vector."""
        vectors, axes = _long_vectors(raws, model) - model["mean"], model["axes"]
        sums = np.zeros((len(raws), axes.shape[1]), np.float32)
        for at in range(0, len(axes), _PANEL):
            sums += vectors[:, at : at + _PANEL] @ axes[at : at + _PANEL].astype(np.float32, copy=False)
        sums *= model.get("steps", 1)  # Format 1 has floats, and no steps.
        return list(sums)
