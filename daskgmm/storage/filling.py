"""Gaps filled in and errors removed by a model, beside values that are exactly as they were read."""

import numpy as np

from daskgmm.model.block import Block


def merge_filled(raw: Block, filled: np.ndarray, gridded: bool) -> np.ndarray:
    """Blocks are read untransformed for filling, since a transform and its inverse do not round-trip exactly.

    On a grid, a cell with nothing observed lies outside the data, like land among ocean, and stays empty.
    """
    inexact = raw.inexact
    if gridded:
        inexact &= ~np.isnan(raw.rows).all(axis=1, keepdims=True)
    return np.where(inexact, filled, raw.rows).astype(raw.rows.dtype, copy=False)
