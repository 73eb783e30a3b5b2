"""The size of a tile for a model's shape, and each thread's buffers for it."""

import math
import threading
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from daskgmm.kernels.arguments import DENSE, DIAGONAL, FACTORS, WHITENED, Scratch
from daskgmm.kernels.moments import PAIRWISE_FEATURES
from daskgmm.kernels.simd import REGISTER_BYTES, SPAN


class Layout(NamedTuple):
    tile: int
    padded_features: int
    whitened_features: int
    padded_factors: int
    second_shape: tuple[int, int]
    products_shape: tuple[int, int, int]
    listed_share: float
    by_rows: bool


def round_up(size: int, step: int) -> int:
    return -(-size // step) * step


@lru_cache(256)
def layout_for(form: int, n_features: int, n_components: int, rank: int, itemsize: int) -> Layout:
    """`rank` counts each component's factors, or the features that whitening leaves."""
    narrow = REGISTER_BYTES // itemsize
    wide, n_factors = SPAN * narrow, rank if form == FACTORS else 0

    # Long tiles spread the cost of adding up lanes; short ones stay in the nearest cache.
    row_bytes = n_features * itemsize
    least = 2048 // itemsize if form == DENSE else 64 if form == DIAGONAL else min(2048 // itemsize, 2**18 // row_bytes)
    tile = min(max(32_768 // row_bytes, least), 1024, 2**23 // ((n_components + n_factors * n_components) * itemsize))
    tile = round_up(max(tile, 1), wide)

    # Cycles a row for each way of accumulating, counted from their loads and multiplications.
    def by_blocks(top: int, size: int) -> float:
        return sum(10 * -(-min(i + 4, size) // 4) + 4 for i in range(top, size, 4)) / narrow

    def by_listing(top: int, size: int) -> float:
        return 3 + 3 * -(-size // narrow) + sum(5 * -(-min(i + 8, size) // narrow) for i in range(top, size, 8))

    def triangle(top: int, size: int) -> tuple[int, int]:
        return round_up(size - top, 8), round_up(size, max(narrow, 8))

    if form == DENSE:
        pairs = 1.5 * n_features * (n_features + 1) / 2 / narrow
        all_rows, second = (
            pairs if n_features <= PAIRWISE_FEATURES else by_blocks(0, n_features),
            triangle(0, n_features),
        )
        return Layout(tile, second[1], 0, 0, second, (0, 0, 0), all_rows / by_listing(0, n_features), False)
    size = n_features + n_factors
    padded, products = round_up(size, wide), (1, *triangle(0, size)) if form == WHITENED else (0, 0, 0)
    all_rows, listed = 1.5 * n_features / narrow, 1.5 + 4.2 * -(-n_features // wide)
    if form == FACTORS:
        products = (n_components, *triangle(n_features, size))
        all_rows, listed = all_rows + by_blocks(n_features, size), listed + n_factors + by_listing(n_features, size)
    by_rows = form == DIAGONAL and n_components <= min(6, 2 * n_features // wide)
    projected = round_up(rank - n_factors, 4), round_up(n_factors, 4)
    return Layout(tile, padded, *projected, (1, padded), products, all_rows / listed, by_rows)


def _aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


_threads = threading.local()


def scratch_for(layout: Layout, n_components: int, dtype: np.dtype) -> Scratch:
    """This thread's buffers, kept while the shape stays the same."""
    key = (layout, n_components, dtype)
    if getattr(_threads, "key", None) != key:
        # One more cache line a row keeps rows a power of two apart from sharing cache sets.
        line, tile, padded = 64 // dtype.itemsize, layout.tile, layout.padded_features

        def along_rows(*shape: int) -> np.ndarray:
            return _aligned_zeros((*shape, tile + line), dtype)

        def along_features(count: int) -> np.ndarray:
            return _aligned_zeros((count, padded + line), dtype)

        _threads.scratch = Scratch(
            columns=along_rows(padded + 4),
            whitened=along_rows(layout.whitened_features),
            factors=along_rows(n_components, layout.padded_factors),
            shares=along_rows(n_components),
            per_row=along_rows(4),
            weighted=along_rows(4),
            rows=along_features(tile),
            listed_centred=along_features(tile),
            listed_weighted=along_features(tile),
            listed=np.zeros((n_components, tile), np.int16),
            lengths=np.zeros(n_components, np.intp),
        )
        _threads.key = key
    return _threads.scratch
