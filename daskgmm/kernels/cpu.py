"""Lays out a block and a dense or diagonal mixture for the tile kernel, and calls it."""

import threading
from functools import lru_cache
from typing import Any, NamedTuple

import numba
import numpy as np

from daskgmm.kernels.arguments import Batch, Results, Scratch, Terms
from daskgmm.kernels.moments import PAIRWISE_FEATURES
from daskgmm.kernels.result import Expectation, Wanted
from daskgmm.kernels.simd import REGISTER_BYTES, SPAN
from daskgmm.kernels.tiles import sweep_tiles
from daskgmm.model.block import Block
from daskgmm.model.covariances import Dense
from daskgmm.model.mixture import Mixture
from daskgmm.model.statistics import Statistics

# Further out, float32 squares come near overflow.
_LOWEST_SCORE = {4: -1e8, 8: -np.inf}
ROUNDING = {4: 2.0**-24, 8: 2.0**-53}
_NO_FLOATS, _NO_CODES, _NO_INDICES = np.empty(0), np.empty(0, np.int32), np.empty(0, np.intp)
_NO_MOMENTS = (_NO_FLOATS, np.empty((0, 0)), np.empty((0, 0, 0)))


class Gaps(NamedTuple):
    """The missing cells in row order, and each component's value for them."""

    rows: np.ndarray
    features: np.ndarray
    fills: np.ndarray


def _round_up(size: int, step: int) -> int:
    return -(-size // step) * step


def _aligned_zeros(shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    size = shape[0] * shape[1] * dtype.itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


class _Layout(NamedTuple):
    tile: int
    padded_features: int
    second_shape: tuple[int, int]
    listed_share: float
    by_rows: bool = False


@lru_cache(256)
def _layout(n_features: int, n_components: int, dense: bool, itemsize: int) -> _Layout:
    narrow = REGISTER_BYTES // itemsize
    wide = SPAN * narrow
    # Long tiles spread the cost of adding up lanes; short ones stay in the nearest cache.
    tile = 32_768 // (n_features * itemsize)
    tile = min(max(tile, 2048 // itemsize if dense else 64), 1024, 524_288 // (n_components * itemsize))
    tile = _round_up(max(tile, 1), wide)
    # Cycles a row for each way of accumulating, counted from their loads and multiplications.
    if dense:
        padded, fours, eights = _round_up(n_features, max(narrow, 8)), -(-n_features // 4), -(-n_features // 8)
        pairs = n_features * (n_features + 1) / 2
        all_rows = (1.5 * pairs if n_features <= PAIRWISE_FEATURES else 5 * fours * (fours + 1) + n_features) / narrow
        listed = 3 + 3 * padded / narrow + 5 * sum(-(-8 * (block + 1) // narrow) for block in range(eights))
        return _Layout(tile, padded, (8 * eights, padded), all_rows / listed)
    padded = _round_up(n_features, wide)
    by_rows = n_components <= min(6, 2 * n_features // wide)
    return _Layout(tile, padded, (1, padded), 1.5 * n_features / narrow / (1.5 + 4.2 * padded / wide), by_rows)


_threads = threading.local()


def _scratch(layout: _Layout, n_features: int, n_components: int, dtype: np.dtype) -> Scratch:
    """This thread's buffers, kept while the shape stays the same."""
    key = (layout, n_features, n_components, dtype)
    if getattr(_threads, "key", None) != key:
        # One more cache line a row keeps rows a power of two apart from sharing cache sets.
        line, tile, padded = 64 // dtype.itemsize, layout.tile, layout.padded_features
        along_rows = (_aligned_zeros((count, tile + line), dtype) for count in (n_features + 3, n_components, 4, 4))
        columns, shares, per_row, weighted = along_rows
        rows, *gathered = (_aligned_zeros((tile, padded + line), dtype) for _ in range(3))
        lists = np.zeros((n_components, tile), np.int16), np.zeros(n_components, np.intp)
        _threads.scratch = Scratch(columns, rows, shares, per_row, weighted, *lists, *gathered)
        _threads.key = key
    return _threads.scratch


class Prepared(NamedTuple):
    terms: Terms
    layout: _Layout
    anchor: np.ndarray
    peak_errors: np.ndarray | None


def prepare(mixture: Mixture, dtype: np.dtype) -> Prepared:
    """The parameters rounded to `dtype`, with what makes up for the rounding. The GPU starts from these too."""
    (n_components, n_features), covariance = mixture.means.shape, mixture.covariance
    dense, peaks = isinstance(covariance, Dense), mixture.log_peaks
    layout = _layout(n_features, n_components, dense, dtype.itemsize)
    if isinstance(covariance, Dense):
        exact = covariance.whiteners * 0.5**0.5
    else:
        exact = np.sqrt(0.5 / mixture.variances)[:, None, :]
    padded = np.zeros((3, n_components, layout.padded_features), dtype)
    anchors, biases = padded[0], padded[1]
    anchors[:, :n_features] = mixture.means
    if dense:
        whiteners = np.ascontiguousarray(exact, dtype)
    else:
        whiteners = padded[2, :, None]
        whiteners[:, :, :n_features] = exact
    level, anchor, peak_errors = float(peaks.max()), mixture.means, None
    if dtype.itemsize == 8:
        rounded_peaks = peaks - level
    else:
        # Rounding the parameters would shift the total by a like amount in every row, which averages never cancel.
        anchor = anchors[:, :n_features].astype(np.float64)
        left = anchor - mixture.means
        biases[:, :n_features] = (exact @ left[:, :, None])[:, :, 0] if dense else exact[:, 0] * left
        rounded, true = (a.diagonal(axis1=1, axis2=2) if dense else a[:, 0, :n_features] for a in (whiteners, exact))
        peaks = np.maximum(peaks - level + np.log(rounded / true).sum(1), -1e30)
        rounded_peaks = peaks.astype(dtype)
        peak_errors = peaks - rounded_peaks
    # All that is skipped adds up to less than one rounding of the component's mass.
    negligible = mixture.weights * ROUNDING[dtype.itemsize]
    owners = _NO_CODES if mixture.owners is None else mixture.owners.astype(np.int32)
    lowest = _LOWEST_SCORE[dtype.itemsize]
    route = (dense, layout.by_rows, layout.listed_share)
    terms = Terms(anchors, whiteners, biases, rounded_peaks, negligible, owners, level, lowest, *route)
    return Prepared(terms, layout, anchor, peak_errors)


def weight_unit(weights: np.ndarray | None) -> float:
    """At a mean of 1, weights fit float32 and are on the scale that `negligible` assumes."""
    return 1.0 if weights is None or not len(weights) else float(weights.mean()) or 1.0


_compiled: dict[np.dtype, Any] = {}


def _entry_point(arguments: tuple[Batch, Terms, Scratch, Results]) -> Any:
    """One compilation a dtype, whatever the strides and flags of the caller's arrays."""
    dtype = arguments[0].rows.dtype
    if dtype not in _compiled:
        batch, *others = (numba.typeof(argument) for argument in arguments)
        loose = [kind.copy(layout="C" if index else "A", readonly=True) for index, kind in enumerate(batch.types)]
        signature = (numba.types.NamedTuple(loose, Batch), *others)
        sweep_tiles.compile(signature)
        _compiled[dtype] = sweep_tiles.get_overload(signature)
    return _compiled[dtype]


def sweep(
    block: Block, mixture: Mixture, wanted: Wanted, offsets: np.ndarray | None = None, gaps: Gaps | None = None
) -> Expectation:
    """The E-step in the precision of the rows. Rows with gaps that `gaps` does not fill are left unscored."""
    rows, weights, dtype = block.rows, block.weights, block.rows.dtype
    (n_rows, n_features), n_components = rows.shape, mixture.n_components
    if (prepared := mixture.prepared.get(dtype.char)) is None:
        prepared = mixture.prepared[dtype.char] = prepare(mixture, dtype)
    terms, layout, anchor, peak_errors = prepared

    unit = weight_unit(weights)
    none = np.empty((0, 0), dtype)
    batch = Batch(
        rows,
        _NO_FLOATS if weights is None else weights / unit,
        _NO_CODES if block.labels is None or mixture.owners is None else np.ascontiguousarray(block.labels, np.int32),
        none if offsets is None else np.ascontiguousarray(offsets, dtype),
        _NO_INDICES if gaps is None else np.ascontiguousarray(gaps.rows, np.intp),
        _NO_INDICES if gaps is None else np.ascontiguousarray(gaps.features, np.intp),
        none if gaps is None else np.ascontiguousarray(gaps.fills, dtype),
    )
    moments = _NO_MOMENTS
    if wanted.statistics:
        first_shape, second_shape = terms.anchors.shape, (len(terms.whiteners), *layout.second_shape)
        moments = (np.zeros(n_components), np.zeros(first_shape), np.zeros(second_shape))
    results = Results(
        np.empty(n_rows),
        np.zeros(3),
        np.empty(n_rows, np.int32) if wanted.components else _NO_CODES,
        np.empty((n_rows, n_components), dtype) if wanted.probabilities else none,
        *moments,
    )
    arguments = (batch, terms, _scratch(layout, n_features, n_components, dtype), results)
    _entry_point(arguments)(*arguments)

    likelihood, ambiguity, unscored = results.totals.tolist()
    result = Expectation(results.scores, unit * likelihood, unit * ambiguity, all_scored=not unscored)
    result.components = results.components if wanted.components else None
    result.probabilities = results.probabilities if wanted.probabilities else None
    if wanted.statistics:
        second = results.second[:, :n_features, :n_features] if terms.dense else results.second[:, 0, :n_features]
        statistics = Statistics(anchor, results.mass, results.first[:, :n_features], second)
        result.statistics = statistics if unit == 1 else statistics * unit
        if peak_errors is not None:
            result.log_likelihood += float(result.statistics.mass @ peak_errors)
    return result
