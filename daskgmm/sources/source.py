"""What every kind of data looks like to the rest of the library."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from daskgmm.model.block import Block
from daskgmm.model.features import Features


class Partition(Protocol):
    """A picklable leaf of the reduction. Its extent depends on the data alone, never on workers or memory."""

    @property
    def n_rows(self) -> int:
        """Rows before any filter."""

    def read(self) -> Iterator[Block]:
        """Blocks of bounded size in source order, rows with nothing observed included. At least one, maybe empty."""


@dataclass(frozen=True)
class Grid:
    """The cells that a gridded source's rows stand for; a row's position is its C-order index here."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    coords: dict[str, Any]  # name -> xarray.Variable over some of `dims`
    feature_dim: str | None = None
    feature_coord: np.ndarray | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Source:
    """Data opened for fitting or scoring.

    Attributes
    ----------
    name : for people to read; it never holds credentials.
    dtype : of every block's rows, float32 or float64.
    n_rows : rows or cells before any filter.
    partitions : Partitions, or for a Dask collection `Delayed` objects that each give one.
    partition_rows : each partition's `n_rows`.
    read_bytes : the most memory that reading one partition takes at a time.
    in_memory : whether the partitions hold their rows, as opposed to a way to get them.
    filtered : whether a `where` expression leaves rows out.
    weighting : None, "relative" (weights) or "counts" (frequencies).
    notices : what was decided for the user, such as columns left out.
    opening_passes : reads of the whole data that opening it took.
    """

    name: str
    features: Features
    dtype: np.dtype
    n_rows: int
    partitions: Sequence[Any]
    partition_rows: Sequence[int]
    read_bytes: int
    in_memory: bool = False
    filtered: bool = False
    weighting: str | None = None
    labelled: bool = False
    grid: Grid | None = None
    notices: tuple[str, ...] = ()
    opening_passes: int = 0

    def fingerprint(self) -> dict[str, str]:
        """Named facts that differ whenever the rows do; a checkpoint is refused by the name that differs."""
        raise NotImplementedError
