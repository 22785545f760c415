"""The vector sets of the benchmarks, made from public data and kept in a work folder."""

import argparse
import gzip
import importlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cbir.store.dense import unit_rows
from cbir.store.manifest import Manifest
from cbir.store.snapshot import Snapshot
from etree.jit import Array

N_QUERIES = 10_000
_ARRAYS = ("base", "queries", "foreign")


class VectorSet(NamedTuple):
    base: Array
    queries: Array
    metric: str
    foreign: Array | None = None  # Queries of another kind than the base.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--work", type=Path, required=True, help="keeps the sets and built indexes")
    parser.add_argument("--fashion", type=Path, help="the folder of Fashion-MNIST's .gz files")
    parser.add_argument("--hsv", type=Path, help="an .npz file with `counts`, 4,096 to a row")
    parser.add_argument("--sift", type=Path, help="a folder of photos, such as UKBench")
    parser.add_argument("--words", type=Path, help="an index of crops from crops.py")
    parser.add_argument("--wordnet", type=Path, help="the folder of WordNet's data.noun and index.noun")
    parser.add_argument("--photos", type=Path, help="a folder of photos to embed, such as Corel-5K")
    parser.add_argument("--sets", default="", help="a regular expression that picks sets by name")


def _fashion(folder: Path) -> tuple[Array, Array]:
    files = (
        gzip.decompress((folder / f"{name}-images-idx3-ubyte.gz").read_bytes()) for name in ("train", "t10k")
    )
    base, queries = (np.frombuffer(data, np.uint8, offset=16).reshape(-1, 784) for data in files)
    return base, queries


def _hsv(path: Path) -> tuple[Array, Array]:
    vectors = np.sqrt(np.load(path)["counts"] / 4096)
    return vectors[1000:], vectors[:1000]


def _sift(folder: Path) -> tuple[Array, Array]:
    """Describe the photos with OpenCV. Every 40th gives queries, and is not in the base."""
    import cv2

    from cbir.images.walk import images_in

    found = [cv2.SIFT_create().detectAndCompute(cv2.imread(path, 0), None)[1] for path in images_in([folder])]
    rng = np.random.default_rng(0)
    base, queries = (
        rng.permutation(
            np.concatenate(
                [rows for at, rows in enumerate(found) if (at % 40 == 0) == asked and rows is not None]
            )
        )
        for asked in (False, True)
    )
    return base[:1_000_000], queries


def _words(index: Path) -> tuple[Array, Array]:
    """Take the crops' `vlad` vectors. The crops of every 20th photo are the queries."""
    snapshot = Snapshot.load(index.resolve(), Manifest.read(index))
    rows = np.random.default_rng(0).permutation(np.flatnonzero(snapshot.present))
    vectors = unit_rows(snapshot.ready["vlad"].codes(rows))
    asked = np.array([int(Path(snapshot.path(row)).parent.name) % 20 == 0 for row in rows])
    return vectors[~asked], vectors[asked]


def _embeddings(name: str) -> Callable[..., tuple[Array, ...]]:
    """Put off importing PyTorch until a set has to be made."""
    return lambda *sources: getattr(importlib.import_module("embeddings"), name)(*sources)


# Each set's maker, the arguments that it takes, and its metric.
_SETS = {
    "fashion": (_fashion, ["fashion"], "euclidean"),
    "hsv": (_hsv, ["hsv"], "euclidean"),
    "sift": (_sift, ["sift"], "euclidean"),
    "words": (_words, ["words"], "cosine"),
    "sentences": (_embeddings("sentences"), ["wordnet"], "cosine"),
    "crops": (_embeddings("crops"), ["photos"], "cosine"),
    "regions": (_embeddings("regions"), ["photos", "wordnet"], "cosine"),
}


def chosen_sets(arguments: argparse.Namespace) -> Iterator[tuple[str, VectorSet]]:
    """Yield the sets that the work folder holds, or whose sources are given."""
    arguments.work.mkdir(parents=True, exist_ok=True)
    for name, (make, needs, metric) in _SETS.items():
        path, sources = arguments.work / f"{name}.npz", [getattr(arguments, need) for need in needs]
        if not re.search(arguments.sets, name):
            continue
        if not path.exists() and all(sources):
            base, *queries = make(*sources)
            arrays = [base, *(some[:N_QUERIES] for some in queries)]
            np.savez(path, **{key: rows.astype("f4") for key, rows in zip(_ARRAYS, arrays, strict=False)})
        if path.exists():
            with np.load(path) as stored:
                yield name, VectorSet(metric=metric, **stored)
