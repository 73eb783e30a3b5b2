"""Gaps filled in by a model, beside observed values that are exactly as they were read."""

from dataclasses import replace

import numpy as np

from daskgmm.model.block import Block
from daskgmm.model.features import Features


def transformed(raw: Block, features: Features) -> Block:
    """Blocks are read untransformed for filling, since a transform and its inverse do not round-trip exactly."""
    return replace(raw, rows=features.forward(raw.rows))


def merge_filled(raw: Block, filled: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(raw.rows), filled, raw.rows).astype(raw.rows.dtype, copy=False)
