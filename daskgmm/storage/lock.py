"""Keeps two runs out of one folder."""

import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock, Timeout
from fsspec import AbstractFileSystem

from daskgmm.errors import InputError
from daskgmm.sources.files import is_local, locate, redact, shown

LOCK_NAME = ".lock"
LEASE_SECONDS = 120
RENEW_SECONDS = 20


@contextmanager
def lock_folder(folder: str | os.PathLike[str]) -> Iterator[None]:
    """Hold a folder, local or at an fsspec URL, creating it if need be. Refuses one that another run holds."""
    filesystem, location = locate(folder)
    with _file_lock(Path(location)) if is_local(filesystem) else _lease(filesystem, location):
        yield


@contextmanager
def _file_lock(folder: Path) -> Iterator[None]:
    """The system frees it when its holder dies."""
    lock = FileLock(folder / LOCK_NAME, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"Another run is using {folder}. Wait for it to end, or choose another folder.") from None
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror}. Choose another folder.") from error
    try:
        yield
    finally:
        # While still held, so that it is never someone else's. Windows refuses, and deletes it on release.
        with suppress(OSError):
            (folder / LOCK_NAME).unlink()
        lock.release()


@contextmanager
def _lease(filesystem: AbstractFileSystem, folder: str) -> Iterator[None]:
    """An object store has no locks, so the holder keeps renewing an object that says until when it is theirs."""
    location, name = f"{folder}/{LOCK_NAME}", shown(filesystem, folder)
    holder = {"host": socket.gethostname(), "pid": os.getpid()}
    stop = threading.Event()

    def write(mode: str) -> None:
        filesystem.pipe_file(location, json.dumps({**holder, "until": time.time() + LEASE_SECONDS}).encode(), mode=mode)

    def renew() -> None:
        while not stop.wait(RENEW_SECONDS):
            with suppress(OSError):
                write("overwrite")

    try:
        if (other := _read_lease(filesystem, location)) and _has_lapsed(other):
            filesystem.rm_file(location)
        write("create")
    except FileExistsError:
        raise InputError(
            f"Another run is using {name}. Wait for it to end, or choose another folder; "
            f"a run killed on another machine gives it up within {LEASE_SECONDS} seconds."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot write in {name}: {redact(error)}. Check the address and the credentials.") from error
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        stop.set()
        renewer.join()
        with suppress(OSError):  # It lapses by itself.
            filesystem.rm_file(location)


def _read_lease(filesystem: AbstractFileSystem, location: str) -> dict[str, Any] | None:
    try:
        return json.loads(filesystem.cat_file(location))
    except FileNotFoundError:
        return None


def _has_lapsed(lease: dict[str, Any]) -> bool:
    died_here = lease["host"] == socket.gethostname() and not psutil.pid_exists(lease["pid"])
    return died_here or lease["until"] < time.time()
