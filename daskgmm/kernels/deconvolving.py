"""The kernel of extreme deconvolution. Each row and component has its own small matrix, so rows run along the lanes.

The matrix is T = Σ + S, bordered by d = x - μ, and held as its lower triangle, row by row. The sweep operator
(Goodnight 1979) turns it into -T⁻¹ bordered by T⁻¹d, with -dᵀT⁻¹d in the corner, and its pivots multiply to |T|. A gap
is a pivot that is passed over, which leaves zeros in its row and column.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from daskgmm.kernels.jit import kernel, stage
from daskgmm.kernels.simd import (
    REGISTER_BYTES,
    SPAN,
    add_total,
    at,
    bits_above,
    exp,
    load,
    log,
    splat,
    store,
    where_above,
)

LANES = SPAN * REGISTER_BYTES // 8
# Pivots are taken as ratios to Σ's variances. So many within these limits multiply safely, and share one log.
_PIVOTS_A_LOG, _LEAST_PIVOT, _LARGE_PIVOT = 6, 1e-16, 1e50


class Measured(NamedTuple):
    rows: ndarray  # (n, D)
    errors: ndarray  # (n, D) standard deviations or, if `dense`, (n, D²) covariances; 0 at a gap
    weights: ndarray  # (n,)
    labels: ndarray  # (n,), or empty
    dense: bool


class Parameters(NamedTuple):
    bordered: ndarray  # (K, cells): Σ, bordered by -μ
    scales: ndarray  # (K, D): 1 / variance
    log_variances: ndarray  # (K, D), of 2π times each
    log_weights: ndarray  # (K,)
    owners: ndarray  # (K,)


class Buffers(NamedTuple):
    """Each has a last axis of LANES rows."""

    measured: ndarray  # (cells,): S, bordered by x
    seen: ndarray  # (D,): 1, or 0 at a gap
    column: ndarray  # (D + 1,): the pivot's
    scaled: ndarray  # (D + 1,): that over the pivot
    shares: ndarray  # (K,): log-densities, and then responsibilities
    values: ndarray  # (D,): for what is read or written a lane at a time
    swept: ndarray  # (K, cells)


class Outputs(NamedTuple):
    """An array that is not wanted is empty."""

    scores: ndarray  # (n,), NaN where unscored
    components: ndarray  # (n,)
    probabilities: ndarray  # (n, K)
    filled: ndarray  # (n, D)
    sums: ndarray  # (K, cells, LANES): Σr·(wwᵀ - T⁻¹), bordered by Σr·w, with Σr in the corner
    ambiguity: ndarray  # (1,)
    log_joint: bool


@stage
def _cell(i: int, j: int) -> int:
    high = max(i, j)
    return (high * (high + 1) >> 1) + min(i, j)


@stage
def _load(data: Measured, start: int, length: int, buffers: Buffers) -> None:
    """Lanes past the end repeat the last row."""
    size = len(buffers.seen)
    for lane in range(LANES):
        row = start + min(lane, length - 1)
        for i in range(size):
            value = at(data.rows, row, i)
            store(0.0 if np.isnan(value) else 1.0, buffers.seen, i, lane)
            store(0.0 if np.isnan(value) else value, buffers.measured, _cell(size, i), lane)
            if data.dense:
                for j in range(i + 1):
                    store(at(data.errors, row, i * size + j), buffers.measured, _cell(i, j), lane)
            else:
                store(at(data.errors, row, i) ** 2, buffers.measured, _cell(i, i), lane)


@stage
def _sweep(parameters: Parameters, k: int, buffers: Buffers) -> None:
    """Leaves the swept matrix, and the log-density."""
    swept, column, scaled, size = buffers.swept, buffers.column, buffers.scaled, len(buffers.seen)
    for cell in range(len(buffers.measured)):
        store(load(buffers.measured, cell, 0) + at(parameters.bordered, k, cell), swept, k, cell, 0)
    logs, product = splat(column, 0), splat(column, 1)
    for p in range(size):
        seen, scale = load(buffers.seen, p, 0), at(parameters.scales, k, p)
        ratio = load(swept, k, _cell(p, p), 0) * scale
        ratio = where_above(seen, 0, where_above(ratio, _LEAST_PIVOT, ratio, _LEAST_PIVOT), 1)
        inverse = seen * scale / ratio
        if bits_above(ratio, _LARGE_PIVOT):
            logs += log(ratio)
        else:
            product *= ratio
        logs += seen * at(parameters.log_variances, k, p)
        if p % _PIVOTS_A_LOG == _PIVOTS_A_LOG - 1 or p == size - 1:
            logs += log(product)
            product = splat(column, 1)
        for i in range(size + 1):
            store(load(swept, k, _cell(i, p), 0), column, i, 0)
        cell = 0
        for i in range(size + 1):
            factor = load(column, i, 0) * inverse
            store(factor, scaled, i, 0)
            for j in range(i + 1):
                store(load(swept, k, cell + j, 0) - factor * load(column, j, 0), swept, k, cell + j, 0)
            cell += i + 1
        for i in range(size + 1):
            store(load(scaled, i, 0), swept, k, _cell(i, p), 0)
        store(0 - inverse, swept, k, _cell(p, p), 0)
    corner = load(swept, k, _cell(size, size), 0)
    store(at(parameters.log_weights, k) + 0.5 * (corner - logs), buffers.shares, k, 0)


@stage
def _normalise(data: Measured, start: int, length: int, buffers: Buffers, outputs: Outputs) -> None:
    """Writes each row's results, and leaves its responsibilities, which are 0 if it is unscored."""
    shares, spare = buffers.shares, buffers.column
    top, best, observed = load(shares, 0, 0), splat(shares, 0), splat(shares, 0)
    for k in range(1, len(shares)):
        value = load(shares, k, 0)
        best, top = where_above(value, top, k, best), where_above(value, top, value, top)
    if outputs.log_joint:
        _write(shares, start, length, outputs.probabilities)
    for i in range(len(buffers.seen)):
        observed += load(buffers.seen, i, 0)
    total = splat(shares, 0)
    for k in range(len(shares)):
        value = exp(load(shares, k, 0) - top)
        store(value, shares, k, 0)
        total += value
    spread = log(total)
    score = where_above(observed, 0, where_above(top, -np.inf, top + spread, np.nan), np.nan)
    inverse = 1 / total
    for k in range(len(shares)):
        store(where_above(score, -np.inf, load(shares, k, 0) * inverse, 0), shares, k, 0)
    if not outputs.log_joint:
        _write(shares, start, length, outputs.probabilities)
    store(score, spare, 0, 0)
    store(best, spare, 1, 0)
    for lane in range(length):
        store(at(spare, 0, lane), outputs.scores, start + lane)
        if len(outputs.components):
            store(np.int32(at(spare, 1, lane)), outputs.components, start + lane)
    add_total(where_above(score, -np.inf, _weights(data, start, length, spare) * spread, 0), outputs.ambiguity, 0)


@stage
def _weights(data: Measured, start: int, length: int, spare: ndarray) -> ndarray:
    for lane in range(LANES):
        store(at(data.weights, start + lane) if lane < length else 0.0, spare, 0, lane)
    return load(spare, 0, 0)


@stage
def _write(values: ndarray, start: int, length: int, target: ndarray) -> None:
    for lane in range(length if len(target) else 0):
        for i in range(len(values)):
            store(at(values, i, lane), target, start + lane, i)


@stage
def _denoise(parameters: Parameters, buffers: Buffers) -> None:
    """Leaves Σr·(μ + Σw) in `values`."""
    size = len(buffers.seen)
    for i in range(size):
        total = splat(buffers.values, 0)
        for k in range(len(buffers.shares)):
            value = splat(buffers.values, -at(parameters.bordered, k, _cell(size, i)))
            for j in range(size):
                value += at(parameters.bordered, k, _cell(i, j)) * load(buffers.swept, k, _cell(size, j), 0)
            total += load(buffers.shares, k, 0) * value
        store(total, buffers.values, i, 0)


@stage
def _accumulate(data: Measured, start: int, length: int, buffers: Buffers, sums: ndarray) -> None:
    swept, size = buffers.swept, len(buffers.seen)
    border = _cell(size, 0)
    weights = _weights(data, start, length, buffers.column)
    for k in range(len(sums)):
        share = load(buffers.shares, k, 0) * weights
        if not bits_above(share, 0):
            continue
        cell = 0
        for i in range(size):
            pull = share * load(swept, k, border + i, 0)
            store(load(sums, k, border + i, 0) + pull, sums, k, border + i, 0)
            for j in range(i + 1):
                term = pull * load(swept, k, border + j, 0) + share * load(swept, k, cell + j, 0)
                store(load(sums, k, cell + j, 0) + term, sums, k, cell + j, 0)
            cell += i + 1
        store(load(sums, k, border + size, 0) + share, sums, k, border + size, 0)


@kernel
def sweep_measured(data: Measured, parameters: Parameters, buffers: Buffers, outputs: Outputs) -> None:
    for start in range(0, len(data.rows), LANES):
        length = min(LANES, len(data.rows) - start)
        _load(data, start, length, buffers)
        for k in range(len(buffers.shares)):
            _sweep(parameters, k, buffers)
        for lane in range(length if len(data.labels) else 0):
            label = at(data.labels, start + lane)
            for k in range(len(buffers.shares)):
                if label >= 0 and label != at(parameters.owners, k):
                    store(-np.inf, buffers.shares, k, lane)
        _normalise(data, start, length, buffers, outputs)
        if len(outputs.filled):
            _denoise(parameters, buffers)
            _write(buffers.values, start, length, outputs.filled)
        _accumulate(data, start, length, buffers, outputs.sums)
