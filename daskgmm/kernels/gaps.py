"""Exact EM for rows with gaps, around the same sweep as complete rows.

Each component fills the gaps with its conditional means. The filled row's density, plus an offset, is the marginal
density of what was observed; its moments, plus the conditional covariances, are the expected moments.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daskgmm.kernels.conditioning import add_covariances, condition
from daskgmm.kernels.cpu import Gaps, sweep
from daskgmm.kernels.factor_conditioning import add_factor_covariances, condition_factors
from daskgmm.kernels.layout import round_up
from daskgmm.kernels.patterns import runs_of
from daskgmm.kernels.result import Expectation, Wanted
from daskgmm.kernels.simd import REGISTER_BYTES
from daskgmm.model.block import Block
from daskgmm.model.covariances import Dense, LowRank
from daskgmm.model.mixture import LOG_2PI, Mixture
from daskgmm.model.statistics import Statistics

_LANES = REGISTER_BYTES // 8


class Conditionals(NamedTuple):
    """
    Attributes
    ----------
    fills : (gaps, K or more)
    offsets : (n, K or more), from a filled row's log-density to that of its observed features.
    complete : adds the conditional covariances to the statistics, given the rows' shares in the shape of `offsets`.
    """

    fills: np.ndarray
    offsets: np.ndarray
    complete: Callable[[Statistics, np.ndarray], Statistics]


def sweep_gaps(block: Block, mixture: Mixture, wanted: Wanted) -> Expectation:
    """For float64 rows, best sorted by pattern."""
    gaps, (fills, offsets, complete) = _conditionals(block.rows, mixture)
    needs_shares = wanted.probabilities or wanted.statistics or wanted.filled
    result = sweep(block, mixture, wanted._replace(probabilities=needs_shares), offsets, gaps)
    if wanted.filled and result.probabilities is not None:
        expected = np.einsum("gk,gk->g", fills[:, : mixture.n_components], result.probabilities.take(gaps.rows, 0))
        result.filled = block.rows.copy()
        result.filled[gaps.rows, gaps.features] = expected
    if result.statistics is not None and result.probabilities is not None:
        shares = np.zeros_like(offsets)
        shares[:, : mixture.n_components] = result.probabilities
        if block.weights is not None:
            shares *= block.weights[:, None]
        shares[np.isnan(result.scores)] = 0
        result.statistics = complete(result.statistics, shares)
    return result


def marginal_log_peaks(rows: np.ndarray, mixture: Mixture) -> np.ndarray:
    """`Mixture.log_peaks` for each row's own features, (n, K)."""
    return mixture.log_peaks + _conditionals(rows, mixture)[1].offsets[:, : mixture.n_components]


def _conditionals(rows: np.ndarray, mixture: Mixture) -> tuple[Gaps, Conditionals]:
    missing, covariance = np.isnan(rows), mixture.covariance
    gap_rows, features = np.divmod(np.flatnonzero(missing), mixture.n_features)
    if isinstance(covariance, Dense):
        found = _of_dense(rows, missing, features, mixture, covariance)
    elif isinstance(covariance, LowRank):
        found = _of_factors(rows, missing, features, mixture, covariance)
    else:
        found = _of_independent(missing, features, mixture.means, mixture.variances)
    return Gaps(gap_rows, features, found.fills), found


def _along_lanes(values: np.ndarray) -> np.ndarray:
    """The first axis moved last, and padded to whole vectors with its last entry."""
    entries = np.minimum(np.arange(round_up(len(values), _LANES)), len(values) - 1)
    return np.ascontiguousarray(np.moveaxis(values[entries], 0, -1))


def _of_independent(
    missing: np.ndarray, features: np.ndarray, means: np.ndarray, variances: np.ndarray
) -> Conditionals:
    indicator = missing.astype(np.float64)

    def complete(statistics: Statistics, shares: np.ndarray) -> Statistics:
        unobserved = (shares.T @ indicator * variances)[: len(statistics.mass)]
        return replace(statistics, second=statistics.second + unobserved)

    return Conditionals(means.T.take(features, 0), indicator @ ((LOG_2PI + np.log(variances.T)) / 2), complete)


def _of_dense(
    rows: np.ndarray, missing: np.ndarray, features: np.ndarray, mixture: Mixture, covariance: Dense
) -> Conditionals:
    if "lanes" not in mixture.prepared:
        mixture.prepared["lanes"] = _along_lanes(mixture.means), _along_lanes(covariance.precisions)
    means, precisions = mixture.prepared["lanes"]
    runs, (n_features, width) = runs_of(missing), means.shape
    covariances = np.empty((int((runs.sizes**2).sum()), precisions.shape[2]))
    fills, offsets = np.empty((len(features), width)), np.empty((len(rows), width))
    scratch = np.empty((1 + 2 * n_features, width))
    condition(np.ascontiguousarray(rows), *runs, features, means, precisions, scratch, covariances, fills, offsets)

    def complete(statistics: Statistics, shares: np.ndarray) -> Statistics:
        totals = np.zeros(precisions.shape)
        add_covariances(*runs, features, covariances, shares, totals)
        totals = totals.sum(2)[None] if mixture.family.tied else np.moveaxis(totals, 2, 0)[: mixture.n_components]
        return replace(statistics, second=statistics.second + totals)

    return Conditionals(fills, offsets, complete)


def _of_factors(
    rows: np.ndarray, missing: np.ndarray, features: np.ndarray, mixture: Mixture, covariance: LowRank
) -> Conditionals:
    """The noise is independent, and the factors add to what it gives."""
    n_components, n_features, count = covariance.loadings.shape
    centre, inner = mixture.means[mixture.weights.argmax()], covariance.inner
    if "lanes" not in mixture.prepared:
        shifted = (mixture.means - centre)[:, :, None] * covariance.gains
        arrays = (mixture.means, covariance.noise, covariance.loadings, covariance.gains, shifted, inner.matrices)
        mixture.prepared["lanes"] = [_along_lanes(array) for array in (*arrays, inner.log_determinants)]
    means, noise, loadings, gains, shifted, precisions, logs = mixture.prepared["lanes"]
    fills, offsets, add_noise = _of_independent(missing, features, means.T, noise.T)
    offsets += (logs - count * LOG_2PI) / 2
    pulls = np.tensordot(np.where(missing, 0, rows - centre), gains, 1) - np.tensordot(1.0 - missing, shifted, 1)
    runs, scratch = runs_of(missing), np.empty((1 + count, len(logs)))
    covariances = np.tile(precisions.reshape(count**2, -1), (len(runs.sizes), 1))
    condition_factors(*runs, features, pulls, means, loadings, gains, scratch, covariances, fills, offsets)

    def complete(statistics: Statistics, shares: np.ndarray) -> Statistics:
        """The sweep has given the factors the covariance that they have in a complete row."""
        sums = np.zeros((n_features + 1 + count, *loadings.shape[1:]))
        add_factor_covariances(*runs, features, loadings, covariances, shares, sums[:n_features], sums[-count:])
        latent = np.moveaxis(sums, 2, 0)[:n_components]
        latent[:, -count:] -= statistics.mass[:, None, None] * inner.precisions
        second = statistics.second + np.einsum("kdq,kdq->kd", latent[:, :n_features], covariance.loadings)
        return add_noise(replace(statistics, second=second, latent=latent + statistics.latent), shares)

    return Conditionals(fills, offsets, complete)
