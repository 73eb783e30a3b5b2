"""Where results go. They are written beside it under a hidden name, and take its name only when complete."""

import glob
import os
import posixpath
import re
import shutil
import socket
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from uuid import uuid4

from daskgmm.engine.plan import format_size
from daskgmm.errors import InputError, RunError
from daskgmm.sources.files import ZARR_MARKERS, is_local, locate, redact
from daskgmm.storage.atomic import abandoned, temporary_name

_FORMATS = {".parquet": "parquet", ".pq": "parquet", ".zarr": "zarr", ".csv": "csv", ".tsv": "tsv"}
_ZARR_ROOTS = (*ZARR_MARKERS, ".zmetadata")
_UNFINISHED = "part-unfinished.parquet"  # Not Parquet, so that no reader takes half a folder for the whole.


class Stage(NamedTuple):
    """A hidden folder that workers write into. `result` in it becomes the output."""

    fs: Any
    folder: str

    @property
    def result(self) -> str:
        return f"{self.folder}/result"

    def require_visible(self) -> None:
        if is_local(self.fs) and not os.path.isdir(self.folder):
            raise InputError(
                f"a worker cannot see {os.path.dirname(self.folder)}: write to a shared file system or an object store"
            )

    @contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        """A file that is whole even if a task runs twice at once, as it may when a worker is thought lost."""
        self.require_visible()
        draft = f"{self.folder}/{uuid4().hex}" if is_local(self.fs) else path
        with self.fs.open(draft, "wb") as file:
            yield file
        if draft != path:
            os.replace(draft, path)


class Destination:
    """An output path, checked before any work. `reading` is an input that it must not touch.

    Attributes
    ----------
    format : "parquet", "csv", "tsv", "zarr", or "parts" for a folder of Parquet files.
    """

    def __init__(self, url: Any, overwrite: bool = False, reading: str | None = None) -> None:
        url = os.fspath(url)
        self.name, self.overwrite = redact(url), overwrite
        self.fs, path = locate(url)
        self.path = _real(self.fs, path)
        format = _FORMATS.get(posixpath.splitext(url.rstrip("/"))[1].lower())
        if url.endswith("/") and format in (None, "parquet"):
            format = "parts"
        if format is None:
            raise InputError(
                f"cannot tell the format of {self.name}: end it in .parquet, .zarr, .csv or .tsv, "
                "or in / for a folder of Parquet files"
            )
        self.format = format
        self.protect([locate(reading)] if reading else [])
        self._check_free()

    def protect(self, inputs: Sequence[tuple[Any, str]]) -> None:
        for fs, path in inputs:
            theirs = _real(fs, path)
            nested = _under(theirs, self.path) or _under(self.path, theirs)
            matched = self.path.count("/") == theirs.count("/") and fnmatchcase(self.path, theirs)
            if fs.protocol == self.fs.protocol and (nested or matched):
                raise InputError(
                    f"writing {self.name} would change the input, {redact(path)}: choose a path outside it"
                )

    def require_room(self, size: int) -> None:
        """Refuse at once what would only fill the disk."""
        if is_local(self.fs):
            free = shutil.disk_usage(next(parent for parent in Path(self.path).parents if parent.exists())).free
            if size > free:
                raise InputError(
                    f"{self.name} needs about {format_size(size)}, and its disk has {format_size(free)} free: "
                    "ask for fewer rows, or write elsewhere"
                )

    def _check_free(self) -> None:
        self.fs.invalidate_cache()
        if not self.fs.exists(self.path):
            return
        if self.fs.isdir(self.path):
            names = [posixpath.basename(path.rstrip("/")) for path in self.fs.ls(self.path, detail=False)]
            if not names:
                return
            if set(names).isdisjoint(_ZARR_ROOTS) and not (_UNFINISHED in names or all(map(_is_part, names))):
                raise InputError(
                    f"{self.name} is a folder that holds other files: choose a new path, or remove it yourself"
                )
        if not self.overwrite:
            raise InputError(f"{self.name} exists: choose another path, or pass --overwrite to replace it")

    @contextmanager
    def staged(self) -> Iterator[Stage]:
        parent, name = posixpath.split(self.path)
        prefix = f"{parent}/.{name}.{zlib.crc32(socket.gethostname().encode()):08x}"
        stage = Stage(self.fs, temporary_name(prefix))
        try:
            for folder in abandoned(prefix, self.fs.glob):  # The prefix keeps to this machine's.
                _remove_folder(self.fs, folder)
            if is_local(self.fs):
                os.makedirs(stage.result if self.format == "parts" else stage.folder)
            yield stage
            self._check_free()
            (self._rename if is_local(self.fs) else self._copy)(stage)
        except OSError as error:
            raise RunError(
                f"could not write {self.name}: {redact(error)}. Check the free space and the permissions there"
            ) from error
        finally:
            with suppress(OSError):
                self.fs.invalidate_cache()
                _remove_folder(self.fs, stage.folder)

    def _rename(self, stage: Stage) -> None:
        if os.path.exists(self.path) and os.path.isdir(self.path) == os.path.isdir(stage.result):
            os.chmod(stage.result, os.stat(self.path).st_mode)  # Private results stay private.
        if os.path.isfile(stage.result):
            with open(stage.result, "rb") as file:
                os.fsync(file.fileno())
        old = f"{stage.folder}/old"
        try:
            if os.path.exists(self.path) and (os.path.isdir(self.path) or os.path.isdir(stage.result)):
                os.rename(self.path, old)
            os.replace(stage.result, self.path)
        finally:
            if os.path.exists(old) and not os.path.exists(self.path):
                os.rename(old, self.path)

    def _copy(self, stage: Stage) -> None:
        """Object stores replace one key at a time, so a folder is made unreadable until its last key is in place."""
        fs, marker = self.fs, f"{self.path}/{_UNFINISHED}"
        folder = self.format in ("parts", "zarr")
        old = [path for path in fs.find(self.path) if path != marker and (folder or path != self.path)]
        new = fs.find(stage.result)
        if folder:
            fs.pipe_file(marker, b"This output was not finished.")
        for paths in _roots_apart(old, self.path)[::-1]:
            _remove_keys(fs, paths)
        for paths in _roots_apart(new, stage.result):
            fs.copy(paths, [self.path + path.removeprefix(stage.result) for path in paths])
        if folder:
            fs.rm_file(marker)


def is_within(inner: tuple[Any, str], outer: tuple[Any, str]) -> bool:
    """Whether one file system and path is the other, or lies under it."""
    return inner[0].protocol == outer[0].protocol and _under(_real(*inner), _real(*outer))


def _under(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _roots_apart(paths: list[str], folder: str) -> list[list[str]]:
    """The other files, and then those that make a folder a Zarr store."""
    roots = {f"{folder}/{name}" for name in _ZARR_ROOTS}
    groups = [[path for path in paths if path not in roots], [path for path in paths if path in roots]]
    return [group for group in groups if group]


def _remove_keys(fs: Any, paths: list[str]) -> None:
    """`rm` takes many keys in one request, but reads a name like v[0] as a pattern, which matches others."""
    for path in filter(glob.has_magic, paths):
        fs.rm_file(path)
    if plain := [path for path in paths if not glob.has_magic(path)]:
        fs.rm(plain)


def _remove_folder(fs: Any, folder: str) -> None:
    if is_local(fs):
        shutil.rmtree(folder)
    else:
        _remove_keys(fs, fs.find(folder))


def _is_part(name: str) -> bool:
    return bool(re.fullmatch(r"part-\d+\.parquet", name))


def _real(fs: Any, path: str) -> str:
    return os.path.realpath(path) if is_local(fs) else path.rstrip("/")
