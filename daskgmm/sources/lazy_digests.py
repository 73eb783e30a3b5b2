"""Hashing what a Dask collection holds. Its token names only the recipe, which stays the same when a store changes."""

from collections.abc import Callable
from typing import Any

import dask
import numpy as np
import pandas as pd


def part_digests(collection: Any, of_array: Callable[[np.ndarray], str]) -> Any:
    """This takes one pass over the data."""
    if hasattr(collection, "dims"):  # xarray's
        collection = collection.data
    if hasattr(collection, "chunks"):
        return dask.compute(*map(dask.delayed(of_array), collection.to_delayed().flat))
    return sum(dask.compute(*map(dask.delayed(sum_of_row_hashes), collection.to_delayed()))) % 2**64


def sum_of_row_hashes(frame: Any) -> int:
    """A sum, since a shuffle gives the same rows in another order each time."""
    frame = pd.DataFrame(frame)
    # pandas cannot hash lists, and prints only a few digits of an array.
    columns = [column.map(_spelled) if column.dtype.kind == "O" else column for _, column in frame.items()]
    return int(pd.util.hash_pandas_object(pd.concat(columns, axis=1), index=False).to_numpy().sum())


def _spelled(value: Any) -> str:
    return repr(value.tolist() if isinstance(value, np.ndarray) else value)
