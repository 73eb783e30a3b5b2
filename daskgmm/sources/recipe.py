"""From a piece's raw columns to blocks: filter, gather, mark gaps, transform, weigh and label."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from daskgmm.errors import InputError
from daskgmm.model.block import Block
from daskgmm.model.features import Features
from daskgmm.sources.dataset import Field, Piece
from daskgmm.sources.measurement import GIVEN_ERRORS, ErrorColumns, Place
from daskgmm.sources.names import Ref
from daskgmm.sources.values import encode_groups, encode_labels, to_arrow, to_numpy

# Stand for arrays that the user gave beside the data. No stored column has such a name.
GIVEN_WEIGHTS = Ref(Field("\0weights", "number"))
GIVEN_LABELS = Ref(Field("\0labels", "other"))
GIVEN_GROUPS = Ref(Field("\0groups", "other"))


def role_of(name: str) -> str:
    """What a message calls one of those."""
    return name.removeprefix("\0")


class Recipe(NamedTuple):
    """The same for every partition of a source."""

    features: Features
    runs: tuple[Ref, ...]
    dtype: np.dtype
    block_rows: int
    markers: tuple[float, ...] = ()
    where: Any = None
    tested: tuple[tuple[str, Ref], ...] = ()
    weights: Ref | None = None
    coslat: bool = False
    labels: Ref | None = None
    unlabeled: Any = None
    groups: Ref | None = None
    errors: ErrorColumns | None = None
    kept: tuple[tuple[str, Ref], ...] = ()
    scoring: bool = False

    def block(self, positions: range | np.ndarray, values: dict[str, Any]) -> Block:
        rows, absent = self._gather(values, len(positions))
        chosen: Any = slice(None)
        if self.where is not None:
            chosen = np.flatnonzero(self.where.test({name: _column(values, ref) for name, ref in self.tested}))
            rows = rows.T.take(chosen, axis=1).T if rows.flags.f_contiguous else rows.take(chosen, axis=0)
            positions = chosen + positions.start if isinstance(positions, range) else positions[chosen]
        weights = (
            None if self.weights is None else self._weights(_numbers(values, self.weights)[chosen], rows, positions)
        )
        labels, classes, kept = None, (), None
        if self.labels is not None:
            labels, classes = encode_labels(_take(_column(values, self.labels), chosen), self.unlabeled)
        groups = None if self.groups is None else encode_groups(_take(_column(values, self.groups), chosen))
        if self.kept:
            import pyarrow as pa

            kept = pa.table({name: to_arrow(_take(_column(values, ref), chosen)) for name, ref in self.kept})
        if not self.scoring:  # A model gives such a row no density, but a fit can do nothing with it.
            self.features.inputs.require_domain(rows)
        errors = None
        if self.errors is not None:
            place = Place(positions, self.features.names)
            errors = self.errors.read(lambda ref: _numbers(values, ref)[chosen], rows, place)
        block = Block(rows, positions, weights, labels, classes, kept, groups=groups, absent=absent, errors=errors)
        return self.features.transformed(block)

    def _gather(self, values: dict[str, Any], count: int) -> tuple[np.ndarray, tuple[float, ...]]:
        """The rows, and the markers that they did not hold."""
        if len(self.runs) == 1 and not self.markers:
            numbers = _numbers(values, self.runs[0])
            rows = (numbers[:, None] if numbers.ndim == 1 else numbers).astype(self.dtype, copy=False)
            return (rows if rows.flags.aligned else rows.copy()), ()
        rows, start = np.empty((count, len(self.features.inputs)), self.dtype, order="F"), 0
        found = set()
        for run in self.runs:
            numbers = _numbers(values, run)
            numbers = numbers[:, None] if numbers.ndim == 1 else numbers
            target = rows[:, start : start + numbers.shape[1]]
            target[...] = numbers
            for marker in self.markers:
                with np.errstate(over="ignore"):  # Compared as stored: float32's -999.9 is not float64's.
                    marked = numbers == marker
                if marked.any():
                    target[marked] = np.nan
                    found.add(marker)
            start += numbers.shape[1]
        # NaN equals nothing, but it is a gap already.
        return rows, tuple(marker for marker in self.markers if marker not in found and not np.isnan(marker))

    def _weights(self, numbers: np.ndarray, rows: np.ndarray, positions: range | np.ndarray) -> np.ndarray:
        weights = np.ascontiguousarray(numbers, np.float64)
        low, high = (-90, 90) if self.coslat else (0, np.finfo(np.float64).max)
        bad = np.flatnonzero(~((weights >= low) & (weights <= high)))
        if bad.size:
            # A row with nothing observed, such as land in an ocean grid, needs no weight.
            if (used := bad[~np.isnan(rows[bad]).all(axis=1)]).size:
                found = f"{weights[used[0]]:g} at row {positions[used[0]]:,}"
                if self.coslat:
                    raise InputError(f"the latitude is {found}: coslat needs degrees from -90 to 90")
                raise InputError(
                    f"the weight is {found}: weights and counts must be finite and not negative, with no NaN; "
                    "correct it, or leave such rows out with --where"
                )
            weights = weights.copy()
            weights[bad] = 0
        return np.cos(np.radians(weights)) if self.coslat else weights


@dataclass(frozen=True, eq=False, repr=False)
class Leaf:
    """The Partition of every source. `given` holds this piece's share of the arrays given beside the data."""

    piece: Piece
    recipe: Recipe
    n_rows: int
    given: dict[str, np.ndarray]

    def read(self) -> Iterator[Block]:
        given, done = {name: _by_row(name, array) for name, array in self.given.items()}, 0
        for positions, values in self.piece.batches(self.recipe.block_rows):
            for name, array in given.items():
                values[name] = array[done : done + len(positions)]
            done += len(positions)
            yield self.recipe.block(positions, values)


def _by_row(name: str, array: np.ndarray) -> np.ndarray:
    """Errors come with a row for each cell already, and keep their further axes."""
    return array if name == GIVEN_ERRORS.field.name else np.ravel(array)


def _numbers(values: dict[str, Any], ref: Ref) -> np.ndarray:
    numbers = to_numpy(values[ref.field.name], ref.field)
    return numbers if ref.part is None else numbers[:, ref.part]


def _column(values: dict[str, Any], ref: Ref) -> Any:
    return values[ref.field.name] if ref.part is None else _numbers(values, ref)


def _take(column: Any, chosen: slice | np.ndarray) -> Any:
    if isinstance(chosen, slice):
        return column
    return column[chosen] if isinstance(column, np.ndarray) else column.take(chosen)
