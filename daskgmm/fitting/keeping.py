"""A bounded choice of rows that does not depend on how they were chunked."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from daskgmm.model.block import Block, concatenate


@dataclass(frozen=True, eq=False)
class Lowest:
    """The `limit` rows with the lowest keys, ties going to the earlier row. Adding two keeps the lowest of both."""

    limit: int
    parts: tuple[tuple[np.ndarray, Block], ...]

    @classmethod
    def of(cls, block: Block, keys: np.ndarray, below: np.ndarray | None, limit: int) -> Self:
        """From the rows of a block where `below` holds, or from all."""
        if below is not None:
            chosen = np.flatnonzero(below)
            block, keys = block.take(chosen), keys[chosen]
        return cls(limit, ((keys, block),))._bounded()

    def __add__(self, other: Self) -> Self:
        return type(self)(self.limit, self.parts + other.parts)._bounded()

    def in_order(self) -> Block:
        """Lowest key first."""
        keys, block = self._trimmed()
        order = np.argsort(keys) if keys.dtype.kind == "u" else np.lexsort((block.position_array, keys))
        return block.take(order[: self.limit])

    def _bounded(self) -> Self:
        # The slack makes trimming rare, so that each row is copied only a few times.
        if len(self.parts) <= 64 and sum(len(keys) for keys, _ in self.parts) <= 1.3 * self.limit:
            return self
        return type(self)(self.limit, (self._trimmed(),))

    def _trimmed(self) -> tuple[np.ndarray, Block]:
        keys, blocks = np.concatenate([keys for keys, _ in self.parts]), [block for _, block in self.parts]
        if len(keys) <= self.limit:
            return keys, concatenate(blocks)
        last = np.partition(keys, self.limit - 1)[self.limit - 1]
        keep, tied = keys < last, np.flatnonzero(keys == last)
        places = np.concatenate([block.position_array for block in blocks])[tied]
        keep[tied[np.argsort(places)[: self.limit - keep.sum()]]] = True
        masks = np.split(keep, np.cumsum([len(block) for block in blocks])[:-1])
        return keys[keep], concatenate([b.take(np.flatnonzero(mask)) for b, mask in zip(blocks, masks, strict=True)])
