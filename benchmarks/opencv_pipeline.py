"""SIFT and whole indexing against OpenCV with FAISS, on the UKBench photos."""

import argparse
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import faiss
import numpy as np
import scipy.sparse
from timing import interleaved, seconds
from ukbench import ukbench_score

from cbir import Collection
from cbir.cli.console import print_table
from cbir.features import words
from cbir.features.sift.extract import MAX_KEYPOINTS, Keypoints, sift
from cbir.images.load import load
from cbir.images.walk import images_in
from etree.jit import Array
from etree.threads import thread_count

WORDS = 10_000


def opencv_sift(pixels: Array, space: str = "grey") -> Keypoints:
    """OpenCV's SIFT as RootSIFT bytes, so that it can stand in for ours."""
    found, descriptors = cv2.SIFT_create(MAX_KEYPOINTS).detectAndCompute(
        pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), None
    )
    descriptors = np.zeros((0, 128)) if descriptors is None else descriptors
    roots = 512 * np.sqrt(descriptors / descriptors.sum(axis=1, keepdims=True).clip(min=1))
    frames = np.array([(*point.pt, point.size / 2, point.angle / 360) for point in found], np.float32)
    return Keypoints(frames.reshape(-1, 4), roots.clip(max=255).astype(np.uint8))


def practitioner(paths: list[str], out: Path) -> None:
    """Histograms, SIFT, a k-means vocabulary and tf-idf, on every core."""

    def describe(path: str) -> tuple[Array, Array]:
        image = cv2.imread(path)
        histogram = cv2.calcHist(
            [cv2.cvtColor(image, cv2.COLOR_BGR2HSV)], [0, 1, 2], None, [20, 10, 5], [0, 180, 0, 256, 0, 256]
        )
        return np.sqrt(histogram.ravel() / histogram.sum()), opencv_sift(image[..., ::-1]).descriptors

    with ThreadPoolExecutor(thread_count(None)) as pool:
        histograms, found = zip(*pool.map(describe, paths), strict=True)
    descriptors = np.concatenate(found, dtype=np.float32)
    vocabulary = faiss.Kmeans(128, WORDS, niter=10)
    vocabulary.train(descriptors)
    owners = np.repeat(np.arange(len(paths)), list(map(len, found)))
    counts = scipy.sparse.csr_array(
        (np.ones(len(owners)), (owners, vocabulary.assign(descriptors)[1])), (len(paths), WORDS)
    )
    scipy.sparse.save_npz(
        out / "words.npz", (counts * np.log(len(paths) / (1 + (counts > 0).sum(axis=0)))).tocsr()
    )
    np.savez(out / "rest.npz", histograms=histograms, vocabulary=vocabulary.centroids)


def keypoint_score(paths: list[str], index: Path) -> float:
    """Index and search with the keypoints alone."""
    collection = Collection.create(index, "sift")
    collection.update(paths)
    return ukbench_score(collection, paths)


def compare_sift(paths: list[str], work: Path) -> None:
    pictures = [load(path).pixels for path in paths[:: len(paths) // 50]]
    extractors = {"ours": sift, "OpenCV": opencv_sift}
    times = interleaved(
        {name: lambda run=run: list(map(run, pictures)) for name, run in extractors.items()}, 3
    )
    rows = []
    for name, extractor in extractors.items():
        words.sift = extractor
        rows.append(
            {
                "sift": name,
                "ms_an_image": 1e3 * times[name] / len(pictures),
                "ukbench": keypoint_score(paths, work / name),
            }
        )
    print_table(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--practitioner-into", type=Path, help="only run their pipeline")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)  # Threads take an image each, which scales better.
    if arguments.practitioner_into:
        sys.exit(practitioner(images_in([arguments.images]), arguments.practitioner_into))
    with tempfile.TemporaryDirectory() as work:
        compare_sift(images_in([arguments.images]), Path(work))
        commands = (
            ["-m", "cbir", "index", "--index", f"{work}/index"],
            [__file__, "--practitioner-into", work],
        )
        ours, theirs = (
            seconds(subprocess.check_call, [sys.executable, *command, arguments.images])
            for command in commands
        )
        print_table([{"cbir_index_s": ours, "opencv_faiss_s": theirs, "speedup": theirs / ours}])
