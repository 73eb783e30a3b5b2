"""Exact EM for rows with gaps, around the same sweep as complete rows.

Each component fills the gaps with its conditional means. The filled row's density, plus an offset, is the marginal
density of what was observed; its moments, plus the conditional covariances, are the expected moments.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daskgmm.kernels.conditioning import add_covariances, condition
from daskgmm.kernels.cpu import Gaps, sweep
from daskgmm.kernels.result import Expectation, Wanted
from daskgmm.kernels.simd import REGISTER_BYTES
from daskgmm.model.block import Block, count_gaps
from daskgmm.model.covariances import Dense
from daskgmm.model.mixture import LOG_2PI, Mixture

_LANES = REGISTER_BYTES // 8
_SLAB_CELLS = 1 << 18


class Runs(NamedTuple):
    """Stretches of consecutive rows that share a pattern of gaps."""

    starts: np.ndarray  # one more than there are runs
    sizes: np.ndarray  # gaps in each row of the run


def pattern_keys(missing: np.ndarray) -> np.ndarray:
    """One sortable value a row, equal where the patterns are."""
    n_rows, n_features = missing.shape
    bits = max(16, 1 << (n_features - 1).bit_length()) if n_features <= 64 else -(-n_features // 8) * 8
    padded = np.zeros((n_rows, bits), bool)
    padded[:, :n_features] = missing
    return np.packbits(padded).view(f"u{bits // 8}" if n_features <= 64 else f"V{bits // 8}")


def runs_of(missing: np.ndarray) -> Runs:
    keys = pattern_keys(missing)
    starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1], [True]]))
    return Runs(starts, count_gaps(missing[starts[:-1]]))


def slabs_by_pattern(missing: np.ndarray, mixture: Mixture) -> list[np.ndarray]:
    """Row indices sorted by pattern, in slabs whose conditional moments take bounded memory."""
    keys = pattern_keys(missing)
    order = np.argsort(keys, kind="stable")
    sizes = count_gaps(missing)[order]
    cells = sizes + 3 + 2 * (mixture.n_factors + 1) * mixture.n_factors
    budget = _SLAB_CELLS // mixture.n_components
    if isinstance(mixture.covariance, Dense):
        keys = keys[order]
        cells[1:] += np.where(keys[1:] != keys[:-1], sizes[1:] ** 2, 0)
        budget = max(budget, 4 * mixture.n_features**2)  # Each slab pays for one set of statistics.
    else:
        budget = max(budget, 16 * mixture.n_features * (mixture.n_factors + 1))
    slab = np.cumsum(cells) // budget
    return np.split(order, np.flatnonzero(slab[1:] != slab[:-1]) + 1)


def weighted_shares(result: Expectation, block: Block) -> np.ndarray:
    """Responsibilities times weights; 0 for an unscored row."""
    assert result.probabilities is not None
    shares = result.probabilities if block.weights is None else result.probabilities * block.weights[:, None]
    unscored = np.isnan(result.scores)
    return np.where(unscored[:, None], 0, shares) if unscored.any() else shares


def _along_lanes(values: np.ndarray) -> np.ndarray:
    """The first axis moved last, and padded to whole vectors with its last entry."""
    entries = np.minimum(np.arange(-(-len(values) // _LANES) * _LANES), len(values) - 1)
    return np.ascontiguousarray(np.moveaxis(values[entries], 0, -1))


def _sweep_filled(block: Block, mixture: Mixture, wanted: Wanted, offsets: np.ndarray, gaps: Gaps) -> Expectation:
    needs_shares = wanted.probabilities or wanted.statistics or wanted.filled
    result = sweep(block, mixture, wanted._replace(probabilities=needs_shares), offsets, gaps)
    if wanted.filled:
        assert result.probabilities is not None
        fills = gaps.fills[:, : mixture.n_components]
        result.filled = block.rows.copy()
        result.filled[gaps.rows, gaps.features] = np.einsum("gk,gk->g", fills, result.probabilities[gaps.rows])
    return result


class Conditionals(NamedTuple):
    runs: Runs
    gaps: Gaps
    covariances: np.ndarray
    offsets: np.ndarray


def dense_conditionals(rows: np.ndarray, mixture: Mixture) -> Conditionals:
    assert isinstance(mixture.covariance, Dense)
    if "lanes" not in mixture.prepared:
        mixture.prepared["lanes"] = _along_lanes(mixture.means), _along_lanes(mixture.covariance.precisions)
    means, precisions = mixture.prepared["lanes"]
    missing, (n_features, width) = np.isnan(rows), means.shape
    runs, (gap_rows, features) = runs_of(missing), np.divmod(np.flatnonzero(missing), n_features)
    covariances = np.empty((int((runs.sizes**2).sum()), precisions.shape[2]))
    fills, offsets = np.empty((len(features), width)), np.empty((len(rows), width))
    scratch = np.empty((1 + 2 * n_features, width))
    condition(np.ascontiguousarray(rows), *runs, features, means, precisions, scratch, covariances, fills, offsets)
    return Conditionals(runs, Gaps(gap_rows, features, fills), covariances, offsets)


def diagonal_offsets(indicator: np.ndarray, variances: np.ndarray) -> np.ndarray:
    return indicator @ ((LOG_2PI + np.log(variances.T)) / 2)


def sweep_dense_gaps(block: Block, mixture: Mixture, wanted: Wanted) -> Expectation:
    runs, gaps, covariances, offsets = dense_conditionals(block.rows, mixture)
    result = _sweep_filled(block, mixture, wanted, offsets, gaps)
    if result.statistics is not None:
        shares, totals = np.zeros_like(offsets), np.zeros((*[mixture.n_features] * 2, covariances.shape[1]))
        shares[:, : mixture.n_components] = weighted_shares(result, block)
        add_covariances(*runs, gaps.features, covariances, shares, totals)
        totals = totals.sum(2)[None] if mixture.family.tied else np.moveaxis(totals, 2, 0)[: mixture.n_components]
        result.statistics = replace(result.statistics, second=result.statistics.second + totals)
    return result


def sweep_diagonal_gaps(
    block: Block, mixture: Mixture, wanted: Wanted, offsets: np.ndarray | float = 0.0
) -> Expectation:
    missing, variances = np.isnan(block.rows), mixture.variances
    rows, features = np.divmod(np.flatnonzero(missing), mixture.n_features)
    indicator = missing.astype(np.float64)
    offsets = offsets + diagonal_offsets(indicator, variances)
    result = _sweep_filled(block, mixture, wanted, offsets, Gaps(rows, features, mixture.means.T[features]))
    if result.statistics is not None:
        unobserved = weighted_shares(result, block).T @ indicator
        result.statistics = replace(result.statistics, second=result.statistics.second + unobserved * variances)
    return result
