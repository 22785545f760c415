import concurrent.futures
import threading

import pytest

from cbir import CbirError
from cbir.cluster import cluster

distributed = pytest.importorskip("distributed")
PATIENCE = 60  # Only a failing test waits this long.


@pytest.fixture
def local():
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    ) as started:
        yield started


@pytest.fixture
def workers(local, monkeypatch):
    monkeypatch.setattr("cbir.cluster._reuse_memory", int)  # The worker shares this process's allocator.
    with cluster(local.scheduler_address) as connected:
        yield connected


def test_arguments_and_errors_travel_unchanged(workers):
    for argument in ([1, (2, 3)], {"a": (len, "looks like a Dask task")}, []):
        assert workers.submit(repr, argument, home=3).result(PATIENCE) == repr(argument)
    with pytest.raises(ValueError, match="invalid literal"):
        workers.submit(int, "x").result(PATIENCE)


def test_a_result_that_cannot_be_fetched_is_an_error(workers):
    with pytest.raises(CbirError, match="lost a task"):
        workers.submit(lambda: threading.Lock()).result(PATIENCE)


def test_a_lost_scheduler_is_an_error(local, workers):
    local.sync(local.workers[0].close)
    task = workers.submit(abs, 1)
    local.close()
    assert concurrent.futures.wait([task], PATIENCE).done
    with pytest.raises(CbirError, match="scheduler"):
        task.result()
    with pytest.raises(CbirError, match="scheduler"):
        workers.submit(abs, 1)
