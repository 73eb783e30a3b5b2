"""The further models from the command line, and the options that they refuse."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from daskgmm import BayesianGaussianMixture, GaussianMixture, Prior, load
from daskgmm.commands.main import main
from daskgmm.conflicts import CONFLICTS
from daskgmm.errors import InputError
from tests.examples import blobs


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, labels = blobs(0, [[0, 0], [8, 2]], (200, 100))
    x[:20] = np.random.default_rng(0).uniform(-40, 40, (20, 2))
    frame = pd.DataFrame({"x": x[:, 0], "y": x[:, 1], "dx": 0.5, "kind": np.array(["p", "q"])[labels]})
    frame.to_parquet("rows.parquet")
    return frame


def run(words):
    return main([*words.split(), "--quiet"])


def test_noise_errors_and_a_prior_through_every_command(table, capsys):
    assert (
        run("fit rows.parquet -k 2 --covariance VEV --noise --prior --errors x=dx --n-init 1 --bootstrap 3 -o run") == 0
    )
    said = " ".join(capsys.readouterr().out.split())
    report = Path("run/report.html").read_text()
    for words in ("uniform noise", "measurement errors", "conjugate prior", "3 bootstrap replicates"):
        assert words in said
        assert words in report
    model = load("run")
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["noise_weight"] == model.noise_weight_
    assert_allclose(summary["standard_errors"]["means"], model.standard_errors(table, 3).means, rtol=1e-3)

    assert run("predict run rows.parquet --impute -o scored.parquet") == 0
    scored = pd.read_parquet("scored.parquet")
    assert_allclose(scored.log_density.sum(), summary["log_likelihood"])
    assert (scored.cluster[:20] == -1).mean() > 0.8
    assert scored.y.equals(table.y)
    assert scored.x[scored.cluster == 0].std() < table.x[scored.cluster == 0].std()
    assert run("sample run -n 500 -o drawn.parquet") == 0
    assert set(pd.read_parquet("drawn.parquet").component) == {-1, 0, 1}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--labels kind --noise", "both labels and noise"),
        ("--labels kind --errors x=dx", "both labels and measurement errors"),
        ("--variational --covariance mclust", "both variational Bayes and a partly shared covariance"),
        ("--variational --bootstrap 5", "both variational Bayes and the bootstrap"),
        ("--variational --criterion aic", "both variational Bayes and a criterion"),
        ("--prior --covariance factor", "both factor covariance and a prior"),
        ("--fix 0 --covariance VEV", "both fixed components and a partly shared covariance"),
        ("--fix means -k 2", "need a start"),
        ("--fix widths", "'widths' cannot be fixed"),
        ("--bootstrap 1", "at least 2"),
    ],
)
def test_refusals_come_before_any_work(flags, message, table, capsys):
    assert run(f"fit rows.parquet -o run {flags}") == 2
    assert message in capsys.readouterr().err
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (GaussianMixture(prior="flat"), "a daskgmm.Prior"),
        (GaussianMixture(prior=Prior(mean=[0])), r"shape \(1,\)"),
        (GaussianMixture(prior=Prior(scale=[[1, 2], [2, 1]])), "positive-definite"),
        (GaussianMixture(noise=-1.0), "density of the noise"),
        (GaussianMixture(means_init=[[0, 0]], fixed="covariances"), "Give precisions_init"),
        (GaussianMixture(means_init=[[0, 0]], fixed=[1]), "no component 1"),
        (GaussianMixture(covariance_type="mclust"), "select_model"),
        (BayesianGaussianMixture(degrees_of_freedom_prior=1), "greater than 1"),
        (BayesianGaussianMixture(weight_concentration_prior_type="flat"), "dirichlet_process"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_parameters_name_their_remedy(model, message):
    with pytest.raises(InputError, match=message):
        model.fit(np.eye(2))


def test_the_manual_lists_every_refused_pair():
    manual = (Path(__file__).parents[2] / "docs/models.md").read_text()
    for first, others, reason in CONFLICTS:
        assert f"| {first} | {', '.join(others)} | {reason} |" in manual
