"""The vector sets of the benchmarks, made from public data and kept in a work folder."""

import argparse
import gzip
from pathlib import Path
from typing import NamedTuple

import numpy as np

from etree.jit import Array

N_QUERIES = 10_000


class VectorSet(NamedTuple):
    base: Array
    queries: Array
    metric: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--work", type=Path, required=True, help="keeps the sets and built indexes")
    parser.add_argument("--fashion", type=Path, help="the folder of Fashion-MNIST's .gz files")
    parser.add_argument("--hsv", type=Path, help="an .npz file with `counts`, 4,096 to a row")
    parser.add_argument("--sift", type=Path, help="a folder of photos, such as UKBench")
    parser.add_argument("--words", type=Path, help="an index of crops from crops.py")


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
    from cbir.retrieval.reader import Reader

    vectors = Reader(index.resolve(), []).read(
        lambda view, _: view.codes("vlad", np.flatnonzero(view.present))
    )
    shuffled = np.random.default_rng(0).permutation(np.array(vectors))
    return shuffled[N_QUERIES:], shuffled[:N_QUERIES]


def chosen_sets(arguments: argparse.Namespace) -> dict[str, VectorSet]:
    arguments.work.mkdir(parents=True, exist_ok=True)
    sets = {}
    for name, make in (("fashion", _fashion), ("hsv", _hsv), ("sift", _sift), ("words", _words)):
        if source := getattr(arguments, name):
            if not (path := arguments.work / f"{name}.npz").exists():
                base, queries = make(source)
                np.savez(path, base=base.astype("f4"), queries=queries[:N_QUERIES].astype("f4"))
            with np.load(path) as stored:
                sets[name] = VectorSet(
                    stored["base"], stored["queries"], "cosine" if name == "words" else "euclidean"
                )
    return sets
