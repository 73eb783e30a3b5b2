"""Checks on parameters that come from outside. The kernels trust every shape, so nothing reaches them unchecked."""

from dataclasses import replace
from typing import Any

import numpy as np

from daskgmm.errors import InputError
from daskgmm.model.covariances import Dense, Diagonal, LowRank, SingularCovariance, fields_of
from daskgmm.model.families import Family
from daskgmm.model.mixture import Mixture
from daskgmm.model.priors import Prior, require_above


def checked_array(name: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = np.array(values, np.float64, order="C")
    if array.shape != shape:
        raise InputError(f"The parameter '{name}' should have the shape of {shape}, but got {array.shape}.")
    if not np.isfinite(array).all():
        raise InputError(f"The parameter '{name}' holds NaN or infinity. Give finite values.")
    return array


def checked_weights(values: Any, n_components: int) -> np.ndarray:
    weights = checked_array("weights", values, (n_components,))
    if weights.min() < 0 or abs(weights.sum() - 1) > 1e-5:
        raise InputError(f"The parameter 'weights' should be non-negative and sum to 1, but sums to {weights.sum():g}.")
    weights = np.maximum(weights, 1e-300)
    return weights if abs(weights.sum() - 1) < 1e-12 else weights / weights.sum()


def checked_spread(name: str, values: Any, family: Family, n_components: int, n_features: int) -> Dense | Diagonal:
    """Covariances or precisions in scikit-learn's shape."""
    spread = family.unpack(checked_array(name, values, family.packed_shape(n_components, n_features)), n_features)
    _require_positive_definite(name, spread)
    return spread


def checked_mixture(mixture: Mixture) -> Mixture:
    family, (n_components, n_features) = mixture.family, mixture.means.shape
    entries = (1 if family.tied else n_components, n_features)
    shapes: dict[type, list[tuple[int, ...]]] = {
        Dense: [(*entries, n_features)],
        Diagonal: [entries],
        LowRank: [(*entries, mixture.n_factors), entries],
    }
    arrays = zip(fields_of(mixture.covariance), shapes[family.form], strict=True)
    covariance = family.form(*(checked_array("covariances", array, shape) for array, shape in arrays))
    _require_positive_definite("covariances", covariance)
    if mixture.owners is not None:
        checked_array("component classes", mixture.owners, (n_components,))
    means = checked_array("means", mixture.means, (n_components, n_features))
    if (posterior := mixture.posterior) is not None:
        prior = posterior.prior
        Prior(prior.mean, prior.mean_precision, prior.count, prior.scale).check(n_features)
        require_above("the concentration", posterior.concentration, 0)
        require_above("the number of rows", posterior.n_rows, 0)
    if (noise := mixture.noise) is not None:
        checked_array("noise centre", noise.centre, (n_features,))
        if not (0 < noise.weight < 1 and checked_array("noise widths", noise.widths, (n_features,)).min() > 0):
            raise InputError("The noise should have a weight between 0 and 1, and widths above 0.")
    return replace(mixture, weights=checked_weights(mixture.weights, n_components), means=means, covariance=covariance)


def _is_symmetric(matrix: np.ndarray) -> bool:
    return bool((np.abs(matrix - matrix.T) < 1e-4 * Dense(matrix[None]).units()[0]).all())


def _require_positive_definite(name: str, spread: Dense | Diagonal | LowRank) -> None:
    try:
        sound = np.isfinite(spread.log_determinants).all()
    except SingularCovariance:
        sound = False
    if sound and isinstance(spread, Dense):
        sound = all(_is_symmetric(matrix) for matrix in spread.matrices)
    if not sound:
        raise InputError(f"The parameter '{name}' should be symmetric and positive-definite.")
