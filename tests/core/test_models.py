"""The contract of every model beyond plain maximum likelihood: its steps are the reference's, and never lose."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from daskgmm import BayesianGaussianMixture, GaussianDiscriminant, GaussianMixture, Prior, load, open_data, select_model
from daskgmm.errors import InputError
from daskgmm.fitting import effort
from daskgmm.kernels.estep import expect
from daskgmm.kernels.result import Wanted
from daskgmm.model.block import Block
from daskgmm.model.families import MCLUST
from daskgmm.model.noise import Noise
from daskgmm.model.objective import Objective
from tests import reference
from tests.examples import blobs, random_mixture

COUPLED = [code for code, family in MCLUST.items() if family.coupled]
CENTRES = np.array([[0.0, 0, 0], [4, 1, 0], [1, 5, 2]])
X, LABELS = blobs(0, CENTRES, (900, 600, 300))
X = X * [1, 1.5, 0.7]
ERRORS = np.random.default_rng(1).uniform(0.1, 0.6, X.shape)
DIRTY = np.r_[X, np.random.default_rng(2).uniform(-15, 15, (200, 3))]
START = {"means_init": CENTRES * [1, 1.5, 0.7], "weights_init": [0.5, 0.3, 0.2]}
# An estimator, its parameters, its data, and the format of its file.
MODELS = {
    **{code: (GaussianMixture, {"covariance_type": code}, X, 3) for code in COUPLED},
    "prior": (GaussianMixture, {"prior": Prior(mean_precision=20, degrees_of_freedom=50)}, X, 2),
    "prior on VEI": (GaussianMixture, {"prior": "auto", "covariance_type": "VEI"}, X, 3),
    "fixed": (GaussianMixture, {"fixed": ["weights", 0], **START}, X, 2),
    "fixed factors": (GaussianMixture, {"fixed": "means", "covariance_type": "factor", **START}, X, 2),
    "variational": (BayesianGaussianMixture, {}, X, 3),
    "variational tied": (BayesianGaussianMixture, {"covariance_type": "tied"}, X, 3),
    "noise": (GaussianMixture, {"noise": True}, DIRTY, 3),
    "noise, tied, prior": (GaussianMixture, {"noise": True, "covariance_type": "tied", "prior": "auto"}, DIRTY, 3),
    "errors": (GaussianMixture, {}, open_data(X, errors=ERRORS), 2),
}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("name", MODELS)
def test_the_objective_never_falls(name):
    kind, options, data, _ = MODELS[name]
    model = kind(3, algorithm="em", reg_covar=0, tol=0, max_iter=15, init_params="random_from_data", **options)
    history = model.fit(data).history_
    assert np.diff(history).min() > -1e-13
    assert history[-1] > history[0] + 1e-3


@pytest.mark.parametrize("name", MODELS)
def test_a_few_passes_reach_a_fixed_point_that_a_file_keeps(name, monkeypatch, tmp_path):
    kind, options, data, version = MODELS[name]
    monkeypatch.setattr(effort, "SAMPLE_ROWS", 900)
    model = kind(3, n_init=1, **options).fit(data)
    assert model.converged_
    assert 2 < model.n_passes_ <= 12
    model.save(tmp_path / "model.npz")
    assert np.load(tmp_path / "model.npz")["format_version"] == version
    loaded = load(tmp_path / "model.npz")
    assert_array_equal(loaded.score_samples(data), model.score_samples(data))
    assert loaded.n_clusters_ == model.n_clusters_
    if "fixed" not in options:  # A warm start would fix more than the first start gave.
        further = loaded.set_params(warm_start=True, algorithm="em", tol=0, max_iter=15).fit(data).history_
        assert abs(further[-1] - model.history_[-1]) < 5e-5


def scatters_of(sums):
    return sums["second"] - sums["first"][:, :, None] * sums["first"][:, None] / sums["mass"][:, None, None]


@pytest.mark.parametrize("code", COUPLED)
def test_the_m_step_is_the_likeliest_of_its_code(code):
    family = MCLUST[code]
    mixture = replace(
        random_mixture(np.random.default_rng(3), "diag" if code[2] == "I" else "full", 2, 3), family=family
    )
    rows = X[:120]
    sums = reference.e_step(rows, mixture.weights, mixture.means, mixture.matrices())
    right, n_parameters = reference.likeliest(code, scatters_of(sums), sums["mass"])
    statistics = expect(Block(rows, range(120)), mixture, Wanted(statistics=True)).statistics
    for _ in range(10):
        mixture = Objective().maximize(statistics, mixture)
    assert_allclose(mixture.matrices(), right, atol=2e-3)
    assert mixture.n_parameters == n_parameters + 7
    assert_allclose(Objective().project(mixture).matrices(), mixture.matrices(), atol=1e-9)


@pytest.mark.parametrize("code", COUPLED)
def test_the_floor_leaves_a_family_whole(code):
    rows = np.c_[X[:300, :2], np.full(300, 7.0)]
    model = GaussianMixture(2, covariance_type=code, n_init=1).fit(rows)
    mixture = model.model_.mixture
    assert model.converged_
    assert_allclose(Objective().project(mixture).variances, mixture.variances, rtol=1e-6)


def test_codes_are_other_names_and_mclust_is_all_of_them():
    found = select_model(X[:200], 1, ["mclust", "full"])
    assert sorted(found.table.covariance_type) == sorted(family.name for family in MCLUST.values())
    assert GaussianMixture(2, covariance_type="EEI").fit(X[:200]).covariances_.shape == (3,)
    assert GaussianMixture(2, covariance_type="VEI").fit(X[:200]).to_sklearn().covariances_.shape == (2, 3)
    classifier = GaussianDiscriminant(covariance_type="EVV", shrinkage=0).fit(X, LABELS)
    assert np.ptp(np.linalg.det(classifier.covariances_)) < 1e-12
    assert classifier.score(X, LABELS) > 0.9


@pytest.mark.parametrize("gaps", [False, True], ids=["", "gaps"])
@pytest.mark.parametrize(
    ("family", "errors", "noisy", "dtype"),
    [
        ("full", "dense", False, "f8"),
        ("tied", "diagonal", False, "f4"),
        ("diag", "dense", True, "f8"),
        ("full", None, True, "f8"),
        ("tied", None, True, "f8"),
        ("diag", None, True, "f4"),
        ("factor", None, True, "f8"),
    ],
)
def test_the_e_step(family, errors, noisy, dtype, gaps):
    rng, size = np.random.default_rng(4), 7
    mixture = random_mixture(rng, family, 4, size)
    if noisy:
        mixture = replace(mixture, noise=Noise(0.3, rng.normal(size=size), rng.uniform(4, 6, size), True))
    rows = mixture.draw(mixture.choose(45, rng), rng).astype(dtype)
    if gaps:
        rows[rng.random(rows.shape) < 0.2] = np.nan
        rows[0] = np.nan
    roots = rng.normal(0, 0.4, (45, size, 3))
    matrices = roots @ roots.transpose(0, 2, 1) * (1 if errors == "dense" else np.eye(size) * bool(errors))
    given = {"dense": matrices, "diagonal": np.sqrt(matrices.diagonal(0, 1, 2)), None: None}[errors]
    block = Block(rows, range(45), rng.exponential(3, 45), errors=given)
    noise = mixture.noise and (mixture.noise.weight, mixture.noise.centre, mixture.noise.widths)
    parameters = (np.log(mixture.weights * (0.7 if noisy else 1)), mixture.means, mixture.matrices())
    right = reference.general_e_step(rows.astype(float), *parameters, block.weights, matrices, noise)

    result = expect(block, mixture, Wanted(statistics=True, components=True, probabilities=True, filled=True))
    seen, best = ~np.isnan(right["scores"]), right["shares"].argmax(1)
    close = dict.fromkeys(("rtol", "atol"), 1e-9 if dtype == "f8" or errors else 1e-4)
    assert_allclose(result.scores, right["scores"], **close)
    assert_array_equal(result.components, np.where(seen & (best < 4), best, -1))
    assert_array_equal(expect(block, mixture, Wanted(components=True, densities=False)).components, result.components)
    assert (best == 4).any() == noisy
    assert_allclose(result.probabilities[seen], right["shares"][seen, :4], **close)
    assert_allclose(result.filled[seen], right["filled"][seen], **close)
    assert_allclose(result.log_likelihood, block.weights[seen] @ right["scores"][seen], **close)
    assert_allclose(result.ambiguity, -block.weights[seen] @ np.log(right["shares"][seen].max(1)), **close)
    sums = result.statistics.about(mixture.means)
    second = right["second"] if sums.second.ndim == 3 else right["second"].diagonal(0, 1, 2)
    for name in ("mass", "noise", "first"):
        assert_allclose(getattr(sums, name), right[name], **close)
    assert_allclose(sums.second, second.sum(0, keepdims=True) if family == "tied" else second, **close)


def log_posterior(rows, weights, means, covariances, family, prior):
    """From SciPy's densities. A shared covariance, or a spherical one's variance, has its prior once."""
    total = reference.log_density(rows, weights, means, covariances).sum()
    for mean, matrix in zip(means, covariances, strict=True):
        total += stats.multivariate_normal(prior.mean, matrix / prior.mean_precision).logpdf(mean)
    for matrix in covariances[: 1 if "tied" in family else None]:
        if family in ("full", "tied"):
            total += stats.invwishart.logpdf(matrix, prior.degrees_of_freedom, prior.scale * np.eye(len(matrix)))
        else:
            variances = matrix.diagonal()[: 1 if "spherical" in family else None]
            total += stats.invgamma.logpdf(variances, prior.degrees_of_freedom / 2, scale=prior.scale / 2).sum()
    return total


@pytest.mark.parametrize("family", ["full", "tied", "diag", "spherical", "tied_diag", "tied_spherical"])
def test_a_prior_gives_the_mode_of_the_posterior(family):
    rows, prior = X[:60], Prior([1, 2, 3], 0.5, 6, 2.0)
    options = {"covariance_type": family, "prior": prior, "algorithm": "em", "reg_covar": 0, "tol": 1e-13, **START}
    first, last = (GaussianMixture(3, max_iter=count, **options).fit(rows) for count in (0, 500))

    def value(model, shift=0.0, stretch=1.0):
        matrices = model.model_.mixture.matrices() * stretch
        return log_posterior(rows, model.weights_, model.means_ + shift, matrices, family, prior)

    assert_allclose(60 * (last.history_[-1] - last.history_[0]), value(last) - value(first))
    assert abs(value(last, shift=1e-4) - value(last, shift=-1e-4)) < 1e-7
    assert abs(value(last, stretch=1 + 1e-4) - value(last, stretch=1 - 1e-4)) < 1e-7


def test_the_default_prior_is_made_from_the_data_and_prevents_collapse():
    rows = np.r_[X[:40], [[9.0, 9, 9]] * 2]
    options = {"reg_covar": 0, "means_init": [[0, 0, 0], [9, 9, 9]]}
    spelled = Prior(rows.mean(0), 0.01, 5, np.cov(rows.T) / 2 ** (2 / 3))
    auto, own = (GaussianMixture(2, prior=prior, **options).fit(rows) for prior in ("auto", spelled))
    assert_allclose(auto.covariances_, own.covariances_)
    with pytest.raises(InputError, match="singular"):
        GaussianMixture(2, **options).fit(rows)


def test_fixed_parameters_stay_and_the_rest_are_the_likeliest():
    precisions = np.array([np.eye(3)] * 3)
    options = {**START, "precisions_init": precisions, "reg_covar": 0, "algorithm": "em"}
    model = GaussianMixture(3, fixed="means,2", max_iter=1, **options).fit(X[:200])
    sums = reference.e_step(X[:200], np.array(START["weights_init"]), START["means_init"], precisions)
    assert_array_equal(model.means_, START["means_init"])
    assert_allclose(model.weights_, [*(0.8 * sums["mass"][:2] / sums["mass"][:2].sum()), 0.2])
    assert_allclose(model.covariances_, [*(sums["second"] / sums["mass"][:, None, None])[:2], np.eye(3)])
    assert_allclose(model.aic(X) + 2 * len(X) * model.score(X), 2 * (1 + 12))


def test_components_with_one_fixed_mean_find_their_widths():
    rng = np.random.default_rng(5)
    rows = rng.normal(size=(3000, 1)) * rng.choice([0.1, 1, 10], (3000, 1))
    model = GaussianMixture(3, means_init=np.zeros((3, 1)), fixed="means").fit(rows)
    assert not model.means_.any()
    assert_allclose(np.sqrt(np.sort(model.covariances_.ravel())), [0.1, 1, 10], rtol=0.15)


def test_noise_takes_the_debris_and_leaves_the_clusters():
    clean, model = GaussianMixture(3, n_init=1).fit(X), GaussianMixture(3, noise=True, n_init=1).fit(DIRTY)
    assert_allclose(model.means_, clean.means_, atol=0.05)
    assert_allclose([model.noise_weight_, model.weights_.sum()], [0.1, 0.9], atol=0.01)
    for labels in (model.predict(DIRTY), model.set_clusters(2).predict_cluster(DIRTY)):
        assert (labels[: len(X)] == -1).mean() < 0.01
        assert (labels[len(X) :] == -1).mean() > 0.9
    volume = np.ptp(DIRTY, axis=0).prod()
    assert_allclose(model.score_samples([[1e6, 0, 0], [1e200, 0, 0]]), np.log(model.noise_weight_ / volume))
    rows, components = model.set_params(random_state=0).sample(5000)
    assert_allclose([(components == -1).mean(), rows[components == -1].std()], [0.1, 30 / 12**0.5], rtol=0.15)
    assert 0.01 < model.anomalies(DIRTY, 0.02).mean() < 0.03  # Though all the noise has one density.
    given = GaussianMixture(3, noise=1e-5, n_init=1).fit(DIRTY)
    assert_allclose(given.score_samples([[1e6, 0, 0]]), np.log(given.noise_weight_ * 1e-5))


def test_clusters_are_found_under_heavy_noise():
    rng = np.random.default_rng(7)
    centres = rng.uniform(-20, 20, (6, 3))
    rows = np.r_[blobs(7, centres, (1200, 600, 200, 80, 60, 60))[0], rng.uniform(-30, 30, (2500, 3))]
    means = GaussianMixture(6, noise=True, n_init=1).fit(rng.permutation(rows)).means_
    assert np.linalg.norm(means[:, None] - centres, axis=2).min(0).max() < 0.5


def test_errors_are_taken_out_of_the_widths_and_the_values():
    rng = np.random.default_rng(6)
    truth = rng.normal(rng.choice([-1, 1], (3000, 1)), 0.2)
    errors = np.exp(rng.uniform(-2.5, 0.7, truth.shape))
    rows = rng.normal(truth, errors)
    data = open_data(rows, errors=errors, transform="*=standardize")
    model = select_model(data, range(1, 4), n_init=1).best
    assert model.n_components == 2
    drawn, components = model.set_params(random_state=0).sample(5000)
    assert_allclose(drawn[components == 0].std(), 0.2, rtol=0.1)
    assert np.std(model.impute(data) - truth) < 0.7 * np.std(rows - truth)
    assert model.score(data) > model.score(rows) + 1
    assert_array_equal(model.impute(rows), rows)
    assert (model.stability(data, 1).came_back == 1).all()


def test_a_huge_error_is_a_gap():
    model = GaussianMixture(3, n_init=1).fit(X)
    hidden = open_data(X[:50], errors=np.tile([0, 1e100, 0], (50, 1)))
    assert_allclose(model.predict_proba(hidden), model.predict_proba(X[:50] * [1, np.nan, 1]), atol=1e-10)
