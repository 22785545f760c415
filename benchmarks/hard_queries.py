"""Crops and phone photos among UKBench: python benchmarks/hard_queries.py IMAGES"""

import argparse
import io
import itertools
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter
from skimage.transform import ProjectiveTransform
from ukbench import ukbench_score

from cbir import Collection
from cbir.cli.console import print_table
from cbir.images.walk import images_in

BICUBIC = Image.Resampling.BICUBIC


def jpeg(image: Image.Image, quality: int) -> bytes:
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return file.getvalue()


def turned_crop(photo: Image.Image, rng: np.random.Generator, _: list[str]) -> Image.Image:
    """A quarter of the area from anywhere, rescaled by 0.7 to 2 and turned by 15 degrees."""
    size = np.array(photo.size) // 2
    corner = rng.integers(size + 1)
    crop = photo.crop((*corner, *(corner + size))).resize(
        (size * rng.uniform(0.7, 2)).astype(int).tolist(), BICUBIC
    )
    return crop.rotate(rng.choice([-15, 15]), BICUBIC)


def phone_photo(photo: Image.Image, rng: np.random.Generator, clutter: list[str]) -> Image.Image:
    """A tilted print over about a third of a cluttered frame, blurred, unevenly lit and noisy."""
    frame = Image.new("RGB", (1280, 960))
    for left, top in itertools.product(range(0, 1280, 320), range(0, 960, 320)):
        frame.paste(Image.open(rng.choice(clutter)).convert("RGB").resize((320, 320)), (left, top))
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    angle = rng.uniform(-0.35, 0.35)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    seen = ((corners - 0.5 + rng.uniform(-0.12, 0.12, (4, 2))) * frame.size * rng.uniform(0.5, 0.65)) @ turn
    warp = ProjectiveTransform.from_estimate(
        seen + rng.uniform(0.43, 0.57, 2) * frame.size, corners * photo.size
    ).params
    tilted = photo.convert("RGBA").transform(
        frame.size, Image.Transform.PERSPECTIVE, (warp / warp[2, 2]).ravel()[:8], BICUBIC
    )
    frame.paste(tilted, mask=tilted)
    light = np.linspace(*rng.uniform(0.65, 1.15, 2), frame.width)[:, None] * rng.uniform(0.9, 1.1, 3)
    pixels = np.asarray(frame.filter(ImageFilter.GaussianBlur(1.2))) * light + rng.normal(
        0, 5, (960, 1280, 3)
    )
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def find_originals(photos: list[str], collection: Collection, clutter: list[str], count: int) -> None:
    rng, rows = np.random.default_rng(1), []
    for spoil in (turned_crop, phone_photo):
        originals = rng.choice(photos, count, replace=False)
        queries = [jpeg(spoil(Image.open(path), rng, clutter), 80) for path in originals]
        firsts = [hits[0].path for hits in collection.search_many(queries, 1)]
        rows.append({"query": spoil.__name__, "original_first": float(np.mean(firsts == originals))})
    print_table(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--clutter", type=Path, required=True, help="other photos, as backgrounds")
    parser.add_argument("--count", type=int, default=300)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        collection, paths = Collection.create(Path(work, "index")), images_in([arguments.images])
        collection.update(arguments.images)
        print(f"UKBench score {ukbench_score(collection, paths):.3f}")
        find_originals(paths, collection, images_in([arguments.clutter]), arguments.count)
