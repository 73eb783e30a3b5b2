"""Making a model's anomaly tables from rows that stand for its training data."""

from dataclasses import replace
from functools import partial

import numpy as np

from daskgmm.engine.threads import serial_blas, thread_map
from daskgmm.inference.anomalies import as_if_complete
from daskgmm.inference.held_out import Training
from daskgmm.inference.remote import remote_clusters
from daskgmm.kernels.estep import expect
from daskgmm.kernels.patterns import pattern_keys
from daskgmm.kernels.result import Wanted
from daskgmm.model.block import Block
from daskgmm.model.calibration import Calibration, DeferredCalibration, GapScales, Quantiles, RemoteScales
from daskgmm.model.mixture import Mixture

_TABLE_ROWS = 1000
_MOST_PATTERNS = 16
_COMMON_SHARE = 2e-4
_LEAF_ROWS = 16_384
# Most fits are never asked for anomalies, and a quick one would notice the cost. So few rows can be kept until one is.
_DEFERRED_BYTES = 8 << 20
_REMOTE_SHARE_OF_RATE = 0.75  # At most. The rest is always left for lone outliers.
_REMOTE_OWN_TAIL = 0.1  # At most this share of a remote cluster ranks by its density, ahead of the cluster as a whole.


def calibrate(mixture: Mixture, training: Training) -> Calibration | DeferredCalibration:
    """The anomaly tables of `mixture`, which is the fitted one with its components in their final order."""
    make = partial(_calibration, mixture, training)
    return DeferredCalibration(make) if training.rows.rows.nbytes <= _DEFERRED_BYTES else make()


def _calibration(mixture: Mixture, training: Training) -> Calibration:
    rows = training.rows
    with serial_blas():
        patterns = _common_patterns(rows)
        fresh = training.fresh(partial(_whole_and_cut, patterns))
        gap_scales = _gap_scales(patterns, fresh, rows)

        def comparable(leaf: slice) -> np.ndarray:
            return as_if_complete(rows.rows[leaf], fresh[leaf, 0], mixture, gap_scales)[0]

        leaves = [slice(start, start + _LEAF_ROWS) for start in range(0, len(rows), _LEAF_ROWS)]
        scores = np.concatenate(thread_map(comparable, leaves))
        remote_scales = None
        if clusters := remote_clusters(mixture):
            components = np.concatenate(thread_map(partial(_components, mixture), rows.split(_LEAF_ROWS)))
            if remote_scales := _remote_scales(mixture, clusters, scores, components, rows.row_weights):
                scores = remote_scales.applied(scores, components)
    return Calibration(quantiles_of(scores, rows.weights), gap_scales, remote_scales)


def _components(mixture: Mixture, block: Block) -> np.ndarray:
    components = expect(replace(block, labels=None), mixture, Wanted(components=True)).components
    assert components is not None
    return components


def _common_patterns(block: Block) -> np.ndarray:
    """(P, D), true at the gaps."""
    missing = np.isnan(block.rows)
    # Where most rows have gaps, the complete ones may be no guide to the rest.
    if not missing.any() or (incomplete := missing.any(1)).mean() > 0.5:
        return missing[:0]
    _, examples, counts = np.unique(pattern_keys(missing[incomplete]), return_index=True, return_counts=True)
    common = np.argsort(-counts, kind="stable")[:_MOST_PATTERNS]
    return missing[incomplete][examples[common[counts[common] > _COMMON_SHARE * len(block)]]]


def _whole_and_cut(patterns: np.ndarray, mixture: Mixture, block: Block) -> np.ndarray:
    """(n, 1 + P): each row's log-density, and then a complete row's with each pattern of gaps cut into it."""
    scores = np.full((len(block), 1 + len(patterns)), np.nan)
    block, mixture = replace(block, labels=None), mixture.gaussians
    scores[:, 0] = expect(block, mixture, Wanted()).scores
    if len(patterns) and (complete := ~np.isnan(block.rows).any(1)).any():
        rows = block.rows[complete]
        for column, pattern in enumerate(patterns, start=1):
            seen = np.flatnonzero(~pattern)
            if block.errors is None:
                result = expect(Block(rows[:, seen], range(len(rows))), mixture.marginal(seen), Wanted())
            else:
                result = expect(block.take(np.flatnonzero(complete)).with_gaps(pattern), mixture, Wanted())
            scores[complete, column] = result.scores
    return scores


def _gap_scales(patterns: np.ndarray, scores: np.ndarray, block: Block) -> GapScales | None:
    if not len(patterns):
        return None
    complete = ~np.isnan(block.rows).any(1)
    weights = None if block.weights is None else block.weights[complete]
    whole, *cut = thread_map(lambda column: quantiles_of(column[complete], weights), list(scores.T))
    levels = [np.interp(whole.shares, each.shares, each.log_densities) for each in cut]
    return GapScales(patterns, np.array(levels), whole.log_densities)


def _remote_scales(
    mixture: Mixture, clusters: list[np.ndarray], scores: np.ndarray, components: np.ndarray, weights: np.ndarray
) -> RemoteScales | None:
    """Each cluster ranks just behind enough ordinary rows that it and the lighter ones keep to their part of a rate."""
    ordinary = ~np.isin(components, np.concatenate(clusters))
    if not ordinary.any():
        return None
    levels = quantiles_of(scores[ordinary], weights[ordinary])
    lifts = np.zeros(mixture.n_components)
    ceilings = np.full(mixture.n_components, np.inf)
    remote = np.flatnonzero(~ordinary)
    share = 0.0
    for cluster in clusters:
        share += mixture.weights[cluster].sum()
        ceilings[cluster] = ceiling = levels.at(share * (1 / _REMOTE_SHARE_OF_RATE - 1))
        # A wide cluster has so low a density that it would otherwise fill every smaller rate.
        if len(own := remote[np.isin(components[remote], cluster)]):
            lifts[cluster] = max(ceiling - quantiles_of(scores[own], weights[own]).at(_REMOTE_OWN_TAIL), 0)
    return RemoteScales(lifts, ceilings)


def quantiles_of(scores: np.ndarray, weights: np.ndarray | None) -> Quantiles:
    """A table of thresholds, each midway between two neighbouring rows, and dense in both tails."""
    order = np.argsort(scores)
    ordered = scores[order]
    shares = np.arange(1.0, len(order) + 1) if weights is None else np.cumsum(weights[order])
    levels = np.concatenate([ordered[:1], (ordered[:-1] + ordered[1:]) / 2, ordered[-1:]])
    shares = np.concatenate([shares[:1] / 2, shares]) / shares[-1]
    shares, levels = shares[shares > 1e-15], levels[shares > 1e-15]  # Weights may be vanishingly small.
    if len(shares) <= _TABLE_ROWS:
        return Quantiles(shares, levels)
    wanted = np.concatenate([np.geomspace(shares[0], 0.1, _TABLE_ROWS // 2), np.linspace(0.1, 1, _TABLE_ROWS // 2)])
    picked = np.unique(np.minimum(np.searchsorted(shares, wanted), len(shares) - 1))
    return Quantiles(shares[picked], levels[picked])
