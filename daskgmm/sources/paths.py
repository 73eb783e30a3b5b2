"""Paths, folders, globs and URLs: which files they mean, and in which format."""

import os
import posixpath
import re
from collections.abc import Sequence
from typing import Any

from daskgmm.errors import InputError, RunError
from daskgmm.sources.dataset import Dataset
from daskgmm.sources.files import ZARR_MARKERS, File, current_stamp, is_local, locate, may_pass, redact, stamps_under
from daskgmm.sources.options import Options
from daskgmm.text import listing

_TEXT = re.compile(r"\.(csv|tsv|txt|tab|dat|data)(\.(gz|bz2|xz|zst))?$", re.IGNORECASE)
_PARQUET = re.compile(r"(\.(parquet|parq|pq)|/[^./]*\d[^./]*)$", re.IGNORECASE)  # Hive's files have no suffix.
_MAGIC = {b"PAR1": "parquet", b"\x93NUM": "npy", b"PK\x03\x04": "zip"}


def open_paths(urls: Sequence[Any], options: Options) -> Dataset:
    urls = [os.fspath(url) for url in urls]
    name = listing(map(redact, urls), 3)
    if not all(urls):
        raise InputError("the path is empty: give a Parquet, Zarr, CSV or .npy path")
    try:
        return _open(name, urls, options)
    except PermissionError:
        raise InputError(f"no permission to read {name}: check its access rights or your credentials") from None
    except Exception as error:
        if may_pass(error):
            raise RunError(f"cannot reach {name}: {redact(error)}") from None
        raise


def _open(name: str, urls: list[str], options: Options) -> Dataset:
    places = [locate(url, options.storage_options) for url in urls]
    for url, (fs, path) in zip(urls, places, strict=True):
        fs.invalidate_cache()
        if _is_zarr(fs, path):
            if len(urls) > 1:
                raise InputError(f"{redact(url)} is a Zarr store: give one at a time, or join them with xarray")
            return _open_zarr(name, fs, path.rstrip("/"), options)
    found = [pair for url, place in zip(urls, places, strict=True) for pair in _list(redact(url), *place)]
    files, folders = [file for file, _ in found], [folder for _, folder in found]
    kinds = {_kind(file) for file in {posixpath.splitext(file.path)[1]: file for file in files[::-1]}.values()}
    dataset: Dataset
    if kinds == {"parquet"}:
        from daskgmm.sources.parquet import ParquetData

        dataset = ParquetData(name, files, folders)
    elif kinds == {"text"}:
        from daskgmm.sources.csv_files import CsvData

        dataset = CsvData(name, files, folders, options.missing_values)
    elif len(files) > 1:
        raise InputError(
            f"{name} matches {' and '.join(sorted(kinds))} files: give only Parquet files or only CSV files"
        )
    elif kinds == {"npy"}:
        from daskgmm.sources.grid_objects import NpyArray, open_array

        dataset = open_array(name, NpyArray.open(files[0]), options)
        dataset.stored = True
    elif is_local(files[0].fs):
        return _open_zarr(name, files[0].fs, files[0].path, options)
    else:
        raise InputError(f"{name} is a zip file on another machine: download it, or unzip it there")
    dataset.paths = [*places, *((file.fs, file.path) for file in files)]
    return dataset


def _is_zarr(fs: Any, path: str) -> bool:
    if _TEXT.search(path) or re.search(r"\.(parquet|npy)$|[*?]", path):
        return False
    return any(fs.isfile(posixpath.join(path, marker)) for marker in ZARR_MARKERS)


def _open_zarr(name: str, fs: Any, path: str, options: Options) -> Dataset:
    from daskgmm.sources.zarr_stores import open_zarr_path

    dataset = open_zarr_path(name, fs, path, options)
    dataset.paths = [(fs, path)]
    return dataset


def _list(name: str, fs: Any, path: str) -> list[tuple[File, str]]:
    """The data files in natural order, each with its folder below the path given."""
    if fs.isfile(path):
        return [(File(fs, path, current_stamp(fs, path)), "")]
    if fs.isdir(path):
        root, stamps = path.rstrip("/"), _list_folder(name, fs, path.rstrip("/"))
    elif wildcard := re.search(r"[*?[]", path):
        root, stamps = path[: wildcard.start()].rpartition("/")[0], {}
        for match, info in fs.glob(path, detail=True).items():
            if _hidden(inside := match[len(root) + 1 :]):
                continue
            if info["type"] != "file" and fs.isdir(match):
                stamps |= {f"{inside}/{key}": stamp for key, stamp in _list_folder(name, fs, match).items()}
            else:
                stamps[inside] = current_stamp(fs, match)
    else:
        raise InputError(f"{name} does not exist: check the path")
    if not stamps:
        raise InputError(f"{name} holds no Parquet or CSV files and is not a finished Zarr store: check the path")
    return [(File(fs, f"{root}/{key}", stamps[key]), posixpath.dirname(key)) for key in sorted(stamps, key=_natural)]


def _list_folder(name: str, fs: Any, folder: str) -> dict[str, int]:
    stamps = stamps_under(fs, folder)
    if any(key.startswith(("_delta_log/", ".hoodie/")) or key.endswith(".metadata.json") for key in stamps):
        raise InputError(
            f"{name} is a Delta, Hudi or Iceberg table, whose files hold deleted rows too: export it first"
        )
    if stores := sorted(
        posixpath.dirname(key) for key in stamps if posixpath.basename(key) in ZARR_MARKERS and not _hidden(key)
    ):
        raise InputError(f"{name} is not itself a Zarr store: give the path of one, such as {folder}/{stores[0]}")
    visible = [key for key in stamps if not _hidden(key)]
    keys = [key for key in visible if _PARQUET.search(f"/{key}")] or [key for key in visible if _TEXT.search(key)]
    return {key: stamps[key] for key in keys}


def _hidden(path: str) -> bool:
    """Markers, checksums and the leftovers of unfinished jobs."""
    return any(part.startswith(("_", ".")) and "=" not in part for part in path.split("/"))


def _natural(path: str) -> list[Any]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path))]


def _kind(file: File) -> str:
    path = file.path.partition("?")[0]
    with file.reading(), file.fs.open(file.path, "rb", cache_type="none") as handle:
        head = handle.read(4)
    if not head:
        raise InputError(f"{file.name} is empty: check the path, or write it again")
    if head in _MAGIC and not path.lower().endswith((".xlsx", ".npz", ".ods")):
        return _MAGIC[head]
    if _TEXT.search(path):
        return "text"
    if path.endswith(".parquet"):
        return "parquet"
    raise InputError(
        f"{file.name} is not Parquet, Zarr, .npy, .csv or .tsv: convert it, or load it in Python and pass that"
    )
