"""Anomalies by low density, with rows that have gaps judged by the features they have."""

import numpy as np

from daskgmm.kernels.gaps import marginal_log_peaks
from daskgmm.kernels.patterns import pattern_keys, slabs_by_pattern
from daskgmm.kernels.result import Expectation
from daskgmm.model.fitted import FittedModel
from daskgmm.model.mixture import Mixture


def _log_tail(scores: np.ndarray, peaks: np.ndarray, weights: np.ndarray, dimensions: np.ndarray) -> np.ndarray:
    """log of the share of the mixture that lies at a lower density than `scores`, a component at a time.

    A component falls from its peak by χ²/2, so this is a weighted sum of χ² tails.
    """
    from scipy.special import gammaincc, gammaln, logsumexp

    shape, drops = dimensions[:, None] / 2, np.maximum(peaks - scores[:, None], 1e-300)
    tails = gammaincc(shape, drops)
    underflowed = (shape - 1) * np.log(drops) - drops - gammaln(shape)
    return logsumexp(np.where(tails > 1e-300, np.log(np.maximum(tails, 1e-300)), underflowed) + np.log(weights), axis=1)


def _equally_unusual(rows: np.ndarray, scores: np.ndarray, mixture: Mixture) -> np.ndarray:
    """The log-density of a complete row that the mixture finds as unusual as each of these rows with gaps."""
    if "tails" not in mixture.prepared:
        levels = mixture.log_peaks.max() - np.geomspace(1e12, 1e-3, 4000)
        dimensions = np.full(len(levels), mixture.n_features)
        mixture.prepared["tails"] = _log_tail(levels, mixture.log_peaks, mixture.weights, dimensions), levels
    missing, matched = np.isnan(rows), np.empty(len(rows))
    for slab in slabs_by_pattern(missing, mixture):
        peaks = marginal_log_peaks(rows[slab].astype(np.float64), mixture)
        tails = _log_tail(scores[slab], peaks, mixture.weights, (~missing[slab]).sum(1))
        matched[slab] = np.interp(tails, *mixture.prepared["tails"])
    return matched


def comparable_scores(model: FittedModel, rows: np.ndarray, result: Expectation) -> np.ndarray:
    """Log-densities in the user's units, each row with gaps given that of a complete row which is just as unusual.

    Patterns of gaps that were common in training are matched by rank in the data, and others through the mixture.
    With transforms, `result` must have the filled rows.
    """
    features, scales, missing = model.features, model.gap_scales, np.isnan(rows)
    scores = result.scores + features.log_jacobian(rows)
    if not missing.any():
        return scores
    partial = np.flatnonzero(missing.any(1) & np.isfinite(scores))
    keys, unmatched = pattern_keys(missing[partial]), np.ones(len(partial), bool)
    if scales is not None:
        for key, levels in zip(pattern_keys(scales.patterns), scales.partial, strict=True):
            where = partial[keys == key]
            scores[where] = np.interp(scores[where], levels, scales.complete) + np.minimum(scores[where] - levels[0], 0)
            unmatched &= keys != key
    if len(where := partial[unmatched]):
        scores[where] = _equally_unusual(rows[where], result.scores[where], model.mixture)
        if result.filled is not None:
            scores[where] += features.log_jacobian(result.filled[where])
    return scores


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
