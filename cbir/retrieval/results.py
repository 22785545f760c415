"""What a search is asked, and what it answers."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from cbir.errors import UsageError, checking_arguments
from cbir.images.load import Box, Source
from cbir.retrieval.query import Item
from cbir.retrieval.view import View
from cbir.store.labels import Labels, clean_labels
from etree.arguments import whole_number
from etree.jit import Array

RANKINGS = ("signatures", "tfidf")
_LEAST_OF_BOX = {"x": -(2**31), "y": -(2**31), "width": 1, "height": 1}


@dataclass(frozen=True)
class Match:
    """Where the query lies in a hit, in pixels of the upright original."""

    inliers: int  # Keypoints that agree on the place.
    box: tuple[int, ...]  # x, y, width, height
    corners: list[list[float]]  # The query's, clockwise from its top left.


@dataclass(frozen=True)
class Hit:
    """An indexed picture. Higher scores are better; `shares` splits one between the features."""

    path: str
    score: float
    labels: list[str]
    id: int
    size: tuple[int, ...]  # Width and height.
    bytes: int
    time: float | None = None  # Seconds into a video.
    shares: dict[str, float] = field(default_factory=dict)
    match: Match | None = None

    @property
    def item(self) -> Item:
        """This picture as a query."""
        return Item(self.id, self.time)


def hit_of(
    view: View,
    labels: Labels,
    row: int,
    score: float,
    shares: dict[str, float] | None = None,
    match: Match | None = None,
) -> Hit:
    """Describe a row."""
    file = view.catalogue.files[view.positions[row]]
    file_id, size, n_bytes = int(file["id"]), tuple(file["size"].tolist()), int(file["stamp"][0])
    return Hit(
        view.path(row),
        float(score),
        labels.of(file_id),
        file_id,
        size,
        n_bytes,
        view.catalogue.time(row),
        shares or {},
        match,
    )


@dataclass(frozen=True)
class Request:
    """The options of a search.

    Attributes
    ----------
    k : how many hits; fewer come back only if fewer pictures are eligible.
    box : x, y, width and height of the region of the query to look for.
    like, unlike : further pictures that steer the ranking. They are left out of the hits.
    label, without_label : a hit carries all of the first and none of the second.
    text : a description to search for, with a model that embeds text.
    suggest : rank the unlabelled pictures that should probably carry `label`.
    features : the names of the features to rank by; by default all.
    ranking : "signatures", or "tfidf" for the classic comparison of word histograms.
    exact : score every picture, not only each feature's candidates.
    include_self : keep an indexed file among its own hits.
    """

    k: int = 10
    box: Box | None = None
    like: Sequence[Source | Item] = ()
    unlike: Sequence[Source | Item] = ()
    label: str | Sequence[str] = ()
    without_label: str | Sequence[str] = ()
    text: str | None = None
    suggest: bool = False
    features: str | Sequence[str] | None = None
    ranking: str = "signatures"
    exact: bool = False
    include_self: bool = False

    def __post_init__(self) -> None:
        with checking_arguments():
            whole_number("k", self.k, 1)
            if self.box is not None:
                for name, value in zip(_LEAST_OF_BOX, self.box, strict=False):
                    whole_number(f"the box's {name}", value, _LEAST_OF_BOX[name])
                if len(self.box) != 4 or max(self.box) >= 2**31:
                    raise ValueError("a box is four numbers of pixels: x, y, width and height")
        if self.ranking not in RANKINGS:
            raise UsageError(f"ranking must be {' or '.join(RANKINGS)}, not {self.ranking!r}")
        for name in ("like", "unlike"):
            if not isinstance(marks := getattr(self, name), list | tuple):
                object.__setattr__(self, name, [marks])

    def eligible(self, view: View, labels: Labels) -> Array:
        """Mask the rows that pass the label filters."""
        allow = view.present.copy()
        for names, wanted in ((() if self.suggest else self.label, True), (self.without_label, False)):
            for name in known_labels(names, labels):
                allow &= view.rows_of(labels.carriers(name)) == wanted
        return allow & ~view.rows_of(np.unique(labels.pairs[:, 0])) if self.suggest else allow


def known_labels(names: str | Sequence[str], labels: Labels) -> list[str]:
    """Clean the labels of a query, and refuse a misspelt one."""
    cleaned = clean_labels(names)
    for name in cleaned:
        if name not in labels.names:
            close = [other for other in labels.names if other.casefold() == name.casefold()]
            close = close or difflib.get_close_matches(name, labels.names, 1)
            raise UsageError(
                f"no image has the label {name!r}" + (f"; did you mean {close[0]!r}?" if close else "")
            )
    return cleaned
