"""The fused E-step, a tile at a time: fill gaps, log-densities, label mask, normalise and weight, accumulate.

An optional array is absent when it is empty.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from daskgmm.kernels.densities import dense_log_joint, diagonal_log_joint
from daskgmm.kernels.jit import kernel, stage
from daskgmm.kernels.moments import (
    PAIRWISE_FEATURES,
    listed_dense_moments,
    listed_diagonal_moments,
    moments_by_blocks,
    moments_by_pairs,
)
from daskgmm.kernels.simd import (
    SPAN,
    add_total,
    at,
    bits_above,
    count_bits,
    exp,
    lanes,
    load,
    log,
    lowest_bit,
    splat,
    store,
    where_above,
)


class Batch(NamedTuple):
    rows: ndarray  # (n, D)
    weights: ndarray  # (n,)
    labels: ndarray  # (n,)
    offsets: ndarray  # (n, K or more), added to the log-densities
    gap_rows: ndarray  # (gaps,), ascending
    gap_features: ndarray  # (gaps,)
    fills: ndarray  # (gaps, K or more), each component's value for each gap


class Terms(NamedTuple):
    """A mixture in the tile's precision."""

    anchors: ndarray  # (K, D padded)
    whiteners: ndarray  # (K or 1, D, D), or diagonals (K, 1, D); the ½ of the exponent is folded in
    biases: ndarray  # (K, D)
    peaks: ndarray  # (K,), less `level`
    negligible: ndarray  # (K,), responsibilities too small to change any sum
    owners: ndarray  # (K,)
    level: float
    lowest: float  # a row that scores no higher is left unscored, for more precision to deal with
    dense: bool
    listed_share: float  # list the rows when a smaller share of a tile counts


class Scratch(NamedTuple):
    columns: ndarray  # (D padded, tile), the tile transposed
    rows: ndarray  # (tile, D padded)
    shares: ndarray  # (K, tile): log-densities, then their exponentials, then weighted responsibilities
    per_row: ndarray  # (4, tile), indexed by the names below
    weighted: ndarray  # (4, tile)
    listed: ndarray  # (tile,)
    listed_centred: ndarray  # (tile, D padded)
    listed_weighted: ndarray


WEIGHT, SCALE, SCORE, BEST = 0, 1, 2, 3


class Results(NamedTuple):
    scores: ndarray  # (n,), NaN where unscored
    ambiguity: ndarray  # (1,)
    components: ndarray  # (n,)
    probabilities: ndarray  # (n, K)
    mass: ndarray  # (K,)
    first: ndarray  # (K, D padded)
    second: ndarray  # (K or 1, D padded, D padded), or (K, 1, D padded)


@stage
def _load_tile(rows: ndarray, start: int, count: int, columns: ndarray) -> None:
    whole = count - count % 8
    for t in range(0, whole, 8):
        for j in range(rows.shape[1]):
            for step in range(8):
                store(at(rows, start + t + step, j), columns, j, t + step)
    for t in range(whole, count):
        for j in range(rows.shape[1]):
            store(at(rows, start + t, j), columns, j, t)


@stage
def _fill_gaps(batch: Batch, first: int, last: int, start: int, k: int, tile: ndarray, transposed: bool) -> None:
    for gap in range(first, last):
        t, j = at(batch.gap_rows, gap) - start, at(batch.gap_features, gap)
        store(at(batch.fills, gap, k), tile, j if transposed else t, t if transposed else j)


@stage
def _add_offsets(offsets: ndarray, start: int, count: int, shares: ndarray) -> None:
    for t in range(count if len(offsets) else 0):
        for k in range(shares.shape[0]):
            store(at(shares, k, t) + at(offsets, start + t, k), shares, k, t)


@stage
def _mask_labels(labels: ndarray, start: int, count: int, owners: ndarray, shares: ndarray) -> None:
    for k in range(len(owners)):
        for t in range(count):
            label = at(labels, start + t)
            shares[k, t] = shares[k, t] if label < 0 or label == at(owners, k) else -np.inf


@stage
def _normalise(shares: ndarray, per_row: ndarray, width: int, lowest: float, ambiguity: ndarray) -> int:
    """Exponentiate about each row's maximum. Returns how many lanes went unscored."""
    step = SPAN * lanes(shares)
    unscored, ambiguous = width, splat(shares, 0)
    for t in range(0, width, step):
        top, best = load(shares, 0, t), splat(shares, 0)
        for k in range(1, shares.shape[0]):
            value = load(shares, k, t)
            best, top = where_above(value, top, k, best), where_above(value, top, value, top)
        total = splat(shares, 0)
        for k in range(shares.shape[0]):
            value = exp(load(shares, k, t) - top)
            store(value, shares, k, t)
            total += value
        spread, weight = log(total), load(per_row, WEIGHT, t)
        score = top + spread
        ambiguous += where_above(score, lowest, weight * spread, 0)
        unscored -= count_bits(bits_above(score, lowest))
        store(where_above(score, lowest, score, np.nan), per_row, SCORE, t)
        store(where_above(score, lowest, 1 / total, 0), per_row, SCALE, t)
        store(best, per_row, BEST, t)
    add_total(ambiguous, ambiguity, 0)
    return unscored


@stage
def _write_rows(scratch: Scratch, start: int, count: int, level: float, results: Results) -> None:
    per_row = scratch.per_row
    for t in range(count):
        store(level + at(per_row, SCORE, t), results.scores, start + t)
    for t in range(count if len(results.components) else 0):
        store(np.int32(at(per_row, BEST, t)), results.components, start + t)
    for t in range(count if len(results.probabilities) else 0):
        for k in range(scratch.shares.shape[0]):
            store(at(scratch.shares, k, t) * at(per_row, SCALE, t), results.probabilities, start + t, k)


@stage
def _weigh(shares: ndarray, per_row: ndarray, width: int, k: int, negligible: float, mass: ndarray) -> int:
    """Turn component k's exponentials into weighted responsibilities. Returns how many count."""
    count, total = 0, splat(shares, 0)
    for t in range(0, width, SPAN * lanes(shares)):
        share = load(shares, k, t) * load(per_row, SCALE, t)
        count += count_bits(bits_above(share, negligible))
        share = where_above(share, negligible, share, 0)
        store(share, shares, k, t)
        total += share
    if count:
        add_total(total, mass, k)
    return count


@stage
def _list_rows(shares: ndarray, width: int, k: int, listed: ndarray) -> None:
    count = 0
    for t in range(0, width, SPAN * lanes(shares)):
        bits = bits_above(load(shares, k, t), 0)
        for _ in range(count_bits(bits)):
            store(t + lowest_bit(bits), listed, count)
            bits &= bits - np.uint64(1)
            count += 1


@stage
def _accumulate(
    batch: Batch,
    terms: Terms,
    scratch: Scratch,
    results: Results,
    start: int,
    count: int,
    width: int,
    gaps: tuple[int, int],
) -> None:
    columns, rows, shares, per_row = scratch.columns, scratch.rows, scratch.shares, scratch.per_row
    anchors, first, second, n_features = terms.anchors, results.first, results.second, batch.rows.shape[1]
    for t in range(0, width, SPAN * lanes(shares)):
        store(load(per_row, SCALE, t) * load(per_row, WEIGHT, t), per_row, SCALE, t)
    rows_loaded = False
    for k in range(shares.shape[0]):
        active = _weigh(shares, per_row, width, k, at(terms.negligible, k), results.mass)
        if active > terms.listed_share * width:
            _fill_gaps(batch, gaps[0], gaps[1], start, k, columns, active > 0)
            if terms.dense and n_features > PAIRWISE_FEATURES:
                moments_by_blocks(columns, shares, width, anchors, k, n_features, first, second, scratch.weighted)
            else:
                moments_by_pairs(columns, shares, width, anchors, k, n_features, first, second, terms.dense)
        elif active:
            for t in range(0 if rows_loaded else count):
                for j in range(n_features):
                    store(at(columns, j, t), rows, t, j)
            rows_loaded = True
            _fill_gaps(batch, gaps[0], gaps[1], start, k, rows, active < 0)
            _list_rows(shares, width, k, scratch.listed)
            if terms.dense:
                centred, weighted = scratch.listed_centred, scratch.listed_weighted
                listed_dense_moments(rows, shares, scratch.listed, active, anchors, k, first, second, centred, weighted)
            else:
                listed_diagonal_moments(rows, shares, scratch.listed, active, anchors, k, first, second)


@kernel
def sweep_tiles(batch: Batch, terms: Terms, scratch: Scratch, results: Results) -> None:
    (n_rows, n_features), n_components = batch.rows.shape, len(terms.peaks)
    columns, shares, per_row = scratch.columns, scratch.shares, scratch.per_row
    anchors, whiteners, biases, peaks = terms.anchors, terms.whiteners, terms.biases, terms.peaks
    size, step, gap_end = len(scratch.listed), SPAN * lanes(columns), np.intp(0)
    for start in range(0, n_rows, size):
        count = min(size, n_rows - start)
        width = (count + step - 1) // step * step
        _load_tile(batch.rows, start, count, columns)
        for t in range(count if len(batch.weights) else 0):
            per_row[WEIGHT, t] = at(batch.weights, start + t)
        if not len(batch.weights):
            for t in range(0, width, step):
                store(splat(columns, 1), per_row, WEIGHT, t)
        for t in range(count, width):
            per_row[WEIGHT, t] = 0
        gap_start = gap_end
        while gap_end < len(batch.gap_rows) and at(batch.gap_rows, gap_end) < start + count:
            gap_end += 1

        together = 1 if terms.dense or gap_end > gap_start else n_components
        for k in range(0, n_components, together):
            _fill_gaps(batch, gap_start, gap_end, start, k, columns, count > 0)
            if terms.dense:
                dense_log_joint(columns, width, anchors, whiteners, biases, peaks, k, shares)
            else:
                diagonal_log_joint(columns, width, anchors, whiteners, biases, peaks, k, k + together, shares)
        _add_offsets(batch.offsets, start, count, shares)
        if len(batch.labels):
            _mask_labels(batch.labels, start, count, terms.owners, shares)
        if _normalise(shares, per_row, width, terms.lowest, results.ambiguity):
            for t in range(width):  # An unscored row has no share, but 0 x NaN would still spoil the sums.
                for j in range(n_features if np.isnan(at(per_row, SCORE, t)) else 0):
                    columns[j, t] = 0
        _write_rows(scratch, start, count, terms.level, results)
        if len(results.mass):
            _accumulate(batch, terms, scratch, results, start, count, width, (gap_start, gap_end))

    for entry in range(len(results.second) if terms.dense else 0):
        for i in range(n_features):
            for j in range(i):
                store(at(results.second, entry, i, j), results.second, entry, j, i)
