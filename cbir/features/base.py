"""The feature contract."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cbir.errors import CbirError
from cbir.images.load import Picture
from etree.arrayfile import Arrays
from etree.jit import Array


class Feature:
    """A way to describe pictures. A subclass needs a `name` and `extract`.

    If `fits` is set, `extract` gives raw arrays, `fit` learns a model from a sample of them, and
    `encode` turns them into codes. Otherwise `extract` gives the codes.

    Attributes
    ----------
    name : letters, digits and hyphens; unique within an index.
    kind : how codes are stored and compared. A "dense" code is a vector, compared by cosine.
    version : raise it whenever the codes change. An index then asks to be rebuilt.
    weight : its say in the fused ranking; 0 for none.
    floor : similarities that spread less than this are noise, and are not amplified.
    fits : whether it learns a model from the collection.
    """

    name: str
    kind = "dense"
    version = 1
    weight = 1.0
    floor = 0.02
    fits = False

    def settings(self) -> dict[str, Any]:
        """Return whatever else decides the codes, as JSON values. An index records and checks it."""
        return {}

    def extract(self, pictures: Sequence[Picture]) -> Sequence[Array]:
        """Return one array a picture. Threads call this at the same time."""
        raise NotImplementedError

    def fit(self, sample: Sequence[Array], n_jobs: int) -> Arrays:
        """Learn a model from raw arrays."""
        raise NotImplementedError

    def fit_encode(self, sample: Sequence[Array], n_jobs: int) -> tuple[Arrays, Sequence[Array]]:
        """Return the model, and any codes of the sample's first pictures that fitting has made anyway."""
        return self.fit(sample, n_jobs), []

    def encode(self, raws: Sequence[Array], model: Arrays) -> Sequence[Array]:
        """Turn raw arrays into codes."""
        return raws

    def as_queries(self, codes: Sequence[Array], model: Arrays) -> Sequence[Array]:
        """Turn codes into what the index is searched with. Keypoints may only gain more at their end."""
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
