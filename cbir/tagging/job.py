"""Tagging images: from the index's labels, or from the names of candidates."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cbir.errors import CbirError, UsageError
from cbir.images.load import Source
from cbir.images.walk import absolute
from cbir.labels.attach import match_rows
from cbir.labels.files import read_label_file
from cbir.retrieval.query import Item, Query, describe_many
from cbir.retrieval.text import text_column
from cbir.store.labels import Labels
from cbir.store.snapshot import Snapshot
from cbir.tagging.examples import tagging_columns
from cbir.tagging.names import NameJudge, among_rivals, standings
from cbir.tagging.options import Tag, TagOptions
from cbir.tagging.predictor import Resources
from cbir.tagging.suggest import Suggester
from etree.durable import StrPath

Captions = StrPath | Sequence[str] | None


def _captions_of(images: Sequence[Source | Item], captions: Captions) -> list[str] | None:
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


def _chosen(tags: list[Tag], options: TagOptions) -> list[Tag]:
    """Choose among candidates. With no examples to tune a threshold on, it is one half."""
    tags = sorted(tags, key=lambda tag: -tag.probability)
    if options.top or options.threshold == "top":
        return tags[: options.top or 1]
    likely = [tag for tag in tags if tag.probability > 0.5]
    return likely or (tags[:1] if options.threshold == "fallback" else [])


@dataclass
class Tagging:
    """One request to tag, on one state of an index."""

    snapshot: Snapshot
    labels: Labels
    options: TagOptions
    resources: Resources

    def run(self, images: Sequence[Source | Item], captions: Captions) -> list[list[Tag] | CbirError]:
        """Return each image's labels, the most probable first, or why it could not be read."""
        _, cache, n_jobs, progress = self.resources
        snapshot, options, texts = self.snapshot, self.options, _captions_of(images, captions)
        columns, learnt = (
            tagging_columns(snapshot, options),
            self.labels.counts(snapshot.catalogue.ids(missing=False)),
        )
        unlearnt = [name for name in options.candidates if name not in learnt]
        judge = NameJudge(text_column(columns), n_jobs, cache, progress) if unlearnt else None
        suggester = None
        if judge and len(unlearnt) == len(options.candidates):
            columns = [judge.column]
        else:
            suggester = Suggester(snapshot, self.labels, options, texts is not None, self.resources)
        described = describe_many(snapshot, images, columns, n_jobs, progress)
        read = {number: query for number, query in enumerate(described) if isinstance(query, Query)}
        queries = list(read.values())
        tags: list[list[Tag]] = [[] for _ in queries]
        if suggester and queries:
            tags = suggester.tag(queries, texts and [texts[number] for number in read])
        if judge and queries:
            tags = [
                known + named
                for known, named in zip(tags, self._by_name(judge, queries, unlearnt), strict=True)
            ]
        answers = (_chosen(own, options) if options.candidates else own for own in tags)
        return [next(answers) if isinstance(query, Query) else query for query in described]

    def _by_name(self, judge: NameJudge, queries: Sequence[Query], wanted: list[str]) -> list[list[Tag]]:
        """Judge the wanted candidates by their names, with all the candidates as their rivals."""
        names, column = self.options.candidates, judge.column
        pictures = column.points([query.codes[column.name] for query in queries])
        probabilities = among_rivals(standings(pictures, judge.points(names))).astype(np.float64).round(4)
        places = np.flatnonzero(np.isin(names, wanted))
        return [list(map(Tag, wanted, row)) for row in probabilities[:, places].tolist()]
