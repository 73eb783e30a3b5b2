import errno
import fcntl
import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from types import SimpleNamespace
from uuid import uuid4

import fsspec
import pytest

from daskgmm.commands.signals import Interrupted, interruptible
from daskgmm.errors import InputError, RunError
from daskgmm.storage import lease
from daskgmm.storage.atomic import atomic_write, remove_file
from daskgmm.storage.lease import LEASE_PREFIX, LEASE_SECONDS
from daskgmm.storage.lock import lock_folder

LEASED = ["object store", "ENOSYS", "ENOLCK", "EOPNOTSUPP"]
leased = pytest.mark.parametrize("folder", LEASED[:2], indirect=True)


@pytest.fixture(params=["disk", *LEASED])
def folder(request, tmp_path, monkeypatch):
    """An error's name stands for a disk whose flock fails with it."""

    def flock(*arguments):
        raise OSError(getattr(errno, request.param), "No locks here")

    if request.param.startswith("E"):
        monkeypatch.setattr(fcntl, "flock", flock)
    return f"memory://{uuid4().hex}/run" if request.param == "object store" else f"{tmp_path}/run"


def write(path, content, then=lambda: None):
    with atomic_write(path) as file:
        file.write(content)
        then()


def contents(folder):
    filesystem, location = fsspec.url_to_fs(folder)
    return {os.path.basename(path): filesystem.cat_file(path) for path in filesystem.find(location)}


def python(code, *arguments):
    prelude = "import os, sys; from daskgmm.storage.atomic import *; from daskgmm.storage.lock import *\n"
    return subprocess.run([sys.executable, "-c", prelude + code, *arguments], capture_output=True, text=True)


def test_a_file_is_replaced_whole_or_not_at_all(folder):
    write(f"{folder}/model", b"first")
    write(f"{folder}/model", b"second")
    with pytest.raises(ZeroDivisionError):
        write(f"{folder}/model", b"third", then=lambda: 1 / 0)
    assert contents(folder) == {"model": b"second"}


def test_permissions_are_the_usual_ones_or_the_old_file_s(tmp_path):
    (tmp_path / "plain").touch()
    write(tmp_path / "model", b"")
    assert (tmp_path / "model").stat().st_mode == (tmp_path / "plain").stat().st_mode
    (tmp_path / "model").chmod(0o600)
    write(tmp_path / "model", b"")
    assert (tmp_path / "model").stat().st_mode & 0o777 == 0o600


def test_running_out_of_space_leaves_the_old_file(tmp_path):
    write(tmp_path / "model", b"good")
    code = (
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n"
        "with atomic_write(sys.argv[1]) as file: file.write(bytes(1000))"
    )
    assert f"{RunError.__name__}: Could not write" in python(code, tmp_path / "model").stderr
    assert contents(str(tmp_path)) == {"model": b"good"}


def test_what_a_killed_run_leaves_is_cleared_by_the_next(tmp_path):
    write(tmp_path / "model", b"good")
    code = "with lock_folder(sys.argv[1]), atomic_write(sys.argv[1] + '/model'): os.kill(os.getpid(), 9)"
    assert python(code, tmp_path).returncode == -signal.SIGKILL
    assert len(contents(str(tmp_path))) == 3
    assert (tmp_path / "model").read_bytes() == b"good"
    with lock_folder(tmp_path):
        write(tmp_path / "model", b"better")
    assert contents(str(tmp_path)) == {"model": b"better"}


def test_a_folder_has_one_holder_at_a_time(folder):
    with lock_folder(folder):
        for _ in range(2):  # A refusal must not release the holder's lock.
            with pytest.raises(InputError, match="Another run"), lock_folder(folder):
                pass
    with lock_folder(folder):
        assert contents(folder)
    assert contents(folder) == {}


def test_somebody_s_own_lock_file_is_left_alone(folder):
    write(f"{folder}/.lock", b"mine")
    with lock_folder(folder):
        pass
    assert contents(folder) == {".lock": b"mine"}


def leave_lease(folder, until):
    write(f"{folder}/{LEASE_PREFIX}0", json.dumps({"host": "elsewhere", "pid": 1, "until": until}).encode())


@pytest.mark.parametrize("folder", LEASED, indirect=True)
def test_a_run_killed_on_another_machine_holds_the_folder_until_its_lease_lapses(folder):
    leave_lease(folder, time.time() + LEASE_SECONDS)
    with pytest.raises(InputError, match="gives it up within"), lock_folder(folder):
        pass
    leave_lease(folder, 0)
    with lock_folder(folder):
        pass
    assert contents(folder) == {}


@pytest.mark.parametrize("step", range(6))
def test_of_two_runs_only_one_takes_a_lapsed_lease(step, monkeypatch):
    """The second makes its whole attempt after each of the first one's requests in turn."""
    folder = f"memory://{uuid4().hex}"
    leave_lease(folder, 0)
    store = fsspec.filesystem("memory")
    holders = []
    requests = iter(range(1000))

    def attempt(who):
        with suppress(InputError):
            stack.enter_context(lock_folder(folder))
            holders.append(who)

    def overtaken(request, *arguments, **options):
        reply = request(*arguments, **options)
        if next(requests) == step:
            attempt("second")
        return reply

    monkeypatch.setattr(lease, "BACKOFF_SECONDS", 0)
    for name in ("ls", "cat_file", "rm_file", "pipe_file"):
        monkeypatch.setattr(store, name, partial(overtaken, getattr(store, name)))
    with ExitStack() as stack:
        attempt("first")
        assert len(holders) == 1


@leased
def test_runs_that_announce_themselves_together_settle_on_one(folder, monkeypatch):
    meeting = threading.Barrier(2, timeout=60)
    met = set()
    announce = lease.Lease._write

    def together(self):
        if self in met:
            return announce(self)
        met.add(self)
        meeting.wait()
        announce(self)
        meeting.wait()

    monkeypatch.setattr(lease, "BACKOFF_SECONDS", 0.02)
    monkeypatch.setattr(lease.Lease, "_write", together)
    with ThreadPoolExecutor(2) as pool:
        attempts = [pool.submit(lease.Lease(*fsspec.url_to_fs(folder)).acquire) for _ in range(2)]
    assert {type(attempt.exception()) for attempt in attempts} == {InputError, type(None)}


@leased
@pytest.mark.parametrize("taken", [False, True])
def test_a_stalled_run_goes_on_only_if_nobody_took_its_folder(folder, taken, monkeypatch):
    with lock_folder(folder):
        write(f"{folder}/model", b"before")
        later = time.time() + 2 * LEASE_SECONDS
        monkeypatch.setattr(lease, "time", SimpleNamespace(time=lambda: later))
        if taken:
            other = lease.Lease(*fsspec.url_to_fs(folder))
            other.acquire()
            other.release()
        for change in (partial(remove_file, f"{folder}/model"), partial(write, f"{folder}/model", b"after")):
            with pytest.raises(RunError, match="took over") if taken else nullcontext():
                change()
    assert contents(folder) == {"model": b"before" if taken else b"after"}


def test_a_file_in_the_folder_s_place_is_refused(tmp_path):
    (tmp_path / "run").touch()
    with pytest.raises(InputError, match="Cannot write in"), lock_folder(tmp_path / "run"):
        pass


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signals_become_an_exception(number):
    before = signal.getsignal(number)
    with pytest.raises(Interrupted, match=number.name), interruptible():
        signal.raise_signal(number)
    assert signal.getsignal(number) is before


def test_a_signal_that_lands_in_a_destructor_is_not_lost():
    class Unlucky:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    def work():
        Unlucky()
        time.sleep(20)

    with pytest.raises(Interrupted, match="SIGTERM"), interruptible():
        work()


def test_a_signal_sent_twice_at_once_still_allows_cleaning_up():
    code = (
        "from daskgmm.commands.signals import *\n"
        "with interruptible():\n"
        "    try: signal.raise_signal(15)\n"
        "    finally: signal.raise_signal(15); print('cleaned', flush=True); time.sleep(0.6); signal.raise_signal(15)"
    )
    ended = python(code)
    assert (ended.stdout, ended.returncode) == ("cleaned\n", -signal.SIGTERM)
