"""Anomalies by low density, with rows that have gaps judged by the features they have."""

import numpy as np

from daskgmm.kernels.gaps import slabs_by_pattern
from daskgmm.kernels.marginals import marginal_log_peaks
from daskgmm.model.fitted import Quantiles
from daskgmm.model.mixture import Mixture

_TABLE_ROWS = 1000


def _log_tail(scores: np.ndarray, peaks: np.ndarray, weights: np.ndarray, dimensions: np.ndarray) -> np.ndarray:
    """log of the share of the mixture that lies at a lower density than `scores`, a component at a time.

    A component falls from its peak by χ²/2, so this is a weighted sum of χ² tails.
    """
    from scipy.special import gammaincc, gammaln, logsumexp

    shape, drops = dimensions[:, None] / 2, np.maximum(peaks - scores[:, None], 1e-300)
    tails = gammaincc(shape, drops)
    underflowed = (shape - 1) * np.log(drops) - drops - gammaln(shape)
    return logsumexp(np.where(tails > 1e-300, np.log(np.maximum(tails, 1e-300)), underflowed) + np.log(weights), axis=1)


def comparable_scores(rows: np.ndarray, scores: np.ndarray, mixture: Mixture) -> np.ndarray:
    """Each log-density as that of a complete row which is just as unusual. Complete rows keep theirs."""
    missing = np.isnan(rows)
    if not missing.any():
        return scores
    partial = np.flatnonzero(missing.any(1) & np.isfinite(scores))
    if "tails" not in mixture.prepared:
        levels = mixture.log_peaks.max() - np.geomspace(1e12, 1e-3, 4 * _TABLE_ROWS)
        dimensions = np.full(len(levels), mixture.n_features)
        mixture.prepared["tails"] = _log_tail(levels, mixture.log_peaks, mixture.weights, dimensions), levels
    comparable = scores.copy()
    for slab in slabs_by_pattern(missing[partial], mixture) if len(partial) else ():
        where = partial[slab]
        peaks = marginal_log_peaks(rows[where].astype(np.float64), mixture)
        tails = _log_tail(scores[where], peaks, mixture.weights, (~missing[where]).sum(1))
        comparable[where] = np.interp(tails, *mixture.prepared["tails"])
    return comparable


def quantiles_of(scores: np.ndarray, weights: np.ndarray | None) -> Quantiles:
    """A table of thresholds, each midway between two neighbouring rows, and dense in both tails."""
    order = np.argsort(scores)
    ordered = scores[order]
    shares = np.arange(1.0, len(order) + 1) if weights is None else np.cumsum(weights[order])
    levels = np.concatenate([ordered[:1], (ordered[:-1] + ordered[1:]) / 2, ordered[-1:]])
    shares = np.concatenate([shares[:1] / 2, shares]) / shares[-1]
    if len(shares) <= _TABLE_ROWS:
        return Quantiles(shares, levels)
    wanted = np.concatenate([np.geomspace(shares[0], 0.1, _TABLE_ROWS // 2), np.linspace(0.1, 1, _TABLE_ROWS // 2)])
    picked = np.unique(np.minimum(np.searchsorted(shares, wanted), len(shares) - 1))
    return Quantiles(shares[picked], levels[picked])


def oddest_features(rows: np.ndarray, components: np.ndarray, mixture: Mixture) -> np.ndarray:
    """For each row, the observed feature that is furthest from what its component and other features predict."""
    oddest = np.empty(len(rows), np.int32)
    groups, group_of = np.unique(np.column_stack([components, np.isnan(rows)]), axis=0, return_inverse=True)
    for group, (component, *gaps) in enumerate(groups):
        members, seen = np.flatnonzero(group_of == group), np.flatnonzero(np.logical_not(gaps))
        part = mixture.take(np.array([component])).marginal(seen)
        residuals = part.covariance.standardized_residuals(0, rows[members][:, seen] - part.means[0])
        oddest[members] = seen[np.abs(residuals).argmax(1)]
    return oddest
