"""One group's moments over the listed rows of a tile, once their gaps are filled."""

from numpy import ndarray

from daskgmm.kernels.gap_arguments import GapScratch
from daskgmm.kernels.jit import stage
from daskgmm.kernels.simd import SPAN, add_lanes, lanes, load_narrow, load_stacked, splat, splat_narrow, store


@stage
def add_squares(scratch: GapScratch, width: int, first: ndarray, squares: ndarray) -> None:
    for j in range(0, len(squares), SPAN):
        sums = totals = splat(scratch.deviations, 0)
        for column in range(0, width, lanes(scratch.deviations)):
            d = load_stacked(scratch.deviations, j, column)
            weighted = d * load_narrow(scratch.listed_shares, column)
            sums += weighted
            totals += weighted * d
        add_lanes(sums, first, j, 0)
        add_lanes(totals, squares, j, 0)


@stage
def add_products(scratch: GapScratch, width: int, first: ndarray, products: ndarray) -> None:
    """The last rows of the scatter, as many as `products` has, in register blocks of 4 x SPAN."""
    deviations, weighted, step = scratch.deviations, scratch.weighted, lanes(scratch.deviations)
    top = len(first) - len(products)
    for i in range(top, len(first), 4):
        for row in range(4):
            sums = splat_narrow(deviations, 0)
            for column in range(0, width, step):
                value = load_narrow(deviations, i + row, column) * load_narrow(scratch.listed_shares, column)
                store(value, weighted, row, column)
                sums += value
            add_lanes(sums, first, i + row, 0)
        for j in range(0, i + 4, SPAN):
            s0 = s1 = s2 = s3 = splat(deviations, 0)
            for column in range(0, width, step):
                d = load_stacked(deviations, j, column)
                s0 += d * load_narrow(weighted, 0, column)
                s1 += d * load_narrow(weighted, 1, column)
                s2 += d * load_narrow(weighted, 2, column)
                s3 += d * load_narrow(weighted, 3, column)
            add_lanes(s0, products, i - top, j, 0)
            add_lanes(s1, products, i - top + 1, j, 0)
            add_lanes(s2, products, i - top + 2, j, 0)
            add_lanes(s3, products, i - top + 3, j, 0)
