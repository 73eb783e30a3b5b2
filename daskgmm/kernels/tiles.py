"""The fused E-step, a tile at a time: fill gaps, log-densities, label mask, normalise and weight, accumulate."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from daskgmm.kernels.arguments import BEST, LIKELIHOOD, SCALE, SCORE, UNSCORED, WEIGHT, Batch, Results, Scratch, Terms
from daskgmm.kernels.densities import ROWS_AT_ONCE, dense_log_joint, diagonal_log_joint, diagonal_log_joint_by_rows
from daskgmm.kernels.jit import kernel, stage
from daskgmm.kernels.moments import (
    PAIRWISE_FEATURES,
    listed_dense_moments,
    listed_diagonal_moments,
    moments_by_blocks,
    moments_by_pairs,
)
from daskgmm.kernels.shares import add_offsets, list_rows, mask_labels, normalise, weigh
from daskgmm.kernels.simd import SPAN, add_total, at, lanes, load, load_doubles, splat, store, where_above
from daskgmm.kernels.transposing import transpose


class Tile(NamedTuple):
    start: int
    length: int
    width: int  # the length, rounded up to whole vectors
    first_gap: np.intp
    end_gap: np.intp
    together: int  # components at a time; each fills gaps in its own way
    by_rows: bool  # read in place, with the features along the lanes throughout


@stage
def _load_weights(weights: ndarray, tile: Tile, per_row: ndarray) -> None:
    for t in range(0, tile.width, SPAN * lanes(per_row)):
        store(splat(per_row, 1), per_row, WEIGHT, t)
    for t in range(tile.length if len(weights) else 0):
        per_row[WEIGHT, t] = at(weights, tile.start + t)
    for t in range(tile.length, tile.width):
        per_row[WEIGHT, t] = 0


@stage
def _fill_gaps(batch: Batch, tile: Tile, k: int, cells: ndarray, transposed: bool) -> None:
    for gap in range(tile.first_gap, tile.end_gap):
        t, j = at(batch.gap_rows, gap) - tile.start, at(batch.gap_features, gap)
        store(at(batch.fills, gap, k), cells, j if transposed else t, t if transposed else j)


@stage
def _log_joint(batch: Batch, terms: Terms, scratch: Scratch, tile: Tile, given: ndarray) -> None:
    columns, shares, width, n_features = scratch.columns, scratch.shares, tile.width, batch.rows.shape[1]
    anchors, whiteners, biases, peaks = terms.anchors, terms.whiteners, terms.biases, terms.peaks
    if tile.by_rows:
        diagonal_log_joint_by_rows(given, anchors, whiteners, biases, peaks, shares)
        return
    transpose(given, columns)
    for low in range(0, len(shares), tile.together):
        high = low + tile.together
        _fill_gaps(batch, tile, low, columns, tile.length > 0)
        if terms.dense:
            dense_log_joint(columns, width, anchors, whiteners, biases, peaks, low, shares)
        else:
            diagonal_log_joint(columns, width, n_features, anchors, whiteners, biases, peaks, low, high, shares)


@stage
def _set_aside_unscored(scratch: Scratch, tile: Tile, totals: ndarray) -> None:
    """An unscored row has no share, but 0 x NaN would still spoil the sums along the columns."""
    for t in range(tile.width):
        if np.isnan(at(scratch.per_row, SCORE, t)):
            totals[UNSCORED] += t < tile.length
            for j in range(len(scratch.columns)):
                scratch.columns[j, t] = 0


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
        for k in range(len(scratch.shares)):
            store(at(scratch.shares, k, t) * at(per_row, SCALE, t), results.probabilities, start + t, k)


@stage
def _accumulate(batch: Batch, terms: Terms, scratch: Scratch, tile: Tile, given: ndarray, results: Results) -> None:
    columns, shares, per_row, listed = scratch.columns, scratch.shares, scratch.per_row, scratch.listed
    anchors, first, second, lengths = terms.anchors, results.first, results.second, scratch.lengths
    width, n_features, rows_loaded = tile.width, batch.rows.shape[1], tile.by_rows
    for t in range(0, width, SPAN * lanes(shares)):
        store(load(per_row, SCALE, t) * load(per_row, WEIGHT, t), per_row, SCALE, t)
    for low in range(0, len(shares), tile.together):
        high, any_listed = low + tile.together, False
        for k in range(low, high):
            active = weigh(shares, per_row, width, k, at(terms.negligible, k), results.mass)
            lengths[k] = 0
            if active > terms.listed_share * width and not tile.by_rows:
                _fill_gaps(batch, tile, k, columns, active > 0)
                if terms.dense and n_features > PAIRWISE_FEATURES:
                    moments_by_blocks(columns, shares, width, anchors, k, n_features, first, second, scratch.weighted)
                else:
                    moments_by_pairs(columns, shares, width, anchors, k, n_features, first, second, terms.dense)
            elif active:
                list_rows(shares, width, k, listed)
                lengths[k], any_listed = active, True
        if any_listed:
            if not rows_loaded:
                transpose(columns[:n_features, : tile.length], scratch.rows)
                rows_loaded = True
            _fill_gaps(batch, tile, low, scratch.rows, not rows_loaded)
            if terms.dense:
                centred, weighted = scratch.listed_centred, scratch.listed_weighted
                listed_dense_moments(
                    scratch.rows, shares, listed, lengths, anchors, low, first, second, centred, weighted
                )
            else:
                rows = given if tile.by_rows else scratch.rows[:, :n_features]
                listed_diagonal_moments(rows, shares, listed, lengths, anchors, low, high, first, second)


@kernel
def sweep_tiles(batch: Batch, terms: Terms, scratch: Scratch, results: Results) -> None:
    (n_rows, n_features), size, end_gap = batch.rows.shape, len(scratch.rows), np.intp(0)
    step = SPAN * lanes(scratch.rows)
    for start in range(0, n_rows, size):
        stop, first_gap = min(start + size, n_rows), end_gap
        while end_gap < len(batch.gap_rows) and at(batch.gap_rows, end_gap) < stop:
            end_gap += 1
        given, has_gaps = batch.rows[start:stop], end_gap > first_gap
        width, together = -(-len(given) // step) * step, 1 if terms.dense or has_gaps else len(terms.peaks)
        by_rows = terms.by_rows and given.strides[1] == given.itemsize and len(given) >= ROWS_AT_ONCE and not has_gaps
        tile = Tile(start, len(given), width, first_gap, end_gap, together, by_rows)

        _load_weights(batch.weights, tile, scratch.per_row)
        _log_joint(batch, terms, scratch, tile, given)
        add_offsets(batch.offsets[start:stop], scratch.shares)
        mask_labels(batch.labels[start:stop], terms.owners, scratch.shares)
        if normalise(scratch.shares, scratch.per_row, width, terms.lowest, results.totals):
            _set_aside_unscored(scratch, tile, results.totals)
        _write_rows(scratch, tile, terms.level, results)
        if len(results.mass):
            _accumulate(batch, terms, scratch, tile, given, results)

    for entry in range(len(results.second) if terms.dense else 0):
        for i in range(n_features):
            for j in range(i):
                store(at(results.second, entry, i, j), results.second, entry, j, i)
