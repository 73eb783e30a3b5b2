"""Arrays and a JSON header in one versioned .npz file, written atomically and read without pickle."""

import json
import os
import zipfile
from typing import Any

import numpy as np

from daskgmm.errors import InputError
from daskgmm.sources.files import locate, shown
from daskgmm.storage.atomic import atomic_write

FORMAT_VERSIONS = {"model": 1, "checkpoint": 2}
Location = str | os.PathLike[str]


def write_archive(path: Location, kind: str, header: dict[str, Any], arrays: dict[str, Any]) -> None:
    text = json.dumps({"kind": kind, **header}, sort_keys=True)
    with atomic_write(path) as file:
        np.savez(file, allow_pickle=False, format_version=FORMAT_VERSIONS[kind], header=text, **arrays)


def read_archive(path: Location, kind: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    filesystem, location = locate(path)
    name = shown(filesystem, location)
    try:
        with filesystem.open(location, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
            arrays = dict(stored)
        version, header = int(arrays.pop("format_version")), json.loads(str(arrays.pop("header")))
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise InputError(f"There is no {kind} at {name}. Check the path.") from None
    except (KeyError, TypeError, ValueError, EOFError, zipfile.BadZipFile):
        raise InputError(f"{name} is damaged, or is not a daskgmm {kind}. Check the path.") from None
    if header.pop("kind", None) != kind:
        raise InputError(f"{name} is not a daskgmm {kind}. Check the path.")
    if version > (newest := FORMAT_VERSIONS[kind]):
        raise InputError(f"{name} has format {version}, and this release reads {newest}. Upgrade daskgmm.")
    return header | {"format_version": version}, arrays
