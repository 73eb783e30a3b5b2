"""Files that are either wholly new or wholly old, whenever the writer dies."""

import glob
import io
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO
from uuid import uuid4

import psutil
from fsspec import AbstractFileSystem

from daskgmm.errors import RunError
from daskgmm.sources.files import is_local, locate, redact, shown


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A seekable binary file that replaces `path`, a local path or an fsspec URL, if the block ends well."""
    filesystem, location = locate(path)
    try:
        with _replacing(Path(location).resolve()) if is_local(filesystem) else _putting(filesystem, location) as file:
            yield file
    except OSError as error:
        raise RunError(
            f"Could not write {shown(filesystem, location)}: {redact(error.strerror or error)}. "
            "Any earlier version is intact. Check the free space and the permissions there."
        ) from error


def remove_file(path: str | os.PathLike[str]) -> None:
    """If it is there."""
    filesystem, location = locate(path)
    filesystem.invalidate_cache()
    if filesystem.exists(location):
        filesystem.rm_file(location)


def temporary_name(prefix: str) -> str:
    """It names this process, so that what a killed writer left can be told from a live one's work."""
    return f"{prefix}.{os.getpid()}.{uuid4().hex[:8]}.tmp"


def abandoned(prefix: str, find: Callable[[str], Iterable[Any]]) -> list[Any]:
    """The temporary names with this prefix whose process is gone. `find` lists the matches of a glob pattern."""
    found = find(f"{glob.escape(prefix)}.*.????????.tmp")
    return [path for path in found if (pid := str(path).split(".")[-3]).isdecimal() and not psutil.pid_exists(int(pid))]


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    for left in abandoned(f".{path.name}", path.parent.glob):
        left.unlink(missing_ok=True)
    temporary = path.with_name(temporary_name(f".{path.name}"))
    try:
        with temporary.open("xb") as file:
            if path.exists():
                temporary.chmod(path.stat().st_mode)  # A private file stays private.
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def _putting(filesystem: AbstractFileSystem, location: str) -> Iterator[BinaryIO]:
    buffer = io.BytesIO()
    yield buffer
    filesystem.pipe_file(location, buffer.getvalue())
