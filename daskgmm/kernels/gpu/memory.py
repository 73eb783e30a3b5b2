"""This process's share of its GPU: streams, pinned staging, and the budget for rows that stay there."""

import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from queue import SimpleQueue
from typing import Any

import numpy as np
import torch

from daskgmm.kernels.devices import interpreted

ON_GPU = not interpreted()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")

# Enough to copy in, compute and copy out at once. Each keeps its own buffers, so with a stream for every
# thread, memory would grow with the number of cores.
_N_STREAMS = 4
_KEPT_SHARE = 0.5
_INTERPRETER_FREE_BYTES = 1 << 30


class Budget:
    """Bytes lent out, each until its owner dies."""

    def __init__(self, free: int) -> None:
        self.free = free
        self._lock = threading.RLock()  # An owner may be collected while this thread holds it.

    def claim(self, owner: Any, size: int) -> bool:
        with self._lock:
            if size > self.free:
                return False
            self.free -= size
        weakref.finalize(owner, self._release, size)
        return True

    def _release(self, size: int) -> None:
        with self._lock:
            self.free += size


class Gpu:
    def __init__(self) -> None:
        self.budget = Budget(int(_KEPT_SHARE * (torch.cuda.mem_get_info()[0] if ON_GPU else _INTERPRETER_FREE_BYTES)))
        self._idle: SimpleQueue[torch.cuda.Stream | None] = SimpleQueue()
        for _ in range(_N_STREAMS):
            self._idle.put(torch.cuda.Stream() if ON_GPU else None)

    @contextmanager
    def stream(self) -> Iterator[None]:
        """Work queued inside is done on leaving, so the host and other streams may then use its tensors."""
        stream = self._idle.get()
        try:
            with torch.cuda.stream(stream):
                yield
            if stream is not None:
                stream.synchronize()
        finally:
            self._idle.put(stream)


@cache
def gpu() -> Gpu:
    return Gpu()


def staged(array: np.ndarray, dtype: torch.dtype) -> torch.Tensor:
    """A pinned copy, which the GPU can fetch while it computes. Columns stay columns: the GPU transposes faster."""
    if array.ndim == 2 and abs(array.strides[0]) < abs(array.strides[1]):
        return staged(array.T, dtype).T
    pinned = torch.empty(array.shape, dtype=dtype, pin_memory=ON_GPU)
    np.copyto(pinned.numpy(), array)
    return pinned
