"""Kills and full disks during indexing, and growth in steps: python benchmarks/durability.py UKBENCH

A full disk is simulated by a limit on the size of files, which makes a write fail partway.
"""

import argparse
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from ukbench import ukbench_score

from cbir import Collection
from cbir.images.walk import images_in


class Watcher(threading.Thread):
    """Queries all the time, and notes any error and any image or label that goes missing."""

    def __init__(self, index: Path, labelled: str) -> None:
        super().__init__(daemon=True)
        self.collection, self.labelled = Collection.open(index), labelled
        self.most, self.n_queries, self.faults, self.stop = 0, 0, [], threading.Event()

    def check(self) -> None:
        count, hit = len(self.collection), self.collection.search(self.labelled, 1, include_self=True)[0]
        if count < self.most or hit.labels != ["kept"]:
            self.faults.append(f"{count} images after {self.most}, labels {hit.labels}")
        self.most, self.n_queries = count, self.n_queries + 1

    def run(self) -> None:
        while not self.stop.wait(0.05):
            try:
                self.check()
            except Exception as error:
                self.faults.append(repr(error))


def disturb(index: Path, photos: list[str], how: str, rng: np.random.Generator) -> bool:
    """Start an update and break it; say whether it was broken before it finished."""
    limit = int(10 ** rng.uniform(2.5, 6.8)) if how == "full disk" else resource.RLIM_INFINITY
    with subprocess.Popen(
        [sys.executable, "-m", "cbir", "index", "--index", index, *photos],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    ) as writer:
        if how == "kill":
            time.sleep(rng.uniform(0.3, 2.0))
            writer.kill()
        complaint = writer.stderr.read().decode()
        if writer.wait() not in (0, 1, -signal.SIGKILL) or "Traceback" in complaint:
            raise RuntimeError(complaint)
        return writer.returncode != 0


def survive(photos: list[str], work: Path, how: str, times: int) -> None:
    rng, broken, n_queries, faults = np.random.default_rng(0), 0, 0, []
    while broken < times:
        shutil.rmtree(index := work / "index", ignore_errors=True)
        collection = Collection.create(index)
        collection.update(photos[:5])
        collection.set_labels({photos[0]: "kept"})
        (watcher := Watcher(index, photos[0])).start()
        for end in range(25, 225, 20):
            broken += broken < times and disturb(index, photos[:end], how, rng)
            faults += collection.verify()
        collection.update(photos[:205])
        watcher.stop.set()
        watcher.join()
        watcher.check()
        n_queries = n_queries + watcher.n_queries
        faults = faults + watcher.faults + ["incomplete"] * (len(collection) != 205)
    print(f"{broken} x {how}, {n_queries} queries meanwhile: {faults or 'nothing lost'}")


def grow(photos: list[str], work: Path) -> None:
    for steps in ([len(photos)], [10, 30, 100, 300, 510, len(photos)]):
        collection = Collection.create(work / f"grown{len(steps)}")
        for end in steps:
            collection.update(photos[:end])
        print(f"grown through {steps}: UKBench score {ukbench_score(collection, photos):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--full-disks", type=int, default=50)
    arguments = parser.parse_args()
    paths = images_in([arguments.images])
    with tempfile.TemporaryDirectory() as folder:
        grow(paths, Path(folder))
        survive(paths, Path(folder), "kill", arguments.kills)
        survive(paths, Path(folder), "full disk", arguments.full_disks)
