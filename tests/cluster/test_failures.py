"""The engine on real processes that die, come late, or lack what it needs."""

import os
import signal
import socket
import ssl
import subprocess
import sys
from dataclasses import dataclass

import dask
import numpy as np
import psutil
import pytest
from distributed.comm import connect

from benchmarks.services import ROOT, SeparateCluster, kill, wait_until
from daskgmm.engine.clusters import open_cluster
from daskgmm.engine.reader import Reader
from daskgmm.errors import InputError, RunError
from tests.engine.fakes import Part, column_sums, expected_sum, make_source, reads, source_of


@pytest.fixture
def cluster(tmp_path):
    with SeparateCluster(tmp_path) as cluster:
        yield cluster


def once(action):
    """A progress listener that acts when some of the pass is done."""
    pending = [action]
    return lambda rows: rows and pending and pending.pop()()


def test_workers_that_die_or_come_late_change_nothing(cluster):
    def replace_the_worker():
        kill(cluster.workers[-1])
        cluster.add_worker()

    cluster.add_worker()
    with open_cluster(scheduler=cluster.address) as client:
        with Reader(make_source(37, seconds=0.01), client=client) as reader:
            np.testing.assert_array_equal(reader.reduce(column_sums, "sum", once(replace_the_worker)), expected_sum(37))
        with Reader(make_source(37, "memory", seconds=0.01), client=client) as reader:
            np.testing.assert_array_equal(reader.reduce(column_sums, "sum", once(replace_the_worker)), expected_sum(37))
            replace_the_worker()
            np.testing.assert_array_equal(reader.reduce(column_sums, "sum"), expected_sum(37))
    assert len(cluster.workers) == 4


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_or_frozen_scheduler_is_an_error(cluster, number):
    cluster.add_worker()
    with (
        open_cluster(scheduler=cluster.address) as client,
        Reader(make_source(64, seconds=0.1), client=client) as reader,
    ):
        with dask.config.set({"daskgmm.wait": "1s"}), pytest.raises(RunError, match="scheduler was lost"):
            reader.reduce(column_sums, "sum", once(lambda: cluster.scheduler.send_signal(number)))
        kill(cluster.scheduler)


def test_no_workers_is_said_and_then_an_error(cluster, tmp_path):
    (tmp_path / "join.yaml").write_text(f"scheduler: {cluster.address}\nwait: 1.5s")
    heard = []
    with (
        pytest.raises(RunError, match="no running worker"),
        open_cluster(config=tmp_path / "join.yaml", on_wait=heard.append),
    ):
        pass
    assert len(heard) == 1


def test_an_address_with_no_scheduler_is_an_error():
    with socket.socket() as silent, dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}):
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(RunError, match=f"No Dask scheduler answers at {address}"), open_cluster(scheduler=address):
            pass


def test_a_bad_address_is_refused_without_its_password():
    with pytest.raises(InputError, match="looks like") as caught, open_cluster(scheduler="odd://me:secret@127.0.0.1:1"):
        pass
    assert "secret" not in str(caught.value)


def test_a_failed_connection_leaves_dask_s_own_scheduler_in_place():
    with pytest.raises(InputError), open_cluster(scheduler="odd://127.0.0.1:1"):
        pass
    assert dask.base.get_scheduler() is None


@pytest.mark.parametrize(
    ("package", "message"), [("__version__ = '0.0.1'", "has daskgmm 0.0.1"), ("raise ImportError", "cannot import")]
)
def test_a_worker_needs_our_version(cluster, tmp_path, package, message):
    (tmp_path / "daskgmm.py").write_text(package)
    cluster.add_worker(cwd=tmp_path)
    with pytest.raises(InputError, match=f"Worker .* {message}"), open_cluster(scheduler=cluster.address):
        pass


@dataclass(frozen=True)
class OnlyHere(Part):
    def read(self):
        raise InputError("There is no /data/table.")


def test_workers_must_see_the_data(cluster):
    cluster.add_worker()
    with open_cluster(scheduler=cluster.address) as client, pytest.raises(InputError, match=r"Worker .*/data/table"):
        Reader(source_of([OnlyHere(0)]), client=client)


def test_a_task_that_kills_every_worker_ends_in_an_error():
    settings = {"distributed.scheduler.allowed-failures": 0}
    with dask.config.set(settings), open_cluster(workers=1) as client:
        reader = Reader(make_source(1), client=client)
        with pytest.raises(RunError, match="kept dying"):
            reader.reduce(lambda block: os._exit(1), "die")


def listeners():
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [each for process in family if process.status() != "zombie" for each in process.net_connections()]
    return {each.laddr for each in sockets if each.status == "LISTEN"}


@pytest.mark.parametrize(
    ("options", "protocol"),
    [({"small": True}, "inproc"), ({"workers": 1}, "tls"), ({"config": ROOT / "cluster_configs/local.yaml"}, "tls")],
)
def test_local_clusters_are_closed_to_other_users(options, protocol):
    before = listeners()
    with open_cluster(**options) as client, Reader(make_source(5), client=client) as reader:
        np.testing.assert_array_equal(reader.reduce(column_sums, "sum"), expected_sum(5))
        assert {address.ip for address in listeners() - before} == {"127.0.0.1"}
        assert client.dashboard_link.startswith("http://127.0.0.1:")
        workers = client.scheduler_info()["workers"]
        nannies = [worker["nanny"] for worker in workers.values() if worker["nanny"]]
        for address in (client.scheduler.address, *workers, *nannies):
            assert address.startswith(f"{protocol}://127.0.0.1")
            if protocol == "tls":
                assert client.sync(answers, address, client.security.get_connection_args("client")["ssl_context"])
                assert not client.sync(answers, address, stranger())


def stranger():
    """Trusts any server, and has no certificate of its own."""
    context = ssl.create_default_context()
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


async def answers(address, context):
    try:
        comm = await connect(address, timeout=30, ssl_context=context)
    except OSError:
        return False
    await comm.close()
    return True


JOB = """
import sys
from daskgmm.engine.clusters import open_cluster
from daskgmm.engine.reader import Reader
from daskgmm.commands.signals import Interrupted, interruptible
from tests.engine.fakes import make_source

try:
    with interruptible(), open_cluster(workers=1) as client:
        Reader(make_source(2, log=sys.argv[1], seconds=600), client=client).reduce(len, "rows")
except Interrupted as stop:
    sys.exit(stop.signal_name)
"""


@pytest.mark.parametrize(("number", "send"), [("SIGINT", os.killpg), ("SIGTERM", os.killpg), ("SIGKILL", os.kill)])
def test_no_process_outlives_a_signalled_client(number, send, tmp_path):
    command = [sys.executable, "-c", JOB, tmp_path / "log"]
    job = subprocess.Popen(command, cwd=ROOT, start_new_session=True, stderr=subprocess.PIPE, text=True)
    try:
        wait_until(lambda: reads(tmp_path / "log"), "a task to start")
        send(job.pid, signal.Signals[number])
        # Every worker holds the pipe open, so this returns only once all have gone.
        said = job.communicate(timeout=60)[1]
    finally:
        kill(job)
    assert job.returncode != 0
    assert number == "SIGKILL" or said == f"{number}\n"
