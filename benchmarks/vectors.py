"""The vector index beside its peers, each at its fastest setting for a recall@10 of 0.95.

Builds are kept in the work folder, so that a second run only times. Ours is built afresh each time.
"""

import argparse
import functools
import json
import re
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import vector_sets
from peers import K, Peer, Tree, contenders
from threadpoolctl import threadpool_limits
from timing import interleaved, seconds

from cbir.cli.console import note, print_table
from cbir.evaluation.plot import plot_curves
from cbir.images.sheet import save_drawing
from etree import FlatIndex
from etree.jit import Array

TARGET = 0.95
BATCH = 1000


class Tuned(NamedTuple):
    peer: Peer
    effort: int
    variant: Any
    recall: float
    seconds: float
    facts: dict[str, float]

    def search(self, queries: Array, threads: int = 1) -> Array:
        return self.peer.search(queries, self.effort, self.variant, threads)

    def one_by_one(self, queries: Array) -> None:
        for query in queries:
            self.peer.search_one(query, self.effort, self.variant)


def recall_meter(base: Array, queries: Array) -> Callable[[Array], float]:
    """Count a returned row if it is as near as the true tenth neighbour."""
    limits = FlatIndex.build(base).search(queries, K, n_jobs=-1)[0][:, -1:] * (1 + 1e-5)

    def recall(ids: Array) -> float:
        ids = np.sort(np.asarray(ids, np.int64), axis=1)
        counts = (np.diff(ids, axis=1, prepend=-1) > 0) & (ids < len(base))
        return float(
            (counts & (np.linalg.norm(base[ids % len(base)] - queries[:, None], axis=2) <= limits)).mean()
        )

    return recall


def prepare(peer: Peer, name: str, data: vector_sets.VectorSet, work: Path) -> tuple[Path, float]:
    """Build and save an index unless that is done; return its file and its build time."""
    path = work / re.sub(r"\W+", "_", f"{name} {peer}")
    record = path.with_suffix(".json")
    if isinstance(peer, Tree) or not record.exists():
        note(f"{name}: building {peer}")
        if isinstance(peer, Tree) or peer.name == "pynndescent":  # Compiling is not building.
            peer.build(data.base[:5000], data.metric)
        start = time.process_time()  # Every build is on one thread.
        peer.build(data.base, data.metric)
        build = time.process_time() - start
        peer.save(path)
        record.write_text(json.dumps(build))
    return path, json.loads(record.read_text())


def tune(
    peer: Peer, queries: Array, recall: Callable[[Array], float], facts: dict[str, float]
) -> list[Tuned]:
    """For each variant, find the least effort that reaches the target."""
    options = []
    for variant in peer.variants:
        measured = functools.cache(
            lambda effort, variant=variant: recall(peer.search(queries, effort, variant, 1))
        )
        low, highest = peer.efforts
        high = low
        while measured(high) < TARGET and high < highest:
            low, high = high + 1, min(2 * high, highest)
        while low < high and measured(high) >= TARGET:
            middle = (low + high) // 2
            low, high = (low, middle) if measured(middle) >= TARGET else (middle + 1, high)
        if measured(high) >= TARGET:
            option = Tuned(peer, high, variant, measured(high), 0, facts)
            options.append(option._replace(seconds=min(seconds(option.search, queries) for _ in range(2))))
    return options


def curve(tuned: Tuned, queries: Array, recall: Callable[[Array], float]) -> list[tuple[float, float]]:
    efforts = (
        (800, 900, 950, 980, 990)
        if isinstance(tuned.peer, Tree)
        else (round(tuned.effort * 2.0**power) for power in (-1.5, -0.75, 0, 0.75, 1.5))
    )
    settings = [
        tuned._replace(effort=effort)
        for effort in np.unique(np.clip(list(efforts), *tuned.peer.efforts)).tolist()
    ]
    return [
        (recall(setting.search(queries)), len(queries) / seconds(setting.search, queries))
        for setting in settings
    ]


def compare(
    name: str, data: vector_sets.VectorSet, arguments: argparse.Namespace
) -> dict[str, list[tuple[float, float]]]:
    queries, best = data.queries[:BATCH], {}
    recall = recall_meter(data.base, queries)
    for peer in contenders(data.base):
        if not re.search(arguments.only, peer.name):
            continue
        path, build = prepare(peer, name, data, arguments.work)
        if arguments.build_only:
            continue
        size = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))
        facts = {
            "build_s": build,
            "size": size / data.base.nbytes,
            "load_ms": 1e3 * seconds(peer.load, path, data.base),
        }
        options = [*tune(peer, queries, recall, facts), *([best[peer.name]] if peer.name in best else [])]
        if options:
            best[peer.name] = min(options, key=lambda option: option.seconds)
    if not best:
        return {}

    tasks: dict[tuple[str, str], tuple[int, Callable[[], object]]] = {}
    for peer_name, tuned in best.items():
        is_slow = tuned.seconds > 0.3
        many, few = queries if is_slow else data.queries, queries[: 10 if is_slow else BATCH]
        tasks[peer_name, "batch_1000"] = len(queries), functools.partial(tuned.search, queries)
        tasks[peer_name, "all_queries"] = len(many), functools.partial(tuned.search, many)
        tasks[peer_name, "one_at_a_time"] = len(few), functools.partial(tuned.one_by_one, few)
        tasks[peer_name, "two_threads"] = len(many), functools.partial(tuned.search, many, 2)
    times = interleaved(
        {key: task for key, (_, task) in tasks.items()},
        arguments.rounds,
        lambda key: 1 + (key[1] == "two_threads"),
    )
    rates: dict[str, dict[str, Any]] = defaultdict(dict)
    for (peer_name, mode), (count, _) in tasks.items():
        rates[peer_name][mode] = round(count / times[peer_name, mode])
    ours = rates.get(Tree.name, next(iter(rates.values())))["batch_1000"]
    print(
        f"\n{name}: {len(data.base):,} x {data.base.shape[1]}, {data.metric}, "
        f"{len(data.queries):,} queries in all"
    )
    print_table(
        [
            {"index": f"{tuned.peer} @ {tuned.effort} {tuned.variant or ''}", "recall": tuned.recall, **rate}
            | {
                "two_threads": rate["two_threads"] / rate["all_queries"],
                "our_lead": ours / rate["batch_1000"],
                **tuned.facts,
            }
            for tuned, rate in zip(best.values(), rates.values(), strict=True)
        ]
    )
    return {
        key: curve(tuned, queries, recall)
        for key, tuned in best.items()
        if arguments.plot and "flat" not in key
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    vector_sets.add_arguments(parser)
    parser.add_argument("--only", default="", help="a regular expression that picks indexes by name")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--build-only", action="store_true")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    with threadpool_limits(1):
        curves = {name: compare(name, data, arguments) for name, data in vector_sets.chosen_sets(arguments)}
    if arguments.plot:
        save_drawing(plot_curves(curves), arguments.plot)
