"""BayesianGaussianMixture gives scikit-learn's answers, and empties the components that are not needed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.mixture import BayesianGaussianMixture as Theirs
from sklearn.utils.estimator_checks import check_estimator

from daskgmm import BayesianGaussianMixture, select_model
from daskgmm.fitting import effort
from tests.examples import blobs

CENTRES = [[0, 0], [7, 1], [1, 6]]
X = blobs(0, CENTRES, (90, 60, 30))[0]
ATTRIBUTES = "weights means covariances precisions_cholesky weight_concentration mean_precision degrees_of_freedom"
PRIORS = "weight_concentration_prior mean_precision_prior mean_prior degrees_of_freedom_prior covariance_prior"


@pytest.mark.filterwarnings("ignore")
def test_check_estimator():
    results = check_estimator(BayesianGaussianMixture(), on_fail=None)
    assert len(results) > 30
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}


class InOrder(Theirs):
    """With its heaviest component first, since a Dirichlet process depends on the order."""

    def _initialize(self, X, resp):
        super()._initialize(X, resp[:, np.argsort(-resp.sum(0))])


@pytest.mark.parametrize("kind", ["dirichlet_process", "dirichlet_distribution"])
@pytest.mark.parametrize("family", ["full", "tied", "diag", "spherical"])
def test_the_posterior_is_scikit_learn_s(family, kind):
    options = {"n_components": 3, "covariance_type": family, "weight_concentration_prior_type": kind}
    options |= {"tol": 1e-10, "max_iter": 500, "reg_covar": 0.01, "n_init": 1}
    if kind == "dirichlet_process":
        scale = {"diag": [1.0, 2.0], "spherical": 1.5}.get(family, [[1, 0.5], [0.5, 2]])
        options |= dict(zip(PRIORS.split(), (2.0, 0.1, [1.0, 2.0], 3.5, scale), strict=True))
    ours, right = BayesianGaussianMixture(**options).fit(X), InOrder(**options, random_state=0).fit(X)
    for name in f"{ATTRIBUTES} {PRIORS}".split():
        assert np.shape(getattr(ours, f"{name}_")) == np.shape(getattr(right, f"{name}_")), name
        assert_allclose(getattr(ours, f"{name}_"), getattr(right, f"{name}_"), rtol=1e-4, atol=1e-5, err_msg=name)
    assert_allclose(ours.lower_bound_, right.lower_bound_, rtol=1e-7)
    assert_allclose(ours.score_samples(X), right.score_samples(X), atol=1e-4)
    assert_allclose(ours.predict_proba(X), right.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("sample_rows", [2000, 20_000], ids=["in passes", "in the sample"])
def test_spare_components_end_up_empty_and_make_no_cluster(sample_rows, monkeypatch, recwarn):
    monkeypatch.setattr(effort, "SAMPLE_ROWS", sample_rows)
    x = blobs(1, 3 * np.array(CENTRES), (3000, 2000, 1000) if sample_rows == 2000 else (300, 200, 100))[0]
    model = BayesianGaussianMixture(7).fit(x)
    assert model.converged_
    assert model.n_passes_ <= 5
    assert_allclose(model.weights_, [1 / 2, 1 / 3, 1 / 6, 0, 0, 0, 0], atol=0.005)
    assert model.n_clusters_ == 3
    assert not recwarn.list
    assert_allclose(model.covariance_prior_, np.cov(x.T))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_candidates_are_compared_by_their_bound():
    found = select_model(
        X, [1, 2, 3], n_init=1, variational=True, covariance_prior=np.eye(2), mean_precision_prior=0.01
    )
    assert found.best.n_components == 3
    assert_allclose(found.table.bound.min(), -2 * len(X) * found.best.history_[-1])


def test_with_gaps_the_priors_come_from_the_observed_values():
    x = X.copy()
    x[::3, 0] = np.nan
    model = BayesianGaussianMixture(1).fit(x)
    assert_allclose(model.mean_prior_, np.nanmean(x, axis=0))
    assert_allclose(model.covariance_prior_.diagonal(), np.nanvar(x, axis=0) * len(x) / (len(x) - 1))
