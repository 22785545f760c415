"""A feature's first model, and switching every segment over to a model at once.

Until a feature has a model, new rows keep their raw arrays. It is fitted when those make a full sample, or
when the update ends. Later models are the job of `renewal`.
"""

from collections import defaultdict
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
from etree.arrayfile import Arrays
from etree.jit import Array
from etree.threads import over_slices, serial_blas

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


def fit_next(
    writer: Writer, samples: Sequence[tuple[Feature, list[Array]]], n_jobs: int
) -> list[Sequence[Array]]:
    """Fit the models that are to be switched in, and return the codes that came with each.

    They are fitted side by side, since each has steps that use only one core.
    """

    def fit(which: slice) -> tuple[Arrays, Sequence[Array]]:
        feature, raws = samples[which.start]
        return feature.fit_encode(raws, n_jobs)

    with serial_blas():
        fitted = over_slices(fit, len(samples), n_jobs, 1) if samples else []
    for (feature, raws), (model, _) in zip(samples, fitted, strict=True):
        state = writer.manifest.features[feature.name]
        state.next_model = write_data(writer.folder, model)
        state.fitted_on = sum(raw.size > 0 for raw in raws)  # A picture without keypoints taught it nothing.
        state.frozen, state.fitted_below = Extent.of(raws).is_full, writer.manifest.next_id
    return [codes for _, codes in fitted]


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


def _encode_segment(
    feature: Feature, codec: Codec, segment: SegmentReader, known: dict[int, Array], control: Control
) -> str:
    codes, unknown = dict(known), [row for row in range(segment.size) if row not in known]
    raws = segment.raws(feature.name, np.array(unknown)) if unknown else []
    for start in range(0, len(raws), _ENCODING_BATCH):
        control.keep_going()
        batch = slice(start, start + _ENCODING_BATCH)
        codes.update(zip(unknown[batch], feature.encode(raws[batch], codec.model), strict=True))
    return codec.write([codes[row] for row in range(segment.size)])


def _fit_to_stored(
    writer: Writer, features: Sequence[Feature], n_jobs: int
) -> dict[tuple[str, int], dict[int, Array]]:
    """Fit models, and return the codes that came with them by feature and segment, then by row."""
    readers, living = writer.segments(), writer.catalogue.living_rows()
    samples, places = [], []
    for feature in features:
        rows = {
            number: np.flatnonzero(living[readers.span(number)]) for number in _holders(writer, feature.name)
        }
        raws = [raw for number, own in rows.items() for raw in readers[number].raws(feature.name, own)]
        samples.append((feature, raws))
        places.append([(number, row) for number, own in rows.items() for row in own.tolist()])
    known: dict[tuple[str, int], dict[int, Array]] = defaultdict(dict)
    for feature, own_places, codes in zip(features, places, fit_next(writer, samples, n_jobs), strict=True):
        for (number, row), code in zip(own_places, codes, strict=False):
            known[feature.name, number][row] = code
    return known


def fit_first(
    writer: Writer,
    features: Sequence[Feature],
    workers: Workers,
    n_jobs: int,
    control: Control,
    progress: Progress,
) -> None:
    """Fit models to the stored raw arrays and encode those, resuming if an earlier run began to."""
    manifest, readers = writer.manifest, writer.segments()
    stage = f"Learning {', '.join(feature.name for feature in features)}"
    progress(stage, 0, 1)
    known = _fit_to_stored(
        writer, [one for one in features if not manifest.features[one.name].next_model], n_jobs
    )
    writer.commit()
    tasks = {
        (one.name, number): workers.submit(
            _encode_segment,
            one,
            next_codec(writer, one.name),
            readers[number],
            known[one.name, number],
            control,
        )
        for one in features
        for number in _holders(writer, one.name)
        if one.name not in manifest.segments[number].next_codes
    }
    for done, ((name, number), task) in enumerate(tasks.items(), 1):
        manifest.segments[number].next_codes[name] = task.result()
        progress(stage, done, len(tasks))
        writer.checkpoint()
    for feature in features:
        switch(writer, feature.name)
    writer.commit()
