"""What a search is asked, and what it answers."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from cbir.errors import UsageError, checking_arguments
from cbir.images.load import Box, Source
from cbir.retrieval.filters import NO_FILTERS, Filters, Names
from cbir.retrieval.query import Item
from cbir.store.labels import Labels
from cbir.store.snapshot import Snapshot
from etree.arguments import whole_number
from etree.jit import Array

RANKINGS = ("signatures", "tfidf")
_SHOWN = 100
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
    taken: str | None = None  # As 2024-07-31T18:30:00, by the clock of the place.
    modified: str | None = None  # When the file was last written, likewise.
    content: str = ""  # The first 32 hexadecimal digits of the file's SHA-256.

    @property
    def item(self) -> Item:
        """This picture as a query."""
        return Item(self.id, self.time)

    @property
    def file_item(self) -> Item:
        """This picture's whole file, for as long as it has this very content."""
        return Item(self.id, None, self.content)

    def _repr_html_(self) -> str:
        from cbir.images.sheet import Tile, as_html

        caption = f"{self.score:.2f} {os.path.basename(self.path)} {', '.join(self.labels)}"
        return as_html(Tile(self.path, caption, self.time, self.match.corners if self.match else None))


class Hits(list[Hit]):
    """A list of hits, which a notebook shows as pictures."""

    def _repr_html_(self) -> str:
        more = f"<p>and {len(self) - _SHOWN:,} more</p>" if len(self) > _SHOWN else ""
        return "".join(hit._repr_html_() for hit in self[:_SHOWN]) + more if self else "<p>No hits.</p>"


def hits_of(
    snapshot: Snapshot,
    labels: Labels,
    rows: Array,
    scores: Array,
    shares: Sequence[dict[str, float]] | None = None,
    matches: Sequence[Match | None] | None = None,
) -> list[Hit]:
    """Describe some rows."""
    return Hits(
        Hit(
            path=file.name,
            score=score,
            labels=labels.of(file.id),
            id=file.id,
            size=file.size,
            bytes=file.stamp.size,
            time=snapshot.catalogue.time(rows[at]),
            shares=shares[at] if shares else {},
            match=matches[at] if matches else None,
            taken=file.taken.isoformat() if file.taken else None,
            modified=file.modified.isoformat(),
            content=file.fingerprint.content_text,
        )
        for at, (file, score) in enumerate(zip(snapshot.files(rows), scores.tolist(), strict=True))
    )


@dataclass(frozen=True)
class Request:
    """The options of a search, which `Collection.search` explains."""

    k: int = 10
    box: Box | None = None
    like: Sequence[Source | Item] = ()
    unlike: Sequence[Source | Item] = ()
    label: Names = ()
    without_label: Names = ()
    text: str | None = None
    suggest: bool = False
    features: str | Sequence[str] | None = None
    ranking: str = "signatures"
    exact: bool = False
    include_self: bool = False
    filters: Filters = NO_FILTERS
    verified: bool = False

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

    @property
    def conditions(self) -> Filters:
        """The filters, with `label` and `without_label` among them."""
        if not self.label and not self.without_label:
            return self.filters
        return self.filters.with_labels(self.label, self.without_label)
