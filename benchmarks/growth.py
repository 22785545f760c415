"""The size of small indexes, and whether one that began with scans finds photos as well as a fresh one."""

import argparse
import tempfile
from pathlib import Path

from crops import write_crops
from timing import seconds
from ukbench import ukbench_score

from cbir import Collection
from cbir.images.walk import images_in


def kilobytes_each(collection: Collection) -> float:
    size = sum(path.stat().st_size for path in collection.path.rglob("*") if path.is_file())
    return size / len(collection) / 1000


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ukbench", type=Path)
    parser.add_argument("scans", type=Path, help="grey pictures, of which 7,650 crops are made")
    given = parser.parse_args()
    photos = images_in([given.ukbench])
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        for count in (500, 1000):
            (small := Collection.create(work / str(count))).update(photos[:count])
            print(f"{count} photos: {kilobytes_each(small):.1f} kB each")
        write_crops(images_in([given.scans]), work / "scans", 7650)
        (grown := Collection.create(work / "grown")).update(work / "scans")
        taken = seconds(grown.update, photos)
        print(f"scans, then photos in {taken:.0f} s: score {ukbench_score(grown, photos):.3f}")
        taken = seconds((fresh := Collection.create(work / "fresh")).update, [work / "scans", *photos])
        print(f"both at once in {taken:.0f} s: score {ukbench_score(fresh, photos):.3f}")
