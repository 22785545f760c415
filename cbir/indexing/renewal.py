"""Giving features new models, by reading the files again.

Searches use the old models until every segment has been encoded anew. An interrupted renewal resumes
with the next segment. While an indexed file cannot be read, the old models stay.
"""

import functools
import itertools
import os
from collections.abc import Iterator, Sequence

import numpy as np

from cbir.errors import CbirError
from cbir.features.base import Feature, extract_raws
from cbir.images.files import open_regular
from cbir.indexing.extract import Control, Outcome, read
from cbir.indexing.generation import Extent, fit_next, next_codec, switch
from cbir.indexing.merge import set_apart
from cbir.indexing.staleness import sampling_order
from cbir.store.files import File, State
from cbir.store.manifest import Segment
from cbir.store.segments import Codec
from cbir.store.writer import Writer
from cbir.work import Progress, Workers, log
from etree.jit import Array

_FILES_AT_ONCE, _BATCH = 32, 16
_MOST_MISSING = 0.5  # If more are away, a model would speak for the wrong pictures.

Key = tuple[int, float | None]  # A file's id, and the time in a video.
ByFeature = dict[str, dict[Key, Array]]


class _UnreadableError(CbirError):
    """An indexed file does not give its pictures."""


def _raws(features: Sequence[Feature], control: Control, files: Sequence[File]) -> ByFeature:
    """Read the files that can be read."""
    found: ByFeature = {feature.name: {} for feature in features}
    outcomes = [Outcome(file) for file in files]
    pictures = ((one.file.id, picture) for one in outcomes for picture in read(one, control))
    while batch := list(itertools.islice(pictures, _BATCH)):
        control.keep_going()
        keys = [(file_id, picture.time) for file_id, picture in batch]
        for feature in features:
            found[feature.name].update(
                zip(keys, extract_raws(feature, [one for _, one in batch]), strict=True)
            )
    whole = {one.file.id for one in outcomes if one.file.state is State.INDEXED and not one.has_changed}
    return {name: {key: raw for key, raw in raws.items() if key[0] in whole} for name, raws in found.items()}


def _codes(
    codecs: Sequence[tuple[Feature, Codec]], control: Control, work: tuple[Sequence[File], ByFeature]
) -> ByFeature:
    """Encode some files, and the raw arrays that are known of others."""
    unread, known = work
    fresh, codes = _raws([feature for feature, _ in codecs], control, unread), {}
    for feature, codec in codecs:
        raws = known[feature.name] | fresh[feature.name]
        encoded = feature.encode(list(raws.values()), codec.model) if raws else []
        codes[feature.name] = dict(zip(raws, encoded, strict=True))
    return codes


def _runs(files: Sequence[File]) -> Iterator[Sequence[File]]:
    return (files[at : at + _FILES_AT_ONCE] for at in range(0, len(files), _FILES_AT_ONCE))


class Renewal:
    """New models for some features, within one update."""

    def __init__(
        self,
        writer: Writer,
        features: Sequence[Feature],
        workers: Workers,
        n_jobs: int,
        control: Control,
        progress: Progress,
    ) -> None:
        self._writer, self._features, self._workers = writer, features, workers
        self._n_jobs, self._control, self._progress = n_jobs, control, progress
        self._states = {feature.name: writer.manifest.features[feature.name] for feature in features}
        self._sampled: dict[int, ByFeature] = {}  # By file, so that a small collection is read only once.
        self._n_done, self._n_files = 0, len(writer.catalogue.ids(State.INDEXED, missing=False))

    def run(self) -> None:
        """Renew the models, or say why that has to wait."""
        try:
            self._check_files()
            self._fit()
            self._encode()
        except _UnreadableError as error:
            log.info("New vocabularies are due, and will be learnt when all files can be read: %s", error)
            return
        for name in self._states:
            switch(self._writer, name)
        self._writer.commit()

    def _check_files(self) -> None:
        catalogue = self._writer.catalogue
        files = catalogue.files(catalogue.ids(State.INDEXED, missing=False))
        if away := [
            root for root in self._writer.manifest.roots if root.endswith(os.sep) and not os.path.isdir(root)
        ]:
            raise _UnreadableError(f"{away[0]} is not there")
        known = State.INDEXED, State.PENDING
        if len(catalogue.ids(*known, missing=True)) > _MOST_MISSING * len(catalogue.ids(*known)):
            raise _UnreadableError("most are missing; `cbir prune` forgets those")
        for file in files:
            try:
                open_regular(file.path).close()
            except (OSError, CbirError) as error:
                raise _UnreadableError(f"{file.name}: {getattr(error, 'strerror', error)}") from error
            if not file.is_unchanged():
                raise _UnreadableError(f"{file.name} has changed")

    def _sample(self, features: Sequence[Feature]) -> dict[str, list[Array]]:
        """Read files, those not yet indexed among them, until each feature has enough."""
        files = self._writer.catalogue.files(sampling_order(self._writer.snapshot()))
        samples: dict[str, list[Array]] = {feature.name: [] for feature in features}
        for done, found in enumerate(
            self._workers.map(functools.partial(_raws, features, self._control), _runs(files))
        ):
            self._progress("Sampling", done * _FILES_AT_ONCE, len(files))
            if not (wanting := [name for name, raws in samples.items() if not Extent.of(raws).is_full]):
                break
            for name in wanting:
                samples[name] += found[name].values()
                for key, raw in found[name].items():
                    self._sampled.setdefault(key[0], {}).setdefault(name, {})[key] = raw
        return samples

    def _fit(self) -> None:
        if unfitted := [feature for feature in self._features if not self._states[feature.name].next_model]:
            samples = self._sample(unfitted)
            if not all(samples.values()):
                raise _UnreadableError("none gives a picture")
            self._progress(stage := f"Learning {', '.join(samples)}", 0, 1)
            fit_next(self._writer, [(one, samples[one.name]) for one in unfitted], self._n_jobs)
            self._progress(stage, 1, 1)
            self._writer.commit()

    def _due(self, segment: Segment) -> list[Feature]:
        return [
            one for one in self._features if one.name in segment.codes and one.name not in segment.next_codes
        ]

    def _encode(self) -> None:
        """Missing files lose these features' codes, and so are read again on their return."""
        writer, catalogue = self._writer, self._writer.catalogue
        set_apart(writer, catalogue.rows_of(catalogue.ids(missing=True)), set(self._states), self._workers)
        for number, segment in enumerate(writer.manifest.segments):
            if due := self._due(segment):
                segment.next_codes |= self._encoded(np.flatnonzero(writer.segments().rows_of([number])), due)
                writer.checkpoint()

    def _encoded(self, rows: Array, features: Sequence[Feature]) -> dict[str, str]:
        """Write a segment's new codes, and return their files."""
        catalogue = self._writer.catalogue
        codecs = [(feature, next_codec(self._writer, feature.name)) for feature in features]
        found: ByFeature = {feature.name: {} for feature in features}
        living = rows[catalogue.living_rows()[rows]]
        files = catalogue.files(np.unique(catalogue.owners[living]))
        work = (self._work(run, list(found)) for run in _runs(files))
        for codes in self._workers.map(functools.partial(_codes, codecs, self._control), work):
            self._n_done = min(self._n_done + _FILES_AT_ONCE, self._n_files)
            self._progress("Renewing", self._n_done, self._n_files)
            for name in found:
                found[name] |= codes[name]
        # A dead row only holds a place, so any code will do.
        stand_ins = np.where(np.isin(rows, living), rows, living[0])
        keys = [(int(catalogue.owners[row]), catalogue.time(row)) for row in stand_ins]
        if lost := set(keys) - set.intersection(*map(set, found.values())):
            raise _UnreadableError(f"{catalogue.file(lost.pop()[0]).name} cannot be read")
        tasks = {
            feature.name: self._workers.submit(codec.write, [found[feature.name][key] for key in keys])
            for feature, codec in codecs
        }
        return {name: task.result() for name, task in tasks.items()}

    def _work(self, files: Sequence[File], names: list[str]) -> tuple[list[File], ByFeature]:
        unread: list[File] = []
        known: ByFeature = {name: {} for name in names}
        for file in files:
            sampled = self._sampled.pop(file.id, {})
            if not set(names) <= set(sampled):
                unread.append(file)
                continue
            for name in names:
                known[name] |= sampled[name]
        return unread, known
