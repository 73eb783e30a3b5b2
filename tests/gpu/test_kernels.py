"""Runs the cases in a new process, since Triton chooses between compiling and interpreting as it is imported."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

NEEDS_A_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize(
    "interpret", [pytest.param("1", id="interpreter"), pytest.param("0", id="GPU", marks=NEEDS_A_GPU)]
)
def test_cases(interpret):
    files = sorted(Path(__file__).parent.glob("*_cases.py"))
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files]
    variables = {"TRITON_INTERPRET": interpret, "OMP_NUM_THREADS": "1"}  # Threads only slow such small products.
    run = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
