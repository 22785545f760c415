"""The methods that suggest, edit and export labels."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, TextIO

from cbir.collection.base import Base, Image, listed, on_latest
from cbir.errors import CbirError, checked
from cbir.labels import edit
from cbir.retrieval.filters import Names
from cbir.retrieval.query import Target, file_id_of
from cbir.tagging.options import Tag, TagOptions
from etree.durable import StrPath

if TYPE_CHECKING:
    from cbir.labels.sidecars import XmpReport


class Labelling(Base):
    """A part of `Collection`."""

    def tag(
        self,
        image: Image,
        *,
        caption: str | None = None,
        method: str = "learnt",
        threshold: str = "tuned",
        top: int | None = None,
        learner: str = "logistic",
        features: Names | None = None,
        candidates: Names = (),
    ) -> list[Tag]:
        """Suggest labels for an image, the most probable first. Nothing is stored.

        Parameters
        ----------
        image : the picture to tag. If it is indexed, it does not vote for itself.
        caption : its caption, for a model fitted to the indexed captions to read.
        method : "learnt", "vote", "two-pass", "ml-knn" or "logistic"; for one class an image,
            "softmax", "ovr", "ovo", "dag" or "hierarchical".
        threshold : the rule that turns probabilities into labels: "tuned", "fixed", "cardinality",
            "top" or "fallback".
        top : give this many labels instead, the most probable.
        learner : "logistic" or "svm", the base of the methods that do not vote.
        features : the names of the features to learn from; by default the dense ones.
        candidates : the only labels to consider, as a list or separated by commas. Those that no image
            has are judged by their names, which needs the text feature.
        """
        options = TagOptions(method, threshold, top, learner, features, candidates)
        return checked(self._tag([image], [caption] if caption else None, options)[0])

    def tag_many(
        self,
        images: Sequence[Image],
        *,
        captions: StrPath | Sequence[str] | None = None,
        method: str = "learnt",
        threshold: str = "tuned",
        top: int | None = None,
        learner: str = "logistic",
        features: Names | None = None,
        candidates: Names = (),
    ) -> list[list[Tag] | CbirError]:
        """Return each image's tags, or the error that kept it from being read.

        `captions` is a label file, or a text for each image. The other arguments are those of `tag`.
        """
        return self._tag(
            listed(images), captions, TagOptions(method, threshold, top, learner, features, candidates)
        )

    @on_latest
    def _tag(
        self, images: Sequence[Image], captions: StrPath | Sequence[str] | None, options: TagOptions
    ) -> list[list[Tag] | CbirError]:
        from cbir.tagging.job import Tagging

        job = Tagging(*self._reader.latest(), options, self._resources())
        return job.run(images, captions)

    @on_latest
    def labels(self, image: Target) -> list[str]:
        """Return the labels of an indexed file, given by its path or as a hit's `item`."""
        snapshot, labels = self._reader.latest()
        return labels.of(file_id_of(snapshot, image))

    @on_latest
    def set_labels(self, changes: edit.Changes) -> None:
        """Give files exactly the labels in `{image: labels}`, whatever a label file or a folder says."""
        with self._reader.editing() as (snapshot, labels):
            edit.set_labels(snapshot, labels, changes)

    @on_latest
    def change_labels(self, add: edit.Changes, remove: edit.Changes) -> dict[int, list[str]]:
        """Add and remove `{image: labels}` in one step; return the earlier labels by file id."""
        with self._reader.editing() as (snapshot, labels):
            return edit.change_labels(snapshot, labels, add, remove)

    def add_labels(self, changes: edit.Changes) -> None:
        """Add the labels in `{image: labels}` to indexed files."""
        self.change_labels(changes, {})

    def remove_labels(self, changes: edit.Changes) -> None:
        """Take the labels in `{image: labels}` off indexed files."""
        self.change_labels({}, changes)

    def rename_label(self, old: str, new: str) -> int:
        """Rename a label on every picture, or merge it into another; return how many pictures had it."""
        with self._reader.editing() as (_, labels):
            return edit.rename_label(labels, old, new)

    def write_xmp(self, images: Sequence[Target] | None = None) -> "XmpReport":
        """Put labels into XMP sidecars, for other programs to read. No image is touched.

        A sidecar keeps all else that it holds. One that cannot be read is left as it is, and reported.

        Parameters
        ----------
        images : indexed files; by default all.
        """
        from cbir.labels.sidecars import write_sidecars

        with self._reader.editing() as (snapshot, labels):
            return write_sidecars(
                snapshot, labels, None if images is None else listed(images), self._progress
            )

    @on_latest
    def restore_labels(self, images: Target | Sequence[Target]) -> int:
        """Give files the labels kept aside for the pictures that they replaced; return how many got any."""
        with self._reader.editing() as (snapshot, labels):
            return edit.restore_labels(snapshot, labels, listed(images))

    @on_latest
    def export_labels(self, file: TextIO) -> int:
        """Write all labels and captions to an open file, as CSV that `update` reads; return how many rows.

        Each row has a fingerprint, by which it finds its picture after a move or a rename.
        """
        return edit.export_labels(*self._reader.latest(), file)
