"""Factor analysers as the diagonal sweep of their noise, with an offset from Woodbury's identity.

With M = I + WᵀΨ⁻¹W and h = WᵀΨ⁻¹(x - μ) over the observed features, the factors given a row have mean M⁻¹h and
covariance M⁻¹, and the log-density exceeds that of the noise alone by (hᵀM⁻¹h - log det M) / 2.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daskgmm.kernels.cpu import ROUNDING, sweep, weight_unit
from daskgmm.kernels.gaps import runs_of, sweep_diagonal_gaps, weighted_shares
from daskgmm.kernels.result import Expectation, Wanted
from daskgmm.model.block import Block
from daskgmm.model.covariances import Diagonal, LowRank
from daskgmm.model.families import FAMILIES
from daskgmm.model.mixture import Mixture


class _Prepared(NamedTuple):
    covariance: LowRank
    noise_only: Mixture
    centre: np.ndarray  # (D,)
    projectors: np.ndarray  # (D, Kq)
    projected_means: np.ndarray  # (Kq,)


def _prepare(mixture: Mixture) -> _Prepared:
    if "factors" not in mixture.prepared:
        covariance = mixture.covariance
        assert isinstance(covariance, LowRank)
        noise_only = replace(mixture, family=FAMILIES["diag"], covariance=Diagonal(covariance.noise))
        centre = mixture.means[mixture.weights.argmax()]
        projectors = covariance.projectors.transpose(1, 0, 2).reshape(mixture.n_features, -1)
        projected = np.einsum("kd,kdq->kq", mixture.means - centre, covariance.projectors).ravel()
        mixture.prepared["factors"] = _Prepared(covariance, noise_only, centre, projectors, projected)
    return mixture.prepared["factors"]


def sweep_factors(block: Block, mixture: Mixture, wanted: Wanted) -> Expectation:
    covariance, noise_only, centre, projectors, projected_means = _prepare(mixture)
    n_components, n_factors = mixture.n_components, mixture.n_factors
    centred = block.rows - centre
    whitened = (centred @ projectors - projected_means).reshape(len(block), n_components, n_factors)
    offsets = (np.einsum("nkq,nkq->nk", whitened, whitened) - covariance.inner.log_determinants) / 2
    result = sweep(block, noise_only, wanted._replace(probabilities=wanted.probabilities or wanted.statistics), offsets)
    if result.statistics is not None:
        unscored = np.isnan(result.scores)
        centred[unscored], whitened[unscored] = 0, 0
        shares = weighted_shares(result, block)
        weighted = whitened * shares[:, :, None]
        totals = weighted.sum(0)[:, None, :]
        negligible = ROUNDING[8] * weight_unit(block.weights) * mixture.weights
        cross = _cross_moments(centred, weighted, shares > negligible)
        cross -= (mixture.means - centre)[:, :, None] * totals
        squares = weighted.transpose(1, 2, 0) @ whitened.transpose(1, 0, 2)
        squares += result.statistics.mass[:, None, None] * np.eye(n_factors)
        unwhiten = covariance.inner.whiteners  # The factors are z = whitened · unwhiten.
        latent = np.concatenate([cross, totals, unwhiten.transpose(0, 2, 1) @ squares], axis=1) @ unwhiten
        result.statistics = replace(result.statistics, latent=latent)
    return result


def _cross_moments(centred: np.ndarray, weighted: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """centredᵀ·weighted for each component, (K, D, q); with wide rows, from only those that count."""
    (n_rows, n_components, n_factors), n_features = weighted.shape, centred.shape[1]
    if n_features * n_factors > 500 and counts.sum() < counts.size / 4:
        members = [np.flatnonzero(column) for column in counts.T]
        return np.array([centred[rows].T @ weighted[rows, k] for k, rows in enumerate(members)])
    together = centred.T @ weighted.reshape(n_rows, n_components * n_factors)
    return together.reshape(n_features, n_components, n_factors).transpose(1, 0, 2)


class Posteriors(NamedTuple):
    means: np.ndarray  # (K, n, q)
    covariances: np.ndarray  # (K, n, q, q)
    explained: np.ndarray  # (n, K), hᵀM⁻¹h
    log_determinants: np.ndarray  # (n, K), of M


def factor_posteriors(rows: np.ndarray, mixture: Mixture, covariance: LowRank) -> Posteriors:
    missing, (n_components, n_features, n_factors) = np.isnan(rows), covariance.loadings.shape
    starts = runs_of(missing).starts
    observed, run = 1.0 - missing[starts[:-1]], np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    means, spreads, explained, logs = [], [], [], []
    for k in range(n_components):
        terms = (covariance.loadings[k, :, :, None] * covariance.gains[k, :, None, :]).reshape(n_features, -1)
        inner = np.eye(n_factors) + (observed @ terms).reshape(-1, n_factors, n_factors)
        pulls = np.where(missing, 0, rows - mixture.means[k]) @ covariance.gains[k]
        spreads.append(np.linalg.inv(inner)[run])
        means.append(np.einsum("nab,nb->na", spreads[-1], pulls))
        explained.append((pulls * means[-1]).sum(1))
        logs.append(np.linalg.slogdet(inner)[1][run])
    return Posteriors(np.array(means), np.array(spreads), np.array(explained).T, np.array(logs).T)


def sweep_factor_gaps(block: Block, mixture: Mixture, wanted: Wanted) -> Expectation:
    """The diagonal sweep takes a gap for μ plus noise; here it gains its share of Wz."""
    covariance, noise_only, *_ = _prepare(mixture)
    missing, (n_components, n_features, n_factors) = np.isnan(block.rows), covariance.loadings.shape
    factors, spreads, explained, log_determinants = factor_posteriors(block.rows, mixture, covariance)
    result = sweep_diagonal_gaps(block, noise_only, wanted, (explained - log_determinants) / 2)
    if result.filled is not None and result.probabilities is not None:
        expected = (factors * result.probabilities.T[:, :, None]).transpose(1, 0, 2).reshape(len(block), -1)
        result.filled += missing * (expected @ covariance.loadings.transpose(0, 2, 1).reshape(-1, n_features))
    if result.statistics is not None:
        statistics, shares, indicator = result.statistics, weighted_shares(result, block), missing.astype(np.float64)
        first, second = statistics.first.copy(), statistics.second.copy()
        latent = np.empty((n_components, n_features + 1 + n_factors, n_factors))
        for k, loadings in enumerate(covariance.loadings):
            weighted = factors[k] * shares[:, k, None]
            squares = weighted[:, :, None] * factors[k, :, None, :] + spreads[k] * shares[:, k, None, None]
            in_gaps = (indicator.T @ squares.reshape(len(block), -1)).reshape(n_features, n_factors, n_factors)
            gap_cross = np.einsum("da,dab->db", loadings, in_gaps)
            first[k] += (loadings * (indicator.T @ weighted)).sum(1)
            second[k] += (loadings * gap_cross).sum(1)
            cross = np.where(missing, 0, block.rows - mixture.means[k]).T @ weighted + gap_cross
            latent[k] = np.vstack([cross, weighted.sum(0), squares.sum(0)])
        result.statistics = replace(statistics, first=first, second=second, latent=latent)
    return result
