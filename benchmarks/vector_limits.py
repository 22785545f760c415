"""The vector index under filters, as it grows, and with rows and queries that could fool it."""

import argparse
import functools
from collections.abc import Iterator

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
    ids, limits = searches["tree"]()[1], searches["flat"]()[0][:, -1:]
    found = flat.distances(queries, ids if allow is None else np.cumsum(allow)[ids] - 1)
    times = interleaved(searches, 3)
    return {
        "case": case,
        "recall": float((found <= limits + 1e-5 * np.abs(limits)).mean()),
        "microseconds": 1e6 * times["tree"] / len(queries),
        "of_exact_scan": times["tree"] / times["flat"],
        "size": tree.nbytes / (4 * len(tree) * tree.n_dimensions),
    }


def hard_cases(name: str, data: vector_sets.VectorSet) -> Iterator[dict[str, object]]:
    rng, (base, queries, metric, foreign) = np.random.default_rng(0), data
    queries, deviation = queries[:500], base[:1000].std(axis=0).mean()
    tree, flat = TreeIndex.build(base, metric), FlatIndex.build(base, metric)
    yield against_flat(f"{name}, ordinary", tree, flat, queries)
    if foreign is not None:
        yield against_flat(f"{name}, foreign queries", tree, flat, foreign)
    noisy = queries + deviation * rng.standard_normal(queries.shape, np.float32)
    yield against_flat(f"{name}, queries half noise", tree, flat, noisy)
    for storage in ("float16", "int8"):
        yield against_flat(
            f"{name}, {storage}", TreeIndex.build(base, metric, storage=storage), flat, queries
        )

    frames = np.repeat(base[:1000], 60, axis=0)
    frames += 0.2 * deviation * rng.standard_normal(frames.shape, np.float32)
    uneven = base * rng.lognormal(0, 0.3, (len(base), 1)).astype(np.float32)
    for case, rows, measure in (
        ("60 near-copies", frames, metric),
        ("inner product", uneven, "inner_product"),
    ):
        yield against_flat(
            f"{name}, {case}", TreeIndex.build(rows, measure), FlatIndex.build(rows, measure), queries
        )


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
    parser.add_argument(
        "--hard", action="store_true", help="unusual queries and rows, not filters and growth"
    )
    arguments, table = parser.parse_args(), []
    for name, data in vector_sets.chosen_sets(arguments):
        table += (
            hard_cases(name, data)
            if arguments.hard
            else cases(name, data.base, data.queries[:1000], data.metric)
        )
    for width in () if arguments.hard else (32, 128, 512):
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
