"""What a search for duplicates answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from cbir.store.files import File

KINDS = ("identical", "copy", "variant", "crop", "burst")


@dataclass(frozen=True)
class Member:
    """A file in a group."""

    path: str
    note: str  # How it differs from the group's keeper.
    size: tuple[int, int]  # Width and height.
    bytes: int
    taken: str | None
    modified: str
    fingerprint: str  # Of the content that was judged.

    @classmethod
    def of(cls, file: File, note: str) -> Self:
        """Describe a file."""
        modified = datetime.fromtimestamp(max(file.stamp.modified // 10**9, 0))
        taken = file.taken.isoformat() if file.taken else None
        return cls(
            file.name,
            note,
            file.size,
            file.stamp.size,
            taken,
            modified.isoformat(),
            file.fingerprint.to_text(),
        )


@dataclass(frozen=True)
class Duplicates:
    """Files that show one picture.

    Attributes
    ----------
    paths : the keeper, and then the others. A pair from `against` has the other image first.
    kind : one of `KINDS`.
    keep : the best copy; for variants and crops, what they came from; of a burst, the sharpest.
    spare : the files that show nothing which `keep` does not show as well or better.
    reason : why `keep` was chosen.
    files : the details of each path.
    """

    paths: list[str]
    kind: str
    keep: str
    spare: list[str]
    reason: str
    files: list[Member]

    @classmethod
    def of(cls, kind: str, members: Sequence[Member], reason: str, spare: Sequence[str] = ()) -> Self:
        """Make a group whose keeper is the first member."""
        return cls(
            [member.path for member in members], kind, members[0].path, list(spare), reason, list(members)
        )
