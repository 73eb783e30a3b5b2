"""Rows with gaps under one group of dense components.

With P the precision, the gaps m given the observed o have covariance C = P_mm⁻¹ and mean μ_m - C·P_mo(x_o - μ_o).
The density of the row so filled, times √det(2πC), is the marginal density of what was observed.
"""

from numpy import ndarray

from daskgmm.kernels.cholesky import factorise, invert, solve
from daskgmm.kernels.gap_arguments import MASS, OFFSET, TRIANGLE, GapScratch, GapSums, GapTerms
from daskgmm.kernels.jit import stage
from daskgmm.kernels.simd import SPAN, add_lanes, at, lanes, load, load_narrow, splat, splat_narrow, store
from daskgmm.model.mixture import LOG_2PI


@stage
def record_gaps(terms: GapTerms, scratch: GapScratch, group: int, t: int) -> None:
    """For the run that starts at row t."""
    records, corner, size = scratch.records[group], at(scratch.corners, t), at(scratch.sizes, t)
    cell = corner + TRIANGLE
    for a in range(size):
        for b in range(a + 1):
            precision = load_narrow(terms.precisions, group, at(scratch.gaps, t, a), at(scratch.gaps, t, b), 0)
            store(precision, records, cell, 0)
            cell += 1
    store((size * LOG_2PI - factorise(records, corner + TRIANGLE, size)) * 0.5, records, corner + OFFSET, 0)


@stage
def fill_by_regression(terms: GapTerms, scratch: GapScratch, group: int, t: int, column: int) -> None:
    for a in range(at(scratch.sizes, t)):
        store(load_narrow(scratch.unknowns, group, t, a, 0), scratch.deviations, at(scratch.gaps, t, a), column)


@stage
def dense_distances(terms: GapTerms, scratch: GapScratch, group: int, length: int, out: ndarray) -> None:
    """Find the gaps' means, and write half of each row's squared Mahalanobis distance. Their deviations start at 0."""
    shared, deviations, step = min(group, len(terms.precisions) - 1), scratch.deviations, lanes(out)
    precisions, whiteners = terms.precisions[shared], terms.whiteners[shared]
    for t in range(length):
        for a in range(at(scratch.sizes, t)):
            feature = at(scratch.gaps, t, a)
            even = odd = splat_narrow(out, 0)
            for j in range(0, len(precisions), 4):
                even -= load_narrow(precisions, feature, j, 0) * load_narrow(deviations, j, t * step)
                odd -= load_narrow(precisions, feature, j + 1, 0) * load_narrow(deviations, j + 1, t * step)
                even -= load_narrow(precisions, feature, j + 2, 0) * load_narrow(deviations, j + 2, t * step)
                odd -= load_narrow(precisions, feature, j + 3, 0) * load_narrow(deviations, j + 3, t * step)
            store(even + odd, scratch.unknowns, group, t, a, 0)
    for t in range(length):
        corner = at(scratch.corners, t) + TRIANGLE
        solve(scratch.records[shared], corner, at(scratch.sizes, t), scratch.unknowns[group, t])
        fill_by_regression(terms, scratch, group, t, t * step)
    for i in range(0, len(whiteners), 4):
        for column in range(0, length * step, SPAN * step):
            y0 = y1 = y2 = y3 = splat(out, 0)
            for j in range(i + 4):
                d = load(deviations, j, column)
                y0 += d * load_narrow(whiteners, i, j, 0)
                y1 += d * load_narrow(whiteners, i + 1, j, 0)
                y2 += d * load_narrow(whiteners, i + 2, j, 0)
                y3 += d * load_narrow(whiteners, i + 3, j, 0)
            total = load(out, column) if i else splat(out, 0)
            store(total + y0 * y0 + y1 * y1 + y2 * y2 + y3 * y3, out, column)


@stage
def add_gap_covariance(scratch: GapScratch, group: int, t: int, sums: GapSums) -> None:
    """Add C, times the mass of the run that ends at row t."""
    records, corner, size = scratch.records[group], at(scratch.corners, t), at(scratch.sizes, t)
    mass = load_narrow(records, corner + MASS, 0)
    invert(records, corner + TRIANGLE, size, scratch.covariance)
    for a in range(size):
        for b in range(a + 1):
            value = mass * load_narrow(scratch.covariance, a, b, 0)
            add_lanes(value, sums.products, group, at(scratch.gaps, t, a), at(scratch.gaps, t, b), 0)
