"""Data larger than the sample: few passes, a fixed point of the whole data, rare clusters, and choosing K."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal

from daskgmm import GaussianMixture, open_data, select_model
from daskgmm.commands.demo import TRUTH
from daskgmm.fitting.em.stopping import remaining_gain
from daskgmm.fitting.fit import fit
from daskgmm.fitting.settings import Settings
from daskgmm.model.families import FAMILIES
from tests import reference
from tests.examples import blobs, random_mixture


def further(model, x, iterations, **parameters):
    """Plain EM from where the model ended."""
    model.set_params(algorithm="em", tol=0, max_iter=iterations, warm_start=True, **parameters)
    with pytest.warns(UserWarning, match="iteration cap"):
        return model.fit(x)


@pytest.fixture(scope="module")
def demo_rows():
    rng = np.random.default_rng(0)
    return TRUTH.draw(rng.integers(3, size=600_000), rng)


@pytest.mark.parametrize("family", FAMILIES)
def test_few_passes_reach_a_fixed_point(family):
    rng = np.random.default_rng(1)
    x = random_mixture(rng, family, 4, 5, separation=2).draw(rng.integers(4, size=300_000), rng)
    model = GaussianMixture(4, covariance_type=family).fit(x)
    assert model.converged_
    assert 2 < model.n_passes_ <= 10
    mixture = model.model_.mixture
    assert_allclose(
        model.log_likelihood_, reference.log_density(x, mixture.weights, mixture.means, mixture.matrices()).sum()
    )
    assert np.ptp(further(model, x, 20).history_) < 2e-5


def test_with_a_large_reg_covar_the_fixed_point_is_still_the_whole_data_s():
    x, _ = blobs(2, [[0, 0], [4, 0]], (300_000, 200_000))
    model = GaussianMixture(2, reg_covar=0.3).fit(x)
    means, covariances = model.means_, model.covariances_
    further(model, x, 30)
    assert_allclose(means, model.means_, atol=5e-4)
    assert_allclose(covariances, model.covariances_, atol=1e-3)


def test_the_demo_components_come_back(demo_rows):
    model = GaussianMixture(3).fit(demo_rows)
    order = np.argsort(model.means_[:, 1])
    assert_allclose(model.weights_, 1 / 3, atol=0.005)
    assert_allclose(model.means_[order], TRUTH.means, atol=0.02)
    assert_allclose(model.covariances_[order], TRUTH.matrices(), rtol=0.02, atol=0.02)


@pytest.mark.parametrize("start", ["auto", "linspace"])
def test_two_overlapping_normals_come_back(start):
    rng = np.random.default_rng(3)
    model = GaussianMixture(2, init_params=start).fit(
        np.r_[rng.normal(3, 1, 100_000), rng.normal(-5, 3, 100_000)][:, None]
    )
    order = np.argsort(-model.means_[:, 0])
    assert_allclose(model.means_[order, 0], [3, -5], atol=0.035)
    assert_allclose(np.sqrt(model.covariances_[order, 0, 0]), [1, 3], rtol=0.01)


def test_clusters_that_the_sample_misses_are_found():
    x = np.random.default_rng(4).standard_normal((4_000_000, 2), np.float32)
    x[:1_500_000, 0] += 10
    settings = Settings(components=(4,))
    unsampled = np.setdiff1d(np.arange(3_000_000, 3_000_200), fit(open_data(x), Settings()).sample.positions)
    x[unsampled[:40], 1] += 30
    x[unsampled[40:65], 1] -= 25
    outcome = fit(open_data(x), settings)
    assert abs(outcome.sample.rows[:, 1]).max() < 7
    assert_allclose(outcome.mixture.weights[2:] * len(x), [40, 25], rtol=1e-3)
    assert outcome.state.passes <= 10


def test_any_chunking_or_format_gives_the_same_sample_and_fit(demo_rows, tmp_path):
    zarr.create_array(tmp_path / "x.zarr", data=demo_rows, chunks=(7001, 1))
    pd.DataFrame(demo_rows, columns=["a", "b"]).to_parquet(tmp_path / "x.parquet", row_group_size=110_000)
    forms = [demo_rows, da.from_array(demo_rows, (250_000, 2)), tmp_path / "x.zarr", tmp_path / "x.parquet"]
    first, *others = (fit(open_data(form), Settings(components=(3,))) for form in forms)
    for other in others:
        assert_array_equal(other.sample.rows, first.sample.rows)
        assert_allclose(other.mixture.matrices(), first.mixture.matrices(), rtol=1e-7)


def test_the_seed_changes_the_sample(demo_rows):
    first, second = (fit(open_data(demo_rows), Settings(seed=seed)).sample.positions for seed in (0, 1))
    assert_allclose(np.isin(first, second).mean(), 1 / 3, atol=0.01)
    assert_allclose(np.histogram(first, 6)[0], len(first) / 6, rtol=0.03)


def test_a_survey_that_comes_up_short_is_repeated():
    x = np.full((1_000_000, 1), np.nan)
    x[::1000, 0] = np.arange(1000)
    outcome = fit(open_data(x), Settings())
    assert (len(outcome.sample), outcome.state.passes, outcome.summary()["n_skipped"]) == (1000, 2, 999_000)


@pytest.mark.parametrize("criterion", ["bic", "heldout"])
def test_candidates_share_their_reads(demo_rows, criterion):
    selection = select_model(demo_rows, range(1, 6), ["full", "diag"], criterion)
    table = selection.table.set_index(["covariance_type", "n_components"])
    assert len(table) == 10
    assert selection.best.covariance_type == "full"
    assert selection.best.n_components == 3 if criterion == "bic" else table.behind["full", 3] < 30
    assert table.behind["full", 2] > 1000
    assert criterion == "heldout" or table.status["full", 2] == "dropped"
    assert selection.best.n_passes_ <= 15
    assert_allclose(selection.best.log_likelihood_, selection.best.score(demo_rows) * len(demo_rows))


@pytest.mark.parametrize("criterion", ["bic", "aic", "icl"])
def test_the_table_holds_each_model_s_criterion(criterion):
    x, _ = blobs(5, [[0, 0], [9, 0], [0, 9]], 150)
    with pytest.warns(UserWarning, match="best K, 3, is at the edge"):
        selection = select_model(x, [1, 2, 3], criterion=criterion)
    assert_allclose(selection.table[criterion].min(), getattr(selection.best, criterion)(x))
    assert selection.table.agreeing.iloc[-1] == selection.table.finalists.iloc[-1]


def test_held_out_likelihood_punishes_overfitting():
    x = np.random.default_rng(6).normal(size=(400, 6))
    table = select_model(x, [1, 8], criterion="heldout").table
    assert table.log_likelihood[1] > table.log_likelihood[0]
    assert table.heldout[1] > table.heldout[0]


def test_remaining_gain_sees_a_slow_decay():
    gains = 1e-5 * 0.995 ** np.arange(3000)
    assert_allclose(remaining_gain(list(gains[:50])), gains[50:].sum(), rtol=0.05)


def test_a_fit_inside_a_task_does_not_wait_for_the_cluster():
    x, _ = blobs(7, [[0, 0], [9, 0]], 100)
    options = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False}
    with Client(n_workers=1, threads_per_worker=1, **options) as client:
        weights = client.submit(lambda rows: GaussianMixture(2).fit(rows).weights_, x).result(timeout=60)
    assert_allclose(weights, 0.5)
