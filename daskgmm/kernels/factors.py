"""Factor analysers on rows with gaps, as the diagonal sweep of their noise, with an offset from Woodbury's identity.

With M = I + WᵀΨ⁻¹W and h = WᵀΨ⁻¹(x - μ) over the observed features, the factors given a row have mean M⁻¹h and
covariance M⁻¹, and the log-density exceeds that of the noise alone by (hᵀM⁻¹h - log det M) / 2.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daskgmm.kernels.gaps import runs_of, sweep_diagonal_gaps, weighted_shares
from daskgmm.kernels.result import Expectation, Wanted
from daskgmm.model.block import Block
from daskgmm.model.covariances import Diagonal, LowRank
from daskgmm.model.families import FAMILIES
from daskgmm.model.mixture import Mixture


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
    covariance = mixture.covariance
    assert isinstance(covariance, LowRank)
    noise_only = replace(mixture, family=FAMILIES["diag"], covariance=Diagonal(covariance.noise))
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
