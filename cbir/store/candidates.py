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
    k: int
    n_own: int  # The most rows that are a query itself.
    exact: bool = False  # Every allowed row is a candidate.
    tfidf: bool = False  # Visual words are compared as histograms.


class Candidates(NamedTuple):
    """Different rows for each query, with `NO_ROW` among them, and similarities under each column."""

    rows: Array  # (n_queries, n_rows)
    scores: Array  # (n_queries, n_rows, n_columns)
    sample_scores: list[Array]  # For each column, (n_queries, n_rows): to the first of `Snapshot.sample`


def _score_pairs(
    segment: SegmentReader, lookup: Lookup, widths: list[int], pairs: Array, rows: Array
) -> Array:
    """Score (query, place) pairs, under each column up to its width."""
    scores = np.zeros((len(widths), len(rows)), np.float32)
    for (name, asked), width, line in zip(lookup.asked.items(), widths, scores, strict=True):
        wanted = pairs[1] < width
        line[wanted] = segment.block(name).scores(asked, pairs[0][wanted], rows[wanted], lookup.tfidf)
    return scores


def _proposed(snapshot: Snapshot, lookup: Lookup, allow: Array) -> Array:
    if lookup.exact:  # The best fused row need not be among any one column's best.
        return np.tile(np.flatnonzero(allow), (lookup.n_queries, 1))
    found = [
        snapshot.columns[name].propose(asked, lookup.n_queries, lookup.k, lookup.n_own, allow, lookup.tfidf)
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
    widths = [rows.shape[1] + snapshot.columns[name].n_sampled for name in lookup.asked]
    pairs = np.array(np.nonzero(both != NO_ROW))
    parts = {
        number: (pairs[:, places], local) for number, places, local in snapshot.segments.split(both[*pairs])
    }
    found = snapshot.segments.run(
        _score_pairs, {number: (lookup, widths, *part) for number, part in parts.items()}, cluster
    )
    scores = np.zeros((*both.shape, len(widths)), np.float32)
    scores[*np.hstack([own for own, _ in parts.values()])] = np.hstack(found).T
    sample_scores = [scores[:, rows.shape[1] : width, column] for column, width in enumerate(widths)]
    return Candidates(rows, scores[:, : rows.shape[1]], sample_scores)
