import os
import subprocess
import sys
import threading
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from benchmarks.services import wait_until
from daskgmm.engine import tasks
from daskgmm.engine.clusters import open_cluster
from daskgmm.engine.reader import Reader, active_client, run_tasks
from daskgmm.errors import InputError, RunError
from tests.engine.fakes import ROWS, Part, column_sums, expected_sum, make_source, reads, source_of

KINDS = ["file", "memory", "collection"]


@pytest.fixture(scope="module")
def processes():
    with open_cluster(workers=2) as client:
        yield client


@pytest.fixture(params=["threads", "processes"])
def client(request):
    return None if request.param == "threads" else request.getfixturevalue("processes")


@pytest.mark.parametrize("cache", [True, False])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("count", [1, 7, 77])
def test_sums_have_the_same_bits_wherever_they_run(client, count, kind, cache):
    with Reader(make_source(count, kind), client=client, cache=cache) as reader:
        for _ in range(2):
            np.testing.assert_array_equal(reader.reduce(column_sums, "sum"), expected_sum(count))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("cache", "times"), [(True, 1), (False, 3)])
def test_blocks_are_prepared_once_and_read_again_only_when_streamed(client, kind, cache, times, tmp_path):
    def double(block):
        return replace(block, rows=2 * block.rows)

    with Reader(make_source(5, kind, log=tmp_path / "log"), client=client, prepare=double, cache=cache) as reader:
        for _ in range(3):
            np.testing.assert_array_equal(reader.reduce(column_sums, "sum"), 2 * expected_sum(5))
    assert sorted(index for index, _ in reads(tmp_path / "log")) == sorted([*range(5)] * times)


@pytest.mark.parametrize("kind", KINDS)
def test_map_keeps_the_order_and_reports_in_the_calling_thread(client, kind):
    heard = []
    with Reader(make_source(40, kind, seconds=0.008), client=client, cache=False) as reader:
        firsts = reader.map(
            lambda index, partition: (index, next(partition.read()).positions[0]),
            "first",
            lambda rows: heard.append((rows, threading.current_thread())),
        )
    assert firsts == [(index, index * ROWS) for index in range(40)]
    rows, threads = zip(*heard, strict=True)
    assert set(threads) == {threading.current_thread()}
    assert list(rows) == sorted(rows)
    assert rows[0] < rows[-1] == 40 * ROWS


@pytest.mark.parametrize("count", [0, 1, 300])
def test_run_tasks(client, count):
    heard = [0]
    assert run_tasks(str, range(count), "text", client, heard.append) == [str(item) for item in range(count)]
    assert heard[-1] == count


def test_blas_runs_on_one_thread(client):
    def blas_threads(block):
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    with Reader(make_source(1), client=client) as reader:
        assert set(reader.reduce(blas_threads, "blas")) == {1}


@dataclass(frozen=True)
class Failing(Part):
    """Fails after its first block, the first few times that it is read."""

    error: Exception | None = None
    times: int = 0

    def read(self):
        blocks = super().read()
        yield next(blocks)
        if len(reads(self.log)) <= self.times:
            raise self.error
        yield from blocks


@pytest.mark.parametrize("cache", [True, False])
def test_a_passing_read_error_changes_nothing(client, cache, tmp_path):
    source = source_of([Part(0), Failing(1, tmp_path / "log", error=ConnectionResetError(), times=1), Part(2)])
    with Reader(source, client=client, cache=cache) as reader:
        np.testing.assert_array_equal(reader.reduce(column_sums, "sum"), expected_sum(3))
    assert len(reads(tmp_path / "log")) == 2


def test_a_lasting_read_error_ends_after_four_tries(tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "RETRY_PAUSES", (0, 0, 0))
    source = source_of([Failing(0, tmp_path / "log", error=OSError("part-0 timed out"), times=99)])
    with Reader(source) as reader, pytest.raises(RunError, match="part-0 timed out"):
        reader.reduce(column_sums, "sum")
    assert len(reads(tmp_path / "log")) == 4


def test_bad_data_stops_the_pass_without_another_try(client, tmp_path):
    bad = Failing(1, tmp_path / "log", error=InputError("part-1 is corrupt"), times=99)
    with Reader(source_of([Part(0), bad, Part(2)]), client=client) as reader, pytest.raises(InputError, match="part-1"):
        reader.reduce(column_sums, "sum")
    assert len(reads(tmp_path / "log")) == 1


class Parameters:
    """Large, and logs each process that unpickles it."""

    def __init__(self, log):
        self.log, self.values = log, np.zeros(500_000)

    def __setstate__(self, state):
        self.__dict__.update(state)
        with open(self.log, "a") as file:
            print(0, os.getpid(), file=file)


def test_large_parameters_reach_each_worker_once(processes, tmp_path):
    function = partial(lambda parameters, block: len(block), Parameters(tmp_path / "log"))
    with Reader(make_source(64, seconds=0.005), client=processes, cache=False) as reader:
        assert reader.reduce(function, "count") == 64 * ROWS
    opened = reads(tmp_path / "log")
    assert len(opened) == len(set(opened)) <= 2


def test_the_scheduler_sees_few_named_tasks_and_is_left_empty(processes):
    scheduler = processes.cluster.scheduler
    before = scheduler.n_tasks
    with Reader(make_source(1000), client=processes) as reader:
        for _ in range(2):
            reader.reduce(len, "tally")
    assert scheduler.n_tasks - before < 200
    assert {"read", "tally", "reduce"} <= set(scheduler.task_prefixes)
    assert len(scheduler.extensions["spans"].spans_search_by_name["daskgmm", "tally"]) == 1
    wait_until(lambda: not scheduler.tasks, "the blocks to be freed", 20)
    metrics = scheduler.cumulative_worker_metrics
    wanted = {("execute", "read", "read", "seconds"), ("execute", "tally", "compute", "seconds")}
    wait_until(lambda: wanted <= set(metrics), "the workers' metrics", 20)


def test_active_client(processes):
    assert active_client() is processes


def test_threads_never_import_distributed():
    code = (
        "import sys; from daskgmm.engine.reader import *; from tests.engine.fakes import *;"
        "Reader(make_source(3), client=active_client()).reduce(len, 'rows'); print('distributed' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
