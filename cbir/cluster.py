"""Workers on a Dask cluster."""

import asyncio
import contextlib
import ctypes
import platform
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from typing import Any

from cbir.errors import CbirError, import_extra
from cbir.work import Result, Workers

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # From malloc.h.


def _reuse_memory() -> None:
    """Dask tells glibc to hand every freed block back, so each picture would fault in fresh pages."""
    if platform.libc_ver()[0] == "glibc":
        for setting, size in ((_TRIM_THRESHOLD, 128 << 20), (_MMAP_THRESHOLD, 32 << 20)):
            ctypes.CDLL(None).mallopt(setting, size)


class _Remote(Executor):
    """Dask's own executor never finishes a future whose result fails to arrive."""

    def __init__(self, client: Any, **placement: Any) -> None:
        self._client, self._placement = client, placement

    def submit(self, task: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        if self._client.status != "running":
            raise CbirError("the connection to the scheduler is lost")
        remote = self._client.submit(task, *args, pure=False, **self._placement, **kwargs)
        return asyncio.run_coroutine_threadsafe(self._outcome(remote), self._client.loop.asyncio_loop)

    async def _outcome(self, remote: Any) -> Any:
        from distributed import KilledWorker

        try:
            return await remote
        except Exception as error:
            if remote.status == "error" and not isinstance(error, KilledWorker):
                raise  # The task's own error.
            raise CbirError(f"the cluster lost a task: {error}") from error


@contextlib.contextmanager
def cluster(address: str) -> Iterator[Workers]:
    """Run tasks on the workers of a Dask scheduler, which see the same paths as this machine."""
    distributed = import_extra("distributed", "dask", "A scheduler")
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise CbirError(f"cannot reach the scheduler at {address}: {error}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=30)
        except TimeoutError as error:
            raise CbirError(f"the scheduler at {address} has no workers") from error
        try:
            client.run(_reuse_memory)
        except ImportError as error:
            raise CbirError(f"every worker at {address} needs etree-cbir installed: {error}") from error
        n_threads = client.nthreads()
        homes = (_Remote(client, workers=[name], allow_other_workers=True) for name in sorted(n_threads))
        yield Workers(_Remote(client), sum(n_threads.values()), tuple(homes))
