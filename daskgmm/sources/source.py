"""What every kind of data looks like to the rest of the library."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from daskgmm.model.block import Block
from daskgmm.model.features import Features
from daskgmm.sources.dataset import Dataset, digest_of
from daskgmm.sources.options import Options
from daskgmm.text import listing


class Partition(Protocol):
    """A picklable leaf of the reduction. Its extent depends on the data alone, never on workers or memory."""

    @property
    def n_rows(self) -> int:
        """Rows before any filter."""

    def read(self) -> Iterator[Block]:
        """Blocks of bounded size in source order, rows with nothing observed included. At least one, maybe empty.

        Partitions follow one another in source order too, except that a chunked grid is cut into tiles.
        """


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
    missing : the `missing` option it was opened with, for the estimator to use.
    chunks : the partitions' extents along each dimension of the cells, as in Dask; partitions come in C order.
    origin, dataset, options : what it was opened from and how, so that it can be opened again with more options.
    columns, fields : the dataset's names for the features, and all its fields that are read.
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
    missing: str | None = None
    chunks: tuple[tuple[int, ...], ...] = ()
    origin: Any = None
    dataset: Dataset = field(default_factory=Dataset)
    columns: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()
    options: Options = field(default_factory=Options)

    def __repr__(self) -> str:
        shape = f"{self.n_rows:,} rows x {len(self.features):,} {self.dtype} features"
        where = f" where {self.options.where}" if self.filtered else ""
        return f"<Source {self.name}: {shape} ({listing(self.features.names, 6)}){where}>"

    @property
    def has_errors(self) -> bool:
        return self.options.has_errors

    def fingerprint(self) -> dict[str, str | None]:
        """Named facts that differ whenever the rows do; a checkpoint is refused by the name that differs."""
        options, inputs = self.options, self.features.inputs
        return {
            "rows": str(self.n_rows),
            "features": json.dumps(inputs.names),
            "transform": json.dumps({name: str(t) for name, t in inputs.transforms.items()}, sort_keys=True),
            "pca": None if options.pca is None else str(float(options.pca)),
            "missing value": json.dumps(options.missing_values),
            "where": options.where or "",
            "weights": _describe(options.weights),
            "counts": _describe(options.counts),
            "labels": _describe(options.labels),
            "unlabeled": "" if options.unlabeled is None else str(options.unlabeled),
            "groups": _describe(options.groups) or None,  # None, as in a checkpoint that lacks it.
            "errors": digest_of(options.errors, options.error_correlations) if options.has_errors else None,
            "data": self.dataset.digest(self.fields),
        }


def _describe(column: Any) -> str:
    return (column or "") if column is None or isinstance(column, str) else digest_of(column)
