"""A feature's first model, and switching every segment over to a model at once.

Until a feature has a model, new rows keep their raw arrays. It is fitted when those make a full sample, or
when the update ends. Later models are the job of `renewal`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cbir.features.base import Feature
from cbir.indexing.extract import Control
from cbir.store.columns import codec_of
from cbir.store.datafiles import data_size, write_data
from cbir.store.feature_state import new_codes_id
from cbir.store.segments import Codec, SegmentReader
from cbir.store.writer import Writer
from cbir.work import Progress, Workers
from etree.jit import Array

FULL_SAMPLE_BYTES = 2_000_000 * 136  # Two million SIFT descriptors with their positions.
FULL_SAMPLE_IMAGES = 20_000
_ENCODING_BATCH = 32  # Pictures between two checks for Ctrl-C.


class Extent(NamedTuple):
    """The size of a sample of raw arrays."""

    n_images: int
    n_bytes: float

    @classmethod
    def of(cls, raws: Sequence[Array]) -> "Extent":
        """Measure a sample."""
        return cls(len(raws), sum(raw.nbytes for raw in raws))

    @property
    def is_full(self) -> bool:
        """Whether more would make no better model."""
        return self.n_images >= FULL_SAMPLE_IMAGES or self.n_bytes >= FULL_SAMPLE_BYTES


def _holders(writer: Writer, name: str) -> list[int]:
    return [number for number, segment in enumerate(writer.manifest.segments) if name in segment.raws]


def _stored_extent(writer: Writer, name: str) -> Extent:
    segments, holders = writer.manifest.segments, _holders(writer, name)
    living = writer.segments().counts(writer.catalogue.living_rows()) if holders else []
    n_bytes = sum(
        data_size(writer.folder, segments[number].raws[name]) * living[number] / segments[number].size
        for number in holders
    )
    return Extent(sum(living[number] for number in holders), n_bytes)


def is_due(writer: Writer, name: str, at_end: bool) -> bool:
    """Say whether a feature's first model should be fitted now."""
    state = writer.manifest.features[name]
    if not state.keeps_raws:
        return False
    extent = _stored_extent(writer, name)
    return state.next_model is not None or extent.is_full or (at_end and extent.n_images > 0)


def fit_next(writer: Writer, feature: Feature, raws: list[Array], n_jobs: int) -> None:
    """Fit the model that is to be switched in, and record what it has seen."""
    state = writer.manifest.features[feature.name]
    state.next_model = write_data(writer.folder, feature.fit(raws, n_jobs))
    state.fitted_on = sum(raw.size > 0 for raw in raws)  # A picture without keypoints taught it nothing.
    state.frozen, state.fitted_below = Extent.of(raws).is_full, writer.manifest.next_id


def next_codec(writer: Writer, name: str) -> Codec:
    """Return how codes are stored under that model."""
    state = writer.manifest.features[name]
    return codec_of(writer.folder, state)._replace(model_file=state.next_model)


def switch(writer: Writer, name: str) -> None:
    """Put the next model and its codes in force, for the caller to commit."""
    for segment in writer.manifest.segments:
        segment.raws.pop(name, None)
        if name in segment.next_codes:
            segment.codes[name] = segment.next_codes.pop(name)
    state = writer.manifest.features[name]
    state.model, state.next_model, state.codes_id = state.next_model, None, new_codes_id()


def drop_needless_raws(writer: Writer) -> None:
    """Format 1 kept raw arrays beside a model, for the next one."""
    fitted = [name for name, state in writer.manifest.features.items() if state.model]
    needless = [
        (segment, name) for segment in writer.manifest.segments for name in fitted if name in segment.raws
    ]
    for segment, name in needless:
        del segment.raws[name]
    if needless:
        writer.commit()


def _encode_segment(feature: Feature, codec: Codec, segment: SegmentReader, control: Control) -> str:
    raws = segment.raws(feature.name, np.arange(segment.size))
    codes: list[Array] = []
    for start in range(0, len(raws), _ENCODING_BATCH):
        control.keep_going()
        codes += feature.encode(raws[start : start + _ENCODING_BATCH], codec.model)
    return codec.write(codes)


def fit_first(
    writer: Writer, feature: Feature, workers: Workers, n_jobs: int, control: Control, progress: Progress
) -> None:
    """Fit a model to the stored raw arrays and encode them, resuming if an earlier run began to."""
    name, readers = feature.name, writer.segments()
    holders = {number: writer.manifest.segments[number] for number in _holders(writer, name)}
    stage, n_steps = f"Learning {name}", len(holders) + 1
    if writer.manifest.features[name].next_model is None:
        progress(stage, 0, n_steps)
        living, raws = writer.catalogue.living_rows(), []
        for number in holders:
            raws += readers[number].raws(name, np.flatnonzero(living[readers.span(number)]))
        fit_next(writer, feature, raws, n_jobs)
        del raws
        writer.commit()

    tasks = {
        number: workers.submit(_encode_segment, feature, next_codec(writer, name), readers[number], control)
        for number, segment in holders.items()
        if name not in segment.next_codes
    }
    for done, (number, task) in enumerate(tasks.items(), n_steps - len(tasks) + 1):
        holders[number].next_codes[name] = task.result()
        progress(stage, done, n_steps)
        writer.checkpoint()
    switch(writer, name)
    writer.commit()
