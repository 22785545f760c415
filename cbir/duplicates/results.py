"""What a search for duplicates answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from cbir.errors import UsageError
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
    must_stay: bool = False  # It cannot be spare whichever file is kept, as a RAW file beside its still.

    @classmethod
    def of(cls, file: File, note: str, must_stay: bool = False) -> Self:
        """Describe a file."""
        taken = file.taken.isoformat() if file.taken else None
        return cls(
            file.name,
            note,
            file.size,
            file.stamp.size,
            taken,
            file.modified.isoformat(),
            file.fingerprint.to_text(),
            must_stay,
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

    def keeping(self, path: str) -> Self:
        """Return this group with one of its spares as the keeper, even if that is the worse file."""
        if path == self.keep:
            return self
        if path not in self.spare:
            raise UsageError(f"only a spare can become the keeper, and {path} is none")
        members = {member.path: member for member in self.files}
        chosen, former = members.pop(path), members.pop(self.keep)
        is_identical = chosen.fingerprint == former.fingerprint
        note = "identical" if is_identical else f"the better file, as {self.reason}"
        spare = [other for other in self.spare if other != path] + ([] if former.must_stay else [self.keep])
        ordered = [replace(chosen, note=""), replace(former, note=note), *members.values()]
        return self.of(self.kind, ordered, "you chose it", spare)
