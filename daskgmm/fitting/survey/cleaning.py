"""Which rows take part in a fit."""

from dataclasses import dataclass, replace

import numpy as np

from daskgmm.errors import InputError
from daskgmm.model.block import UNLABELLED, Block, count_gaps


@dataclass(frozen=True)
class Cleaner:
    """Takes out rows that have no weight or nothing observed, and applies the policy on gaps."""

    names: tuple[str, ...]
    missing: str
    unlabeled_weight: float = 0.0

    def __call__(self, block: Block) -> Block:
        if not len(block):
            return block
        if block.labels is not None and block.labels.min() == UNLABELLED:
            factors = np.where(block.labels == UNLABELLED, self.unlabeled_weight, 1.0)
            block = replace(block, weights=factors if block.weights is None else factors * block.weights)
        usable = None if block.weights is None else block.weights > 0
        if np.isnan(block.rows.min()):
            usable = self._observed(block.rows) if usable is None else usable & self._observed(block.rows)
        if usable is None or usable.all():
            return block
        kept = block.take(np.flatnonzero(usable))
        return replace(kept, skipped=len(block) - len(kept))

    def _observed(self, rows: np.ndarray) -> np.ndarray:
        gaps = np.isnan(rows)
        counts = count_gaps(gaps)
        if self.missing == "error":
            raise InputError(
                f"Column {self.names[gaps.any(0).argmax()]!r} has missing values (NaN). "
                "Set missing to marginalize to model them, or to drop to leave their rows out."
            )
        return counts == 0 if self.missing == "drop" else counts < len(self.names)
