"""Counting what an update did."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from cbir.indexing.plan import Plan
from cbir.indexing.succession import Succession
from cbir.store.catalogue import Catalogue
from cbir.store.files import State


@dataclass
class UpdateReport:
    """How many files an update found in each condition."""

    added: int = 0
    changed: int = 0  # A known path has other content.
    moved: int = 0
    unchanged: int = 0
    missing: int = 0
    skipped: int = 0
    labelled: int = 0  # Files that the label file matched.
    reasons: dict[str, str] = field(default_factory=dict)  # Why each skipped path was skipped.
    unmatched: list[str] = field(default_factory=list)  # The label file's rows that match no image.
    absent: list[str] = field(default_factory=list)  # Known folders that are not there now.
    placeholders: int = 0  # Files that are only in the cloud, and were not downloaded.
    label_files: dict[str, str] = field(default_factory=dict)  # Which columns of each gave what.
    commonest: dict[str, int] = field(default_factory=dict)  # Labels in those files, with their rows.
    lookalike_labels: dict[str, str] = field(default_factory=dict)  # New ones that differ from these by case.
    aside: list[str] = field(default_factory=list)  # Paths that lost their labelled picture to another.


class Tally:
    """Follows the scanned files through an update."""

    def __init__(self) -> None:
        self.seen = np.zeros(0, np.int64)
        self.just_left: set[int] = set()  # Files that were present until this update.
        self._gone: set[int] = set()
        self._conditions: dict[int, str] = {}  # Of those that are not unchanged.

    def note_plan(self, plan: Plan, new_ids: list[int], catalogue: Catalogue) -> None:
        """Take in a plan that has just been applied."""
        placed = [file.id for file in plan.touched + plan.moved]
        seen = np.array(plan.same + placed + new_ids, np.int64)
        self.seen = np.union1d(self.seen, seen) if len(self.seen) else seen
        self.just_left |= {file.id for file in plan.gone if not file.missing}
        self._gone |= {file.id for file in plan.gone}
        self._conditions |= {file.id: "moved" for file in plan.moved}
        unread = catalogue.ids(State.PENDING, State.BLOCKED, missing=False)
        replaced = {file.path for file in plan.gone if file.state is State.INDEXED}
        for file_id, path in zip(unread.tolist(), catalogue.paths(unread), strict=True):
            self._conditions[file_id] = "changed" if path in replaced else "added"

    def note_successions(self, successions: Iterable[Succession]) -> None:
        """Take in new files that have turned out to continue old ones."""
        conditions = {old.id: "changed" if old.path == new.path else "moved" for old, new in successions}
        self._conditions |= conditions
        self.seen = np.concatenate([self.seen, np.setdiff1d(list(conditions), self.seen)]).astype(np.int64)

    def report(self, catalogue: Catalogue, problems: dict[str, str]) -> UpdateReport:
        """Count the files, and the paths that the scan itself had to skip."""
        usable = catalogue.ids(State.INDEXED, State.PENDING, missing=False)  # Pending in a dry run.
        usable = usable[np.isin(usable, self.seen)]
        special = usable[np.isin(usable, list(self._conditions))]
        counts = Counter(self._conditions[file_id] for file_id in special.tolist())
        missing = np.intersect1d(catalogue.ids(missing=True), list(self._gone))
        reasons = catalogue.skipped(self.seen) | problems
        return UpdateReport(
            added=counts["added"],
            changed=counts["changed"],
            moved=counts["moved"],
            unchanged=len(usable) - len(special),
            missing=len(missing) - len(catalogue.displaced(missing)),
            skipped=len(reasons),
            reasons=reasons,
        )
