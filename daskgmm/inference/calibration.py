"""The tables that let a model flag any share of its training rows without keeping one of them."""

from dataclasses import replace

import numpy as np

from daskgmm.engine.threads import thread_map
from daskgmm.inference.scoring import anomaly_scores
from daskgmm.kernels.estep import expect
from daskgmm.kernels.patterns import pattern_keys
from daskgmm.kernels.result import Wanted
from daskgmm.model.block import Block
from daskgmm.model.fitted import FittedModel, GapScales, Quantiles

_TABLE_ROWS = 1000
_MOST_PATTERNS = 16
_COMMON_SHARE = 2e-4
_LEAF_ROWS = 16_384


def calibrated(model: FittedModel, rows: Block) -> FittedModel:
    """With its anomaly thresholds, from weighted rows that stand for the training data."""
    model = replace(model, gap_scales=_gap_scales(model, rows))
    scores = np.concatenate(thread_map(lambda block: anomaly_scores(model, block), rows.split(_LEAF_ROWS)))
    return replace(model, quantiles=quantiles_of(scores, rows.weights))


def _gap_scales(model: FittedModel, block: Block) -> GapScales | None:
    missing = np.isnan(block.rows)
    if not missing.any():
        return None
    partial = missing.any(1)
    _, examples, counts = np.unique(pattern_keys(missing[partial]), return_index=True, return_counts=True)
    common = np.argsort(-counts, kind="stable")[:_MOST_PATTERNS]
    patterns = missing[partial][examples[common[counts[common] > _COMMON_SHARE * len(block)]]]
    # Where most rows have gaps, the complete ones may be no guide to the rest.
    if not len(patterns) or partial.mean() > 0.5:
        return None
    complete = block.take(np.flatnonzero(~partial))

    def ranked(pattern: np.ndarray) -> Quantiles:
        seen = np.flatnonzero(~pattern)
        scores = expect(
            Block(complete.rows[:, seen], complete.positions), model.mixture.marginal(seen), Wanted()
        ).scores
        if model.features.transforms:
            scores += model.features.log_jacobian(np.where(pattern, np.nan, complete.rows))
        return quantiles_of(scores, complete.weights)

    whole, *cut = thread_map(ranked, [np.zeros_like(patterns[0]), *patterns])
    levels = [np.interp(whole.shares, each.shares, each.log_densities) for each in cut]
    return GapScales(patterns, np.array(levels), whole.log_densities)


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
