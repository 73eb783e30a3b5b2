"""The kernels as they are really launched, compiled for an H100 with no GPU present."""

import re
import subprocess

import numpy as np
import pytest

from daskgmm.kernels.result import Wanted
from tests.examples import random_mixture

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")

SMALLEST_SHARED_MEMORY = 99 * 1024  # a block's, on any GPU of compute capability 8.0 or later


class Hopper:
    """All that Triton asks of a driver before it launches."""

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return triton.backends.compiler.GPUTarget("cuda", 90, 32)


@pytest.fixture
def compile_sweep(monkeypatch):
    from daskgmm.kernels.gpu.launch import launch
    from daskgmm.kernels.gpu.scores import Batch
    from daskgmm.kernels.gpu.terms import upload

    run, compiled = triton.JITFunction.run, {}

    def compile_only(kernel, *arguments, grid, warmup, **options):
        compiled[kernel.__name__] = run(kernel, *arguments, grid=grid, warmup=True, **options)

    def compile_sweep(family, n_features, n_components, spread, options=False):
        mixture = random_mixture(np.random.default_rng(0), family, n_components, n_features, spread * n_features**0.5)
        extras = (torch.empty(1000), torch.empty(1000, dtype=torch.int32)) if options else (None, None)
        batch = Batch(torch.empty(1000, n_features), *extras)
        launch(batch, upload(mixture, torch.device("cpu")), Wanted(statistics=True, components=options))
        return compiled

    monkeypatch.setattr(triton.runtime.driver, "_active", Hopper())
    monkeypatch.setattr(triton.JITFunction, "run", compile_only)
    return compile_sweep


def inspect(kernel, folder):
    """The machine instructions used, and the bytes of registers that spill to the stack."""
    path = folder / "kernel.cubin"
    path.write_bytes(kernel.asm["cubin"])
    command = [triton.knobs.nvidia.cuobjdump.path, "--dump-sass", "--dump-resource-usage", path]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    instructions = re.findall(r"\*/\s+(?:@!?U?P\w+\s+)?([A-Z][A-Z0-9]+)", text)
    return set(instructions), int(re.search(r"STACK:(\d+)", text)[1])


@pytest.mark.parametrize(
    ("shape", "products"),
    [
        (("full", 16, 16, 1), {"score_rows": "HGMMA", "list_rows": None, "listed_moments": "HMMA"}),
        (("full", 64, 32, 1), {"score_rows": "HGMMA", "list_rows": None, "listed_moments": "HGMMA"}),
        (("full", 128, 256, 1), {"score_rows": "HGMMA", "list_rows": None, "listed_moments": "HGMMA"}),
        (("diag", 64, 256, 0.3), {"score_rows": "HGMMA", "expanded_moments": "HGMMA"}),
        (("diag", 128, 1024, 0.3), {"score_rows": "HGMMA", "expanded_moments": "HGMMA"}),
        (("diag", 128, 1024, 30), {"score_rows": None, "list_rows": None, "listed_moments": None}),
        (("tied", 70, 3, 1, True), {"score_rows": "HGMMA", "list_rows": None, "listed_moments": "HGMMA"}),
        (("diag", 3, 5, 0.3, True), {"score_rows": "HGMMA", "expanded_moments": "HMMA"}),
    ],
    ids=lambda value: "-".join(map(str, value)) if isinstance(value, tuple) else "",
)
def test_kernels_use_tensor_cores_and_fit_the_chip(shape, products, compile_sweep, tmp_path):
    kernels = compile_sweep(*shape)
    assert kernels.keys() == products.keys()
    for name, kernel in kernels.items():
        instructions, spilled = inspect(kernel, tmp_path)
        assert instructions & {"HGMMA", "HMMA"} == {products[name]} - {None}, name
        assert not instructions & {"ATOM", "ATOMG", "ATOMS", "RED", "REDG"}, name
        assert "DADD" in instructions or name == "list_rows"
        assert kernel.metadata.shared <= SMALLEST_SHARED_MEMORY, name
        assert spilled == 0, name
