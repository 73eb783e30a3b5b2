"""Rows with gaps under one group of factor analysers, or of diagonal components, which have no factors.

With M = I + WᵀΨ⁻¹W and h = WᵀΨ⁻¹(x - μ) over the observed features, the factors have covariance C = M⁻¹ and mean
z = Ch. Gap j then has mean μ_j + w_j·z, variance ψ_j + w_j·C·w_j, and covariance w_j·C with the factors.
"""

from numpy import ndarray

from daskgmm.kernels.cholesky import factorise, invert, solve
from daskgmm.kernels.gap_arguments import MASS, OFFSET, TRIANGLE, GapScratch, GapSums, GapTerms
from daskgmm.kernels.jit import stage
from daskgmm.kernels.simd import SPAN, add_lanes, at, lanes, load, load_narrow, splat, splat_narrow, store


@stage
def record_factors(terms: GapTerms, scratch: GapScratch, group: int, t: int) -> None:
    """For the run that starts at row t."""
    records, corner, size = scratch.records[group], at(scratch.corners, t), at(scratch.sizes, t)
    offset, cell = splat_narrow(records, 0), corner + TRIANGLE
    for gap in range(size):
        offset += load_narrow(terms.noise_logs, group, at(scratch.gaps, t, gap), 0)
    for a in range(terms.n_factors):
        for b in range(a + 1):
            precision = load_narrow(terms.precisions, group, a, b, 0)
            for gap in range(size):
                j = at(scratch.gaps, t, gap)
                precision -= load_narrow(terms.loadings, group, a, j, 0) * load_narrow(terms.gains, group, b, j, 0)
            store(precision, records, cell, 0)
            cell += 1
    store(offset - factorise(records, corner + TRIANGLE, terms.n_factors) * 0.5, records, corner + OFFSET, 0)


@stage
def fill_by_factors(terms: GapTerms, scratch: GapScratch, group: int, t: int, column: int) -> None:
    for gap in range(at(scratch.sizes, t)):
        j, fill = at(scratch.gaps, t, gap), splat_narrow(terms.means, 0)
        for a in range(terms.n_factors):
            fill += load_narrow(terms.loadings, group, a, j, 0) * load_narrow(scratch.unknowns, group, t, a, 0)
        store(fill, scratch.deviations, j, column)
    for a in range(terms.n_factors):
        store(load_narrow(scratch.unknowns, group, t, a, 0), scratch.deviations, terms.means.shape[1] + a, column)


@stage
def factor_distances(terms: GapTerms, scratch: GapScratch, group: int, length: int, out: ndarray) -> None:
    """Find the factors' means, and write half of each row's squared Mahalanobis distance, by Woodbury's identity."""
    deviations, scales, gains, step = scratch.deviations, terms.whiteners[group, 0], terms.gains[group], lanes(out)
    top = len(scales)
    for column in range(0, length * step, SPAN * step):
        even = odd = splat(out, 0)
        for j in range(0, top, 2):
            y0 = load(deviations, j, column) * load_narrow(scales, j, 0)
            y1 = load(deviations, j + 1, column) * load_narrow(scales, j + 1, 0)
            even += y0 * y0
            odd += y1 * y1
        store(even + odd, out, column)
        for a in range(0, terms.n_factors, 2):
            h0 = h1 = splat(out, 0)
            for j in range(top):
                h0 += load(deviations, j, column) * load_narrow(gains, a, j, 0)
                h1 += load(deviations, j, column) * load_narrow(gains, a + 1, j, 0)
            store(h0, deviations, top + a, column)
            store(h1, deviations, top + a + 1, column)
    for t in range(length if terms.n_factors else 0):
        factors = scratch.unknowns[group, t]
        for a in range(terms.n_factors):
            store(load_narrow(deviations, top + a, t * step), factors, a, 0)
        explained = solve(scratch.records[group], at(scratch.corners, t) + TRIANGLE, terms.n_factors, factors)
        store(load_narrow(out, t * step) - explained * 0.5, out, t * step)


@stage
def add_factor_covariance(terms: GapTerms, scratch: GapScratch, group: int, t: int, sums: GapSums) -> None:
    """Add C and each w_j·C, times the mass of the run that ends at row t."""
    records, corner, size = scratch.records[group], at(scratch.corners, t), at(scratch.sizes, t)
    mass, covariance = load_narrow(records, corner + MASS, 0), scratch.covariance
    for gap in range(size):
        add_lanes(mass, sums.unobserved, group, at(scratch.gaps, t, gap), 0)
    invert(records, corner + TRIANGLE, terms.n_factors, covariance)
    for a in range(terms.n_factors):
        for b in range(a + 1):
            add_lanes(mass * load_narrow(covariance, a, b, 0), sums.products, group, a, terms.means.shape[1] + b, 0)
        for gap in range(size):
            j, value = at(scratch.gaps, t, gap), splat_narrow(records, 0)
            for b in range(terms.n_factors):
                value += load_narrow(covariance, a, b, 0) * load_narrow(terms.loadings, group, b, j, 0)
            add_lanes(mass * value, sums.cross, group, a, j, 0)
