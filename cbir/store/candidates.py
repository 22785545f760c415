"""Gathering a query's candidates from every segment, each scored under every column."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cbir.store.segments import SegmentReader
from cbir.store.snapshot import Snapshot
from cbir.work import Workers
from etree.jit import Array


class Lookup(NamedTuple):
    """What is asked of each segment."""

    queries: Mapping[str, Sequence[Array]]  # By column, from `Column.as_queries`.
    per_column: int  # How many candidates each column offers.
    exact: bool = False  # Every allowed row is a candidate.
    tfidf: bool = False  # Visual words are compared as histograms.


class Candidates(NamedTuple):
    """Rows for each query, with repeats, and similarities under each column."""

    rows: Array  # (n_queries, n_rows)
    scores: Array  # (n_queries, n_rows, n_columns)
    sample_scores: Array  # (n_queries, n_sample_rows, n_columns): to `Snapshot.sample`


def _search_segment(segment: SegmentReader, lookup: Lookup, allow: Array, sample: Array) -> Candidates:
    allowed = int(np.count_nonzero(allow))
    # With no row allowed, the sample still has to be scored.
    count, searched = (min(lookup.per_column, allowed), allow) if allowed else (1, ~allow)
    found = [
        segment.index(name).search(codes, count, searched, lookup.exact, lookup.tfidf)
        for name, codes in lookup.queries.items()
    ]
    rows = np.hstack([best for best, _ in found])
    if lookup.exact or not allowed:  # The best fused row need not be among any one column's best.
        rows = np.tile(np.flatnonzero(allow), (len(rows), 1))
    both = np.hstack([rows, np.tile(sample, (len(rows), 1))])
    scores = np.stack([score(both) for _, score in found], axis=2)
    return Candidates(rows, scores[:, : rows.shape[1]], scores[:, rows.shape[1] :])


def find_candidates(
    snapshot: Snapshot, lookup: Lookup, allow: Array, cluster: Workers | None = None
) -> Candidates:
    """Search the present rows that are allowed. The snapshot must have some present row."""
    segments, allow = snapshot.segments, allow & snapshot.present
    calls = {
        number: (lookup, allow[segments.span(number)], sample) for number, sample in snapshot.searched.items()
    }
    found = segments.run(_search_segment, calls, cluster)
    rows = [part.rows + segments.span(number).start for number, part in zip(calls, found, strict=True)]
    return Candidates(
        np.hstack(rows),
        np.hstack([part.scores for part in found]),
        np.hstack([part.sample_scores for part in found]),
    )
