"""What tagging is asked, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from cbir.errors import UsageError, checking_arguments
from etree.arguments import whole_number

ONE_CLASS_METHODS = ("softmax", "ovr", "ovo", "dag", "hierarchical")
METHODS = ("learnt", "vote", "two-pass", "ml-knn", "logistic", *ONE_CLASS_METHODS)
THRESHOLDS = ("tuned", "fixed", "cardinality", "top", "fallback")
LEARNERS = ("logistic", "svm")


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

    def __post_init__(self) -> None:
        for name, choices in (("method", METHODS), ("threshold", THRESHOLDS), ("learner", LEARNERS)):
            if getattr(self, name) not in choices:
                raise UsageError(f"{name} must be one of {', '.join(choices)}, not {getattr(self, name)!r}")
        if self.top is not None:
            with checking_arguments():
                whole_number("top", self.top, 1)
            if self.threshold != THRESHOLDS[0]:
                raise UsageError("give a threshold or a number of top labels, not both")
