"""What each format provides: named fields, and pieces that read them."""

import hashlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, product
from typing import Any, NamedTuple, Protocol

import numpy as np

BLOCK_BYTES = 4 << 20
LEAF_BYTES = 16 << 20
MATRIX = ""  # The name of a field that is the whole data, whose parts are its columns.

ON_REQUEST = "on request"  # The `aside` of a field that is not in the data, and that only its own name finds.

Region = tuple[slice, ...]
Chunks = tuple[tuple[int, ...], ...]
Batch = tuple[range | np.ndarray, dict[str, Any]]  # Positions, and a NumPy or Arrow array for each field.


class Field(NamedTuple):
    """A table's column or a grid's variable.

    Attributes
    ----------
    kind : "number", "text", "date" or "other".
    dtype : of the numbers.
    parts : the feature names of a field with several numbers a row.
    aside : why it is not a feature unless asked for, such as "index".
    """

    name: str
    kind: str
    dtype: np.dtype = np.dtype(np.float64)
    parts: tuple[str, ...] | None = None
    aside: str | None = None

    @property
    def features(self) -> tuple[str, ...]:
        return (self.name,) if self.parts is None else self.parts


class Piece(Protocol):
    """A picklable stretch of the data."""

    def batches(self, size: int) -> Iterator[Batch]:
        """Batches of about `size` rows at most; at least one."""


class Request(NamedTuple):
    """What to cut a dataset into pieces for.

    `ordered` and `most_rows` are for writers, and bind only grids. A piece that `where` rules out may read as empty.
    `thread_rows` is how many rows repay a thread, where the work on them is known. It binds only tables in memory.
    `scoring` asks for a piece for each of a Dask collection's own partitions, so that results line up with it.
    `beside` holds Dask series to read as further fields of a Dask data frame.
    """

    fields: tuple[str, ...]
    row_bytes: int
    ordered: bool = False
    most_rows: int | None = None
    where: Any = None
    thread_rows: int | None = None
    scoring: bool = False
    beside: Mapping[str, Any] = {}


class Layout(NamedTuple):
    """Pieces (or Delayed pieces) in C order, their extents, and the memory that one takes beyond its blocks."""

    pieces: Sequence[Any]
    chunks: Chunks
    buffer_bytes: int = 0
    passes: int = 0


class Dataset:
    """Data in some format, before any choice of features.

    Attributes
    ----------
    named : whether the field names mean anything.
    stored : whether it is read from files, whose columns are vetted before use.
    notices : what was decided in choosing the columns by default.
    omissions : what was not read, whatever the columns.
    absent_markers : the missing values that are text, and occur nowhere.
    paths : the files and folders that it is read from, as (file system, path).
    geometry : JSON-ready facts for finding the feature dimension of other data; None for a table.
    dims, feature_dim, feature_coord : a grid's cell dimensions, and the one that holds the features.
    labels : a data frame's column labels, by name.
    """

    name = "X"
    fields: Sequence[Field] = ()
    named = True
    stored = False
    in_memory = False
    parses_text = False
    passes = 0
    notices: tuple[str, ...] = ()
    omissions: tuple[str, ...] = ()
    absent_markers: tuple[str, ...] = ()
    paths: Sequence[tuple[Any, str]] = ()
    geometry: dict[str, Any] | None = None
    dims: tuple[str, ...] = ()
    feature_dim: str | None = None
    feature_coord: np.ndarray | None = None
    labels: Mapping[str, Any] = {}
    grid: Any = None
    latitude: str | None = None

    def layout(self, request: Request) -> Layout:
        raise NotImplementedError

    def digest(self, fields: Sequence[str]) -> str:
        """Differs whenever the content of the fields does."""
        raise NotImplementedError

    def notices_for(self, fields: Sequence[str]) -> tuple[str, ...]:
        """What was lost, masked or assumed in reading these fields."""
        return self.omissions

    def place_of(self, text: str) -> str:
        """Where a value is, for a message."""
        return self.name

    def attrs_of(self, name: str) -> dict[str, Any]:
        """What describes a variable, such as its units."""
        return {}

    def align(self, array: Any, what: str) -> Any:
        """The values of an xarray DataArray in the order of the rows."""
        return array.data

    def known_constant(self, name: str) -> bool:
        """Whether metadata alone shows that a field holds one value."""
        return False


def leaf_rows(total: int, row_bytes: int, thread_rows: int | None = None) -> int:
    """Enough leaves to share among threads, each worth a task and small enough to hold."""
    if thread_rows is None and total <= 16384 and total * row_bytes <= 2 << 20:
        return max(total, 1)
    least = thread_rows or min(4096, (2 << 20) // row_bytes + 1)
    count = 1 << max(min(total // least, 16).bit_length() - 1, 0)
    return max(1, min(-(-total // count), LEAF_BYTES // row_bytes))


def block_rows(row_bytes: int) -> int:
    """Wide rows get larger blocks, since each block pays for every column and for one set of statistics."""
    return max(1, BLOCK_BYTES // row_bytes, min(4096, LEAF_BYTES // row_bytes))


def even_chunks(total: int, size: int) -> tuple[int, ...]:
    """No rows are one empty chunk."""
    return (size,) * (total // size) + ((total % size,) if total % size or not total else ())


def spans(start: int, stop: int, size: int) -> Iterator[range]:
    """Cut range(start, stop) into equal parts of less than 1.5 `size`; an empty range gives one."""
    count = max(1, round((stop - start) / size))
    for index in range(count):
        yield range(start + (stop - start) * index // count, start + (stop - start) * (index + 1) // count)


def bundles(counts: Sequence[int], target: int) -> list[slice]:
    """Runs of consecutive units that hold up to `target` rows together."""
    runs, first, rows = [], 0, 0
    for index, count in enumerate(counts):
        if rows and count and rows + count > target:
            runs.append(slice(first, index))
            first, rows = index, 0
        rows += count
    return [*runs, slice(first, len(counts))]


def regions(chunks: Chunks) -> Iterator[Region]:
    return product(*([slice(b - n, b) for n, b in zip(sizes, accumulate(sizes), strict=True)] for sizes in chunks))


def kind_of(dtype: np.dtype) -> str:
    kinds = {"biuf": "number", "mM": "date", "OSTU": "text"}
    return next((kind for codes, kind in kinds.items() if dtype.kind in codes), "other")


def is_a(value: Any, module: str, *classes: str) -> bool:
    """`isinstance` that imports nothing: an object of a class exists only once its module is loaded."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, name, ()) for name in classes))


def is_lazy(value: Any) -> bool:
    return hasattr(value, "__dask_graph__") and value.__dask_graph__() is not None


def digest_of(*values: Any) -> str:
    """A hash of the content of arrays and Dask collections, and of anything else's repr."""
    digest = hashlib.sha256()
    for value in values:
        if is_lazy(value):
            from daskgmm.sources.lazy_digests import part_digests

            digest.update(repr(part_digests(value, digest_of)).encode())
        elif hasattr(value, "__array__") or isinstance(value, list):
            array = np.atleast_1d(np.asarray(value))
            digest.update(f"{array.shape}{array.dtype}".encode())
            for span in spans(0, len(array), block_rows(array[:1].nbytes or 1)):
                part = array[span.start : span.stop]
                digest.update(repr(part.tolist()).encode() if array.dtype.kind in "OT" else part.tobytes())
        else:
            digest.update(repr(value).encode())
    return digest.hexdigest()[:32]
