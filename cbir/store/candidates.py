"""Gathering the rows that each column proposes for a query, and scoring them under every column."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cbir.store.segments import SegmentReader
from cbir.store.snapshot import Snapshot
from cbir.work import Workers
from etree.jit import Array

NO_ROW = -1


class Lookup(NamedTuple):
    """What is asked of the columns."""

    asked: Mapping[str, Any]  # By column, from `Column.as_queries`.
    n_queries: int
    per_column: int  # How many candidates each column offers.
    exact: bool = False  # Every allowed row is a candidate.
    tfidf: bool = False  # Visual words are compared as histograms.


class Candidates(NamedTuple):
    """Different rows for each query, with `NO_ROW` among them, and similarities under each column."""

    rows: Array  # (n_queries, n_rows)
    scores: Array  # (n_queries, n_rows, n_columns)
    sample_scores: Array  # (n_queries, n_sample_rows, n_columns): to `Snapshot.sample`


def _score_pairs(segment: SegmentReader, lookup: Lookup, askers: Array, rows: Array) -> list[Array]:
    return [
        segment.block(name).scores(asked, askers, rows, lookup.tfidf) for name, asked in lookup.asked.items()
    ]


def _proposed(snapshot: Snapshot, lookup: Lookup, allow: Array) -> Array:
    if lookup.exact:  # The best fused row need not be among any one column's best.
        return np.tile(np.flatnonzero(allow), (lookup.n_queries, 1))
    found = [
        snapshot.columns[name].propose(asked, lookup.n_queries, lookup.per_column, allow, lookup.tfidf)
        for name, asked in lookup.asked.items()
    ]
    rows = np.sort(np.hstack(found), axis=1)
    rows[:, 1:][rows[:, 1:] == rows[:, :-1]] = NO_ROW
    return rows


def find_candidates(
    snapshot: Snapshot, lookup: Lookup, allow: Array, cluster: Workers | None = None
) -> Candidates:
    """Search the present rows that are allowed. The snapshot must have some present row."""
    rows = _proposed(snapshot, lookup, allow & snapshot.present)
    both = np.hstack([rows, np.tile(snapshot.sample, (len(rows), 1))])
    pairs = np.flatnonzero(both != NO_ROW)
    parts = [
        (number, pairs[places], local) for number, places, local in snapshot.segments.split(both.flat[pairs])
    ]
    calls = {number: (lookup, own // both.shape[1], local) for number, own, local in parts}
    scores = np.zeros((len(lookup.asked), both.size), np.float32)
    for (_, own, _), found in zip(parts, snapshot.segments.run(_score_pairs, calls, cluster), strict=True):
        scores[:, own] = found
    scores = scores.T.reshape(*both.shape, -1)
    return Candidates(rows, scores[:, : rows.shape[1]], scores[:, rows.shape[1] :])
