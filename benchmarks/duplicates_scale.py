"""How `duplicates` grows: python benchmarks/duplicates_scale.py WORK PHOTOS [--crops N] [--frames N]

It runs on 70 crops of each photo, on a tenth of those photos, and on the frames of a fixed camera: one
photo with fresh noise, and a small patch that wanders over it.
"""

import argparse
from pathlib import Path

import numpy as np
from crops import write_crops
from PIL import Image
from timing import seconds

from cbir import Collection
from cbir.images.load import load
from cbir.images.walk import images_in


def write_frames(photo: str, out: Path, count: int) -> None:
    out.mkdir(parents=True)
    rng, scene = np.random.default_rng(0), load(photo).pixels.astype(np.int16)
    noise = np.rint(rng.normal(0, 2, 2 * scene.size)).astype(np.int16)
    for number in range(count):
        frame = scene + noise[rng.integers(scene.size) :][: scene.size].reshape(scene.shape)
        top, left = ((0.45 + 0.4 * np.sin(number * np.array([0.011, 0.017]))) * scene.shape[:2]).astype(int)
        frame[top : top + 24, left : left + 24] = (200, 40, 40)
        Image.fromarray(frame.clip(0, 255).astype(np.uint8)).save(out / f"{number:06}.jpg", quality=85)


def time_both(folder: Path) -> None:
    collection = Collection(folder.with_suffix(".cbir"))
    indexing, groups = seconds(collection.update, folder), []
    finding = seconds(lambda: groups.extend(collection.duplicates()))
    print(
        f"{folder.name}: indexed in {indexing:.0f} s, {len(groups):,} groups in {finding:.0f} s", flush=True
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--crops", type=int, default=70_000)
    parser.add_argument("--frames", type=int, default=20_000)
    given = parser.parse_args()
    photos = images_in([given.photos])
    for count in filter(None, (given.crops // 10, given.crops)):
        write_crops(photos[: count // 70], folder := given.work / f"{count} crops", count)
        time_both(folder)
    if given.frames:
        write_frames(photos[0], folder := given.work / f"{given.frames} frames", given.frames)
        time_both(folder)
