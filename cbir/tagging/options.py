"""What tagging is asked, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from cbir.errors import UsageError, checking_arguments
from cbir.store.labels import clean_labels
from etree.arguments import whole_number

ONE_CLASS_METHODS = ("softmax", "ovr", "ovo", "dag", "hierarchical")
METHODS = ("learnt", "vote", "two-pass", "ml-knn", "logistic", *ONE_CLASS_METHODS)
THRESHOLDS = ("tuned", "fixed", "cardinality", "top", "fallback")
LEARNERS = ("logistic", "svm")
_MOST_CANDIDATES = 25_000


def _candidate_names(given: Sequence[str]) -> tuple[str, ...]:
    names = clean_labels(given.split(",") if isinstance(given, str) else given)
    if given and not 0 < len(names) <= _MOST_CANDIDATES:
        raise UsageError(f"name from 1 to {_MOST_CANDIDATES:,} candidates, not {len(names):,}")
    return tuple(names)


@dataclass(frozen=True)
class Tag:
    """A suggested label, with the paths of the labelled neighbours that voted for it."""

    label: str
    probability: float
    neighbours: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class TagOptions:
    """How to tag. `Collection.tag` explains the fields."""

    method: str = METHODS[0]
    threshold: str = THRESHOLDS[0]
    top: int | None = None
    learner: str = LEARNERS[0]
    features: str | Sequence[str] | None = None
    candidates: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name, choices in (("method", METHODS), ("threshold", THRESHOLDS), ("learner", LEARNERS)):
            if getattr(self, name) not in choices:
                raise UsageError(f"{name} must be one of {', '.join(choices)}, not {getattr(self, name)!r}")
        object.__setattr__(self, "candidates", _candidate_names(self.candidates))
        if self.candidates and self.threshold == "cardinality":
            raise UsageError("the cardinality rule needs labelled images, so it takes no candidates")
        if self.top is not None:
            with checking_arguments():
                whole_number("top", self.top, 1)
            if self.threshold != THRESHOLDS[0]:
                raise UsageError("give a threshold or a number of top labels, not both")
