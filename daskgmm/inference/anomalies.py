"""Anomalies by low density, with rows that have gaps judged by the features they have."""

import numpy as np

from daskgmm.kernels.estep import expect
from daskgmm.kernels.gaps import marginal_log_peaks
from daskgmm.kernels.patterns import pattern_keys, sort_by_pattern
from daskgmm.kernels.result import Expectation, Wanted
from daskgmm.model.block import Block
from daskgmm.model.calibration import GapScales
from daskgmm.model.fitted import FittedModel
from daskgmm.model.mixture import Mixture

_SLAB_CELLS = 1 << 16  # of rows x components at a time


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
    for slab in np.array_split(sort_by_pattern(rows)[0], 1 + len(rows) * mixture.n_components // _SLAB_CELLS):
        peaks = marginal_log_peaks(rows[slab], mixture)
        tails = _log_tail(scores[slab], peaks, mixture.weights, (~missing[slab]).sum(1))
        matched[slab] = np.interp(tails, *mixture.prepared["tails"])
    return matched


def as_if_complete(
    rows: np.ndarray, scores: np.ndarray, mixture: Mixture, scales: GapScales | None
) -> tuple[np.ndarray, np.ndarray]:
    """The (n,) scores, each row with gaps given that of a complete row which is just as unusual.

    Patterns of gaps that were common in training are matched by rank in the data, and others through the mixture.
    Also gives the indices of those others.
    """
    missing = np.isnan(rows)
    if not missing.any():
        return scores, np.arange(0)
    scores = scores.copy()
    partial = np.flatnonzero(missing.any(1) & np.isfinite(scores))
    keys = pattern_keys(missing[partial])
    unmatched = np.ones(len(partial), bool)
    if scales is not None:
        for key, levels in zip(pattern_keys(scales.patterns), scales.partial, strict=True):
            where = partial[keys == key]
            scores[where] = np.interp(scores[where], levels, scales.complete) + np.minimum(scores[where] - levels[0], 0)
            unmatched &= keys != key
    if len(others := partial[unmatched]):
        scores[others] = _equally_unusual(rows[others], scores[others], mixture)
    return scores, others


def needs_filled_rows(model: FittedModel) -> bool:
    """Whether `comparable_scores` does."""
    return bool(model.features.transforms) and model.calibration is not None and model.calibration.in_user_units


def comparable_scores(model: FittedModel, rows: np.ndarray, result: Expectation) -> np.ndarray:
    """(n,) what the threshold is compared with: the log-density on the fitted scale, but for gaps and remote clusters.

    `result` is the E-step of the (n, D) `rows`, with their components.
    """
    tables = model.calibration
    gap_scales = tables.gap_scales if tables else None
    if needs_filled_rows(model):
        return _in_user_units(model, rows, result, gap_scales)
    scores = as_if_complete(rows, result.scores, model.mixture, gap_scales)[0]
    if tables is None or tables.remote_scales is None:
        return scores
    assert result.components is not None
    return tables.remote_scales.applied(scores, result.components)


def _in_user_units(model: FittedModel, rows: np.ndarray, result: Expectation, scales: GapScales | None) -> np.ndarray:
    """The scale of a model file of format 1. Its tables include the Jacobian, and the mixture's tails do not."""
    assert result.filled is not None
    jacobian = model.features.log_jacobian
    scores, others = as_if_complete(rows, result.scores + jacobian(rows), model.mixture, scales)
    if len(others):
        matched = _equally_unusual(rows[others], result.scores[others], model.mixture)
        scores[others] = matched + jacobian(result.filled[others])
    return scores


def ordinary_components(model: FittedModel, rows: np.ndarray, components: np.ndarray) -> np.ndarray:
    """(n,) `components`, with each remote one replaced by the row's likeliest other, against which it looks odd."""
    scales = model.calibration.remote_scales if model.calibration else None
    if scales is None:
        return components
    remote = np.isfinite(scales.ceilings)
    ordinary = np.flatnonzero(~remote)
    members = np.flatnonzero(remote[components])
    block = Block(rows[members], members)
    nearest = expect(block, model.mixture.take(ordinary), Wanted(components=True)).components
    components = components.copy()
    components[members] = ordinary[nearest]
    return components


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
