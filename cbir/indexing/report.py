"""Counting what an update did."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from cbir.indexing.reconcile import Changes
from cbir.store.catalogue import Catalogue, State


@dataclass
class UpdateReport:
    """How many files an update found in each condition."""

    added: int = 0
    changed: int = 0
    moved: int = 0
    unchanged: int = 0
    missing: int = 0
    skipped: int = 0
    labelled: int = 0  # Files that the label file matched.
    reasons: dict[str, str] = field(default_factory=dict)  # Why each skipped path was skipped.
    unmatched: list[str] = field(default_factory=list)  # The label file's rows that match no image.
    absent: list[str] = field(default_factory=list)  # Known folders that are not there now.


class Tally:
    """Notes the scanned files' condition before any is read, to compare with it afterwards."""

    def __init__(self, catalogue: Catalogue, changes: Changes) -> None:
        """`changes` have just been applied, so the new files are the catalogue's last."""
        files = catalogue.files
        new = range(len(files) - len(changes.new), len(files))
        seen = files[[*changes.same, *changes.touched, *changes.moved, *changes.edited, *new]]
        self.ids = seen["id"]
        self._catalogue, self._gone = catalogue, files["id"][changes.gone]
        self._conditions = np.select(
            [
                np.isin(self.ids, files["id"][list(changes.moved)]) & (seen["state"] == State.INDEXED),
                seen["state"] == State.INDEXED,
                np.isin(self.ids, catalogue.owners),
            ],
            ["moved", "unchanged", "changed"],
            "added",
        )

    def report(self, problems: dict[str, str]) -> UpdateReport:
        """Count the files, and the paths that the scan itself had to skip."""
        catalogue = self._catalogue
        states = catalogue.files["state"][catalogue.positions(self.ids)]
        usable = self._conditions[np.isin(states, [State.INDEXED, State.PENDING])]  # Pending in a dry run.
        reasons = catalogue.skipped(self.ids) | problems
        counts = Counter(usable.tolist())
        return UpdateReport(
            added=counts["added"],
            changed=counts["changed"],
            moved=counts["moved"],
            unchanged=counts["unchanged"],
            missing=int(np.isin(self._gone, catalogue.files["id"]).sum()),
            skipped=len(reasons),
            reasons=reasons,
        )
