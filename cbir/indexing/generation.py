"""Fitting features' models to the collection, and switching every segment over at once.

A model is fitted again whenever the collection has doubled, from raw arrays kept for that. Once
it has seen a full sample it is frozen, and the raw arrays go.
"""

from pathlib import Path

import numpy as np

from cbir.features.base import Feature
from cbir.indexing.extract import Control
from cbir.store.catalogue import DEAD
from cbir.store.manifest import NEXT, RAW
from cbir.store.shelf import Shelf, data_size, read_model, write_block, write_data
from cbir.store.writer import Writer
from cbir.work import Progress, Workers
from etree.jit import Array

FULL_SAMPLE_BYTES = 2_000_000 * 136  # Two million SIFT descriptors with their positions.
FULL_SAMPLE_IMAGES = 20_000
_ENCODING_BATCH = 32


def _holders(writer: Writer, feature: Feature) -> list[int]:
    return [
        number
        for number, segment in enumerate(writer.manifest.segments)
        if feature.name + RAW in segment.files
    ]


def _sample_size(writer: Writer, feature: Feature) -> tuple[int, bool]:
    """Return how many images have raw arrays, and whether they make a full sample."""
    n_images, n_bytes, starts = 0, 0.0, writer.starts
    for number in _holders(writer, feature):
        alive = writer.catalogue.owners[starts[number] : starts[number + 1]] != DEAD
        n_images += int(alive.sum())
        name = writer.manifest.segments[number].files[feature.name + RAW]
        n_bytes += data_size(writer.folder, name) * alive.mean()
    return n_images, n_images >= FULL_SAMPLE_IMAGES or bool(n_bytes >= FULL_SAMPLE_BYTES)


def is_due(writer: Writer, feature: Feature, at_end: bool) -> bool:
    """Say whether a feature's model should be fitted now."""
    if feature.name + NEXT in writer.manifest.models:
        return True
    n_images, is_full = _sample_size(writer, feature)
    return is_full or (at_end and n_images >= max(2 * writer.manifest.fitted_on.get(feature.name, 0), 1))


def _encode_segment(folder: Path, feature: Feature, model_name: str, shelf: Shelf, control: Control) -> str:
    model = read_model(folder, model_name)
    raws = shelf.verified_codes(feature.name + RAW, np.arange(shelf.size))
    codes: list[Array] = []
    for start in range(0, len(raws), _ENCODING_BATCH):
        control.keep_going()
        codes += feature.encode(raws[start : start + _ENCODING_BATCH], model)
    return write_block(folder, feature.name, feature.block, codes, model)


def renew(
    writer: Writer, feature: Feature, workers: Workers, n_jobs: int, control: Control, progress: Progress
) -> None:
    """Fit a model and encode every segment again, resuming if an earlier run began to."""
    manifest, name, starts = writer.manifest, feature.name, writer.starts
    holders = _holders(writer, feature)
    shelves = {number: writer.shelf(number) for number in holders}
    n_images, is_full = _sample_size(writer, feature)
    stage = f"Learning {name}"
    if name + NEXT not in manifest.models:
        progress(stage, 0, len(holders) + 1)
        sample = []
        for number, shelf in shelves.items():
            alive = np.flatnonzero(writer.catalogue.owners[starts[number] : starts[number + 1]] != DEAD)
            sample += shelf.verified_codes(name + RAW, alive)
        manifest.models[name + NEXT] = write_data(writer.folder, feature.fit(sample, n_jobs))
        del sample
        writer.commit()

    waiting = [number for number in holders if name + NEXT not in manifest.segments[number].files]
    model = manifest.models[name + NEXT]
    tasks = [
        workers.submit(_encode_segment, writer.folder, feature, model, shelves[number], control)
        for number in waiting
    ]
    for done, (number, task) in enumerate(zip(waiting, tasks, strict=True), len(holders) - len(waiting) + 1):
        manifest.segments[number].files[name + NEXT] = task.result()
        progress(stage, done + 1, len(holders) + 1)
        writer.checkpoint()

    for files in (manifest.models, *(manifest.segments[number].files for number in holders)):
        files[name] = files.pop(name + NEXT)
        if is_full:
            files.pop(name + RAW, None)
    manifest.fitted_on[name] = n_images
    if is_full:
        manifest.frozen.append(name)
    writer.commit()
