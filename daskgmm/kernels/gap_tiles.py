"""The fused E-step of rows with gaps, a tile at a time: condition, normalise, accumulate.

Rows differ in their gaps and components do not, so here the components run along the vector lanes. A run of rows with
one pattern of gaps shares one factorisation, and adds its conditional covariance once.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from daskgmm.kernels.arguments import SCALE, WEIGHT, Batch, Results, Tile
from daskgmm.kernels.cholesky import triangle
from daskgmm.kernels.conditioning import add_gap_covariance, dense_distances, fill_by_regression, record_gaps
from daskgmm.kernels.factor_conditioning import add_factor_covariance, factor_distances, fill_by_factors, record_factors
from daskgmm.kernels.gap_arguments import MASS, OFFSET, TRIANGLE, GapScratch, GapSums, GapTerms
from daskgmm.kernels.gap_moments import add_products, add_squares
from daskgmm.kernels.jit import kernel, stage
from daskgmm.kernels.loading import load_weights, transpose
from daskgmm.kernels.shares import mask_labels, normalise, rank
from daskgmm.kernels.simd import SPAN, add_lanes, at, bits_above, lanes, load_narrow, splat_narrow, store, where_above
from daskgmm.kernels.tiles import write_rows


@stage
def _load(rows: ndarray, opens: ndarray, terms: GapTerms, scratch: GapScratch, corner: int) -> int:
    """Take rows until the tile or the records are full, and return how many. A run that goes on stays at `corner`."""
    cells = 0
    for t in range(min(len(rows), len(scratch.sizes))):
        size = 0
        for j in range(rows.shape[1]):
            store(at(rows, t, j), scratch.columns, j, t)
            store(j, scratch.gaps, t, size)
            size += np.isnan(at(rows, t, j))
        if opens[t]:
            corner = corner + cells if t else 0
        cells = TRIANGLE + triangle(size if terms.dense else terms.n_factors)
        if corner + cells > scratch.records.shape[1]:
            return t
        store(size, scratch.sizes, t)
        store(corner, scratch.corners, t)
    return t + 1


@stage
def _centre(terms: GapTerms, scratch: GapScratch, group: int, count: int) -> None:
    """The listed rows' deviations from the group's means."""
    for j in range(len(scratch.columns)):
        mean, residue = load_narrow(terms.means, group, j, 0), load_narrow(terms.residues, group, j, 0)
        for n in range(count):
            deviation = at(scratch.columns, j, at(scratch.listed, n)) - mean - residue
            store(deviation, scratch.deviations, j, n * lanes(terms.means))


@stage
def _log_joint(opens: ndarray, terms: GapTerms, scratch: GapScratch, length: int) -> None:
    step, distances, zero = lanes(terms.means), scratch.listed_shares, splat_narrow(terms.means, 0)
    for t in range(length):
        store(t, scratch.listed, t)
    for group in range(len(terms.means)):
        for t in range(length if group < len(scratch.records) else 0):
            if opens[t]:
                store(zero, scratch.records, group, at(scratch.corners, t) + MASS, 0)
                if terms.dense:
                    record_gaps(terms, scratch, group, t)
                else:
                    record_factors(terms, scratch, group, t)
        _centre(terms, scratch, group, length)
        for t in range(length):
            for gap in range(at(scratch.sizes, t)):
                store(zero, scratch.deviations, at(scratch.gaps, t, gap), t * step)
        if terms.dense:
            dense_distances(terms, scratch, group, length, distances)
        else:
            factor_distances(terms, scratch, group, length, distances)
        records, peak = scratch.records[min(group, len(scratch.records) - 1)], load_narrow(terms.peaks, group, 0)
        for t in range(length):
            offset = load_narrow(records, at(scratch.corners, t) + OFFSET, 0)
            store(peak + offset - load_narrow(distances, t * step), scratch.joint, t, group * step)


@stage
def _fill(terms: GapTerms, scratch: GapScratch, group: int, t: int, column: int) -> None:
    if terms.dense:
        fill_by_regression(terms, scratch, group, t, column)
    else:
        fill_by_factors(terms, scratch, group, t, column)


@stage
def _impute(terms: GapTerms, scratch: GapScratch, filled: ndarray) -> None:
    """Write each gap's conditional mean, averaged over the components."""
    step = lanes(terms.means)
    for t in range(len(filled)):
        total = 0.0  # In float64, the shares add up to 1 closely enough for means at a large offset.
        for k in terms.components:
            total += at(scratch.shares, k, t)
        for gap in range(at(scratch.sizes, t)):
            filled[t, at(scratch.gaps, t, gap)] = 0
        for k in terms.components:
            group, lane = divmod(k, step)
            if lane == 0:
                _fill(terms, scratch, group, t, lane)
            for gap in range(at(scratch.sizes, t)):
                j = at(scratch.gaps, t, gap)
                mean = np.float64(at(terms.means, group, j, lane)) + at(terms.residues, group, j, lane)
                filled[t, j] += at(scratch.shares, k, t) / total * (mean + at(scratch.deviations, j, lane))


@stage
def _list_rows(terms: GapTerms, scratch: GapScratch, group: int, length: int, mass: ndarray) -> int:
    """List the rows that count for any of the group's components, and add up their weighted responsibilities."""
    step, per_row, records = lanes(terms.means), scratch.per_row, scratch.records[min(group, len(scratch.records) - 1)]
    count, total, negligible = 0, splat_narrow(records, 0), load_narrow(terms.negligible, group, 0)
    for t in range(length):
        share = load_narrow(scratch.joint, t, group * step) * (at(per_row, SCALE, t) * at(per_row, WEIGHT, t))
        share = where_above(share, negligible, share, 0)
        cell = at(scratch.corners, t) + MASS
        store(load_narrow(records, cell, 0) + share, records, cell, 0)
        store(share, scratch.listed_shares, count * step)
        store(t, scratch.listed, count)
        count += bits_above(share, 0) != 0
        total += share
    add_lanes(total, mass, group, 0)
    return count


@stage
def _accumulate(closes: ndarray, terms: GapTerms, scratch: GapScratch, length: int, sums: GapSums) -> None:
    step = lanes(terms.means)
    for group in range(len(terms.means)):
        count = _list_rows(terms, scratch, group, length, sums.mass)
        if count:
            _centre(terms, scratch, group, count)
            for n in range(count):
                _fill(terms, scratch, group, at(scratch.listed, n), n * step)
            if not terms.dense:
                add_squares(scratch, count * step, sums.first[group], sums.squares[group])
            add_products(scratch, count * step, sums.first[group], sums.products[min(group, len(sums.products) - 1)])
    for group in range(len(scratch.records)):
        for t in range(length):
            if closes[t] and bits_above(load_narrow(scratch.records, group, at(scratch.corners, t) + MASS, 0), 0):
                if terms.dense:
                    add_gap_covariance(scratch, group, t, sums)
                else:
                    add_factor_covariance(terms, scratch, group, t, sums)


@kernel
def sweep_gap_tiles(
    batch: Batch, opens: ndarray, terms: GapTerms, scratch: GapScratch, results: Results, sums: GapSums, filled: ndarray
) -> None:
    """`opens`, (n + 1,), is true at the first row of each run, and after the last row."""
    shares, per_row, step = scratch.shares[: len(terms.components)], scratch.per_row, SPAN * lanes(terms.means)
    start: Any = np.intp(0)
    corner = start
    while start < len(batch.rows):
        length = _load(batch.rows[start:], opens[start:], terms, scratch, corner)
        stop, corner = start + length, at(scratch.corners, length - 1)
        tile = Tile(start, length, -(-length // step) * step, False, terms.components)
        load_weights(batch.weights, tile, per_row)
        _log_joint(opens[start:], terms, scratch, length)
        transpose(scratch.joint[:length], scratch.shares)
        if len(batch.labels):
            mask_labels(batch.labels[start:stop], terms.owners, terms.components, shares)
        if len(results.ranked):
            rank(shares, per_row, tile, results.ranked, results.log_odds)
        normalise(shares, per_row, tile, -np.inf, terms.lowest, 0.0, results.only_best, results.totals)
        write_rows(shares, per_row, tile, terms.level, results)
        _impute(terms, scratch, filled[start:stop])
        if len(sums.mass):
            transpose(scratch.shares, scratch.joint)
            _accumulate(opens[start + 1 :], terms, scratch, length, sums)
        start = stop
