"""scikit-learn's fitted attributes as views of a mixture. Scripts also assign to them, to build or reorder a model."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from daskgmm.errors import InputError
from daskgmm.model.covariances import Covariance, Dense, Diagonal, LowRank
from daskgmm.model.families import Family
from daskgmm.model.features import Features
from daskgmm.model.fitted import FittedModel
from daskgmm.model.mixture import Mixture
from daskgmm.model.validation import checked_mixture, checked_spread, checked_weights


def _packed(mixture: Mixture, of_dense: Callable[[Dense], Any], power: float) -> np.ndarray:
    covariance = mixture.covariance
    if isinstance(covariance, LowRank):
        covariance = Dense(covariance.to_matrices())
    return mixture.family.pack(of_dense(covariance) if isinstance(covariance, Dense) else covariance.variances**power)


def _factors(mixture: Mixture) -> LowRank:
    if not isinstance(mixture.covariance, LowRank):
        raise AttributeError("Only covariance_type='factor' has loadings and noise variances.")
    return mixture.covariance


VIEWS: dict[str, Callable[[Mixture], np.ndarray]] = {
    "weights_": lambda mixture: mixture.proportions,
    "means_": lambda mixture: mixture.means,
    "covariances_": lambda mixture: _packed(mixture, lambda dense: dense.matrices, 1),
    "precisions_": lambda mixture: _packed(mixture, lambda dense: dense.precisions, -1),
    "precisions_cholesky_": lambda mixture: _packed(mixture, lambda dense: dense.whiteners.transpose(0, 2, 1), -0.5),
    "loadings_": lambda mixture: _factors(mixture).loadings,
    "noise_variances_": lambda mixture: _factors(mixture).noise,
}


class FittedArray:
    """Worked out only when read. It has no `__set__`, so an assigned value hides it until the model is rebuilt."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, estimator: Any, owner: type) -> Any:
        if estimator is None:
            return self
        if "model_" not in vars(estimator):
            raise AttributeError(f"{owner.__name__} has no {self._name} until it is fitted.")
        view = VIEWS[self._name](estimator.model_.mixture).view()
        view.flags.writeable = False  # An edit in place would be half ignored, since the kernels keep copies.
        return view


def covariance_from_precisions(precisions: Any, family: Family, shape: tuple[int, ...]) -> Dense | Diagonal:
    if family.form is LowRank:
        raise InputError("Factor analysers cannot be made from precisions. Give loadings and noise variances.")
    given = checked_spread(f"{family.name} precision", precisions, family, *shape)
    return Dense(given.precisions) if isinstance(given, Dense) else Diagonal(1 / given.variances)


def model_from_arrays(family: Family, arrays: dict[str, Any], before: FittedModel | None = None) -> FittedModel:
    """From arrays under their attributes' names; any that are absent are as in `before`."""

    def given(name: str) -> Any:
        if arrays.get(name) is None and before is None:
            raise InputError(f"A {family.name} model needs {name.rstrip('_')}. Give them, or fit it.")
        return VIEWS[name](before.mixture) if arrays.get(name) is None and before else arrays[name]

    means = np.asarray(given("means_"))
    if means.ndim != 2:
        raise InputError(f"The means have the shape {means.shape}. Give one row for each component.")
    covariance: Covariance
    if family.form is LowRank:
        covariance = LowRank(np.array(given("loadings_"), float, ndmin=3), np.array(given("noise_variances_"), float))
    elif "covariances_" in arrays or not arrays.keys() & {"precisions_", "precisions_cholesky_"}:
        covariance = checked_spread("covariances", given("covariances_"), family, *means.shape)
    else:
        root = np.asarray(arrays.get("precisions_cholesky_", np.ones((1, 1))))
        squared = root @ np.swapaxes(root, -1, -2) if family.form is Dense else root**2
        covariance = covariance_from_precisions(arrays.get("precisions_", squared), family, means.shape)
    owners, noise = (before.mixture.owners, before.mixture.noise) if before else (None, None)
    weights = checked_weights(np.divide(given("weights_"), 1 - (noise.weight if noise else 0)), len(means))
    mixture = checked_mixture(Mixture(family, weights, means, covariance, owners, noise=noise))
    if before is None or len(before.features) != mixture.n_features:
        return FittedModel(mixture, Features.unnamed(mixture.n_features))
    return replace(before, mixture=mixture, anomaly_tables=None, clusters=None)
