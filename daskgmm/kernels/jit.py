"""The compiler's flags, in one place."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

# No fastmath, which would remove the NaN checks that gaps rely on. Kernels allocate nothing, so they
# need no reference counts.
_FLAGS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
# Numba's cache watches only a kernel's own file, and would go on running old stages after an edit or a pull.
_EDITION = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


def kernel(function: Callable[..., Any]) -> Any:
    """A function that Python calls. It is cached on disk wherever a folder is writable."""
    function.__qualname__ += f"_{_EDITION:08x}"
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
