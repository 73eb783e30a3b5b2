"""Updates, against one fit to all the rows."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from daskgmm import GaussianMixture, load, open_data
from daskgmm.commands.main import main
from daskgmm.errors import InputError
from daskgmm.updating import rows_behind
from tests.examples import blobs

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ROWS = blobs(0, [[0, 0, 0], [7, 2, 0]], [900, 600])[0]


@pytest.mark.parametrize(
    "options",
    [
        *({"covariance_type": family} for family in ("full", "tied", "tied_diag", "spherical", "factor", "VEV")),
        {"reg_covar": 0.5},
        {"noise": 1e-4},
    ],
    ids=str,
)
def test_updates_end_where_one_fit_does(options):
    model = GaussianMixture(2, n_init=1, **options)
    for part in np.split(ROWS, 3):
        model.partial_fit(part)
    whole = GaussianMixture(2, n_init=1, **options).fit(ROWS)
    assert model.score(ROWS) == pytest.approx(whole.score(ROWS), abs=2e-3)
    np.testing.assert_allclose(model.means_, whole.means_, atol=0.02)


@pytest.mark.parametrize("sample_rows", [10_000, 300])
@pytest.mark.parametrize("weighting", ["counts", "weights"])
def test_decay_and_weights_are_exact_for_one_gaussian(weighting, sample_rows, monkeypatch):
    monkeypatch.setattr("daskgmm.fitting.effort.sample_size", lambda *_: sample_rows)
    weights = np.r_[np.full(500, 2.0), np.arange(1000) % 7]
    model = GaussianMixture().fit(open_data(ROWS[:500], **{weighting: weights[:500]}))
    model.partial_fit(open_data(ROWS[500:] + 3, **{weighting: weights[500:]}), decay=0.25)
    rows, weights = np.vstack([ROWS[:500], ROWS[500:] + 3]), np.r_[weights[:500] / 4, weights[500:]]
    np.testing.assert_allclose(model.means_[0], np.average(rows, 0, weights))
    np.testing.assert_allclose(model.covariances_[0], np.cov(rows.T, aweights=weights, ddof=0), atol=1e-9)
    assert model.n_passes_ == 1 + (sample_rows < 1000)


def test_the_anomaly_rate_is_that_of_the_old_rows_and_the_new():
    rng = np.random.default_rng(0)

    def days(count):
        return rng.standard_t(5, (4 * count, 2)), rng.normal([4, 0], 2, (count, 2))

    usual, odd = days(3000)
    model = GaussianMixture().fit(usual).partial_fit(odd)
    assert model.anomalies(np.vstack(days(20_000)), 0.02).mean() == pytest.approx(0.02, rel=0.2)


def test_fixed_parameters_stay_and_errors_are_removed():
    start = np.array([[7.0, 2, 0], [0, 0, 0]])
    model = GaussianMixture(2, means_init=start, fixed="means").fit(ROWS[:500]).partial_fit(ROWS[500:])
    np.testing.assert_array_equal(model.means_, start)
    blurred = ROWS + np.random.default_rng(0).normal(size=ROWS.shape)
    model = GaussianMixture().fit(ROWS[:100]).partial_fit(open_data(blurred, errors=np.ones(ROWS.shape)))
    np.testing.assert_allclose(model.covariances_[0], np.cov(ROWS.T), atol=0.3)


def test_a_prior_is_refused():
    with pytest.raises(InputError, match="prior"):
        GaussianMixture(prior="auto").fit(ROWS).partial_fit(ROWS)


@pytest.mark.parametrize("version", [1, 2])
def test_older_files_know_their_rows(version):
    model = load(Path(__file__).parents[1] / f"storage/format_{version}/model.npz")
    before = rows_behind(model.model_)
    assert before == pytest.approx(round(before), abs=1e-6)
    model.partial_fit(model.sample(50)[0])
    assert rows_behind(model.model_) == pytest.approx(before + 50)


def test_the_command_replaces_a_model_only_when_asked(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(ROWS, columns=list("xyz"))
    table[500:].to_parquet("new.parquet")
    model = GaussianMixture(2, n_init=1).fit(open_data(table[:500], transform="x=standardize"))
    Path("run").mkdir()
    model.save("run/model.npz")
    saved = Path("run/model.npz").read_bytes()
    command = ["update", "run", "new.parquet", "--decay", "0.5", "-o", "run"]
    assert main(command) == 2
    assert main([*command, "--overwrite", "--where", "x > 99"]) == 2
    assert Path("run/model.npz").read_bytes() == saved
    assert main([*command, "--overwrite", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["n_rows"] == 1250
    np.testing.assert_allclose(load("run").means_, model.partial_fit(table[500:], decay=0.5).means_)
