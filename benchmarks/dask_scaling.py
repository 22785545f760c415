"""How two Dask workers scale."""

import argparse
import tempfile
from pathlib import Path

from distributed import LocalCluster
from timing import seconds

from cbir import Collection


def dask_scaling(folder: Path) -> None:
    """Time a first run, which also fits the vocabularies. The gain tells its serial share."""
    times = []
    for n_workers in (1, 2):
        with (
            tempfile.TemporaryDirectory() as work,
            LocalCluster(n_workers=n_workers, threads_per_worker=1, dashboard_address=None) as cluster,
        ):
            collection = Collection.create(
                Path(work, "index"), scheduler=cluster.scheduler_address, n_jobs=n_workers
            )
            times.append(seconds(collection.update, folder))
    gain = times[0] / times[1]
    print(f"{times[0]:.0f} s and {times[1]:.0f} s: {gain:.2f} times, at most {2 / gain - 1:.0%} serial")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="a folder of about 20,000")
    dask_scaling(parser.parse_args().images)
