"""Growing and refining a tree, against ten rounds of FAISS k-means with as many centres."""

import argparse

import faiss
import vector_sets
from threadpoolctl import threadpool_limits
from timing import seconds

from cbir.cli.console import print_table
from etree import EvolvingTree, FlatIndex
from etree.jit import Array

ROWS, LEAVES = 100_000, 2000


def compare(name: str, rows: Array) -> dict[str, object]:
    EvolvingTree(50).fit(rows[:2000])  # Compiles.
    tree = EvolvingTree(LEAVES, random_state=0)
    means = faiss.Kmeans(rows.shape[1], LEAVES, niter=10, min_points_per_centroid=1)
    ours, theirs = seconds(tree.fit, rows), seconds(means.train, rows)
    error = float((FlatIndex.build(means.centroids).search(rows, 1)[0].astype(float) ** 2).mean())
    return {
        "set": name,
        "tree_s": ours,
        "faiss_s": theirs,
        "speedup": theirs / ours,
        "error_ratio": tree.quantization_error_ / error,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    vector_sets.add_arguments(parser)
    sets = vector_sets.chosen_sets(parser.parse_args())
    with threadpool_limits(1):
        print_table([compare(name, data.base[:ROWS]) for name, data in sets])
