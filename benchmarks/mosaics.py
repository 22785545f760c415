"""Make many different pictures from few: python benchmarks/mosaics.py OUT PHOTOS... [--count N]

Each is one to four tiles. A tile is a part of a photo from one of the folders, zoomed, turned, sheared,
perhaps mirrored, and tinted.
"""

import argparse
import functools
import itertools
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from cbir.images.walk import images_in

WIDTH, HEIGHT, PER_FOLDER = 512, 384, 1000


@functools.cache
def photo_at(path: str) -> Image.Image:
    return Image.open(path).convert("RGB")


def tile(photo: Image.Image, size: tuple[int, int], rng: np.random.Generator) -> Image.Image:
    angle, zoom = (
        rng.uniform(-np.pi, np.pi) * rng.choice([0.1, 1]),
        rng.uniform(0.5, 0.9) * min(photo.size) / max(size),
    )
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = zoom * turn @ (np.diag([rng.choice([-1, 1]), 1]) + rng.uniform(-0.2, 0.2, (2, 2)))
    shift = rng.uniform(0.4, 0.6, 2) * photo.size - linear @ size / 2
    warped = photo.transform(
        size, Image.Transform.AFFINE, np.column_stack([linear, shift]).ravel(), Image.Resampling.BILINEAR
    )
    tones = np.linspace(0, 1, 256) ** (rng.uniform(0.7, 1.4) * rng.uniform(0.9, 1.1, (3, 1)))
    return warped.point((255 * tones).astype(int).ravel().tolist())


def write_folder(sets: Sequence[Sequence[str]], out: Path, number: int) -> None:
    if (folder := out / f"{number:04}").exists():
        return
    folder.mkdir(parents=True)
    rng = np.random.default_rng(number)
    for serial in range(PER_FOLDER):
        mosaic = Image.new("RGB", (WIDTH, HEIGHT))
        xs, ys = ([0, *[int(side * rng.uniform(0.3, 0.7))] * rng.integers(2), side] for side in mosaic.size)
        for left, right in itertools.pairwise(xs):
            for top, bottom in itertools.pairwise(ys):
                photos = sets[rng.integers(len(sets))]
                photo = photo_at(photos[rng.integers(len(photos))])
                mosaic.paste(tile(photo, (right - left, bottom - top), rng), (left, top))
        mosaic.save(folder / f"{serial:03}.jpg", quality=85)


def write_mosaics(sets: Sequence[Sequence[str]], out: Path, count: int) -> None:
    """Write folders of a thousand mosaics, passing over those that are there."""
    with ProcessPoolExecutor() as pool:
        list(pool.map(functools.partial(write_folder, sets, out), range(count // PER_FOLDER)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("photos", type=Path, nargs="+")
    parser.add_argument("--count", type=int, default=20_000)
    given = parser.parse_args()
    write_mosaics([images_in([folder]) for folder in given.photos], given.out, given.count)
