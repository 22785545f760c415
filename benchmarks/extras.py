"""What the neural feature adds to the bare model's time, and how two Dask workers scale."""

import argparse
import tempfile
from pathlib import Path

import torch
import transformers
from distributed import LocalCluster
from PIL import Image
from timing import seconds

from cbir import Collection
from cbir.features.neural import DEFAULT_MODEL
from cbir.images.walk import images_in


def index_seconds(paths: list[str], features: str, **options: object) -> float:
    with tempfile.TemporaryDirectory() as work:
        Collection.create(Path(work, "warm"), features, **options).update(paths[:32])
        return seconds(Collection.create(Path(work, "index"), features, **options).update, paths)


def neural_overhead(paths: list[str]) -> None:
    torch.set_num_threads(1)
    network = transformers.AutoModel.from_pretrained(DEFAULT_MODEL).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(DEFAULT_MODEL)

    @torch.inference_mode()
    def bare(some: list[str]) -> None:
        for start in range(0, len(some), 16):
            network(
                **processor(
                    images=[Image.open(path) for path in some[start : start + 16]], return_tensors="pt"
                )
            )

    bare(paths[:16])
    theirs, ours = seconds(bare, paths), index_seconds(paths, "neural", n_jobs=1)
    print(f"bare model {1e3 * theirs / len(paths):.1f} ms an image; indexing {ours / theirs:.3f} times that")


def dask_scaling(paths: list[str]) -> None:
    """Time a first run, which also fits the vocabularies, and then adding to it."""
    with tempfile.TemporaryDirectory() as work:
        times = []
        for n_workers in (1, 2):
            with LocalCluster(n_workers=n_workers, threads_per_worker=1, dashboard_address=None) as cluster:
                collection = Collection.create(
                    Path(work, str(n_workers)), scheduler=cluster.scheduler_address, n_jobs=n_workers
                )
                folders = sorted({Path(path).parent for path in paths})
                cut = len(folders) * 3 // 5
                times.append([seconds(collection.update, some) for some in (folders[:cut], folders[cut:])])
        for stage, one, two in zip(("with fitting", "adding"), *times, strict=True):
            print(f"{stage}: one worker {one:.1f} s, two {two:.1f} s, {one / two:.2f} times")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="a folder of 7,000 or more in subfolders, from crops.py")
    photos = images_in([parser.parse_args().images])
    neural_overhead(photos[:128])
    dask_scaling(photos[:7000])
