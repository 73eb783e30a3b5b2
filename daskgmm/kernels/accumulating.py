"""A tile's share of the sufficient statistics, by whichever way of summing is cheaper for each component."""

import numpy as np
from numpy import ndarray

from daskgmm.kernels.arguments import DENSE, FACTORS, NOT_NOISE, SCALE, WEIGHT, WHITENED, Results, Scratch, Terms, Tile
from daskgmm.kernels.jit import stage
from daskgmm.kernels.loading import transpose
from daskgmm.kernels.moments import (
    PAIRWISE_FEATURES,
    listed_dense_moments,
    listed_diagonal_moments,
    moments_by_blocks,
    moments_by_pairs,
)
from daskgmm.kernels.shares import list_rows, weigh
from daskgmm.kernels.simd import SPAN, at, lanes, load, store


@stage
def _add_all_rows(k: int, terms: Terms, scratch: Scratch, width: int, results: Results) -> None:
    columns, shares, weighted, anchors = scratch.columns, scratch.shares, scratch.weighted, terms.anchors
    n_features, dense = terms.n_features, terms.form == DENSE
    if dense and n_features > PAIRWISE_FEATURES:
        top = np.intp(0)
        moments_by_blocks(columns, shares, width, anchors, k, top, n_features, results.first, results.second, weighted)
    else:
        moments_by_pairs(columns, shares, width, anchors, k, n_features, results.first, results.second, dense)
    if terms.form == FACTORS:
        factors, size = scratch.factors[k], n_features + terms.rank
        for a in range(len(factors)):
            for t in range(0, width, SPAN * lanes(columns)):
                store(load(factors, a, t), columns, n_features + a, t)
        moments_by_blocks(
            columns, shares, width, anchors, k, n_features, size, results.sums, results.products, weighted
        )


@stage
def _add_listed_rows(components: ndarray, terms: Terms, scratch: Scratch, rows: ndarray, results: Results) -> None:
    shares, listed, lengths, anchors = scratch.shares, scratch.listed, scratch.lengths, terms.anchors
    first, second, top = results.first, results.second, 0
    if terms.form != DENSE:
        listed_diagonal_moments(rows, shares, listed, lengths, anchors, components, first, second)
        first, second, top = results.sums, results.products, terms.n_features
    for k in components:
        if terms.form in (DENSE, FACTORS) and at(lengths, k):
            factors, centred, weighted = scratch.factors[k], scratch.listed_centred, scratch.listed_weighted
            for a in range(len(factors)):
                for n in range(at(lengths, k)):
                    store(at(factors, a, at(listed, k, n)), scratch.rows, at(listed, k, n), top + a)
            listed_dense_moments(
                scratch.rows, shares, listed, lengths, anchors, k, top, first, second, centred, weighted
            )


@stage
def accumulate(terms: Terms, centre: ndarray, scratch: Scratch, tile: Tile, rows: ndarray, results: Results) -> None:
    columns, shares, per_row, lengths = scratch.columns, scratch.shares, scratch.per_row, scratch.lengths
    width, n_features, any_listed = tile.width, terms.n_features, False
    for t in range(0, width, SPAN * lanes(shares)):
        store(load(per_row, SCALE, t) * load(per_row, WEIGHT, t), per_row, SCALE, t)
    for k in tile.components:
        active = weigh(shares, per_row, width, k, at(terms.negligible, k), results.mass)
        lengths[k] = 0
        if active > terms.listed_share * width and not tile.by_rows:
            _add_all_rows(k, terms, scratch, width, results)
        elif active:
            list_rows(shares, width, k, scratch.listed)
            lengths[k], any_listed = active, True
    if any_listed:
        if not tile.by_rows:
            transpose(columns[:n_features, : tile.length], scratch.rows)
        _add_listed_rows(tile.components, terms, scratch, rows, results)
    if terms.form == WHITENED:
        for t in range(0, width if terms.background > -np.inf else 0, SPAN * lanes(shares)):
            store(load(per_row, WEIGHT, t) * load(per_row, NOT_NOISE, t), per_row, WEIGHT, t)
        row, top, sums, products = np.intp(WEIGHT), np.intp(0), results.sums, results.products
        moments_by_blocks(columns, per_row, width, centre, row, top, n_features, sums, products, scratch.weighted)
