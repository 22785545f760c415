"""Writing paths, labels, vectors and neighbours in forms that NumPy and pandas open with one call."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from cbir.errors import UsageError
from cbir.images.files import open_regular
from cbir.retrieval.edges import Neighbours
from cbir.retrieval.graph import Graph
from cbir.store.columns import Column
from cbir.store.labels import Labels
from cbir.store.snapshot import Snapshot
from cbir.text import to_cell, to_json
from etree.durable import replacing
from etree.index import TreeIndex
from etree.jit import Array

_CHUNK = 8192
_EXPORT_START = re.compile(rb'PK.*neighbours\.npy|path,labels,time,[\w-]+_[01]\b|{"neighbours": ', re.DOTALL)


class Table(NamedTuple):
    """One row a picture."""

    paths: list[str]
    labels: list[list[str]]
    times: Array
    neighbours: Neighbours
    vectors: dict[str, Array]


def in_order(snapshot: Snapshot, allow: Array) -> Array:
    """Return the allowed rows in the order of their paths."""
    rows = np.flatnonzero(allow)
    paths = snapshot.catalogue.paths(snapshot.catalogue.owners[rows])
    return rows[sorted(range(len(rows)), key=paths.__getitem__)]


def vectors_of(column: Column, rows: Array) -> Array:
    """Return a dense column's codes as float32 rows of length 1."""
    if not column.is_dense:
        raise UsageError(f"{column.name} has keypoints, not one vector a picture; choose another feature")
    matrix = np.empty((len(rows), len(column.codes(rows[:1])[0]) if len(rows) else 0), np.float32)
    for start in range(0, len(rows), _CHUNK):
        matrix[start : start + _CHUNK] = column.points(column.codes(rows[start : start + _CHUNK]))
    return matrix


def _write_arrays(table: Table, file: IO[bytes]) -> None:
    arrays: dict[str, Any] = {
        "neighbours": table.neighbours.nodes,
        "similarities": table.neighbours.cosines,
        "paths": np.array(table.paths),
        "labels": np.array([";".join(names) for names in table.labels]),
        "times": table.times,
    }
    if clash := arrays.keys() & table.vectors.keys():
        raise UsageError(f"the feature {clash.pop()!r} has the name of another array; export to .csv instead")
    arrays.update(table.vectors)
    np.savez(file, **arrays)


def _short(vector: Array) -> list[float]:
    """Six decimals are all that a float32 of at most 1 holds."""
    return list(vector.astype(np.float64).round(6).tolist())


def _records(table: Table) -> Iterator[tuple[dict[str, Any], dict[str, list[float]]]]:
    """Yield each picture's details, and its vectors."""
    for at, time in enumerate(table.times.tolist()):
        details = {
            "neighbours": [table.paths[other] for other in table.neighbours.nodes[at]],
            "rows": table.neighbours.nodes[at].tolist(),  # These tell the shots of one video apart.
            "similarities": _short(table.neighbours.cosines[at]),
            "path": table.paths[at],
            "labels": table.labels[at],
            "time": None if np.isnan(time) else time,
        }
        yield details, {name: _short(matrix[at]) for name, matrix in table.vectors.items()}


def _write_lines(table: Table, file: IO[bytes]) -> None:
    for details, vectors in _records(table):
        file.write(to_json(details | vectors).encode() + b"\n")


def _write_csv(table: Table, file: IO[bytes]) -> None:
    text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
    ranks = range(1, table.neighbours.nodes.shape[1] + 1)
    header = [f"{name}_{rank}" for name in ("neighbour", "row", "similarity") for rank in ranks]
    header += [f"{name}_{at}" for name, matrix in table.vectors.items() for at in range(matrix.shape[1])]
    writer = csv.writer(text)
    writer.writerow(["path", "labels", "time", *header])
    for details, vectors in _records(table):
        path, names, *others = map(
            to_cell, [details["path"], ";".join(details["labels"]), *details["neighbours"]]
        )
        numbers = [number for vector in vectors.values() for number in vector]
        writer.writerow(
            [path, names, details["time"], *others, *details["rows"], *details["similarities"], *numbers]
        )
    text.detach()


_WRITERS = {".npz": _write_arrays, ".csv": _write_csv, ".jsonl": _write_lines}


def check_target(path: Path) -> None:
    """Refuse an unknown form, and the name of a file that is no earlier export."""
    if path.suffix.lower() not in _WRITERS:
        raise UsageError(f"{path} must end in one of {', '.join(_WRITERS)}")
    if not path.parent.is_dir():
        raise UsageError(f"there is no folder {path.parent}")
    if path.exists():
        with open_regular(path) as file:
            start = file.read(100)
        if start and not _EXPORT_START.match(start):
            raise UsageError(f"{path} exists and is no export; choose another name")


def export(
    graph: Graph, labels: Labels, rows: Array, columns: Sequence[Column], k: int, path: Path, n_jobs: int
) -> None:
    """Write some rows, with the k nearest of them to each by all dense features together."""
    snapshot, vectors = graph.snapshot, {column.name: vectors_of(column, rows) for column in columns}
    files, named = snapshot.files(rows), labels.of_all()
    table = Table(
        [file.name for file in files],
        [named.get(file.id, []) for file in files],
        snapshot.catalogue.times(rows),
        Neighbours.within(TreeIndex.build(graph.points(rows), n_jobs=n_jobs), n_jobs, k),
        vectors,
    )
    with replacing(path) as file:
        _WRITERS[path.suffix.lower()](table, file)
