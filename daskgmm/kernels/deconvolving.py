"""The kernel of extreme deconvolution. Each row and component has its own small matrix, so rows run along the lanes.

The matrix is T = Σ + S, bordered by d = x - μ, and held as its lower triangle, row by row. The sweep operator
(Goodnight 1979) turns it into -T⁻¹ bordered by T⁻¹d, with -dᵀT⁻¹d in the corner, and its pivots multiply to |T|. A gap
is a pivot that is passed over, which leaves zeros in its row and column.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from daskgmm.kernels.arguments import BEST, SCALE, SCORE, WEIGHT, Candidates, Tile
from daskgmm.kernels.jit import kernel, stage
from daskgmm.kernels.shares import mask_labels, normalise, rank
from daskgmm.kernels.simd import (
    REGISTER_BYTES,
    SPAN,
    at,
    bits_above,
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
    per_row: ndarray  # (5,), as in the tile kernel
    swept: ndarray  # (K, cells)


class Outputs(NamedTuple):
    """An array that is not wanted is empty."""

    scores: ndarray  # (n,), NaN where unscored
    components: ndarray  # (n,)
    probabilities: ndarray  # (n, K)
    filled: ndarray  # (n, D)
    sums: ndarray  # (K, cells, LANES): Σr·(wwᵀ - T⁻¹), bordered by Σr·w, with Σr in the corner
    ranked: ndarray  # (n, ranks)
    log_odds: ndarray  # (n, ranks)
    totals: ndarray  # (4,), as in the tile kernel
    only_best: bool  # any `probabilities` are log-joint densities


@stage
def _cell(i: int, j: int) -> int:
    high = max(i, j)
    return (high * (high + 1) >> 1) + min(i, j)


@stage
def _load(data: Measured, start: int, length: int, buffers: Buffers) -> None:
    """Lanes past the end repeat the last row, with no weight."""
    size = len(buffers.seen)
    for lane in range(LANES):
        row = start + min(lane, length - 1)
        store(at(data.weights, row) if lane < length else 0.0, buffers.per_row, WEIGHT, lane)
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
def _share_out(data: Measured, owners: ndarray, tile: Tile, buffers: Buffers, outputs: Outputs) -> None:
    """Writes each row's results, and leaves its responsibilities, which are 0 if it is unscored."""
    shares, per_row, start = buffers.shares, buffers.per_row, tile.start
    if len(data.labels):
        mask_labels(data.labels[start : start + tile.length], owners, tile.components, shares)
    observed = splat(shares, 0)
    for i in range(len(buffers.seen)):
        observed += load(buffers.seen, i, 0)
    for k in tile.components:
        store(where_above(observed, 0, load(shares, k, 0), np.nan), shares, k, 0)
    if len(outputs.ranked):
        rank(shares, per_row, tile, outputs.ranked, outputs.log_odds)
    normalise(shares, per_row, tile, -np.inf, -np.inf, 0.0, outputs.only_best, outputs.totals)
    for k in tile.components[: 0 if outputs.only_best else len(tile.components)]:
        scale = load(per_row, SCALE, 0)
        store(where_above(scale, 0, load(shares, k, 0) * scale, 0), shares, k, 0)
    for lane in range(tile.length):
        store(at(per_row, SCORE, lane), outputs.scores, start + lane)
        if len(outputs.components):
            store(np.int32(at(per_row, BEST, lane)), outputs.components, start + lane)
        if len(outputs.probabilities):
            for k in tile.components:
                store(at(shares, k, lane), outputs.probabilities, start + lane, k)


@stage
def _denoise(parameters: Parameters, tile: Tile, buffers: Buffers, filled: ndarray) -> None:
    """Writes Σr·(μ + Σw)."""
    size = len(buffers.seen)
    for i in range(size):
        total = splat(buffers.column, 0)
        for k in tile.components:
            value = splat(buffers.column, -at(parameters.bordered, k, _cell(size, i)))
            for j in range(size):
                value += at(parameters.bordered, k, _cell(i, j)) * load(buffers.swept, k, _cell(size, j), 0)
            total += load(buffers.shares, k, 0) * value
        store(total, buffers.column, 0, 0)
        for lane in range(tile.length):
            store(at(buffers.column, 0, lane), filled, tile.start + lane, i)


@stage
def _accumulate(tile: Tile, buffers: Buffers, sums: ndarray) -> None:
    swept, size = buffers.swept, len(buffers.seen)
    border = _cell(size, 0)
    for k in tile.components:
        share = load(buffers.shares, k, 0) * load(buffers.per_row, WEIGHT, 0)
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
def sweep_measured(
    data: Measured, candidates: Candidates, parameters: Parameters, buffers: Buffers, outputs: Outputs
) -> None:
    for group in range(len(candidates.row_bounds) - 1):
        components = candidates.components[at(candidates.list_bounds, group) : at(candidates.list_bounds, group + 1)]
        end = at(candidates.row_bounds, group + 1)
        for start in range(at(candidates.row_bounds, group), end, LANES):
            tile = Tile(start, min(LANES, end - start), LANES, False, components)
            _load(data, start, tile.length, buffers)
            for k in components:
                _sweep(parameters, k, buffers)
            _share_out(data, parameters.owners, tile, buffers, outputs)
            if len(outputs.filled):
                _denoise(parameters, tile, buffers, outputs.filled)
            if len(outputs.sums):
                _accumulate(tile, buffers, outputs.sums)
