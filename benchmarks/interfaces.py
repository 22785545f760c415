"""Time every command, method and endpoint: python benchmarks/interfaces.py INDEX [INDEX...]

Each index is copied first, and a fifth of its images (at most 5,000) are labelled by folder.
"""

import argparse
import contextlib
import http.client
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from timing import seconds

from cbir import Collection, Hit
from cbir.cli.console import note, print_table

Results = Iterator[tuple[str, str]]
CBIR = [sys.executable, "-m", "cbir"]
# A forked child starts with its parent's peak memory, so a small process must launch the command.
LAUNCHER = """import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def process(command: list[Any], repeats: int = 3) -> str:
    """Return a command's best time and its peak memory, mapped files included."""
    runs = [
        subprocess.check_output([sys.executable, "-c", LAUNCHER, *command]).split() for _ in range(repeats)
    ]
    return f"{min(float(run[0]) for run in runs):.2f} s, {max(int(run[1]) for run in runs) / 1e3:,.0f} MB"


def latency(call: Callable[[Hit], object], sample: list[Hit]) -> str:
    call(sample[0])
    median, high = np.quantile([1e3 * seconds(call, hit) for hit in sample], [0.5, 0.95])
    return f"{median:.1f} ms, {high:.1f} at 95%"


def commands(index: Path, collection: Collection, sample: list[Hit], new: Path) -> Results:
    def cbir(*arguments: Any, repeats: int = 3) -> str:
        return process([*CBIR, *arguments, "--index", index], repeats)

    roots = collection.info().folders
    walk = seconds(
        lambda: [
            os.stat(os.path.join(folder, name))
            for root in roots
            for folder, _, names in os.walk(root)
            for name in names
        ]
    )
    yield "os.walk with stat", f"{walk:.2f} s"
    yield "python -c 'import numba, h5py'", process([sys.executable, "-c", "import numba, h5py"])
    yield "cbir --help", process([*CBIR, "--help"])
    yield "cbir info", cbir("info")
    yield "cbir index (no change)", cbir("index")
    yield "cbir query (indexed)", cbir("query", sample[0].path)
    yield "cbir query (new)", cbir("query", new)
    yield "cbir query --label", cbir("query", "--label", sample[0].labels[0])
    yield "cbir tag (fitting)", cbir("tag", new, repeats=1)
    yield "cbir tag", cbir("tag", new)
    yield "cbir labels", cbir("labels")
    yield "cbir labels --add", cbir("labels", sample[0].path, "--add", "extra", repeats=1)
    yield "cbir index (one new)", cbir("index", new, repeats=1)
    yield "cbir remove", cbir("remove", new, repeats=1)
    yield "cbir prune", cbir("prune", repeats=1)
    yield "cbir verify", cbir("verify", repeats=1)
    yield "cbir evaluate --queries 100", cbir("evaluate", "--queries", "100", repeats=1)
    yield "cbir evaluate --tagging", cbir("evaluate", "--tagging", repeats=1)
    yield "cbir bench", cbir("bench", "--queries", "200", repeats=1)
    yield "cbir duplicates --against (one)", cbir("duplicates", "--against", new, repeats=1)
    yield "cbir duplicates", cbir("duplicates", repeats=1)


def methods(collection: Collection, sample: list[Hit], new: Path) -> Results:
    marks = [hit.item for hit in sample[:20]]
    calls: dict[str, Callable[[Hit], object]] = {
        "search(indexed)": lambda hit: collection.search(hit.path),
        "search(new)": lambda hit: collection.search(new),
        "search(label=)": lambda hit: collection.search(label=hit.labels),
        "search(20 marks)": lambda hit: collection.search(hit.item, like=marks[:10], unlike=marks[10:]),
        "search(suggest=True)": lambda hit: collection.search(label=hit.labels, suggest=True),
        "tag": lambda hit: collection.tag(hit.item),
        "histogram": lambda hit: collection.histogram(hit.item),
        "info": lambda hit: collection.info(),
        "browse": lambda hit: collection.browse(),
        "lookup": lambda hit: collection.lookup(hit.path),
        "thumbnail (new)": lambda hit: collection.thumbnail(hit.item, 200),
        "labels": lambda hit: collection.labels(hit.path),
        "set_labels": lambda hit: collection.set_labels({hit.item: hit.labels}),
        "export_labels": lambda hit: collection.export_labels(io.StringIO()),
    }
    yield from ((name, latency(call, sample[:20])) for name, call in calls.items())
    paths = [hit.path for hit in sample]
    yield "search_many", f"{len(paths) / seconds(lambda: list(collection.search_many(paths))):,.0f} a second"
    collection.tag(paths[0])  # The labels have changed, and fitting is timed above.
    yield "tag_many", f"{len(paths) / seconds(collection.tag_many, paths):,.0f} a second"
    yield "map (growing)", f"{seconds(collection.map):.2f} s"


@contextlib.contextmanager
def server(index: Path) -> Iterator[Callable[..., None]]:
    connections = threading.local()

    def call(path: str, body: Any = None, method: str | None = None) -> None:
        connections.own = getattr(connections, "own", None) or http.client.HTTPConnection("127.0.0.1", port)
        content = body if isinstance(body, bytes | None) else json.dumps(body)
        connections.own.request(
            method or ("POST" if body else "GET"),
            f"/api/{path}",
            content,
            {"Content-Type": "application/json"},
        )
        response = connections.own.getresponse()
        if (answer := response.read()) and response.status != 200:
            raise RuntimeError(answer)

    with subprocess.Popen(
        [*CBIR, "serve", "--port", "0", "--index", index], stderr=subprocess.PIPE, text=True
    ) as running:
        port = int(re.search(r":(\d+)/", running.stderr.readline())[1])
        try:
            yield call
        finally:
            running.kill()


def endpoints(index: Path, sample: list[Hit], new: Path) -> Results:
    with server(index) as call:
        calls: dict[str, Callable[[Hit], object]] = {
            "search": lambda hit: call("search", {"id": hit.id}),
            "tag": lambda hit: call("tag", {"id": hit.id}),
            "info": lambda hit: call("info"),
            "images": lambda hit: call("images"),
            "images/ID": lambda hit: call(f"images/{hit.id}"),
            "labels": lambda hit: call(f"images/{hit.id}/labels", {"labels": hit.labels}, "PUT"),
            "map": lambda hit: call("map/0"),
            "thumbnail (new)": lambda hit: call(f"images/{hit.id}/thumbnail"),
            "thumbnail": lambda hit: call(f"images/{hit.id}/thumbnail"),
            "uploads": lambda hit: call("uploads", new.read_bytes()),
        }
        yield from (
            (f"/api {name}", latency(request, sample[: 200 if name == "search" else 20]))
            for name, request in calls.items()
        )

        for number in range(100):
            Image.open(new).rotate(number).save(new.with_name(f"more{number}.jpg"))
        with subprocess.Popen(
            [*CBIR, "index", new.parent, "--index", index], stdout=subprocess.DEVNULL
        ) as update:

            def client(number: int) -> int:
                count, deadline = 0, time.monotonic() + 120
                while update.poll() is None and time.monotonic() < deadline:
                    calls["search"](sample[(number + 8 * count) % len(sample)])
                    count += 1
                return count

            with ThreadPoolExecutor(8) as pool:  # Any failed request raises.
                yield "8 clients during an update", f"{sum(pool.map(client, range(8)))} searches, no error"
    with server(index) as call:
        yield "/api duplicates (polling)", latency(lambda hit: call("duplicates"), sample[:20])


def measure(original: Path) -> Results:
    with tempfile.TemporaryDirectory() as work:
        collection = Collection.open(shutil.copytree(original, Path(work, "index")))
        chosen = collection.browse(limit=min(len(collection) // 5, 5000))
        collection.set_labels(
            {hit.item: f"group{sum(map(ord, Path(hit.path).parent.name)) % 50}" for hit in chosen}
        )
        sample = [collection.lookup(hit.item) for hit in chosen[:200]]
        (new := Path(work, "new", "new.jpg")).parent.mkdir()
        Image.open(sample[0].path).rotate(5).save(new)
        yield from commands(collection.path, collection, sample, new)
        yield from methods(collection, sample, new)
        yield from endpoints(collection.path, sample, new)
        yield "cbir rebuild", process([*CBIR, "rebuild", "--index", collection.path], repeats=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("indexes", type=Path, nargs="+")
    arguments = parser.parse_args()
    table: dict[str, dict[str, str]] = defaultdict(dict)
    sizes = [f"{len(Collection.open(index)):,} images" for index in arguments.indexes]
    for size, index in zip(sizes, arguments.indexes, strict=True):
        for name, result in measure(index):
            note(f"{size}, {name}: {result}")
            table[name][size] = result
    print_table([{"": name} | dict.fromkeys(sizes, "") | row for name, row in table.items()])
