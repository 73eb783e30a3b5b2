"""Sums for each group of rows, which add across blocks in bounded memory."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskgmm.engine.footprint import Footprint
from daskgmm.engine.plan import format_size, limit_in_bytes
from daskgmm.errors import InputError
from daskgmm.model.block import UNLABELLED, Block
from daskgmm.sources.source import Source
from daskgmm.sources.values import plain

# Tasks and the levels of the reduction each hold a table, and the result is a few times larger.
_TABLES_IN_LIMIT = 24
_TABLES_A_TASK = 3
_PLANNED_GROUPS = 100_000
_KEY_BYTES = 32


@dataclass(frozen=True)
class Room:
    """The shape of one group's float64 sums, and the memory limit that the groups must fit."""

    shape: tuple[int, ...]
    limit: int

    @classmethod
    def of(cls, shape: tuple[int, ...], memory_limit: Any = None) -> Self:
        room = cls(shape, limit_in_bytes(memory_limit))
        room.require(1)
        return room

    @property
    def group_bytes(self) -> int:
        return 8 * math.prod(self.shape) + _KEY_BYTES

    @property
    def most_groups(self) -> int:
        return self.limit // _TABLES_IN_LIMIT // self.group_bytes

    def require(self, n_groups: int) -> None:
        if n_groups > self.most_groups:
            raise InputError(
                f"The rows make more than the {self.most_groups:,} groups, of {self.group_bytes:,} bytes each, "
                f"that a memory limit of {format_size(self.limit)} allows. Group by fewer values, "
                "take some at a time with --where, or raise --memory-limit."
            )

    def footprint(self, source: Source) -> Footprint:
        grouped = source.labelled or source.options.keep
        count = min(self.most_groups, _PLANNED_GROUPS, source.n_rows) if grouped else 1
        held = _TABLES_A_TASK * count * self.group_bytes
        return Footprint(0, held, held, (), "Summing the groups", "group by fewer values")


@dataclass(frozen=True, eq=False)
class Grouped:
    """`keys` has a row for each group, and `sums` is (groups, *room.shape). With no key columns there is one group."""

    keys: dict[str, pa.Array]
    sums: np.ndarray
    room: Room

    def __add__(self, other: Self) -> Self:
        both = {name: _joined(mine, other.keys[name]) for name, mine in self.keys.items()}
        codes, keys, count = distinct(both, len(self.sums) + len(other.sums))
        self.room.require(count)
        sums = np.zeros((count, *self.room.shape))
        sums[codes[len(self.sums) :]] = other.sums
        sums[: len(self.sums)] += self.sums  # Codes follow first appearance.
        return type(self)(keys, sums, self.room)

    def in_order(self) -> Self:
        """Sorted by key, with gaps last."""
        if not self.keys:
            return self
        table = pa.table(list(self.keys.values()), [str(place) for place in range(len(self.keys))])
        order = pc.sort_indices(table, [(name, "ascending") for name in table.column_names]).to_numpy()
        return type(self)({name: key.take(order) for name, key in self.keys.items()}, self.sums[order], self.room)


def groups_in(block: Block, room: Room) -> tuple[np.ndarray, dict[str, pa.Array], int]:
    """`distinct` of a block's kept columns, or of its labels if the groups came as an array."""
    columns = {}
    if block.labels is not None:
        columns["group"] = pa.array(block.classes).take(pa.array(block.labels, mask=block.labels == UNLABELLED))
    elif block.kept is not None:
        columns = dict(zip(block.kept.column_names, map(_key, block.kept.columns), strict=True))
    codes, keys, count = distinct(columns, len(block))
    room.require(count)
    return codes, keys, count


def distinct(columns: dict[str, pa.Array], n_rows: int) -> tuple[np.ndarray, dict[str, pa.Array], int]:
    """Each row's group, (n,), numbered by first appearance; each group's values; and the number of groups."""
    codes, count = np.zeros(n_rows, np.intp), 1
    for place, (name, column) in enumerate(columns.items()):
        try:
            encoded = column.dictionary_encode(null_encoding="encode")
        except pa.ArrowNotImplementedError:
            raise InputError(
                f"Column {name!r} ({column.type}) cannot make groups. Choose numbers, text or dates."
            ) from None
        if len(columns) == 1:
            return encoded.indices.to_numpy().astype(np.intp), {name: encoded.dictionary}, len(encoded.dictionary)
        if place:
            encoded = pa.array(codes * len(encoded.dictionary) + encoded.indices.to_numpy()).dictionary_encode()
        codes, count = encoded.indices.to_numpy().astype(np.intp), len(encoded.dictionary)
    examples = np.zeros(count, np.intp)
    examples[codes] = np.arange(n_rows)
    return codes, {name: column.take(examples) for name, column in columns.items()}, count


def _key(column: Any) -> pa.Array:
    if pa.types.is_decimal(column.type):  # Long identifiers would merge as floats.
        return column.combine_chunks()
    if pa.types.is_null(column.type):
        return pa.nulls(len(column))
    values = plain(column)
    return pc.add(values, pa.scalar(0, values.type)) if pa.types.is_floating(values.type) else values  # -0.0 is 0.0.


def _joined(first: pa.Array, second: pa.Array) -> pa.Array:
    """A block with no values, or with only whole numbers, may have given its keys a narrower type."""
    tables = [pa.table({"key": first}), pa.table({"key": second})]
    return pa.concat_tables(tables, promote_options="permissive")["key"].combine_chunks()
