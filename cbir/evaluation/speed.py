"""Timing the tree against a flat scan."""

import dataclasses
import functools
import os
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from cbir.errors import UsageError
from cbir.evaluation.retrieval import check_counts
from cbir.retrieval.query import from_rows
from cbir.retrieval.rank import Ranker
from cbir.store.columns import Column
from cbir.store.datafiles import data_size
from cbir.store.keypoints import Asked, KeypointBlock
from cbir.store.postings import Postings
from cbir.work import Progress, Result
from etree.durable import StrPath
from etree.index import FlatIndex, TreeIndex
from etree.jit import Array
from etree.threads import serial_blas
from etree.vectorfiles import read_vectors

RECALLS = (0.8, 0.9, 0.95, 0.99)
_TOLERANCE = 1e-5  # Relative: rows that tie with the k-th neighbour are as good as it is.
_SECONDS = 0.2
_SINGLE_QUERIES = 100
_MOST_WORD_ROWS, _MOST_WORD_QUERIES = 8192, 32
_MOST_WHOLE_QUERIES, _BATCH = 48, 8  # An exact search holds every score of every query.

Row = dict[str, Any]


def _timed(task: Callable[[], Result]) -> tuple[Result, float]:
    start = time.perf_counter()
    return task(), time.perf_counter() - start


def best_time(task: Callable[[], object]) -> float:
    """Return the shortest of repeated runs, in seconds. The first, which may compile, is untimed."""
    task()
    times: list[float] = []
    while sum(times) < _SECONDS and len(times) < 20:
        times.append(_timed(task)[1])
    return min(times)


class _Timing(NamedTuple):
    recall: float
    batch: float  # Seconds a query, among many.
    single: float
    build: float
    n_bytes: int

    def row(self, data: str, index: str, flat: "_Timing") -> Row:
        return {
            "data": data,
            "index": index,
            "recall": round(self.recall, 4),
            "queries_per_second": round(1 / self.batch),
            "latency_ms": round(self.single * 1e3, 3),
            "speedup": round(flat.batch / self.batch, 1),
            "build_seconds": round(self.build, 3),
            "megabytes": round(self.n_bytes / 1e6, 2),
        }


def _hold_out(vectors: Array, n_queries: int) -> tuple[Array, Array]:
    if len(vectors) < 2:
        raise UsageError("a benchmark needs at least two vectors")
    order = np.random.default_rng(0).permutation(len(vectors))
    count = min(n_queries, max(len(vectors) // 10, 1))
    return vectors[np.sort(order[count:])], vectors[order[:count]]


def _compare(
    name: str, vectors: Array, queries: Array, metric: str, k: int, n_jobs: int, progress: Progress
) -> Iterator[Row]:
    few = queries[:_SINGLE_QUERIES]
    TreeIndex.build(vectors[:4096], metric)  # So that compiling is not timed as building.
    for step, (kind, recalls) in enumerate(((FlatIndex, [1.0]), (TreeIndex, RECALLS))):
        progress(f"Timing {name}", step, 2)
        index, build = _timed(functools.partial(kind.build, vectors, metric, n_jobs))
        for recall in recalls:
            search = functools.partial(index.search, queries, k, recall, n_jobs=n_jobs)
            distances = search()[0]
            if kind is FlatIndex:
                limits = distances[:, -1:] * (1 + _TOLERANCE)
            batch = best_time(search) / len(queries)
            single = best_time(functools.partial(_one_by_one, index, few, k, recall)) / len(few)
            timing = _Timing(float((distances <= limits).mean()), batch, single, build, index.nbytes)
            if kind is FlatIndex:
                flat = timing
            yield timing.row(name, "flat" if kind is FlatIndex else f"tree, recall={recall}", flat)
    progress(f"Timing {name}", 2, 2)


def _one_by_one(index: FlatIndex, queries: Array, k: int, recall: float) -> None:
    for query in queries:
        index.search(query, k, recall)


def bench_file(
    path: StrPath, metric: str | None, k: int, n_queries: int, n_jobs: int, progress: Progress
) -> list[Row]:
    """Compare on a vector file, with its own queries or with some of its rows held out."""
    try:
        vectors, queries, own_metric = read_vectors(path)
        vectors, queries = (
            _hold_out(vectors, n_queries) if queries is None else (vectors, queries[:n_queries])
        )
        return list(
            _compare(os.path.basename(path), vectors, queries, metric or own_metric, k, n_jobs, progress)
        )
    except ValueError as error:
        raise UsageError(str(error)) from error


def _compare_words(column: Column, rows: Array, k: int, n_queries: int) -> Iterator[Row]:
    """Time postings against a pass over every picture's keypoints. Both use one thread."""
    model, rng = column.codec.model, np.random.default_rng(0)
    rows, asked = _hold_out(
        np.sort(rng.permutation(rows)[:_MOST_WORD_ROWS]), min(n_queries, _MOST_WORD_QUERIES)
    )
    block = KeypointBlock.build(column.codes(rows), model)
    codes = column.codes(asked)
    queries, each = column.as_queries(codes), [column.as_queries([code]) for code in codes]
    k, everyone, askers = min(k, len(rows)), np.arange(len(rows)), np.zeros(len(rows), np.int64)
    Postings.build([KeypointBlock.build(codes[:1], model)], 1)  # So that compiling is not timed as building.
    postings, postings_build = _timed(lambda: Postings.build([block], 1))

    def search(some: Asked) -> Array:
        found = postings.propose(some, min(max(k, Postings.n_proposed), len(rows)), everyone >= 0)
        scores = block.scores(some, np.repeat(np.arange(len(found)), found.shape[1]), found.ravel())
        return np.sort(scores.reshape(found.shape))[:, -k:]

    def scan() -> Array:
        return np.array([np.partition(block.scores(query, askers, everyone), -k)[-k] for query in each])

    recall = float((search(queries) >= scan()[:, None] * (1 - _TOLERANCE)).mean())
    scanning = best_time(scan) / len(each)
    flat = _Timing(1.0, scanning, scanning, 0.0, block.keypoints.nbytes)
    yield flat.row(column.name, "flat", flat)
    batch = best_time(lambda: search(queries)) / len(each)
    single = best_time(lambda: list(map(search, each))) / len(each)
    n_bytes = block.keypoints.nbytes + sum(array.nbytes for array in postings.to_arrays().values())
    yield _Timing(recall, batch, single, postings_build, n_bytes).row(column.name, "postings", flat)


def _compare_whole(ranker: Ranker, k: int, n_queries: int) -> Iterator[Row]:
    """Time what a user waits for: candidates, fusion and verification, against scoring every picture."""
    snapshot = ranker.snapshot
    queries = from_rows(snapshot, snapshot.shuffled[: min(n_queries, _MOST_WHOLE_QUERIES)], ranker.columns)
    n_bytes = sum(
        data_size(snapshot.folder, segment.codes[column.name])
        for segment in snapshot.manifest.segments
        for column in ranker.columns
        if column.name in segment.codes
    )

    def measured(exact: bool) -> tuple[list[Array], float, float]:
        rank = functools.partial(dataclasses.replace(ranker, exact=exact).rank, k=k, allow=snapshot.present)
        rank(queries[:1])  # So that compiling is not timed.
        found, single = _timed(lambda: [rank([query])[0].rows for query in queries])
        _, batch = _timed(lambda: [rank(queries[at : at + _BATCH]) for at in range(0, len(queries), _BATCH)])
        return found, batch / len(queries), single / len(queries)

    with serial_blas():
        (truth, *exact_seconds), (found, *seconds) = measured(True), measured(False)
    recall = np.mean([np.isin(best, rows).mean() for best, rows in zip(truth, found, strict=True)])
    exact = _Timing(1.0, exact_seconds[0], exact_seconds[1], 0.0, n_bytes)
    yield exact.row("whole search", "exact", exact)
    yield _Timing(float(recall), seconds[0], seconds[1], 0.0, n_bytes).row("whole search", "default", exact)


def bench_index(ranker: Ranker, k: int, n_queries: int, n_jobs: int, progress: Progress) -> list[Row]:
    """Compare on each feature, with some pictures held out as queries; and then on several together."""
    check_counts(k, n_queries)
    snapshot, columns = ranker.snapshot, ranker.columns
    rows = np.flatnonzero(snapshot.present)
    table: list[Row] = []
    for column in columns:
        if column.is_dense:
            vectors, queries = _hold_out(np.array(column.codes(rows)), n_queries)
            table += _compare(column.name, vectors, queries, "euclidean", k, n_jobs, progress)
        elif column.has_keypoints:
            table += _compare_words(column, rows, k, n_queries)
    if len(columns) > 1:
        table += _compare_whole(ranker, k, n_queries)
    return table
