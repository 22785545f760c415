"""Fitting features' models to the collection, and switching every segment over at once.

A model is fitted again whenever the collection has doubled, from raw arrays kept for that. Once
it has seen a full sample it is frozen, and the raw arrays go.
"""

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


class _Sample(NamedTuple):
    """The raw arrays that are kept of a feature."""

    segments: list[int]
    n_images: int
    is_full: bool


def _sample(writer: Writer, name: str) -> _Sample:
    segments = writer.manifest.segments
    holders = [number for number, segment in enumerate(segments) if name in segment.raws]
    living = writer.segments().counts(writer.catalogue.living_rows()) if holders else []
    n_images = sum(living[number] for number in holders)
    n_bytes = sum(
        data_size(writer.folder, segments[number].raws[name]) * living[number] / segments[number].size
        for number in holders
    )
    return _Sample(holders, n_images, n_images >= FULL_SAMPLE_IMAGES or n_bytes >= FULL_SAMPLE_BYTES)


def is_due(writer: Writer, name: str, at_end: bool) -> bool:
    """Say whether a feature's model should be fitted now."""
    state, sample = writer.manifest.features[name], _sample(writer, name)
    has_doubled = sample.n_images >= max(2 * state.fitted_on, 1)
    return state.next_model is not None or sample.is_full or (at_end and has_doubled)


def _encode_segment(feature: Feature, codec: Codec, segment: SegmentReader, control: Control) -> str:
    raws = segment.raws(feature.name, np.arange(segment.size))
    codes: list[Array] = []
    for start in range(0, len(raws), _ENCODING_BATCH):
        control.keep_going()
        codes += feature.encode(raws[start : start + _ENCODING_BATCH], codec.model)
    return codec.write(codes)


def renew(
    writer: Writer, feature: Feature, workers: Workers, n_jobs: int, control: Control, progress: Progress
) -> None:
    """Fit a model and encode every segment again, resuming if an earlier run began to."""
    name, readers = feature.name, writer.segments()
    state, sample = writer.manifest.features[name], _sample(writer, name)
    holders = {number: writer.manifest.segments[number] for number in sample.segments}
    stage, n_steps = f"Learning {name}", len(holders) + 1
    if state.next_model is None:
        progress(stage, 0, n_steps)
        living, raws = writer.catalogue.living_rows(), []
        for number in holders:
            raws += readers[number].raws(name, np.flatnonzero(living[readers.span(number)]))
        state.next_model = write_data(writer.folder, feature.fit(raws, n_jobs))
        del raws
        writer.commit()

    codec = codec_of(writer.folder, state)._replace(model_file=state.next_model)
    tasks = {
        number: workers.submit(_encode_segment, feature, codec, readers[number], control)
        for number, segment in holders.items()
        if name not in segment.next_codes
    }
    for done, (number, task) in enumerate(tasks.items(), n_steps - len(tasks) + 1):
        holders[number].next_codes[name] = task.result()
        progress(stage, done, n_steps)
        writer.checkpoint()

    for segment in holders.values():
        segment.codes[name] = segment.next_codes.pop(name)
        if sample.is_full:
            del segment.raws[name]
    state.model, state.next_model, state.codes_id = state.next_model, None, new_codes_id()
    state.fitted_on, state.frozen = sample.n_images, sample.is_full
    writer.commit()
