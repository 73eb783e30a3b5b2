"""Each thread's buffers for the tile kernel."""

import math
import threading

import numpy as np

from daskgmm.kernels.arguments import Scratch
from daskgmm.kernels.layout import Layout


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
