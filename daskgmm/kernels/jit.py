"""The compiler's flags, in one place."""

from collections.abc import Callable
from typing import Any

import numba

# No fastmath, which would remove the NaN checks that gaps rely on. Kernels allocate nothing, so they
# need no reference counts.
_FLAGS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """A function that Python calls. It is cached on disk wherever a folder is writable."""
    try:
        return numba.njit(cache=True, **_FLAGS)(function)
    except RuntimeError:
        return numba.njit(**_FLAGS)(function)


def stage(function: Callable[..., Any]) -> Any:
    """A function that only kernels call; it is cached as part of them. Left as calls, stages cost up to a third.

    Numba compiles a stage again for each literal argument, so callers of large ones write `np.intp(0)` for 0.
    """
    flags: dict[str, Any] = {**_FLAGS, "no_cpython_wrapper": True, "forceinline": True}
    return numba.njit(**flags)(function)
