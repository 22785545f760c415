"""The feature contract, and the blocks in which a run of images' codes is kept."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from cbir.errors import CbirError
from cbir.features.vectors import Vectors
from cbir.images.load import Picture
from etree.arrayfile import Arrays
from etree.jit import Array


class Block(Protocol):
    """One feature's codes for the rows of one segment."""

    @classmethod
    def build(cls, codes: Sequence[Array], model: Arrays) -> Self:
        """Index one code a row."""

    @classmethod
    def from_arrays(cls, arrays: Arrays, model: Arrays, n_rows: int) -> Self:
        """Restore a block, raising ValueError if the arrays do not fit together."""

    def to_arrays(self) -> Arrays:
        """Flatten for a file."""

    def codes(self, rows: Array) -> list[Array]:
        """Return what `build` was given for these different rows."""

    def search(
        self, queries: Sequence[Array], count: int, allow: Array, exact: bool, tfidf: bool
    ) -> tuple[Array, Callable[[Array], Array]]:
        """Return `count` allowed rows a query, and a function from rows to their similarities.

        At least `count` rows are allowed. Both arrays have one line a query.
        """


class Feature:
    """A way to describe pictures. A subclass needs a `name` and `extract`.

    If `fits` is set, `extract` gives raw arrays, `fit` learns a model from a sample of them, and
    `encode` turns them into codes. Otherwise `extract` gives the codes. Unless `block` is
    changed, a code is a vector, and pictures are compared by the cosine of their codes.
    """

    name: str
    block: type[Block] = Vectors
    weight = 1.0  # Its say in the fused ranking; 0 for none.
    floor = 0.02  # Similarities that spread less than this are noise, and are not amplified.
    fits = False

    def settings(self) -> dict[str, Any]:
        """Return what the index must record to make this feature again, as JSON values."""
        return {}

    def extract(self, pictures: Sequence[Picture]) -> Sequence[Array]:
        """Return one array a picture. Threads call this at the same time."""
        raise NotImplementedError

    def fit(self, sample: Sequence[Array], n_jobs: int) -> Arrays:
        """Learn a model from raw arrays."""
        raise NotImplementedError

    def encode(self, raws: Sequence[Array], model: Arrays) -> Sequence[Array]:
        """Turn raw arrays into codes."""
        return raws

    def as_queries(self, codes: Sequence[Array], model: Arrays) -> Sequence[Array]:
        """Turn codes into what the block is searched with."""
        return codes

    def embed_text(self, texts: Sequence[str]) -> Sequence[Array] | None:
        """Return the codes of pictures that the texts describe, if this feature can."""
        return None


def extract_raws(feature: Feature, pictures: Sequence[Picture]) -> list[Array]:
    """Run a feature, holding it to its contract."""
    raws = [np.asarray(raw) for raw in feature.extract(pictures)]
    if len(raws) != len(pictures):
        raise CbirError(f"the feature {feature.name!r} gave {len(raws)} arrays for {len(pictures)} pictures")
    for raw, picture in zip(raws, pictures, strict=True):
        if raw.dtype.kind == "f" and not np.isfinite(raw).all():
            raise CbirError(f"the feature {feature.name!r} gave NaN or infinity for {picture.path}")
    return raws


@dataclass(frozen=True)
class Raws:
    """Raw arrays of any shapes, kept until their feature's model is frozen."""

    values: Array
    shapes: Array  # (n_rows, n_axes)

    @classmethod
    def build(cls, raws: Sequence[Array]) -> Self:
        """Pack arrays of one type and number of axes."""
        shapes = np.array([raw.shape for raw in raws], np.int64)
        return cls(np.concatenate([raw.ravel() for raw in raws]), shapes)

    def to_arrays(self) -> Arrays:
        """Flatten for a file."""
        return {"values": self.values, "shapes": self.shapes}

    def codes(self, rows: Array) -> list[Array]:
        """Return the arrays of these rows."""
        starts = np.concatenate([[0], np.cumsum(self.shapes.prod(axis=1))])
        return [self.values[starts[row] : starts[row + 1]].reshape(self.shapes[row]) for row in rows]
