"""Conditional means and covariances of the missing features of factor analysers, which run along the lanes.

With M = I + WᵀΨ⁻¹W and h = WᵀΨ⁻¹(x - μ) over the observed features, the factors have covariance C = M⁻¹ and mean
z = Ch. Gap j then has mean μ_j + w_j·z, variance ψ_j + w_j·C·w_j, and covariance w_j·C with the factors.
"""

from typing import Any

from numpy import ndarray

from daskgmm.kernels.conditioning import invert, run_mass
from daskgmm.kernels.jit import kernel, stage
from daskgmm.kernels.simd import add_lanes, at, lanes, load_narrow, splat_narrow, store


@stage
def _row_times(covariances: ndarray, line: int, vectors: ndarray, index: int, lane: int) -> Any:
    """The row of a C that starts at `line`, times vectors[index]."""
    total = splat_narrow(covariances, 0)
    for b in range(vectors.shape[1]):
        total += load_narrow(covariances, line + b, lane) * load_narrow(vectors, index, b, lane)
    return total


@kernel
def condition_factors(
    run_starts: ndarray,
    run_sizes: ndarray,
    gap_features: ndarray,
    pulls: ndarray,
    means: ndarray,
    loadings: ndarray,
    gains: ndarray,
    scratch: ndarray,
    covariances: ndarray,
    fills: ndarray,
    offsets: ndarray,
) -> None:
    """Turn each run's complete M into its C, write each gap's mean, and add ½ log det(2πC) to each row's offset."""
    count, gap = loadings.shape[1], 0
    for run in range(len(run_sizes)):
        size, first, last, corner = at(run_sizes, run), at(run_starts, run), at(run_starts, run + 1), run * count**2
        for lane in range(0, means.shape[1], lanes(means)):
            for j in gap_features[gap : gap + size]:
                for a in range(count):
                    loading = 0 - load_narrow(loadings, j, a, lane)
                    for b in range(count):
                        add_lanes(loading * load_narrow(gains, j, b, lane), covariances, corner + a * count + b, lane)
            invert(covariances, corner, count, lane, scratch)
            for row in range(first, last):
                add_lanes(load_narrow(scratch, 0, lane), offsets, row, lane)
                for a in range(count):
                    store(_row_times(covariances, corner + a * count, pulls, row, lane), scratch, 1 + a, lane)
                for own in range(gap + (row - first) * size, gap + (row - first + 1) * size):
                    j = at(gap_features, own)
                    fill = load_narrow(means, j, lane)
                    for a in range(count):
                        fill += load_narrow(loadings, j, a, lane) * load_narrow(scratch, 1 + a, lane)
                    store(fill, fills, own, lane)
        gap += size * (last - first)


@kernel
def add_factor_covariances(
    run_starts: ndarray,
    run_sizes: ndarray,
    gap_features: ndarray,
    loadings: ndarray,
    covariances: ndarray,
    shares: ndarray,
    cross: ndarray,
    squares: ndarray,
) -> None:
    """Add each row's C to squares (q, q, lanes), and w_j·C to cross (D, q, lanes), times its shares."""
    count, gap = loadings.shape[1], 0
    for run in range(len(run_sizes)):
        size, first, last, corner = at(run_sizes, run), at(run_starts, run), at(run_starts, run + 1), run * count**2
        for lane in range(0, shares.shape[1], lanes(shares)):
            mass = run_mass(shares, first, last, lane)
            for a in range(count):
                for b in range(count):
                    add_lanes(mass * load_narrow(covariances, corner + a * count + b, lane), squares, a, b, lane)
            for j in gap_features[gap : gap + size]:
                for a in range(count):
                    add_lanes(mass * _row_times(covariances, corner + a * count, loadings, j, lane), cross, j, a, lane)
        gap += size * (last - first)
