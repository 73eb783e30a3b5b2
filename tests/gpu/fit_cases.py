"""Whole fits with device="cuda" against the same on the CPU. test_kernels.py runs these in a process of their own."""

import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from daskgmm import GaussianDiscriminant, GaussianMixture
from daskgmm.kernels.gpu import sweep
from tests.examples import blobs

CENTRES = [[0, 0], [4, 1]]


@pytest.fixture
def launches(monkeypatch):
    """What each launch of the kernels was asked for."""
    asked, launch = [], sweep.launch
    monkeypatch.setattr(sweep, "launch", lambda *arguments: asked.append(arguments[-1]) or launch(*arguments))
    return asked


@pytest.mark.parametrize("family", ["full", "diag"])
def test_a_mixture_fits_and_predicts_as_on_the_cpu(family, launches):
    rows = blobs(0, CENTRES, [70, 50])[0].astype("f4")
    rows[::15, 0] = np.nan
    options = {"covariance_type": family, "algorithm": "em", "means_init": CENTRES, "tol": 1e-2}
    on_cpu = GaussianMixture(2, **options).fit(rows)
    assert not launches
    on_gpu = GaussianMixture(2, **options, device="cuda").fit(rows)
    assert len(launches) >= on_gpu.n_iter_ == on_cpu.n_iter_
    assert_allclose(on_gpu.lower_bound_, on_cpu.lower_bound_, rtol=1e-6)
    assert_allclose(on_gpu.covariances_, on_cpu.covariances_, atol=1e-5)
    assert_allclose(on_gpu.predict_proba(rows), on_cpu.predict_proba(rows), atol=1e-5)
    assert launches[-1].probabilities


def test_a_classifier_predicts_as_on_the_cpu(launches):
    rows, labels = blobs(1, CENTRES, [70, 50])
    rows = rows.astype("f4")
    on_cpu, on_gpu = (GaussianDiscriminant(shrinkage=0.1, device=name).fit(rows, labels) for name in ("cpu", "cuda"))
    assert_array_equal(on_gpu.predict(rows), on_cpu.predict(rows))
    assert launches


def test_the_command_fits_as_on_the_cpu_and_says_where(tmp_path):
    rows = blobs(2, CENTRES, [70, 50])[0].astype("f4")
    pq.write_table(pa.table({"x": rows[:, 0], "y": rows[:, 1]}), tmp_path / "rows.parquet")
    flags = ["-k", "2", "--algorithm", "em", "--n-init", "1", "--tol", "1e-2", "--device", "cuda", "--json"]
    command = [sys.executable, "-m", "pipelines.fit", tmp_path / "rows.parquet", *flags, "-o", tmp_path / "run"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "the CPU takes any step" in " ".join(run.stderr.split())
    on_cpu = GaussianMixture(2, algorithm="em", n_init=1, tol=1e-2).fit(rows)
    assert_allclose(json.loads(run.stdout)["log_likelihood"], on_cpu.log_likelihood_, rtol=1e-6)
