"""The vector index under filters, as it grows, and on noise that no partition helps."""

import argparse
import functools

import numpy as np
import vector_sets
from timing import interleaved

from cbir.cli.console import print_table
from etree import FlatIndex, TreeIndex
from etree.jit import Array


def against_flat(
    case: str, tree: TreeIndex, flat: FlatIndex, queries: Array, allow: Array | None = None
) -> dict[str, object]:
    searches = {
        "tree": functools.partial(tree.search, queries, allow=allow),
        "flat": functools.partial(flat.search, queries),
    }
    recall = (searches["tree"]()[0] <= searches["flat"]()[0][:, -1:] * (1 + 1e-5)).mean()
    times = interleaved(searches, 7)
    return {
        "case": case,
        "recall": float(recall),
        "microseconds": 1e6 * times["tree"] / len(queries),
        "of_exact_scan": times["tree"] / times["flat"],
    }


def cases(name: str, base: Array, queries: Array, metric: str) -> list[dict[str, object]]:
    tree, tenth = TreeIndex.build(base, metric), base[: len(base) // 10]
    flat, grown = FlatIndex.build(base, metric), TreeIndex.build(tenth, metric)
    rows = [
        against_flat(f"{name}, a tenth", grown, FlatIndex.build(tenth, metric), queries),
        against_flat(f"{name}, all", tree, flat, queries),
    ]
    for share in (0.5, 0.01, 0.0001):
        allow = np.random.default_rng(0).permutation(len(base)) < share * len(base)
        rows.append(
            against_flat(
                f"{name}, keeping {share:.2%}", tree, FlatIndex.build(base[allow], metric), queries, allow
            )
        )
    for part in np.array_split(base[len(tenth) :], 9):
        grown.add(part)
    limits = flat.search(queries)[0][:, -1:] * (1 + 1e-5)
    for how, index in (("built", tree), ("grown tenfold", grown)):
        delivered = {
            asked: float((index.search(queries, recall=asked)[0] <= limits).mean())
            for asked in (0.8, 0.9, 0.95, 0.99)
        }
        print(f"{name}, {how}: asked and delivered {delivered}")
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    vector_sets.add_arguments(parser)
    sets = vector_sets.chosen_sets(parser.parse_args())
    table = [
        row for name, data in sets.items() for row in cases(name, data.base, data.queries[:1000], data.metric)
    ]
    for width in (32, 128, 512):
        noise = np.random.default_rng(0).standard_normal((51_000, width), np.float32)
        table.append(
            against_flat(
                f"noise, {width} dimensions",
                TreeIndex.build(noise[1000:]),
                FlatIndex.build(noise[1000:]),
                noise[:1000],
            )
        )
    print_table(table)
