"""One thread that feeds a GPU. Several at once would make small batches, and crash Apple's."""

import collections
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from etree.jit import Array

Inputs = dict[str, Array]
_LARGEST_BATCH = 256  # Bounds the GPU's memory. It is a guess, and unmeasured.


def _form(inputs: Inputs) -> dict[str, tuple[int, ...]]:
    return {name: array.shape[1:] for name, array in inputs.items()}


def _count(inputs: Inputs) -> int:
    return len(next(iter(inputs.values())))


class Feeder:
    """Runs as one batch whatever the other threads have prepared while the last one ran."""

    def __init__(self, run: Callable[[Inputs], Array]) -> None:
        self._run, self._thread = run, ThreadPoolExecutor(1, "cbir-gpu")
        self._waiting: collections.deque[tuple[Inputs, Future[Array]]] = collections.deque()

    def embed(self, inputs: Inputs) -> Array:
        """Wait for the vectors of these inputs."""
        answer: Future[Array] = Future()
        self._waiting.append((inputs, answer))
        self._thread.submit(self._feed)
        return answer.result()

    def _feed(self) -> None:
        if not self._waiting:  # An earlier batch took them along.
            return
        batch = [self._waiting.popleft()]
        form = _form(batch[0][0])
        while self._waiting and _form(self._waiting[0][0]) == form:
            if sum(_count(inputs) for inputs, _ in (*batch, self._waiting[0])) > _LARGEST_BATCH:
                break
            batch.append(self._waiting.popleft())
        try:
            vectors = self._run(
                {name: np.concatenate([inputs[name] for inputs, _ in batch]) for name in form}
            )
        except Exception as error:
            for _, answer in batch:
                answer.set_exception(error)
            return
        for inputs, answer in batch:
            answer.set_result(vectors[: _count(inputs)])
            vectors = vectors[_count(inputs) :]
