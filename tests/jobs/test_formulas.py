"""Adaptation, group sums, top components, marginals, conditionals and quantiles, against the reference."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from daskgmm import GaussianDiscriminant, GaussianMixture, load, open_data
from daskgmm.commands.main import main
from daskgmm.conflicts import UNSUITED
from daskgmm.errors import InputError
from daskgmm.model.families import FAMILIES, MCLUST
from daskgmm.model.features import Features, Transform
from daskgmm.model.fitted import FittedModel
from daskgmm.model.noise import Noise
from tests import reference
from tests.examples import random_mixture

NAMES = ("a", "b", "c", "d")
EVERY = [*FAMILIES, *(code for code, family in MCLUST.items() if family.coupled)]


def example(family, transforms=None, **changes):
    """An estimator, its weights, means and matrices, and 12 rows with some gaps."""
    rng = np.random.default_rng(1)
    if family in FAMILIES:
        mixture = random_mixture(rng, family, 3, 4)
    else:
        kind = MCLUST[family]
        free = random_mixture(rng, "diag" if family[2] == "I" else "full", 3, 4)
        mixture = replace(free, family=kind, covariance=kind.couple(free.covariance, free.weights, free.covariance))
    rows = rng.normal(size=(12, 4))
    rows[::4, 1] = rows[::3, 3] = np.nan
    model = FittedModel(replace(mixture, **changes), Features(NAMES, True, transforms or {}))
    return GaussianMixture.from_model(model), parameters_of(model.mixture), rows


def parameters_of(mixture):
    return mixture.weights, mixture.means, mixture.matrices()


def assert_all_close(found, expected):
    for mine, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(mine, theirs, atol=1e-9)


@pytest.mark.parametrize("family", EVERY)
def test_adapt(family):
    model, before, rows = example(family)
    rows = rows[:2]  # Fewer than the components.
    weights, means, matrices = reference.adapt(rows, *before, 3, family)
    assert_all_close(parameters_of(model.adapt(rows, 3).model_.mixture), (before[0], means, before[2]))
    found = parameters_of(model.adapt(rows, 3, ("weights", "means", "covariances")).model_.mixture)
    if family == "factor" or family not in FAMILIES:  # No closed form: it must gain on the reference's scatter.
        mass = reference.e_step(rows, *before)["mass"] + 3
        scatters = matrices * mass[:, None, None]
        assert reference.deviance(found[2], scatters, mass) < reference.deviance(before[2], scatters, mass)
        matrices = found[2]
    assert_all_close(found, (weights, means, matrices))
    assert_all_close(parameters_of(model.model_.mixture), before)


@pytest.mark.parametrize("family", EVERY)
def test_statistics(family):
    model, parameters, rows = example(family)
    speakers = np.array(["y", "x", "z"] * 4)
    found = model.statistics(rows, by=speakers)
    assert list(found.groups["group"]) == ["x", "y", "z"]
    for group, name in enumerate("xyz"):
        sums = reference.e_step(rows[speakers == name], *parameters)
        second = sums["second"].sum(0, keepdims=True) if family == "tied" else sums["second"]
        second = second if found.second.ndim == 4 else second.diagonal(0, 1, 2)
        assert_all_close([part[group] for part in found[1:]], (sums["mass"], sums["first"], second))


@pytest.mark.parametrize("family", EVERY)
def test_marginal_condition_and_quantiles(family, tmp_path):
    model, (weights, means, matrices), rows = example(family)
    model.marginal(["d", "a"]).save(tmp_path / "model.npz")
    found = load(tmp_path / "model.npz")
    assert list(found.feature_names_in_) == ["d", "a"]
    assert_all_close(
        parameters_of(found.model_.mixture), (weights, means[:, [3, 0]], matrices[:, [3, 0]][:, :, [3, 0]])
    )

    expected = reference.given(np.array([np.nan, 0.5, np.nan, -1]), weights, means, matrices)
    assert_all_close(parameters_of(model.condition({"d": -1, "b": 0.5}).model_.mixture), expected)

    quantiles = model.predict_quantiles(pd.DataFrame(rows[:, 1:], columns=NAMES[1:]), "a", [0.05, 0.7])
    for row, values in zip(rows, quantiles, strict=True):
        shares, centres, spreads = reference.given(np.r_[np.nan, row[1:]], weights, means, matrices)
        below = norm.cdf(values[:, None], centres[:, 0], np.sqrt(spreads[:, 0, 0])) @ shares
        np.testing.assert_allclose(below, [0.05, 0.7], atol=1e-8)


def test_noise_and_transforms_follow_the_product_rule():
    noise = Noise(0.3, np.zeros(4), np.array([16.0, 9, 8, 7]), True)
    model, _, _ = example("full", {"a": Transform("log"), "b": Transform("log")}, noise=noise)
    values = {"b": 20.0, "c": 1.0, "d": -0.5}
    rows = pd.DataFrame({"a": np.exp(np.linspace(-8, 8, 4001)), **values})
    densities = model.condition(values).score_samples(rows)
    np.testing.assert_allclose(densities, model.score_samples(rows) - model.marginal(list(values)).score_samples(rows))
    below = np.cumsum(np.exp(densities) * rows.a) * 0.004
    found = model.predict_quantiles(rows[:1], "a", [0.1, 0.6])[0]
    np.testing.assert_allclose(np.interp(found, rows.a, below), [0.1, 0.6], atol=2e-3)


def test_top_and_quantiles_from_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, parameters, rows = example("full")
    shares = reference.e_step(rows, *parameters)["shares"]
    best, chances = model.predict_top(np.vstack([rows, np.full(4, np.nan)]), 2)
    np.testing.assert_array_equal(best, [*np.argsort(-shares)[:, :2], [-1, -1]])
    np.testing.assert_allclose(chances[:-1], -np.sort(-shares)[:, :2])

    model.save("model.npz")
    table = pd.DataFrame(rows, columns=NAMES).drop(columns="c")
    table.to_parquet("rows.parquet")
    assert main(["predict", "model.npz", "rows.parquet", "--target", "c", "--top", "2", "-o", "out.parquet"]) == 0
    found = pd.read_parquet("out.parquet")
    np.testing.assert_allclose(
        found[["c_q0.05", "c_q0.5", "c_q0.95"]], model.predict_quantiles(rows[:, [0, 1, 3]], "c")
    )
    best, chances = model.predict_top(table.assign(c=np.nan), 2)
    np.testing.assert_array_equal(found[["top_1", "top_2"]], best)
    np.testing.assert_allclose(found[["top_1_probability", "top_2_probability"]], chances)


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        (lambda model, rows: model.predict_top(rows, 4), "from 1 to 3"),
        (lambda model, rows: model.adapt(rows, 0), "greater than 0"),
        (lambda model, rows: model.adapt(rows, parameters="mean"), "weights, means"),
        (lambda model, rows: model.marginal("e"), "no feature 'e'"),
        (lambda model, rows: model.condition(dict.fromkeys(NAMES, 0)), "no other feature"),
        (lambda model, rows: model.condition({"a": np.nan}), "finite"),
        (lambda model, rows: model.predict_quantiles(rows[:, 1:], "a", [5, 95]), "between 0 and 1"),
        (lambda model, rows: model.predict_quantiles(open_data(rows[:, 1:], errors=np.ones((12, 3))), 0), "errors"),
        (lambda model, rows: model.partial_fit(rows), "how many rows"),
        (lambda _, rows: GaussianMixture().fit(open_data(rows[:, ::2], pca=2)).marginal(0), "principal"),
        (lambda _, rows: GaussianDiscriminant(shrinkage=0.5).fit(rows[:, ::2], [0, 1] * 6).marginal(0), "classifier"),
    ],
)
def test_refusals(job, cause):
    model, _, rows = example("diag")
    with pytest.raises(InputError, match=cause):
        job(model, rows)


def test_the_manual_lists_every_refusal():
    manual = (Path(__file__).parents[2] / "docs/jobs.md").read_text()
    for job, kinds, reason in UNSUITED:
        assert f"| {job} | {', '.join(kinds)} | {reason.partition('. ')[0]} |" in manual


def test_top_components_are_in_order_where_their_probabilities_underflow():
    means = 60.0 * np.array([[3], [0], [2], [1]])
    model = GaussianMixture.from_parameters(np.full(4, 0.25), means, np.ones((4, 1)), covariance_type="diag")
    np.testing.assert_array_equal(model.predict_top(np.zeros((1, 1), "f4"), 4)[0], [[1, 3, 2, 0]])
