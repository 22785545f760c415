"""The record of one file in an index, and how it lies in the catalogue's table."""

import enum
import os
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import numpy as np

from cbir.errors import CbirError
from cbir.images.files import Stamp, hash_of
from cbir.images.fingerprint import Fingerprint, pixel_hash
from cbir.images.load import Box, load, read_date
from cbir.images.quality import Quality
from cbir.images.suffixes import VIDEO_SUFFIXES, suffix_of
from cbir.images.video import video_date

_EPOCH, _SECOND = datetime(1970, 1, 1), timedelta(seconds=1)

FRAME_FIELDS = ("width", "height", "left", "top", "shown_width", "shown_height")
FLAGS = np.dtype(
    [
        ("state", "u1"),
        *((name, "?") for name in ("missing", "has_date", "has_more_frames", "surveyed", "is_new")),
        ("unused", "<u2"),
    ]
)
# It has no padding, so that equal records are equal bytes.
RECORD = np.dtype(
    [(name, "<i8") for name in ("id", "bytes", "modified", "changed", "inode", "hash0", "hash1", "pixels")]
    + [(name, "<i4") for name in FRAME_FIELDS]
    + [("taken", "<i8"), ("sidecars", "<i8")]
    + [(name, "<f4") for name in Quality._fields]
    + FLAGS.descr
)


class State(enum.IntEnum):
    """How far a file has come."""

    PENDING = 0  # Not yet read.
    INDEXED = 1
    SKIPPED = 2  # Its content cannot be read.
    BLOCKED = 3  # Skipped for a reason that may pass, so tried at every update.
    IGNORED = 4  # No picture, and its name did not claim so.


_STATES = list(State)


def clock_seconds(moment: datetime) -> int:
    """Count the seconds since 1970 on a clock that knows no time zones."""
    return (moment - _EPOCH) // _SECOND


class File(NamedTuple):
    """A picture or a video, and where it was last seen. Other content under its path is another file."""

    id: int
    path: bytes
    stamp: Stamp
    fingerprint: Fingerprint = Fingerprint()
    state: State = State.PENDING
    missing: bool = False
    size: tuple[int, int] = (0, 0)  # Width and height, upright.
    region: Box = (0, 0, 0, 0)  # The part that was indexed: all but transparent margins.
    taken: datetime | None = None
    has_more_frames: bool = False
    surveyed: bool = True  # Unset if it was indexed in format 1, which lacks the date and the pixels' hash.
    is_new: bool = False  # Set until it is known whether this is a missing file in a new form.
    sidecars: int = 0  # Stands for the stamps of its XMP sidecars when they were read; 0 for none.
    quality: Quality = Quality()  # Not measured for a video, nor in format 1.

    @property
    def name(self) -> str:
        """The path as text."""
        return os.fsdecode(self.path)

    @property
    def aspect(self) -> float:
        """Width over height of the indexed part."""
        return self.region[2] / self.region[3]

    @property
    def modified(self) -> datetime:
        """When the file was last written, by this computer's clock."""
        return datetime.fromtimestamp(min(max(self.stamp.modified // 10**9, 86_400), 2**32))

    @property
    def is_video(self) -> bool:
        """Whether it is read as a video."""
        return suffix_of(self.path) in VIDEO_SUFFIXES

    def is_unchanged(self) -> bool:
        """Say whether the file is there, with the content that was indexed."""
        try:
            stamp = Stamp.of(os.stat(self.path))
        except OSError:
            return False
        untouched = self.state is State.INDEXED and stamp.agrees_with(self.stamp)
        return untouched or hash_of(self.path) == self.fingerprint.content

    def survey(self, with_pixels: bool) -> "File":
        """Read what format 1 did not record. A file that is away or has changed stays as it is."""
        if self.surveyed or not self.is_unchanged():
            return self
        try:
            if self.is_video or not with_pixels:
                taken = video_date(self.path) if self.is_video else read_date(self.path)
                return self._replace(taken=taken, surveyed=True)
            picture = load(self.name)
        except (OSError, CbirError):
            return self
        return self._replace(
            fingerprint=self.fingerprint._replace(pixels=pixel_hash(picture)),
            taken=picture.taken,
            has_more_frames=picture.has_more_frames,
            surveyed=True,
        )

    def to_record(self) -> tuple[Any, ...]:
        """Return the fields of `RECORD`."""
        identity = (self.id, *self.stamp, *self.fingerprint.content, self.fingerprint.pixels)
        date = clock_seconds(self.taken) if self.taken else 0
        flags = (self.missing, self.taken is not None, self.has_more_frames, self.surveyed, self.is_new)
        return (
            *identity,
            *self.size,
            *self.region,
            date,
            self.sidecars,
            *self.quality,
            int(self.state),
            *flags,
            0,
        )

    @classmethod
    def from_record(cls, record: tuple[Any, ...], path: bytes) -> "File":
        """Undo `to_record`."""
        file_id, n_bytes, modified, changed, inode, hash0, hash1, pixels = record[:8]
        size, region, (taken, sidecars), quality = (
            record[8:10],
            record[10:14],
            record[14:16],
            Quality(*record[16:22]),
        )
        state, missing, has_date, has_more_frames, surveyed, is_new = record[22:28]
        return cls(
            file_id,
            path,
            Stamp(n_bytes, modified, changed, inode),
            Fingerprint((hash0, hash1), pixels),
            _STATES[state],
            missing,
            size,
            region,
            _EPOCH + taken * _SECOND if has_date else None,
            has_more_frames,
            surveyed,
            is_new,
            sidecars,
            quality,
        )
