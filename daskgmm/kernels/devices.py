"""Which devices can run the E-step here, and which work each takes. Nothing heavy loads until a GPU is asked for."""

from importlib.util import find_spec

import numpy as np

from daskgmm.choices import DEVICES
from daskgmm.errors import InputError
from daskgmm.model.covariances import LowRank
from daskgmm.model.families import family_named


def require_device(device: str) -> None:
    """Raise InputError, saying what is missing, unless this process can compute on `device`."""
    if device not in DEVICES:
        raise InputError(f"unknown device {device!r}: choose from {', '.join(DEVICES)}")
    if device == "cpu":
        return
    if missing := [name for name in ("torch", "triton") if find_spec(name) is None]:
        raise InputError(
            f"device cuda needs {' and '.join(missing)}: install the GPU extra with "
            '`pip install ".[gpu]"`, or use device cpu'
        )
    import torch

    if interpreted():
        return
    if torch.version.cuda is None:
        raise InputError(
            f"device cuda found no GPU: PyTorch {torch.__version__} was built without CUDA. "
            "Install a CUDA build of it on a machine with an NVIDIA GPU, or use device cpu"
        )
    if not torch.cuda.is_available():
        raise InputError("device cuda found no GPU: check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or use device cpu")
    if torch.cuda.get_device_capability() < (8, 0):
        raise InputError(
            f"device cuda needs compute capability 8.0 (Ampere) or later, which {torch.cuda.get_device_name()} lacks: "
            "use device cpu"
        )


def interpreted() -> bool:
    """Whether TRITON_INTERPRET has Triton run the GPU's kernels on the CPU."""
    import triton

    return triton.knobs.runtime.interpret


def describe_path(device: str, dtype: np.dtype, family_name: str, has_gaps: bool) -> str | None:
    """The sentence with which a run says where its E-step is computed; None if no GPU was asked for."""
    if device == "cpu":
        return None
    if family_named(family_name).form is LowRank:
        return "The E-step runs on the CPU: the GPU kernels do not cover factor covariances."
    if dtype != np.float32:
        return "The E-step runs on the CPU: the data is float64. Store it as float32 to use the GPU."
    place = "in Triton's interpreter, in place of a GPU" if interpreted() else "on the GPU"
    gaps = "rows with gaps, and " if has_gaps else ""
    return f"The E-step runs {place}; the CPU takes {gaps}any step that needs float64."
