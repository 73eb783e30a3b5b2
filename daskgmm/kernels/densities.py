"""log(weight x density) of a tile's rows, with the rows along the vector lanes.

Rows are centred on the component before any product, which is exact at any offset. `biases` holds what
rounding the mean to the tile's precision left over.
"""

from numpy import ndarray

from daskgmm.kernels.jit import stage
from daskgmm.kernels.simd import SPAN, at, lanes, load, splat, store

_STRIP_FEATURES = 64


@stage
def dense_log_joint(
    columns: ndarray,
    width: int,
    anchors: ndarray,
    whiteners: ndarray,
    biases: ndarray,
    peaks: ndarray,
    k: int,
    out: ndarray,
) -> None:
    """peak - |U(x - μ)|² for component k, with U lower-triangular, four outputs at a time."""
    n_features = whiteners.shape[1]
    entry = min(k, whiteners.shape[0] - 1)
    singles = n_features % 4
    for t in range(0, width, SPAN * lanes(columns)):
        total = splat(columns, at(peaks, k))
        for i in range(singles):
            y = splat(columns, at(biases, k, i))
            for j in range(i + 1):
                y += (load(columns, j, t) - at(anchors, k, j)) * at(whiteners, entry, i, j)
            total -= y * y
        for i in range(singles, n_features, 4):
            y0, y1 = splat(columns, at(biases, k, i)), splat(columns, at(biases, k, i + 1))
            y2, y3 = splat(columns, at(biases, k, i + 2)), splat(columns, at(biases, k, i + 3))
            for j in range(i + 2):
                d = load(columns, j, t) - at(anchors, k, j)
                y0 += d * at(whiteners, entry, i, j)
                y1 += d * at(whiteners, entry, i + 1, j)
                y2 += d * at(whiteners, entry, i + 2, j)
                y3 += d * at(whiteners, entry, i + 3, j)
            d = load(columns, i + 2, t) - at(anchors, k, i + 2)
            y2 += d * at(whiteners, entry, i + 2, i + 2)
            y3 += d * at(whiteners, entry, i + 3, i + 2)
            y3 += (load(columns, i + 3, t) - at(anchors, k, i + 3)) * at(whiteners, entry, i + 3, i + 3)
            total = total - y0 * y0 - y1 * y1 - y2 * y2 - y3 * y3
        store(total, out, k, t)


@stage
def diagonal_log_joint(
    columns: ndarray,
    width: int,
    anchors: ndarray,
    scales: ndarray,
    biases: ndarray,
    peaks: ndarray,
    first: int,
    last: int,
    out: ndarray,
) -> None:
    """peak - |s∘(x - μ)|² for components first to last. A strip of rows stays in cache for all of them."""
    for t in range(0, width, SPAN * lanes(columns)):
        for start in range(0, scales.shape[2], _STRIP_FEATURES):
            for k in range(first, last):
                total = load(out, k, t) if start else splat(columns, at(peaks, k))
                for j in range(start, min(start + _STRIP_FEATURES, scales.shape[2])):
                    y = (load(columns, j, t) - at(anchors, k, j)) * at(scales, k, 0, j) + at(biases, k, j)
                    total -= y * y
                store(total, out, k, t)
