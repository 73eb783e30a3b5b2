"""A mixture's parameters as the kernel for rows with gaps reads them, and that kernel's buffers."""

import numpy as np

from daskgmm.kernels.gap_arguments import TRIANGLE, GapScratch, GapSums, GapTerms
from daskgmm.kernels.layout import round_up
from daskgmm.kernels.scratch import aligned_zeros
from daskgmm.kernels.simd import REGISTER_BYTES, SPAN
from daskgmm.kernels.terms import LOWEST_SCORE, NO_CODES, ROUNDING
from daskgmm.model.covariances import Dense, LowRank
from daskgmm.model.mixture import LOG_2PI, Mixture

_TILE_ROWS = 32
_CELLS_A_ROW = 32  # of records: enough for 7 gaps in each row. With more, tiles are shorter.


def _along_lanes(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """(K, ...) as (G, ..., L), padded."""
    lanes, (count, *shape) = REGISTER_BYTES // dtype.itemsize, values.shape
    entries = np.minimum(np.arange(round_up(count, lanes)), count - 1).reshape(-1, lanes)
    padded = aligned_zeros((len(entries), *(round_up(size, 4) for size in shape), lanes), dtype)
    padded[:, *map(slice, shape)] = values[entries].transpose(0, *range(2, values.ndim + 1), 1)
    return padded


def gap_terms(mixture: Mixture, dtype: np.dtype) -> GapTerms:
    covariance, means, peaks = mixture.covariance, mixture.means, mixture.log_peaks
    precisions = loadings = gains = np.empty((len(means), 0, 0))
    if isinstance(covariance, Dense):
        precisions, whiteners, noise_logs = covariance.precisions, covariance.whiteners * 0.5**0.5, means[:, :0]
    else:
        noise = covariance.noise if isinstance(covariance, LowRank) else mixture.variances
        whiteners, noise_logs = np.sqrt(0.5 / noise)[:, None], (LOG_2PI + np.log(noise)) / 2
    if isinstance(covariance, LowRank):
        precisions, loadings, gains = covariance.inner.matrices, covariance.loadings.mT, covariance.gains.mT
        peaks = peaks + covariance.inner.log_determinants / 2  # Each run brings its own determinant.
    level = float(peaks.max())
    terms = GapTerms(
        means=_along_lanes(means, dtype),
        residues=_along_lanes(means - means.astype(dtype), dtype),
        peaks=_along_lanes(np.maximum(peaks - level, -1e30), dtype),
        negligible=_along_lanes(mixture.weights * ROUNDING[dtype.itemsize], dtype),
        precisions=_along_lanes(precisions, dtype),
        whiteners=_along_lanes(whiteners, dtype),
        loadings=_along_lanes(loadings, dtype),
        gains=_along_lanes(gains, dtype),
        noise_logs=_along_lanes(noise_logs, dtype),
        owners=NO_CODES if mixture.owners is None else mixture.owners.astype(np.int32),
        components=np.arange(len(means)),
        level=level,
        lowest=LOWEST_SCORE[dtype.itemsize],
        dense=isinstance(covariance, Dense),
        n_factors=mixture.n_factors,
    )
    terms.negligible.ravel()[len(means) :] = np.inf  # The copies that pad the last group add to no sum.
    return terms


def gap_scratch(terms: GapTerms, n_features: int) -> GapScratch:
    (groups, padded, lanes), dtype = terms.means.shape, terms.means.dtype
    tile, most = round_up(_TILE_ROWS, SPAN * lanes), terms.precisions.shape[1]
    cells = TRIANGLE + most * (most + 1) // 2
    cells = max(cells, tile * min(cells, _CELLS_A_ROW))
    width = tile * lanes + 64 // dtype.itemsize  # One more cache line keeps the rows from sharing cache sets.
    return GapScratch(
        columns=np.empty((n_features, tile), dtype),
        gaps=np.empty((tile, n_features), np.intp),
        sizes=np.empty(tile, np.intp),
        corners=np.empty(tile, np.intp),
        records=aligned_zeros((len(terms.precisions), cells, lanes), dtype),
        unknowns=aligned_zeros((groups, tile, most, lanes), dtype),
        covariance=aligned_zeros((most, most, lanes), dtype),
        deviations=aligned_zeros((padded + terms.loadings.shape[1], width), dtype),
        weighted=aligned_zeros((4, width), dtype),
        listed=np.empty(tile, np.intp),
        listed_shares=aligned_zeros((width,), dtype),
        joint=aligned_zeros((tile, groups * lanes), dtype),
        shares=aligned_zeros((groups * lanes, tile), dtype),
        per_row=aligned_zeros((5, tile), dtype),
    )


def gap_sums(terms: GapTerms, wanted: bool) -> GapSums:
    (groups, padded, lanes), factors = terms.means.shape, terms.loadings.shape[1]
    products = terms.precisions.shape[:3] if terms.dense else (groups, factors, padded + factors)
    diagonals = terms.noise_logs.shape[:2]
    shapes = ((groups,), (groups, padded + factors), products, diagonals, diagonals, terms.loadings.shape[:3])
    return GapSums(*(aligned_zeros((count * wanted, *rest, lanes), np.dtype(np.float64)) for count, *rest in shapes))
