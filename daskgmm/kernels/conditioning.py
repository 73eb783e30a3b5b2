"""Conditional means and covariances of the missing features of dense components, which run along the lanes.

With P the precision, the gaps m given the observed o have covariance C = P_mm⁻¹ and mean μ_m - C·P_mo(x_o - μ_o).
Rows come in runs that share a pattern of gaps, and so share C. A tied precision has one vector of lanes.
"""

from typing import Any

from numpy import ndarray

from daskgmm.kernels.jit import kernel, stage
from daskgmm.kernels.simd import add_lanes, at, lanes, load_narrow, log, splat_narrow, store
from daskgmm.model.mixture import LOG_2PI


@stage
def invert(cells: ndarray, corner: int, size: int, lane: int, halves: ndarray) -> None:
    """Invert cells[corner:], a size x size matrix, in place; put ½ log det(2πC) in halves[0]."""
    total = splat_narrow(cells, 0)
    for p in range(size):
        pivot_row = corner + p * size
        pivot = load_narrow(cells, pivot_row + p, lane)
        total += (LOG_2PI - log(pivot)) * 0.5
        store(splat_narrow(cells, 1), cells, pivot_row + p, lane)
        inverse = 1 / pivot
        for j in range(size):
            store(load_narrow(cells, pivot_row + j, lane) * inverse, cells, pivot_row + j, lane)
        for i in range(size):
            if i != p:
                row = corner + i * size
                factor = load_narrow(cells, row + p, lane)
                store(splat_narrow(cells, 0), cells, row + p, lane)
                for j in range(size):
                    value = load_narrow(cells, row + j, lane) - factor * load_narrow(cells, pivot_row + j, lane)
                    store(value, cells, row + j, lane)
    store(total, halves, 0, lane)


@stage
def run_mass(shares: ndarray, first: int, last: int, lane: int) -> Any:
    mass = splat_narrow(shares, 0)
    for row in range(first, last):
        mass += load_narrow(shares, row, lane)
    return mass


@kernel
def condition(
    rows: ndarray,
    run_starts: ndarray,
    run_sizes: ndarray,
    gap_features: ndarray,
    means: ndarray,
    precisions: ndarray,
    scratch: ndarray,
    covariances: ndarray,
    fills: ndarray,
    offsets: ndarray,
) -> None:
    """Write each run's C, each gap's conditional mean, and what turns a filled row's density into its marginal."""
    n_features, gap, corner = rows.shape[1], 0, 0
    pulls = 1 + n_features  # scratch holds the offset, then the deviations, then P_mo(x_o - μ_o)
    for run in range(len(run_sizes)):
        size, first_gap = at(run_sizes, run), gap
        for lane in range(0, precisions.shape[2], lanes(means)):
            for a in range(size):
                for b in range(size):
                    value = load_narrow(precisions, at(gap_features, gap + a), at(gap_features, gap + b), lane)
                    store(value, covariances, corner + a * size + b, lane)
            invert(covariances, corner, size, lane, scratch)
        for row in range(at(run_starts, run), at(run_starts, run + 1)):
            for lane in range(0, means.shape[1], lanes(means)):
                shared = min(lane, precisions.shape[2] - lanes(means))
                for j in range(n_features):
                    store(at(rows, row, j) - load_narrow(means, j, lane), scratch, 1 + j, lane)
                for a in range(size):
                    store(splat_narrow(means, 0), scratch, 1 + at(gap_features, first_gap + a), lane)
                for a in range(size):
                    feature, pull = at(gap_features, first_gap + a), splat_narrow(means, 0)
                    for j in range(n_features):
                        pull += load_narrow(precisions, feature, j, shared) * load_narrow(scratch, 1 + j, lane)
                    store(pull, scratch, pulls + a, lane)
                for a in range(size):
                    fill = load_narrow(means, at(gap_features, first_gap + a), lane)
                    for b in range(size):
                        covariance = load_narrow(covariances, corner + a * size + b, shared)
                        fill -= covariance * load_narrow(scratch, pulls + b, lane)
                    store(fill, fills, gap + a, lane)
                store(load_narrow(scratch, 0, shared), offsets, row, lane)
            gap += size
        corner += size * size


@kernel
def add_covariances(
    run_starts: ndarray,
    run_sizes: ndarray,
    gap_features: ndarray,
    covariances: ndarray,
    shares: ndarray,
    totals: ndarray,
) -> None:
    """Add each row's C, times its weighted responsibilities, to totals (D, D, lanes)."""
    gap, corner = 0, 0
    for run in range(len(run_sizes)):
        size, first, last = at(run_sizes, run), at(run_starts, run), at(run_starts, run + 1)
        for lane in range(0, shares.shape[1], lanes(shares)):
            shared, mass = min(lane, totals.shape[2] - lanes(shares)), run_mass(shares, first, last, lane)
            for a in range(size):
                for b in range(size):
                    value = mass * load_narrow(covariances, corner + a * size + b, shared)
                    add_lanes(value, totals, at(gap_features, gap + a), at(gap_features, gap + b), shared)
        gap += size * (last - first)
        corner += size * size
