"""The fused E-step, a tile at a time: fill gaps, log-densities, label mask, normalise and weight, accumulate."""

import numpy as np
from numpy import ndarray

from daskgmm.kernels.accumulating import accumulate
from daskgmm.kernels.arguments import (
    BEST,
    DENSE,
    FACTORS,
    LIKELIHOOD,
    SCALE,
    SCORE,
    UNSCORED,
    WEIGHT,
    WHITENED,
    Batch,
    Projection,
    Results,
    Scratch,
    Terms,
    Tile,
)
from daskgmm.kernels.densities import (
    ROWS_AT_ONCE,
    add_explained,
    dense_log_joint,
    diagonal_log_joint,
    diagonal_log_joint_by_rows,
    project,
)
from daskgmm.kernels.jit import kernel, stage
from daskgmm.kernels.loading import fill_gaps, load_weights, transpose
from daskgmm.kernels.moments import mirror
from daskgmm.kernels.shares import add_offsets, mask_labels, normalise
from daskgmm.kernels.simd import SPAN, add_total, at, lanes, load_doubles, splat, store, where_above


@stage
def _log_joint(batch: Batch, terms: Terms, projection: Projection, scratch: Scratch, tile: Tile, rows: ndarray) -> None:
    columns, shares, width, n_features = scratch.columns, scratch.shares, tile.width, terms.n_features
    means, whiteners, biases, peaks = terms.means, terms.whiteners, terms.biases, terms.peaks
    if tile.by_rows:
        diagonal_log_joint_by_rows(rows, means, whiteners, biases, peaks, shares)
        return
    if terms.form == WHITENED:
        project(columns, width, projection, np.intp(0), terms.rank == n_features, scratch.whitened)
        columns, n_features = scratch.whitened, terms.rank
    for low in range(0, len(shares), tile.together):
        high = low + tile.together
        fill_gaps(batch, tile, low, columns, True)
        if terms.form == DENSE:
            dense_log_joint(columns, width, means, whiteners, biases, peaks, low, shares)
        else:
            diagonal_log_joint(columns, width, n_features, means, whiteners, biases, peaks, low, high, shares)
        for k in range(low, high if terms.form == FACTORS else low):
            project(columns, width, projection, k, False, scratch.factors[k])
            add_explained(scratch.factors[k], width, k, shares)


@stage
def _set_aside_unscored(scratch: Scratch, tile: Tile, n_features: int, totals: ndarray) -> None:
    """An unscored row has no share, but 0 x NaN would still spoil the sums along the columns."""
    for t in range(tile.width):
        if np.isnan(at(scratch.per_row, SCORE, t)):
            totals[UNSCORED] += t < tile.length
            scratch.per_row[WEIGHT, t] = 0
            for j in range(n_features):
                scratch.columns[j, t] = 0
            for k in range(len(scratch.factors) if scratch.factors.size else 0):
                for a in range(scratch.factors.shape[1]):
                    scratch.factors[k, a, t] = 0


@stage
def _write_rows(scratch: Scratch, tile: Tile, level: float, results: Results) -> None:
    per_row, start, total = scratch.per_row, tile.start, splat(results.totals, 0)
    for t in range(0, tile.width, SPAN * lanes(results.totals)):
        score = level + load_doubles(per_row, SCORE, t)
        total += where_above(score, -np.inf, score * load_doubles(per_row, WEIGHT, t), 0)
    add_total(total, results.totals, LIKELIHOOD)
    for t in range(tile.length):
        store(level + at(per_row, SCORE, t), results.scores, start + t)
    for t in range(tile.length if len(results.components) else 0):
        store(np.int32(at(per_row, BEST, t)), results.components, start + t)
    for t in range(tile.length if len(results.probabilities) else 0):
        if results.only_best:
            per_row[SCALE, t] = 1
        for k in range(len(scratch.shares)):
            store(at(scratch.shares, k, t) * at(per_row, SCALE, t), results.probabilities, start + t, k)


@kernel
def sweep_tiles(batch: Batch, terms: Terms, projection: Projection, scratch: Scratch, results: Results) -> None:
    n_rows, size, step, end_gap = len(batch.rows), len(scratch.rows), SPAN * lanes(scratch.rows), np.intp(0)
    for start in range(0, n_rows, size):
        stop, first_gap = min(start + size, n_rows), end_gap
        while end_gap < len(batch.gap_rows) and at(batch.gap_rows, end_gap) < stop:
            end_gap += 1
        length, has_gaps = stop - start, end_gap > first_gap
        width, together = -(-length // step) * step, 1 if terms.form == DENSE or has_gaps else len(terms.peaks)
        by_rows = terms.by_rows and length >= ROWS_AT_ONCE and not has_gaps
        tile = Tile(start, length, width, first_gap, end_gap, together, by_rows)

        given, rows = batch.rows[start:stop], scratch.rows[:length, : terms.n_features]
        if not by_rows:
            transpose(given, scratch.columns)
        elif given.strides[1] == given.itemsize:
            rows = given
        else:  # Strides must not choose the route, or they would change the order of the sums.
            transpose(given.T, scratch.rows)
        load_weights(batch.weights, tile, scratch.per_row)
        _log_joint(batch, terms, projection, scratch, tile, rows)
        add_offsets(batch.offsets[start:stop], scratch.shares)
        mask_labels(batch.labels[start:stop], terms.owners, scratch.shares)
        if normalise(scratch.shares, scratch.per_row, width, terms.lowest, results.only_best, results.totals):
            _set_aside_unscored(scratch, tile, terms.n_features, results.totals)
        _write_rows(scratch, tile, terms.level, results)
        if len(results.mass):
            accumulate(batch, terms, projection.anchors, scratch, tile, rows, results)

    if terms.form == FACTORS:
        mirror(results.products, terms.n_features, terms.rank)
    else:
        mirror(results.second if terms.form == DENSE else results.products, np.intp(0), terms.n_features)
