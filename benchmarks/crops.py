"""Make a large collection of random crops: python benchmarks/crops.py PHOTOS OUT [--count N]

Crops keep 60% to 100% of each side at full resolution, so their features are photo-sized.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from cbir.images.load import load
from cbir.images.walk import images_in


def write_crops(photos: list[str], out: Path, count: int) -> None:
    def crops_of(number: int) -> None:
        photo, rng = Image.fromarray(load(photos[number]).pixels), np.random.default_rng(number)
        (out / f"{number:05}").mkdir(parents=True, exist_ok=True)
        for serial in range(number, count, len(photos)):
            size = (rng.uniform(0.6, 1, 2) * photo.size).astype(int)
            corner = rng.integers(photo.size - size + 1)
            photo.crop((*corner, *(corner + size))).save(
                out / f"{number:05}" / f"{serial:07}.jpg", quality=85
            )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(crops_of, range(min(len(photos), count))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--count", type=int, default=70_000)
    arguments = parser.parse_args()
    write_crops(images_in([arguments.photos]), arguments.out, arguments.count)
