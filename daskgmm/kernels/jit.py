"""The compiler's flags, in one place."""

from collections.abc import Callable
from typing import Any

import numba

from daskgmm.kernels.cache import KernelCache

# No fastmath, which would remove the NaN checks that gaps rely on. Kernels allocate nothing, so they
# need no reference counts.
_FLAGS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """A function that Python calls. It is cached on disk."""
    dispatcher: Any = numba.njit(**_FLAGS)(function)
    dispatcher._cache = KernelCache(f"{function.__module__}.{function.__name__}")
    return dispatcher


def stage(function: Callable[..., Any]) -> Any:
    """A function that only kernels call; it is cached as part of them. Left as calls, stages cost up to a third.

    Numba compiles a stage again for each literal argument, so callers of large ones write `np.intp(0)` for 0.
    """
    flags: dict[str, Any] = {**_FLAGS, "no_cpython_wrapper": True, "forceinline": True}
    return numba.njit(**flags)(function)
