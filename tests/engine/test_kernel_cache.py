"""Kernels are compiled once wherever that is possible, and a cache in any state is never an error."""

import errno
import os
import tempfile
from pathlib import Path

import numba
import pytest

from daskgmm.kernels import cache
from daskgmm.kernels.jit import kernel


def double(x):
    return 2 * x


def compiles(argument=1.5):
    """Whether a process that has not yet used the kernel would have to compile it."""
    fresh = kernel(double)
    assert fresh(argument) == 2 * argument
    return bool(fresh.stats.cache_misses)


def cached(folder):
    return sorted(folder.rglob("*.kernel"))


@pytest.fixture(autouse=True)
def unwritable(tmp_path, monkeypatch):
    """Puts every cache under tmp_path. Writes fail in the folders that a test adds to the result, even for root."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(cache, "_SOURCES", tmp_path / "site")
    monkeypatch.setattr(cache, "user_cache_dir", lambda *names, **options: tmp_path / "home")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    (tmp_path / "tmp").mkdir()
    full = set()
    write_bytes = Path.write_bytes

    def over_quota(path, content):
        if path.relative_to(tmp_path).parts[0] in full:
            path.touch()
            raise OSError(errno.EDQUOT, "Disk quota exceeded")
        return write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", over_quota)
    return full


def test_each_signature_and_edition_is_compiled_once(monkeypatch):
    assert [compiles(), compiles(3), compiles(), compiles(3)] == [True, True, False, False]
    monkeypatch.setattr(cache, "_EDITION", "edited")
    assert compiles()


@pytest.mark.parametrize("baked_in", ["site", "chosen"])
def test_a_cache_is_read_where_nothing_can_be_written(baked_in, unwritable, tmp_path, monkeypatch):
    if baked_in == "chosen":
        monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "chosen"))
    assert compiles()
    unwritable.update(["chosen", "site", "home", "tmp"])
    assert cached(tmp_path / baked_in)
    assert not compiles()


@pytest.mark.parametrize(("full", "used"), [(["site"], "home"), (["site", "home"], "tmp")])
def test_the_first_folder_with_room_is_used(full, used, unwritable, tmp_path):
    unwritable.update(full)
    assert [compiles(), compiles()] == [True, False]
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == cached(tmp_path / used)


def test_with_no_room_anywhere_kernels_still_run(unwritable):
    unwritable.update(["site", "home", "tmp"])
    assert [compiles(), compiles()] == [True, True]


@pytest.mark.parametrize("kept", [0, 32, 1000])
def test_an_empty_or_cut_file_is_written_again(kept, tmp_path):
    compiles()
    os.truncate(*cached(tmp_path), kept)
    assert [compiles(), compiles()] == [True, False]


@pytest.mark.parametrize("fault", ["open to all", "a link", "another user's"])
def test_a_temporary_folder_that_others_control_is_not_trusted(fault, unwritable, tmp_path, monkeypatch):
    unwritable.update(["site", "home"])
    compiles()
    (folder,) = (tmp_path / "tmp").iterdir()
    if fault == "open to all":
        folder.chmod(0o777)
    elif fault == "a link":
        folder.symlink_to(folder.rename(tmp_path / "elsewhere"))
    else:
        other = os.getuid() + 1
        monkeypatch.setattr(os, "getuid", lambda: other)
        folder.rename(folder.with_name(f"daskgmm-kernels-{other}"))
    assert compiles()
