"""What an audit answers, and how its checks flag a picture."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cbir.retrieval.query import Item
from etree.jit import Array

PROBLEMS = ("wrong-label", "missing-label", "outlier", "blurry", "dark", "bright", "blank")


@dataclass(frozen=True)
class Finding:
    """A problem with a picture.

    Attributes
    ----------
    path : the picture's file.
    problem : "wrong-label", "missing-label", "outlier", "blurry", "dark", "bright" or "blank".
    score : from 0.5 to 1; higher is worse. It ranks the findings of one problem.
    id, time : the file's id, and the seconds into a video.
    label : the label that seems wrong.
    suggested : the label that the picture should probably have.
    voters : paths of similar pictures that carry the suggested label.
    """

    path: str
    problem: str
    score: float
    id: int
    time: float | None = None
    label: str | None = None
    suggested: str | None = None
    voters: list[str] = field(default_factory=list)

    @property
    def item(self) -> Item:
        """This picture as a query."""
        return Item(self.id, self.time)


@dataclass(frozen=True)
class Audit:
    """Findings by problem, the worst of each first. Iterating over an audit yields them.

    `summary` counts the `pictures`, each problem, probable `duplicates` beyond the first of each,
    `unreadable` files, and pictures `without-keypoints` if the index has a feature that finds any.
    """

    findings: list[Finding]
    summary: dict[str, int]

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.findings)

    def __len__(self) -> int:
        return len(self.findings)


class Flag(NamedTuple):
    """A finding while it is still a row."""

    row: int
    problem: str
    score: float
    label: str | None = None
    suggested: str | None = None
    voters: Sequence[int] = ()


def excess(values: Array, least: float, spreads: float) -> Array:
    """Return how far values lie above the median, over a limit of so many spreads but at least `least`.

    A spread is about one standard deviation of the upper side, even if a tenth of the values are wild.
    """
    median = np.median(values)
    return np.asarray((values - median) / max(least, spreads * float(np.quantile(values, 0.85) - median)))


def flags_beyond(rows: Array, problem: str, ratios: Array) -> list[Flag]:
    """Flag the rows whose excess, as a multiple of what is allowed, is over 1."""
    return [Flag(rows[at], problem, ratios[at] / (1 + ratios[at])) for at in np.flatnonzero(ratios > 1)]
