"""Moments that need no mixture, so that the survey can gather them: each class's, and each column's."""

from dataclasses import replace

import numpy as np

from daskgmm.model.block import Block
from daskgmm.model.features import Features, Transform
from daskgmm.model.statistics import Statistics


def class_moments(block: Block, dense: bool) -> Statistics:
    """Of complete rows, as one component."""
    weights = block.row_weights
    anchor = weights @ block.rows / weights.sum()
    centred = block.rows - anchor
    weighted = centred if block.weights is None else centred * weights[:, None]
    second = weighted.T @ centred if dense else np.einsum("nd,nd->d", weighted, centred)
    return Statistics(anchor[None], weights.sum()[None], (weights @ centred)[None], second[None])


def stack_classes(parts: list[Statistics], scaling: Features, pooled: bool) -> Statistics:
    """A component a class, in standardized units."""
    stacked = Statistics.stack(parts, pooled)
    scales = scales_of(scaling)
    second = stacked.second / (scales**2 if stacked.second.ndim == 2 else np.outer(scales, scales))
    return Statistics(scaling.forward(stacked.anchor), stacked.mass, stacked.first / scales, second)


def column_moments(block: Block) -> Statistics:
    """Each column's observed values, as a component of one feature."""
    weights, observed = block.row_weights, ~np.isnan(block.rows)
    mass = weights @ observed
    anchor = weights @ np.where(observed, block.rows, 0) / np.where(mass > 0, mass, 1)
    centred = np.where(observed, block.rows - anchor, 0)
    return Statistics(anchor[:, None], mass, (weights @ centred)[:, None], (weights @ centred**2)[:, None])


def add_columns(first: Statistics, second: Statistics) -> Statistics:
    anchor = np.where(first.mass[:, None] > 0, first.anchor, second.anchor)
    return (first.about(anchor) + second).centred()


def with_standardization(features: Features, columns: Statistics) -> Features:
    columns, transforms = columns.centred(), dict(features.transforms)
    deviations = np.sqrt(np.maximum(columns.second[:, 0], 0) / columns.mass)
    for name in features.only("standardize").transforms:
        column = features.names.index(name)
        transforms[name] = Transform("standardize", float(deviations[column]) or 1.0, float(columns.anchor[column, 0]))
    return replace(features, transforms=transforms)


def scales_of(scaling: Features) -> np.ndarray:
    return np.array([scaling.transforms[name].scale if name in scaling.transforms else 1.0 for name in scaling.names])
