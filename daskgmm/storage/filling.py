"""Gaps filled in by a model, beside observed values that are exactly as they were read."""

from dataclasses import replace

import numpy as np

from daskgmm.model.block import Block
from daskgmm.model.features import Features


def transformed(raw: Block, features: Features) -> Block:
    """Blocks are read untransformed for filling, since a transform and its inverse do not round-trip exactly."""
    return replace(raw, rows=features.forward(raw.rows))


def merge_filled(raw: Block, filled: np.ndarray, gridded: bool) -> np.ndarray:
    """On a grid, a cell with nothing observed lies outside the data, like land among ocean, and stays empty."""
    gaps = np.isnan(raw.rows)
    if gridded:
        gaps &= ~gaps.all(axis=1, keepdims=True)
    return np.where(gaps, filled, raw.rows).astype(raw.rows.dtype, copy=False)
