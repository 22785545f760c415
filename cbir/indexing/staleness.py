"""Noticing that a collection has outgrown its models, in size or in kind, and what new ones should see."""

import numpy as np

from cbir.store.columns import Column, dense
from cbir.store.files import State
from cbir.store.snapshot import Snapshot
from etree.jit import Array

_LEAST_SHARE, _FEWEST = 0.05, 8  # Of newcomers. The share bounds how often a collection is read again.
_SAMPLE = 256
_MOST_WEIGHED, _CHUNK = 100_000, 4096
_MOST_DRIFT = 0.03  # The newcomers' share, times their squared distance from the rest.


def _fitted(snapshot: Snapshot) -> list[Column]:
    return [column for column in snapshot.columns.values() if column.state.model]


def outgrown(snapshot: Snapshot) -> list[str]:
    """Name the features whose models had no full sample, and no larger one than has come since."""
    catalogue = snapshot.catalogue
    ids = np.concatenate([catalogue.owners[snapshot.present], catalogue.ids(State.PENDING, missing=False)])
    return [
        one.name
        for one in _fitted(snapshot)
        if not one.state.frozen
        and np.count_nonzero(ids >= one.state.fitted_below) >= max(one.state.fitted_on, 1)
    ]


def _squared_distance(column: Column, first: Array, second: Array) -> float:
    """Estimate that between the means of two kinds of row, without the bias of each row's own square."""
    own, means = 0.0, []
    for rows in (first, second):
        points = column.points(column.codes(rows))
        means.append(total := np.asarray(points.sum(axis=0)) / len(rows))
        own += (len(rows) * total @ total - (points * points).sum() / len(rows)) / (len(rows) - 1)
    return float(own - 2 * means[0] @ means[1])


def drift(snapshot: Snapshot, column: Column) -> float:
    """Say how far the pictures that came after a model have moved the collection from what it knows."""
    is_new = snapshot.catalogue.owners >= column.state.fitted_below
    n_new, count = np.count_nonzero(is_new & snapshot.present), len(snapshot)
    if n_new < max(_LEAST_SHARE * count, _FEWEST) or not column.state.fitted_below:
        return 0.0
    if count - n_new < 2:
        return np.inf
    rows = snapshot.shuffled
    return float(
        n_new / count * _squared_distance(column, rows[is_new[rows]][:_SAMPLE], rows[~is_new[rows]][:_SAMPLE])
    )


def stale(snapshot: Snapshot) -> list[str]:
    """Name the features that need new models. Dense ones notice a new kind best, and speak for all."""
    columns = [column for column in _fitted(snapshot) if column.name in snapshot.ready]
    if any(drift(snapshot, column) > _MOST_DRIFT for column in dense(columns) or columns):
        return [column.name for column in _fitted(snapshot)]
    return outgrown(snapshot)


def sampling_order(snapshot: Snapshot) -> Array:
    """Return file ids in a random order that favours unusual pictures, so that a rare kind gets words too.

    Only features without a model can say what is unusual: the others know just what they have seen.
    """
    catalogue, rng = snapshot.catalogue, np.random.default_rng(0)
    ids = rng.permutation(catalogue.ids(State.INDEXED, State.PENDING, missing=False))[:_MOST_WEIGHED]
    weights, rows = np.ones(catalogue.ids().max(initial=0) + 1), np.flatnonzero(snapshot.rows_of(ids))
    for column in dense(snapshot.ready.values()) if len(rows) else ():
        if column.weight and not column.state.fits:
            middle = column.average(column.codes(snapshot.shuffled[:_CHUNK]))
            chunks = np.array_split(rows, len(rows) // _CHUNK + 1)
            cosines = np.concatenate([column.points(column.codes(some)) @ middle for some in chunks])
            distances = 1 - cosines + column.floor
            weights[catalogue.owners[rows]] *= distances / distances.mean()
    return np.asarray(ids[np.argsort(rng.exponential(size=len(ids)) / weights[ids])])
