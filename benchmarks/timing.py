"""Timing that is fair on a noisy machine."""

import time
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Key = TypeVar("Key", bound=Hashable)
_SLOW_SECONDS = 1


def seconds(task: Callable[..., object], *arguments: Any) -> float:
    start = time.perf_counter()
    task(*arguments)
    return time.perf_counter() - start


def interleaved(
    tasks: Mapping[Key, Callable[[], object]], rounds: int, threads: Callable[[Key], int] = lambda key: 1
) -> dict[Key, float]:
    """Run the tasks in turn, round after round; return each one's best time. Slow ones run twice."""
    best, controller = dict.fromkeys(tasks, float("inf")), ThreadpoolController()
    for number in range(rounds):
        for key, task in tasks.items():
            if number < 2 or best[key] < _SLOW_SECONDS:
                with controller.limit(limits=threads(key)):  # Peers share OpenMP, and leave it set.
                    best[key] = min(best[key], seconds(task))
    return best
