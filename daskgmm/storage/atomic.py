"""Files that are either wholly new or wholly old, whenever the writer dies."""

import glob
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

import psutil
from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from daskgmm.errors import RunError


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A seekable binary file that replaces `path`, a local path or an fsspec URL, if the block ends well."""
    filesystem, location = url_to_fs(os.fspath(path))
    local = isinstance(filesystem, LocalFileSystem)
    try:
        with _replacing(Path(location).resolve()) if local else _putting(filesystem, location) as file:
            yield file
    except OSError as error:
        raise RunError(
            f"Could not write {location}: {error.strerror or error}. Any earlier version is intact. "
            "Check the free space and the permissions there."
        ) from error


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(path)
    temporary = path.with_name(f".{path.name}.{os.getpid()}.{uuid4().hex[:8]}.tmp")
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


def _remove_abandoned(path: Path) -> None:
    """Delete what killed writers of this file left."""
    for temporary in path.parent.glob(f".{glob.escape(path.name)}.*.????????.tmp"):
        writer = temporary.name.split(".")[-3]
        if writer.isdecimal() and not psutil.pid_exists(int(writer)):
            temporary.unlink(missing_ok=True)
