"""From the recall that is asked for to the effort that delivers it.

Sample rows, left out of training, act as queries. Starting narrow, the search is widened step by
step at the level where that buys the most recall for the time, and each step's recall is stored.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from etree.cost import largest_batch_for, search_cost
from etree.growth import RESOLUTION
from etree.jit import Array
from etree.search import Found

NEIGHBOUR_COUNTS = (10, 100)
SAMPLE_ROWS = 1000
RECALL, COST, WIDTHS = 0, 1, slice(2, 5)  # The columns of a curve.
_QUERIES = {10: (1000, 200), 100: (200, 32)}  # To measure a step, and to choose the next.
_LARGEST_CLUMP = 40
TRUE_NEIGHBOURS = NEIGHBOUR_COUNTS[-1] + _LARGEST_CLUMP
_LEAP = 3  # In squared distance.
_STEP = 1.45
_HIGHEST_RECALL = 0.997
_STANDARD_ERRORS = 2

Search = Callable[[int, int, Array], Found]  # (how many sample queries, k, widths)


class Effort(NamedTuple):
    """How wide to search at each level, and roughly how many nanoseconds that takes."""

    widths: Array
    cost: float


def informative(queries: Array, truth: Array) -> Array:
    """Mask the queries that are not among many copies of themselves, which any effort finds."""
    resolution = RESOLUTION * np.einsum("ij,ij->i", queries, queries)
    return np.asarray(truth[:, NEIGHBOUR_COUNTS[0]] > resolution)


def _own_counts(truth: Array) -> Array:
    """Count each query's row and its near-copies: those before the last leap in distance.

    They are easy to find, and a new query would not have them, so they do not count as recall.
    """
    leaps = truth[:, 1 : _LARGEST_CLUMP + 1] > _LEAP * truth[:, :_LARGEST_CLUMP]
    return np.maximum((leaps * np.arange(1, _LARGEST_CLUMP + 1)).max(axis=1), 1)


def _cost(found: Found, rows: Array, width: int) -> float:
    _, ids, _, work = found
    groups, blocks, reranked = np.divide(work, len(ids))
    return search_cost(rows, width, groups, blocks, reranked)


def calibrate(search: Search, truth: Array, rows: Array, width: int, k: int) -> Array:
    """Return a curve: rows of recall, cost and widths, with recall rising.

    `truth` holds each sample query's exact squared distances, ascending, its own row first.
    The curve ends where an exact scan would be cheaper.
    """

    own = _own_counts(truth)
    limits = np.take_along_axis(truth, own[:, None] + k - 1, axis=1)

    def trial(count: int, widths: Array) -> tuple[Array, float]:
        found = search(count, k + int(own[:count].max()), np.rint(widths).astype(np.int64))
        hits = ((found[0] <= limits[:count]).sum(axis=1) - own[:count]).clip(0, k)
        return hits / k, _cost(found, rows, width)

    n_measuring, n_choosing = (min(count, len(truth)) for count in _QUERIES[k])
    widths = np.array([1.0, 0.1 * k, 1.1 * k])
    curve: list[list[float]] = []
    while True:
        recalls, cost = trial(n_measuring, widths)
        assured = recalls.mean() - _STANDARD_ERRORS * recalls.std() / len(recalls) ** 0.5
        if not curve or assured > curve[-1][RECALL]:
            curve.append([assured, cost, *widths])
        too_wide = not largest_batch_for(2 * cost, rows, len(rows)) or widths.max() > 4 * len(rows)
        if assured >= _HIGHEST_RECALL or too_wide:
            return np.array(curve)
        recall, cost = recalls[:n_choosing].mean(), trial(n_choosing, widths)[1]
        stepped = np.maximum(widths * _STEP, widths + 1)
        wider = np.where(np.eye(len(widths)), stepped, widths)
        trials = [trial(n_choosing, option) for option in wider]
        gains = np.array([(r.mean() - recall) / max(c - cost, 0.02 * cost) for r, c in trials])
        widths = np.where(gains >= gains.max() / 2, stepped, widths)


def _effort_on(curve: Array, recall: float) -> Array:
    """Interpolate the logarithms of cost and widths; infinite beyond the curve's end."""
    logs = np.log(curve[:, COST:])
    return np.array([np.interp(recall, curve[:, RECALL], column, right=np.inf) for column in logs.T])


def effort_for(curves: list[Array], k: float, recall: float) -> Effort | None:
    """Return the effort for k neighbours, or None if only an exact scan is known to suffice."""
    if recall > _HIGHEST_RECALL:
        return None
    few, many = NEIGHBOUR_COUNTS
    logs = _effort_on(curves[0], recall)
    if k > few:
        position = min(np.log(k / few) / np.log(many / few), 1)
        with np.errstate(invalid="ignore"):
            logs += position * np.maximum(_effort_on(curves[1], recall) - logs, 0)
        logs += np.log(max(k / many, 1))  # Effort grows more slowly than k, so this is safe.
    if not np.isfinite(logs).all():
        return None
    cost, *widths = np.exp(logs)
    return Effort(np.ceil(widths).astype(np.int64), cost)
