"""Exact EM for rows with gaps: calls their kernel on a block, and reads its sums out as statistics.

Each component fills the gaps with its conditional means. The filled rows' moments, plus the conditional covariances,
are the expected moments (Ghahramani and Jordan, 1994).
"""

from dataclasses import replace

import numpy as np

from daskgmm.kernels.cpu import batch_of, blank_results, read_out, weight_unit
from daskgmm.kernels.gap_arguments import GapSums, GapTerms
from daskgmm.kernels.gap_terms import gap_scratch, gap_sums, gap_terms
from daskgmm.kernels.gap_tiles import sweep_gap_tiles
from daskgmm.kernels.patterns import run_openings
from daskgmm.kernels.result import LOG_JOINT, Expectation, Wanted
from daskgmm.model.block import Block
from daskgmm.model.covariances import Dense, LowRank
from daskgmm.model.mixture import Mixture
from daskgmm.model.statistics import Statistics


def float32_conditions(mixture: Mixture) -> bool:
    """Whether no feature is so nearly determined by the rest that a float32 factorisation would lose two digits."""
    if "conditions" not in mixture.prepared:
        covariance = mixture.covariance
        mixture.prepared["conditions"] = (covariance.precision_diagonals * covariance.variances).max() < 100
    return mixture.prepared["conditions"]


def sweep_gaps(block: Block, mixture: Mixture, wanted: Wanted) -> Expectation:
    """The E-step without noise, in the precision of the rows. They are in C order, and best sorted by pattern."""
    rows, terms, unit = block.rows, _terms(mixture, block.rows.dtype), weight_unit(block.weights)
    results = blank_results(rows, mixture, wanted._replace(densities=wanted.densities or wanted.filled))
    sums, filled = gap_sums(terms, wanted.statistics), rows[: len(rows) * wanted.filled].astype(np.float64)
    scratch = gap_scratch(terms, mixture.n_features)
    sweep_gap_tiles(batch_of(block, mixture, unit), run_openings(rows), terms, scratch, results, sums, filled)
    result = read_out(results, wanted, unit)
    result.filled = filled if wanted.filled else None
    if wanted.statistics:
        result.statistics = _statistics(sums, mixture) * unit
    return result


def marginal_log_peaks(rows: np.ndarray, mixture: Mixture) -> np.ndarray:
    """`Mixture.log_peaks` for each row's own features, (n, K)."""
    centred = replace(mixture, means=np.zeros_like(mixture.means))
    origins = Block(np.ascontiguousarray(np.where(np.isnan(rows), np.nan, 0)), range(len(rows)))
    log_joint = sweep_gaps(origins, centred, LOG_JOINT).probabilities
    assert log_joint is not None
    return log_joint + _terms(centred, log_joint.dtype).level


def _terms(mixture: Mixture, dtype: np.dtype) -> GapTerms:
    if (key := ("gaps", dtype.char)) not in mixture.prepared:
        mixture.prepared[key] = gap_terms(mixture, dtype)
    return mixture.prepared[key]


def _statistics(sums: GapSums, mixture: Mixture) -> Statistics:
    covariance, size, count = mixture.covariance, mixture.n_features, mixture.n_factors

    def by_component(total: np.ndarray) -> np.ndarray:
        groups, *shape, lanes = total.shape
        return np.moveaxis(total, -1, 1).reshape(groups * lanes, *shape)[: mixture.n_components]

    mass, first = by_component(sums.mass), by_component(sums.first)
    if isinstance(covariance, Dense):
        products = sums.products.sum(3) if mixture.family.tied else by_component(sums.products)
        return Statistics(mixture.means, mass, first[:, :size], _mirrored(products[:, :size, :size]))
    noise = covariance.noise if isinstance(covariance, LowRank) else mixture.variances
    second, latent = by_component(sums.squares)[:, :size] + by_component(sums.unobserved)[:, :size] * noise, None
    if isinstance(covariance, LowRank):
        factors = slice(sums.squares.shape[1], sums.squares.shape[1] + count)
        products, cross = by_component(sums.products)[:, :count], by_component(sums.cross)[:, :count, :size].mT
        second += (cross * covariance.loadings).sum(2)
        parts = [products[:, :, :size].mT + cross, first[:, None, factors], _mirrored(products[:, :, factors])]
        latent = np.concatenate(parts, axis=1)
    return Statistics(mixture.means, mass, first[:, :size], second, latent)


def _mirrored(lower: np.ndarray) -> np.ndarray:
    return np.where(np.tri(lower.shape[1], dtype=bool), lower, lower.mT)
