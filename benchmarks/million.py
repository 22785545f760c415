"""Search a million different pictures: python benchmarks/million.py WORK UKBENCH PHOTOS... --clutter PHOTOS

The first 400 UKBench photos are indexed and looked for. The others, and the further photos, are cut into
mosaics, which are indexed as usual. The remaining rows are recombined from those: each takes every fourth
keypoint from four mosaics, with a sixteenth of the signatures' bits flipped, and blends two mosaics' vectors.
WORK needs 30 GB. It is kept, and a later run goes on from there.
"""

import argparse
import ctypes
import mmap
import os
import resource
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
from growth import kilobytes_each
from hard_queries import find_originals
from interfaces import CBIR, latency, process
from mosaics import write_mosaics
from PIL import Image
from timing import seconds
from ukbench import ukbench_score

from cbir import Collection
from cbir.features.keypoints import KEYPOINT
from cbir.features.vectors import as_halves, unit_length
from cbir.images.fingerprint import Fingerprint
from cbir.images.walk import images_in
from cbir.indexing.merge import MAX_SEGMENT_ROWS
from cbir.indexing.session import writing
from cbir.store.manifest import Segment
from cbir.store.writer import Writer

N_SOUGHT, N_QUERIES, N_PARENTS = 400, 1000, 4
MADV_PAGEOUT = 21


def crossed(parents: list[list[np.ndarray]], rng: np.random.Generator) -> list[np.ndarray]:
    noise = np.bitwise_and.reduce(rng.integers(-(2**63), 2**63, (4, 1 << 20, 2)))
    children = []
    for first, *others in zip(*parents, strict=True):
        child = first.view("V24").copy()
        for turn, other in enumerate(others, 1):
            shared = slice(turn, min(len(child), len(other)), N_PARENTS)
            child[shared] = other.view("V24")[shared]
        child.view(KEYPOINT)["signature"] ^= noise[rng.integers(len(noise) - len(child)) :][: len(child)]
        children.append(child.view(KEYPOINT))
    return children


def blended(first: list[np.ndarray], second: list[np.ndarray], shares: np.ndarray) -> list[np.ndarray]:
    mixed = unit_length(shares * np.array(first, np.float32) + (1 - shares) * np.array(second, np.float32))
    return list(np.rint(mixed * 255).astype(np.uint8) if first[0].dtype == np.uint8 else as_halves(mixed))


def add_recombined(writer: Writer, mosaics: Path, count: int) -> None:
    snapshot, catalogue = writer.snapshot(), writer.catalogue
    rng = np.random.default_rng(start := len(catalogue.owners))
    parents = rng.choice(
        np.flatnonzero(snapshot.rows_of(catalogue.under(os.fsencode(mosaics) + b"/"))), (N_PARENTS, count)
    )
    shares, segment = rng.uniform(0.5, 0.8, (count, 1)).astype(np.float32), Segment(count)
    for name, column in snapshot.columns.items():
        if column.is_dense:
            segment.codes[name] = column.codec.write(blended(*map(column.codes, parents[:2]), shares))
        else:
            segment.codes[name] = column.codec.write(crossed(list(map(column.codes, parents)), rng))
    like = snapshot.file(parents[0, 0])
    ids = writer.add_files(
        {b"/recombined/photos/%04d/%03d.jpg" % divmod(start + n, 1000): like.stamp for n in range(count)}
    )
    hashes = map(tuple, rng.integers(-(2**63), 2**63, (count, 2)).tolist())
    files = zip(catalogue.files(ids), hashes, strict=True)
    catalogue.put(
        [
            like._replace(id=file.id, path=file.path, fingerprint=Fingerprint(content))
            for file, content in files
        ]
    )
    writer.add_segment(segment, ids, [None] * count)
    for (
        state
    ) in writer.manifest.features.values():  # They have no files, so they must not call for new models.
        state.fitted_below = writer.manifest.next_id
    writer.commit()


def grow(folder: Path, mosaics: Path, n_rows: int) -> None:
    with writing(folder, {}) as writer:
        while (lacking := n_rows - len(writer.catalogue.owners)) > 0:
            add_recombined(writer, mosaics, min(lacking, MAX_SEGMENT_ROWS))


def pages_read(folder: Path, task: Callable[[], object]) -> int:
    """Count the bytes that a task needs of an index, on Linux: drop them, and let nothing be read ahead."""
    libc = ctypes.CDLL(None)
    for line in Path("/proc/self/maps").read_text().splitlines():
        if os.fspath(folder) in line:
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            for advice in (mmap.MADV_RANDOM, MADV_PAGEOUT):
                libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), advice)
    for path in folder.rglob("*.h5"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
    task()
    return 512 * (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - before)


def measure(folder: Path, sought: list[str], clutter: list[str], work: Path) -> None:
    collection = Collection.open(folder)
    print(f"first search, which builds what is missing: {seconds(collection.search, sought[0]):.0f} s")
    print(f"{len(collection):,} images, {kilobytes_each(collection):.1f} kB each")
    sample = collection.browse(offset=1000, limit=2 * N_QUERIES)
    for path in folder.rglob("*.h5"):  # As on a machine that holds the index in memory.
        with path.open("rb") as file:
            while file.read(1 << 24):
                pass
    for name in ("search(indexed):", "the same again, with their pages mapped:"):
        print(name, latency(lambda hit: collection.search(hit.item), sample[:N_QUERIES]))
    print("search(new):", latency(collection.search, [np.array(Image.open(path)) for path in sought[:100]]))
    items = [hit.item for hit in sample[N_QUERIES:]]
    print(f"search_many: {len(items) / seconds(list, collection.search_many(items)):,.0f} a second")
    print(f"UKBench score {ukbench_score(collection, sought):.3f}")
    find_originals(sought, collection, clutter, len(sought))
    print("cbir query:", process([*CBIR, "query", clutter[0], "--index", folder]))
    added = shutil.copy(clutter[1], work)
    print("cbir index (one new):", process([*CBIR, "index", added, "--index", folder], 1))
    touched = pages_read(folder, lambda: [collection.search(item) for item in items])
    print(f"{N_QUERIES:,} searches touch {touched / 1e9:.1f} GB")
    collection.remove(added)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("ukbench", type=Path)
    parser.add_argument("photos", type=Path, nargs="*")
    parser.add_argument("--clutter", type=Path, required=True, help="yet other photos, as backgrounds")
    parser.add_argument("--mosaics", type=int, default=200_000)
    parser.add_argument("--rows", type=int, default=1_000_000)
    given = parser.parse_args()
    work, photos = given.work.resolve(), images_in([given.ukbench])
    index, sought, rest = work / f"{given.rows}.cbir", photos[:N_SOUGHT], photos[N_SOUGHT:]
    if not index.exists():
        write_mosaics(
            [rest, rest, *(images_in([one]) for one in given.photos)], work / "mosaics", given.mosaics
        )
        Collection(work / "mosaics.cbir").update([work / "mosaics", *sought])
        shutil.copytree(work / "mosaics.cbir", index)
    grow(index, work / "mosaics", given.rows)
    measure(index, sought, images_in([given.clutter]), work)
