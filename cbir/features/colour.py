"""The colour features, and the thumbnail by which copies are recognised."""

from collections.abc import Sequence
from dataclasses import dataclass

from cbir.features.base import Feature
from cbir.features.histogram import hsv_histogram
from cbir.features.vectors import as_bytes, as_halves
from cbir.images.load import Picture
from etree.jit import Array

# A stronger root than Hellinger's square root: it keeps a large background from deciding.
_POWER = 0.3
THUMBNAIL_SIDE = 16


@dataclass
class Hsv(Feature):
    """Roots of HSV histograms over a grid of blocks."""

    name: str
    grid: int
    bins: tuple[int, int, int]
    n_greys: int

    def extract(self, pictures: Sequence[Picture]) -> list[Array]:
        """Return each picture's histogram as bytes."""
        counts = (hsv_histogram(picture.pixels, self.grid, self.bins, self.n_greys) for picture in pictures)
        return [as_bytes(histogram**_POWER) for histogram in counts]


class Thumbnail(Feature):
    """A tiny grey picture less its mean, which resizing and recolouring hardly change."""

    name = "thumbnail"
    weight = 0.0

    def extract(self, pictures: Sequence[Picture]) -> list[Array]:
        """Return each thumbnail row by row; zeros for a picture of one colour."""
        greys = [picture.grey(THUMBNAIL_SIDE, THUMBNAIL_SIDE).ravel() for picture in pictures]
        return [as_halves((grey - grey.mean()) * (grey.std() > 0.25)) for grey in greys]
