"""Tagging pictures from an index's labels."""

from collections.abc import Sequence

import numpy as np

from cbir.retrieval.joining import stored_codes
from cbir.retrieval.query import Query, query_codes
from cbir.store.labels import Labels
from cbir.store.snapshot import Snapshot
from cbir.tagging.examples import Labelled, TrainingSet, tagging_columns
from cbir.tagging.options import Tag, TagOptions
from cbir.tagging.predictor import Predictor, Resources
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
        resources: Resources,
    ) -> None:
        self._snapshot, self._options = snapshot, options
        self.columns = tagging_columns(snapshot, options)
        self.labelled = labelled = Labelled.of(snapshot, labels)
        captions = labelled.captions(snapshot, labels) if with_captions else None
        training = TrainingSet(labelled.rows, labelled.label_matrix, labelled.names, captions)
        self._predictor = Predictor(snapshot, labels, training, options, resources)

    def _own_example(self, query: Query) -> int:
        rows = query.own_rows
        if not (self.labelled.example_of_row[rows] >= 0).any():
            rows = query.copies
        return int(self.labelled.example_of_row[rows].max(initial=-1))

    def tag(self, queries: Sequence[Query], captions: Sequence[str] | None) -> list[list[Tag]]:
        """Return each query's labels, the most probable first; with candidates, all that have examples."""
        own = np.array(list(map(self._own_example, queries)))
        prediction = self._predictor.predict(query_codes(queries, self.columns), own, captions)
        if candidates := self._options.candidates:
            chosen = np.tile(np.isin(self.labelled.names, candidates), (len(queries), 1))
        else:
            chosen = self._predictor.tagger.choose(prediction, self._options)
        return list(map(self._tags, prediction.probabilities, chosen, prediction.voters))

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
                stored_codes(self.columns, chunk), self.labelled.example_of_row[chunk], None
            )
            found.append(prediction.probabilities[:, numbers].prod(axis=1))
        return np.concatenate(found)
