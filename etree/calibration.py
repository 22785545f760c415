"""From the recall that is asked for to the effort that delivers it.

Starting narrow, one count or margin at a time is widened: the one whose last step bought the most
recall for its cost. Each step is stored with the recall of the kind of probe that did worst.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from etree.jit import Array
from etree.probes import NEIGHBOUR_COUNTS, Probes
from etree.search import COUNT, MARGIN

RECALL, COST, EFFORT = 0, 1, slice(2, None)  # The columns of a curve.
HIGHEST_RECALL = 0.997
_QUERIES = {10: 1400, 100: 210}  # More neighbours a query make up for fewer queries.
_SIZING_QUERIES, _SIZING_STRANGERS = 24, 4
_STANDARD_ERRORS = 2
_FEWEST_ANSWERS = 10
# How many times the misses that were asked for, lonely rows, wild strangers and blends may have.
# At a recall of 0.95 all stay within 0.02, and ordinary queries do not pay for more than that.
_ALLOWANCES = 1.1, 1.2, 1.38
_COARSE_ABOVE = 0.96  # Steps are dear from this recall up, and for many neighbours, so they are longer.
_STEP_COSTS = 1.06, 1.25  # A step widens until a query costs this much more ...
_NUDGES = {COUNT: 1.12, MARGIN: 1.04}  # ... by these factors, as work grows steeply with a margin.
_MOST_NUDGES = 12
_FIRST_COUNT, _FIRST_MARGIN = 3, 0.02  # With fewer nodes, a miss tends to lose all of an answer.
_STRANGERS_COST = 0.01  # They are rarer than ordinary queries.
_MOST_STEPS, _MOST_GIVEN_UP = 200, 0.1

# From queries, k and an effort to their measures, a mask of those given up on, and the mean cost.
Search = Callable[[Array, int, Array], tuple[Array, Array, float]]


class Effort(NamedTuple):
    """The count and the margin of each level, and roughly how many nanoseconds they take."""

    levels: Array
    cost: float


class _Trial(NamedTuple):
    assured: float  # The recall that every kind of probe reaches.
    progress: float  # The logarithm of a recall that the worst kind dominates, but that answers to all.
    cost: float  # Of an ordinary query.
    mixed_cost: float
    given_up: float  # The share of ordinary queries.


class _Bench:
    """Measures efforts on the probes."""

    def __init__(self, search: Search, probes: Probes, k: int) -> None:
        self._search, self._k, some = search, k, slice(_QUERIES[k])
        kinds = ~probes.is_stranger[some], probes.is_stranger[some]
        self._queries = [probes.queries[some][kind] for kind in kinds]
        self._limits = [probes.measures[some][kind, k, None] for kind in kinds]
        self._is_lonely, self._is_wild = probes.is_lonely[some][kinds[0]], probes.is_wild[some][kinds[1]]

    def cost(self, effort: Array, n_strangers: int) -> float:
        """Return the cost of a few ordinary queries and some strangers."""
        ordinary, strangers = self._queries
        return self._search(
            np.vstack([ordinary[:_SIZING_QUERIES], strangers[:n_strangers]]), self._k + 1, effort
        )[2]

    def _recalls(self, kind: int, effort: Array) -> tuple[Any, float]:
        measures, given_up, cost = self._search(self._queries[kind], self._k + 1, effort)
        hits = ((measures <= self._limits[kind]).sum(axis=1) - 1).clip(0)
        return np.ma.masked_array(hits / self._k, given_up), cost

    def trial(self, effort: Array) -> _Trial:
        """Search for every probe."""
        (ordinary, cost), (strangers, strangers_cost) = (self._recalls(kind, effort) for kind in range(2))
        # A scan answers what the tree gives up on, but that must not excuse misses among the rest.
        kinds = ordinary[self._is_lonely], strangers[self._is_wild], strangers[~self._is_wild]
        misses = [
            (1 - recalls.mean()) / allowance
            for recalls, allowance in zip(kinds, _ALLOWANCES, strict=True)
            if recalls.count() >= _FEWEST_ANSWERS
        ]
        ordinary, given_up = ordinary.filled(1), 1 - ordinary.count() / len(ordinary)
        misses.append(1 - ordinary.mean() + _STANDARD_ERRORS * ordinary.std() / len(ordinary) ** 0.5)
        assured, progress = 1 - max(misses), np.log(1.1 - np.mean(np.power(misses, 3)) ** (1 / 3))
        return _Trial(assured, progress, cost, cost + _STRANGERS_COST * strangers_cost, given_up)


def _widened(bench: _Bench, effort: Array, knob: tuple[int, int], step: float) -> Array:
    """Turn one knob up until queries cost `step` times as much, or it seems to do nothing.

    A cheap level would take long strides by that rule, so a count stops at the fifth power of the step.
    """
    wider, nudge = effort.copy(), _NUDGES[knob[0]]
    n_strangers = _SIZING_STRANGERS * (knob[0] == MARGIN)  # A margin may cost ordinary queries nothing.
    before = cost = bench.cost(effort, n_strangers)
    for _ in range(_MOST_NUDGES):
        wider[knob] *= nudge if cost > 1.005 * before else max(nudge, 1.25)
        wider[COUNT] = np.ceil(wider[COUNT])
        cost, growth = bench.cost(wider, n_strangers), (wider[COUNT] / effort[COUNT]).max()
        if cost >= step * before or growth > step**5:
            break
    return wider


def calibrate(search: Search, probes: Probes, k: int, n_levels: int, budget: float) -> Array:
    """Return a curve: rows of recall, cost and effort, with recall rising. It ends at the budget."""
    bench = _Bench(search, probes, k)
    effort = np.array(
        [[*[_FIRST_COUNT] * (n_levels - 1), 1.5 * k], [*[_FIRST_MARGIN] * (n_levels - 1), _FIRST_MARGIN / 10]]
    )
    gains, trial = np.full(effort.shape, np.inf), bench.trial(effort)
    curve = [[trial.assured, trial.cost, *effort.ravel()]]
    for _ in range(_MOST_STEPS):
        if trial.assured >= HIGHEST_RECALL or trial.cost > budget or trial.given_up > _MOST_GIVEN_UP:
            break
        knob = divmod(int(gains.argmax()), n_levels)
        is_coarse = bool(trial.assured > _COARSE_ABOVE or k > NEIGHBOUR_COUNTS[0])
        wider = _widened(bench, effort, knob, _STEP_COSTS[is_coarse])
        after = bench.trial(wider)
        gain = (after.progress - trial.progress) / max(after.mixed_cost - trial.mixed_cost, 0.01 * trial.cost)
        effort, trial = wider, after
        # A step that gained nothing may have been held back by another level, so it is tried again later.
        gains[knob] = max(gain, min(gains[knob], 1 / trial.cost) / 2)
        if trial.assured > curve[-1][RECALL]:
            curve.append([trial.assured, trial.cost, *effort.ravel()])
    return np.array(curve)


def _effort_on(curve: Array, recall: float) -> Array:
    """Interpolate the logarithms of cost and effort; infinite beyond the curve's end."""
    logs = np.log(curve[:, COST:])
    return np.array([np.interp(recall, curve[:, RECALL], column, right=np.inf) for column in logs.T])


def effort_for(curves: list[Array], k: float, recall: float) -> Effort | None:
    """Return the effort for k neighbours, or None if the tree is not known to suffice."""
    if recall > HIGHEST_RECALL:
        return None
    few, many = NEIGHBOUR_COUNTS
    logs = _effort_on(curves[0], recall)
    if k > few:
        position = min(np.log(k / few) / np.log(many / few), 1)
        with np.errstate(invalid="ignore"):
            logs += position * np.maximum(_effort_on(curves[1], recall) - logs, 0)
    if not np.isfinite(logs).all():
        return None
    levels, excess = np.exp(logs[1:]).reshape(2, -1), max(k / many, 1)
    # Effort grows more slowly than k, so this is safe. Logarithms leave a whole count a hair too high.
    levels[COUNT] = np.ceil(levels[COUNT] * excess - 1e-6)
    return Effort(levels, float(np.exp(logs[0]) * excess))
