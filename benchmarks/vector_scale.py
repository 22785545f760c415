"""Ten million byte rows beside one million, built from a memory map: time, memory and speed.

Each row takes its 16 cells at random from a SIFT vector and one of that vector's ten neighbours.
"""

import argparse
import functools
import time
import tracemalloc
from pathlib import Path

import numpy as np
import vector_sets
from timing import interleaved

from cbir.cli.console import print_table
from etree import FlatIndex, TreeIndex
from etree.jit import Array
from etree.storage import batches

SIZES = 1_000_000, 10_000_000


def write_crossings(base: Array, path: Path) -> None:
    rng, cells = np.random.default_rng(0), base.astype(np.uint8).reshape(-1, 16, 8)
    neighbours = TreeIndex.build(base).neighbour_graph(10, recall=0.5)[1]
    rows = np.lib.format.open_memmap(path, "w+", np.uint8, (SIZES[-1], 128))
    for part in batches(*rows.shape):
        first = rng.integers(len(base), size=(part.stop - part.start, 1))
        second = neighbours[first, rng.integers(10, size=first.shape)]
        parents = np.where(rng.random((len(first), 16)) < 0.5, first, second)
        rows[part] = cells[parents, np.arange(16)].reshape(-1, 128)


def least_recall_to_ask(index: TreeIndex, queries: Array, limits: Array) -> float:
    asked = np.arange(0.7, 1, 0.005).tolist()
    return next(recall for recall in asked if (index.search(queries, 10, recall)[0] <= limits).mean() >= 0.95)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    vector_sets.add_arguments(parser)
    parser.set_defaults(sets="sift")
    arguments = parser.parse_args()
    sift = dict(vector_sets.chosen_sets(arguments))["sift"]
    if not (path := arguments.work / "crossings.npy").exists():
        write_crossings(sift.base, path)
    rows, queries = np.load(path, mmap_mode="r"), sift.queries[:1000]
    TreeIndex.build(rows[:20_000]).search(queries)  # Compiles.
    table, searches = [], {}
    for size in SIZES:
        limits = FlatIndex.build(rows[:size]).search(queries)[0][:, -1:]
        tracemalloc.start()
        start, index = time.process_time(), TreeIndex.build(rows[:size])
        facts = {"rows": size, "build_s": time.process_time() - start, "data_mb": rows[:size].nbytes / 1e6}
        facts |= {"peak_mb": tracemalloc.get_traced_memory()[1] / 1e6, "index_mb": index.nbytes / 1e6}
        tracemalloc.stop()
        table.append(facts | {"recall_at_default": float((index.search(queries)[0] <= limits).mean())})
        searches[size, "default"] = functools.partial(index.search, queries)
        searches[size, "at_0.95"] = functools.partial(
            index.search, queries, 10, least_recall_to_ask(index, queries, limits)
        )
    for (size, name), seconds in interleaved(searches, 9).items():
        table[SIZES.index(size)][f"microseconds_{name}"] = 1e6 * seconds / len(queries)
    print_table(table)
