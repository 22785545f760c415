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
from cbir.retrieval.view import View
from cbir.store.cache import Cache, fingerprint
from cbir.store.labels import Labels
from cbir.tagging.examples import (
    Codes,
    Labelled,
    as_vectors,
    fit_examples,
    query_codes,
    stored_codes,
    tagging_features,
)
from cbir.tagging.familiarity import FEWEST_UNLABELLED, SAMPLE, familiarity, fit_familiarity
from cbir.tagging.options import Tag, TagOptions
from cbir.tagging.tagger import Prediction, Tagger
from cbir.work import Progress, no_progress
from etree.arrayfile import Arrays, StrPath, group_of, prefixed
from etree.jit import Array

_SHOWN_VOTERS = 5
_CHUNK = 2048


class Suggester:
    """A tagger fitted to an index's labels, or taken from its cache."""

    def __init__(
        self,
        view: View,
        labels: Labels,
        options: TagOptions,
        with_captions: bool,
        cache: Cache,
        n_jobs: int,
        progress: Progress = no_progress,
    ) -> None:
        self._view, self._options, self._n_jobs, self._progress = view, options, n_jobs, progress
        self.features = tagging_features(view, options)
        self.labelled = labelled = Labelled.of(view, labels)
        captions = labelled.captions(view, labels) if with_captions else None

        def fit() -> Arrays:
            progress("Learning the labels", 0, 1)
            examples, layout = fit_examples(
                view, self.features, stored_codes(view, self.features, labelled.rows), labelled.label_matrix
            )
            tagger = Tagger.fit(examples, options, captions, n_jobs)
            progress("Learning the labels", 1, 1)
            return tagger.arrays | prefixed("layout", layout)

        manifest = view.snapshot.manifest
        key = fingerprint(
            (options.method, options.learner, captions),
            [
                (feature.name, manifest.features[feature.name], manifest.models.get(feature.name))
                for feature in self.features
            ],
            view.catalogue.files["hash"][view.positions[labelled.rows]],
            labelled.label_matrix.indptr,
            labelled.label_matrix.indices,
        )
        self._tagger = Tagger(options.method, labelled.label_matrix, cache.get("tagger", key, fit))
        self._familiarity = self._compare_with_unlabelled(cache, key)

    def _compare_with_unlabelled(self, cache: Cache, tagger_key: str) -> Arrays:
        """This has its own cache entry, since a new unlabelled picture is no reason to fit a tagger."""
        view, labelled = self._view, self.labelled
        others = view.shuffled[labelled.example_of_row[view.shuffled] < 0][:SAMPLE]
        if len(others) < FEWEST_UNLABELLED:
            return {}

        def fit() -> Arrays:
            known, unknown = (
                self._vectors(stored_codes(view, self.features, rows)) for rows in (labelled.rows, others)
            )
            return fit_familiarity(known, unknown, labelled.label_matrix)

        key = fingerprint(tagger_key, view.catalogue.files["hash"][view.positions[others]])
        return cache.get("familiarity", key, fit)

    def _vectors(self, codes: Codes) -> Array:
        return as_vectors(self._view, self.features, codes, group_of("layout", self._tagger.arrays))

    def _predict(self, codes: Codes, own: Array, captions: Sequence[str] | None) -> Prediction:
        vectors = self._vectors(codes)
        familiar = familiarity(self._familiarity, vectors)
        return self._tagger.predict(vectors, own, captions, self._n_jobs, familiar)

    def _own_example(self, query: Query) -> int:
        rows = query.own_rows
        if not (self.labelled.example_of_row[rows] >= 0).any():
            rows = query.copies
        return int(self.labelled.example_of_row[rows].max(initial=-1))

    def tag(
        self, images: Sequence[Source | Item], captions: Sequence[str] | None
    ) -> list[list[Tag] | CbirError]:
        """Return each image's labels, the most probable first, or why it could not be read."""
        described = describe_many(self._view, images, self.features, self._n_jobs, self._progress)
        queries = {number: query for number, query in enumerate(described) if isinstance(query, Query)}
        tags: dict[int, list[Tag]] = {}
        if queries:
            codes = query_codes(list(queries.values()), self.features)
            own = np.array(list(map(self._own_example, queries.values())))
            prediction = self._predict(codes, own, captions and [captions[number] for number in queries])
            chosen = self._tagger.choose(prediction, self._options)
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
                list(map(self._view.path, labelled.rows[voters[votes][:_SHOWN_VOTERS]])),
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
            prediction = self._predict(
                stored_codes(self._view, self.features, chunk), np.full(len(chunk), -1), None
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
    found = match_rows(read_label_file(captions, bare_column="caption"), paths)[1]
    if not found:
        raise UsageError(f"{os.fspath(captions)} has no caption for any of these images")
    return [found.get(number, "") for number in range(len(images))]
