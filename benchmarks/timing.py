"""Timing that is fair on a noisy machine."""

import time
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

Key = TypeVar("Key", bound=Hashable)
_SLOW_SECONDS = 1


def seconds(task: Callable[..., object], *arguments: Any) -> float:
    start = time.perf_counter()
    task(*arguments)
    return time.perf_counter() - start


def interleaved(tasks: Mapping[Key, Callable[[], object]], rounds: int) -> dict[Key, float]:
    """Run the tasks in turn, round after round; return each one's best time. Slow ones run twice."""
    best = dict.fromkeys(tasks, float("inf"))
    for number in range(rounds):
        for key, task in tasks.items():
            if number < 2 or best[key] < _SLOW_SECONDS:
                best[key] = min(best[key], seconds(task))
    return best
