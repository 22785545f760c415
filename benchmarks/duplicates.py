"""Spares and variants beside pHash and cleanvision: python benchmarks/duplicates.py WORK PHOTOS [PHOTOS...]

WORK gets the photos, 2,080 generated lookalikes, and copies and variants of some of each. A peer
keeps the largest file of each of its groups, and calls the rest spare.
"""

import argparse
import hashlib
import itertools
import shutil
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from lookalikes import write_lookalikes, written
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps
from scipy.sparse import csgraph

from cbir import Collection
from cbir.cli.console import print_table
from cbir.images.walk import images_in

FILTER = Image.Resampling
PHASH_BITS = 4  # The distance that users of imagehash most often allow.


def scaled(photo: Image.Image, factor: float, method: Image.Resampling) -> Image.Image:
    return photo.resize((round(photo.width * factor), round(photo.height * factor)), method)


def part(photo: Image.Image, *shares: float) -> Image.Image:
    return photo.crop([round(share * side) for share, side in zip(shares, photo.size * 2, strict=True)])


def watermarked(photo: Image.Image) -> Image.Image:
    mask = Image.new("L", photo.size)
    font = ImageFont.load_default(photo.width // 7)
    ImageDraw.Draw(mask).text((photo.width / 2, photo.height / 2), "SAMPLE", 120, font, "mm")
    return Image.composite(Image.new("RGB", photo.size, "white"), photo, mask)


def hue_shifted(photo: Image.Image) -> Image.Image:
    hue, *rest = photo.convert("HSV").split()
    return Image.merge("HSV", [hue.point(lambda value: (value + 25) % 256), *rest]).convert("RGB")


COPIES = {  # The edit, the format and its quality.
    "quality 40": (lambda photo: photo, "jpg", 40),
    "quality 60": (lambda photo: photo, "jpg", 60),
    "quality 95": (lambda photo: photo, "jpg", 95),
    "WebP": (lambda photo: photo, "webp", 75),
    "half": (lambda photo: scaled(photo, 0.5, FILTER.LANCZOS), "jpg", 85),
    "three quarters": (lambda photo: scaled(photo, 0.75, FILTER.BILINEAR), "jpg", 70),
    "a third, PNG": (lambda photo: scaled(photo, 1 / 3, FILTER.BICUBIC), "png", 0),
    "nine tenths": (lambda photo: scaled(photo, 0.9, FILTER.BICUBIC), "jpg", 90),
    "enlarged": (lambda photo: scaled(photo, 1.7, FILTER.BICUBIC), "jpg", 88),
}
VARIANTS = {
    "grey": lambda photo: photo.convert("L"),
    "brighter": lambda photo: ImageEnhance.Brightness(photo).enhance(1.3),
    "hue": hue_shifted,
    "mirrored": ImageOps.mirror,
    "quarter turn": lambda photo: photo.transpose(Image.Transpose.ROTATE_90),
    "one degree": lambda photo: photo.rotate(1, FILTER.BICUBIC),
    "bordered": lambda photo: ImageOps.expand(photo, photo.width // 12, "white"),
    "letterboxed": lambda photo: ImageOps.pad(photo, (photo.width * 2, photo.height * 3 // 2), color="black"),
    "captioned": lambda photo: written(
        photo, (10, photo.height * 0.85), "Summer 2019", photo.width // 14, "yellow"
    ),
    "watermarked": watermarked,
    "cropped": lambda photo: part(photo, 0.15, 0.2, 0.8, 0.8),
    "mirrored crop": lambda photo: ImageOps.mirror(part(photo, 0.1, 0.1, 0.8, 0.85)),
}


def write_library(folder: Path, sources: list[Path], count: int, seed: int) -> None:
    """Planted files are named `kind=original`, with slashes spelt as plus signs."""
    rng = np.random.default_rng(seed)
    for number, source in enumerate(sources):
        shutil.copytree(source, folder / f"photos{number}")
    photos, colour_photos = images_in([folder]), images_in([folder / "photos0"])
    generated = list(map(str, write_lookalikes(folder / "generated", colour_photos, 104, seed)))
    stills = [path for path in generated if "frames" not in path]
    (folder / "planted").mkdir()

    def plant(kind: str, original: str, image: Image.Image, suffix: str, quality: int) -> None:
        name = Path(original).relative_to(folder).as_posix().replace("/", "+")
        image.save(folder / "planted" / f"{kind}={name}.{suffix}", quality=quality)

    for pool in (photos, stills):
        chosen = rng.choice(pool, count * len(COPIES), replace=False)
        for original, (kind, (edit, *saving)) in zip(chosen, itertools.cycle(COPIES.items()), strict=False):
            plant(kind, original, edit(Image.open(original).convert("RGB")), *saving)
    chosen = rng.choice(colour_photos, count * len(VARIANTS), replace=False)
    for original, (kind, edit) in zip(chosen, itertools.cycle(VARIANTS.items()), strict=False):
        plant(kind, original, edit(Image.open(original).convert("RGB")), "jpg", 80)


def phash(path: str) -> np.ndarray:
    import imagehash

    return imagehash.phash(Image.open(path)).hash.ravel()


def by_phash(folder: Path) -> list[list[str]]:
    paths = images_in([folder])
    with ProcessPoolExecutor() as pool:
        signs = np.array(list(pool.map(phash, paths, chunksize=64)), np.float32) * 2 - 1
    groups = defaultdict(list)
    for path, group in zip(
        paths, csgraph.connected_components(signs @ signs.T >= 64 - 2 * PHASH_BITS)[1], strict=True
    ):
        groups[group].append(path)
    return [group for group in groups.values() if len(group) > 1]


def by_cleanvision(folder: Path) -> list[list[str]]:
    from cleanvision import Imagelab

    lab = Imagelab(filepaths=images_in([folder]), verbose=False)
    lab.find_issues({"exact_duplicates": {}, "near_duplicates": {}}, verbose=False)
    return [*lab.info["exact_duplicates"]["sets"], *lab.info["near_duplicates"]["sets"]]


class Truth:
    def __init__(self, folder: Path) -> None:
        self.planted = {}  # path: (kind, original)
        for path in (folder / "planted").iterdir():
            kind, _, name = path.stem.partition("=")
            self.planted[str(path)] = kind, str(folder / name.replace("+", "/"))
        self.digests = {
            path: hashlib.sha256(Path(path).read_bytes()).digest() for path in images_in([folder])
        }

    def picture(self, path: str) -> bytes:
        kind, original = self.planted.get(path, ("", path))
        return self.digests[original if kind in COPIES else path]

    def score(
        self, keepers: dict[str, str], groups: list[list[str]]
    ) -> tuple[dict[str, float], Counter[str]]:
        """`keepers` has one for each spare. Also count the planted files that were found, by kind."""
        wrong = [spare for spare, keeper in keepers.items() if self.picture(spare) != self.picture(keeper)]
        beaten = [spare for spare, keeper in keepers.items() if self.planted.get(keeper, "  ")[1] == spare]
        listed = defaultdict(set)
        for number, group in enumerate(groups):
            for path in group:
                listed[self.digests[path]].add(number)
        found = Counter[str]()
        for path, (kind, original) in self.planted.items():
            if kind in COPIES:
                is_found = path in keepers and self.picture(keepers[path]) == self.picture(path)
            else:
                is_found = bool(listed[self.digests[path]] & listed[self.digests[original]])
            found[f"{kind} ({'generated' if 'generated' in original else 'photo'})"] += is_found
        n_planted = Counter(kind in COPIES for kind, _ in self.planted.values())
        n_found = Counter(name.rpartition(" (")[0] in COPIES for name in found.elements())
        return {
            "spare": len(keepers),
            "of_another_picture": len(wrong),
            "originals_lost": len(set(beaten) - set(wrong)),
            "precision": 1 - len({*wrong, *beaten}) / len(keepers),
            "copies_spare": n_found[True] / n_planted[True],
            "variants_listed": n_found[False] / n_planted[False],
        }, found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("photos", type=Path, nargs="+", help="the first must be in colour")
    parser.add_argument("--count", type=int, default=40, help="planted files of each kind")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    library = arguments.work.resolve() / "library"
    if not library.exists():
        write_library(library, arguments.photos, arguments.count, arguments.seed)
    truth, rows = Truth(library), []
    shutil.rmtree(arguments.work / "index.cbir", ignore_errors=True)
    collection, start = Collection.create(arguments.work / "index.cbir"), time.perf_counter()
    collection.update(library)
    print(f"{len(collection):,} files indexed in {time.perf_counter() - start:.0f} s")
    for name, variants in (("cbir, spares only", False), ("cbir", True)):
        start, groups = time.perf_counter(), collection.duplicates(variants=variants)
        seconds, keepers = (
            time.perf_counter() - start,
            {path: one.keep for one in groups for path in one.spare},
        )
        scores, by_kind = truth.score(keepers, [group.paths for group in groups])
        rows.append({"tool": name, **scores, "seconds": seconds})
    for name, find in (("imagehash pHash", by_phash), ("cleanvision", by_cleanvision)):
        start, sets = time.perf_counter(), find(library)
        seconds, keepers = time.perf_counter() - start, {}
        for paths in sets:
            largest = max(paths, key=lambda path: (np.prod(Image.open(path).size), Path(path).stat().st_size))
            keepers |= {path: largest for path in paths if path != largest}
        rows.append({"tool": name, **truth.score(keepers, sets)[0], "seconds": seconds})
    print_table(rows)
    print_table(
        [{"planted": kind, "found": count, "of": arguments.count} for kind, count in sorted(by_kind.items())]
    )
