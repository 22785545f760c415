"""Tagging pictures from an index's labels."""

import os
from collections.abc import Sequence

import numpy as np

from cbir.errors import CbirError, UsageError
from cbir.images.load import Source
from cbir.images.walk import absolute
from cbir.labels.attach import match_rows
from cbir.labels.files import read_label_file
from cbir.retrieval.query import Item, Query, describe_many
from cbir.store.cache import Cache
from cbir.store.labels import Labels
from cbir.store.snapshot import Snapshot
from cbir.tagging.examples import Labelled, query_codes, stored_codes, tagging_columns
from cbir.tagging.options import Tag, TagOptions
from cbir.tagging.predictor import Predictor, TrainingSet
from cbir.work import Progress, no_progress
from etree.durable import StrPath
from etree.jit import Array

_SHOWN_VOTERS = 5
_CHUNK = 2048


class Suggester:
    """A tagger fitted to an index's labels, or taken from its cache."""

    def __init__(
        self,
        snapshot: Snapshot,
        labels: Labels,
        options: TagOptions,
        with_captions: bool,
        cache: Cache,
        n_jobs: int,
        progress: Progress = no_progress,
    ) -> None:
        self._snapshot, self._options, self._n_jobs, self._progress = snapshot, options, n_jobs, progress
        self.columns = tagging_columns(snapshot, options)
        self.labelled = labelled = Labelled.of(snapshot, labels)
        captions = labelled.captions(snapshot, labels) if with_captions else None
        training = TrainingSet(labelled.rows, labelled.label_matrix, captions)
        self._predictor = Predictor(snapshot, labels, training, options, n_jobs, cache, progress)

    def _own_example(self, query: Query) -> int:
        rows = query.own_rows
        if not (self.labelled.example_of_row[rows] >= 0).any():
            rows = query.copies
        return int(self.labelled.example_of_row[rows].max(initial=-1))

    def tag(
        self, images: Sequence[Source | Item], captions: Sequence[str] | None
    ) -> list[list[Tag] | CbirError]:
        """Return each image's labels, the most probable first, or why it could not be read."""
        described = describe_many(self._snapshot, images, self.columns, self._n_jobs, self._progress)
        queries = {number: query for number, query in enumerate(described) if isinstance(query, Query)}
        tags: dict[int, list[Tag]] = {}
        if queries:
            codes = query_codes(list(queries.values()), self.columns)
            own = np.array(list(map(self._own_example, queries.values())))
            prediction = self._predictor.predict(
                codes, own, captions and [captions[number] for number in queries]
            )
            chosen = self._predictor.tagger.choose(prediction, self._options)
            answers = map(self._tags, prediction.probabilities, chosen, prediction.voters)
            tags = dict(zip(queries, answers, strict=True))
        return [tags[number] if isinstance(query, Query) else query for number, query in enumerate(described)]

    def _tags(self, probabilities: Array, chosen: Array, voters: Array) -> list[Tag]:
        labelled, voters = self.labelled, voters[voters >= 0]
        numbers = sorted(np.flatnonzero(chosen).tolist(), key=lambda number: -probabilities[number])
        ballots = labelled.label_matrix[voters][:, numbers].toarray().T > 0
        return [
            Tag(
                labelled.names[number],
                round(float(probabilities[number]), 4),
                list(map(self._snapshot.path, labelled.rows[voters[votes][:_SHOWN_VOTERS]])),
            )
            for number, votes in zip(numbers, ballots, strict=True)
        ]

    def probabilities(self, rows: Array, names: list[str]) -> Array:
        """Return how likely each indexed row is to deserve all of these labels."""
        if not set(names) <= set(self.labelled.names):
            return np.zeros(len(rows))
        numbers = list(map(self.labelled.names.index, names))
        found = []
        for chunk in np.array_split(rows, len(rows) // _CHUNK + 1):
            prediction = self._predictor.predict(
                stored_codes(self.columns, chunk), np.full(len(chunk), -1), None
            )
            found.append(prediction.probabilities[:, numbers].prod(axis=1))
        return np.concatenate(found)


def captions_of(
    images: Sequence[Source | Item], captions: StrPath | Sequence[str] | None
) -> list[str] | None:
    """Return a caption, perhaps empty, for each image: as given, or looked up in a label file."""
    if not isinstance(captions, str | os.PathLike):
        if captions is not None and len(captions) != len(images):
            raise UsageError(f"there are {len(captions)} captions for {len(images)} images")
        return None if captions is None else list(captions)
    paths = [os.fsdecode(absolute(image)) if isinstance(image, str | os.PathLike) else "" for image in images]
    found = match_rows(read_label_file(captions, bare_column="caption").rows, paths).captions
    if not found:
        raise UsageError(f"{os.fspath(captions)} has no caption for any of these images")
    return [found.get(number, "") for number in range(len(images))]
