"""Sets of pictures with one kind each, for the benchmarks of tagging and auditing."""

import argparse
import csv
import gzip
from pathlib import Path

import numpy as np
from PIL import Image

from cbir import Collection

# By how often a photo's 20 nearest lie on its own disc: the first ten, and every second from the sixth.
CLEAREST, FAIRLY_CLEAR = (
    [21, 108, 113, 119, 131, 153, 161, 163, 182, 276],
    [1, 10, 13, 100, 131, 143, 152, 174, 182, 276],
)
FASHION = ("t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot")


def parser(description: str) -> argparse.ArgumentParser:
    found = argparse.ArgumentParser(description=description)
    found.add_argument("work", type=Path, help="where the indexes are made, and kept")
    found.add_argument("--corel", type=Path, required=True, help="a folder with themes.csv")
    found.add_argument("--fashion", type=Path, default="/usr/share/datasets/fashion-mnist")
    found.add_argument("--other", type=Path, required=True, help="pictures of another domain, such as MedPix")
    return found


def _fashion(source: Path, folder: Path, start: int, count: int) -> dict[str, str]:
    pixels = np.frombuffer(gzip.decompress((source / "train-images-idx3-ubyte.gz").read_bytes())[16:], "u1")
    classes = gzip.decompress((source / "train-labels-idx1-ubyte.gz").read_bytes())[8:]
    folder.mkdir(parents=True, exist_ok=True)
    kinds = {str(folder / f"{at}.png"): FASHION[classes[at]] for at in range(start, start + count)}
    for path, picture in zip(kinds, pixels.reshape(-1, 28, 28)[start:], strict=False):
        if not Path(path).exists():
            Image.fromarray(picture).save(path)
    return kinds


def sets(given: argparse.Namespace) -> dict[str, dict[str, str]]:
    """Return each set's kinds, by path."""
    rows = csv.DictReader((given.corel / "themes.csv").read_text().splitlines())
    discs = {str((given.corel / row["path"]).resolve()): row["labels"] for row in rows}

    def only(numbers: list[int]) -> dict[str, str]:
        return {path: disc for path, disc in discs.items() if int(disc.removeprefix("theme")) in numbers}

    return {
        "ten clear discs": only(CLEAREST),
        "ten less clear discs": only(FAIRLY_CLEAR),
        "all 50 discs": discs,
        "Fashion-MNIST": _fashion(given.fashion, given.work.resolve() / "fashion", 0, 2000),
    }


def indexed(work: Path, name: str, paths: list[str]) -> Collection:
    collection = Collection(work / f"{name}.cbir")
    collection.update(paths)
    return collection


def relabel(collection: Collection, labels: dict[str, str]) -> None:
    """Leave only these labels."""
    everyone = collection.browse(limit=len(collection))
    collection.set_labels({hit.item: labels.get(hit.path, []) for hit in everyone})
