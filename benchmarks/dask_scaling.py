"""How two Dask workers scale."""

import argparse
import tempfile
from pathlib import Path

from distributed import LocalCluster
from timing import seconds

from cbir import Collection
from cbir.images.walk import images_in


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
    dask_scaling(photos[:7000])
