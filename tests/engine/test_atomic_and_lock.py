import json
import os
import signal
import subprocess
import sys
import time
from uuid import uuid4

import fsspec
import pytest

from daskgmm.commands.signals import Interrupted, interruptible
from daskgmm.errors import InputError, RunError
from daskgmm.storage.atomic import atomic_write
from daskgmm.storage.lock import LOCK_NAME, lock_folder


@pytest.fixture(params=["disk", "object store"])
def folder(request, tmp_path):
    return f"{tmp_path}/run" if request.param == "disk" else f"memory://{uuid4().hex}/run"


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
        assert list(contents(folder)) == [LOCK_NAME]
    assert contents(folder) == {}


def test_a_lease_that_nobody_renewed_is_taken_over():
    folder = f"memory://{uuid4().hex}"
    write(f"{folder}/{LOCK_NAME}", json.dumps({"host": "elsewhere", "pid": 1, "until": 0}).encode())
    with lock_folder(folder):
        assert json.loads(contents(folder)[LOCK_NAME])["pid"] == os.getpid()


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
