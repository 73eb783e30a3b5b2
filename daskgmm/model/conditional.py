"""The mixture of some features, alone or given the values of the others."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from daskgmm.conflicts import refuse_unsuited
from daskgmm.errors import InputError
from daskgmm.model.covariances import Covariance, Dense, Diagonal, LowRank
from daskgmm.model.families import FAMILIES
from daskgmm.model.features import Features
from daskgmm.model.fitted import FittedModel
from daskgmm.model.mixture import Mixture
from daskgmm.model.objective import EMPTY_SHARE
from daskgmm.text import listing


def columns_of(model: FittedModel, features: Any) -> np.ndarray:
    """The places of features that are given by name or by number."""
    refuse_unsuited("choosing among the features", model.kinds)
    names = model.features.names
    places: list[int] = []
    for feature in [features] if isinstance(features, str | Integral) else features:
        numbered = isinstance(feature, Integral) and 0 <= int(feature) < len(names)
        if not (numbered or feature in names):
            raise InputError(f"The model has no feature {feature!r}. Choose from {listing(names, 20)}.")
        places.append(int(feature) if numbered else names.index(feature))
    if not places or len(set(places)) < len(places):
        raise InputError(f"Name one or more features, each once, from {listing(names, 20)}.")
    return np.array(places)


def others_than(model: FittedModel, columns: np.ndarray) -> np.ndarray:
    others = np.setdiff1d(np.arange(len(model.features)), columns)
    if not len(others):
        raise InputError("That leaves the model no other feature. Name fewer, or fit it to more.")
    return others


def marginal_model(model: FittedModel, columns: np.ndarray) -> FittedModel:
    """Of the features at `columns`. It has no anomaly thresholds, and finds its own clusters."""
    mixture = plain_mixture(model.mixture)
    noise = mixture.noise and replace(
        mixture.noise, centre=mixture.noise.centre[columns], widths=mixture.noise.widths[columns]
    )
    return FittedModel(replace(mixture.marginal(columns), noise=noise), _some(model.features, columns), model.classes)


def plain_mixture(mixture: Mixture) -> Mixture:
    """With no posterior and no partly shared covariance, neither of which holds for some of the features."""
    if mixture.posterior is not None:
        mixture = replace(mixture, weights=np.maximum(mixture.proportions, np.finfo(float).tiny), posterior=None)
    if mixture.family.coupled:
        mixture = replace(mixture, family=FAMILIES["full" if mixture.family.form is Dense else "diag"])
    return mixture


def regression(mixture: Mixture, given: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, Covariance]:
    """Each component's slopes, (K or 1, wanted, given), and the covariance of the wanted features that remains."""
    covariance = mixture.covariance
    if isinstance(covariance, Diagonal):
        return np.zeros((1, len(wanted), len(given))), covariance.marginal(wanted)
    if isinstance(covariance, LowRank):
        seen, loadings = covariance.marginal(given), covariance.loadings[:, wanted]
        remaining = LowRank(loadings @ seen.inner.whiteners.transpose(0, 2, 1), covariance.noise[:, wanted])
        return loadings @ seen.regression.transpose(0, 2, 1), remaining
    # With the given features first, the Cholesky factor's last block is that of the Schur complement.
    roots, count = covariance.marginal(np.r_[given, wanted]).roots, len(given)
    transposed = roots.transpose(0, 2, 1)
    slopes = np.linalg.solve(transposed[:, :count, :count], transposed[:, :count, count:]).transpose(0, 2, 1)
    return slopes, Dense(roots[:, count:, count:] @ transposed[:, count:, count:])


def conditional_model(model: FittedModel, values: Mapping[Any, float]) -> FittedModel:
    """Of the other features, given these values in the user's units."""
    given = columns_of(model, list(values))
    wanted = others_than(model, given)
    if not all(isinstance(value, Real) and np.isfinite(float(value)) for value in values.values()):
        raise InputError(f"The values to condition on are {listing(map(repr, values.values()))}. Give finite numbers.")
    seen, rest = marginal_model(model, given), marginal_model(model, wanted)
    row = np.array([list(values.values())], float)
    seen.features.require_domain(row)
    deviations = seen.features.forward(row) - seen.mixture.means
    slopes, covariance = regression(model.mixture, given, wanted)
    means = rest.mixture.means + (slopes @ deviations[:, :, None])[:, :, 0]
    whitened = np.linalg.solve(np.linalg.cholesky(seen.mixture.matrices()), deviations[:, :, None])
    log_joint = seen.mixture.log_peaks - np.square(whitened).sum(axis=(1, 2)) / 2
    mixture = replace(rest.mixture, means=means, covariance=covariance)
    if mixture.noise is not None and seen.mixture.noise is not None:
        log_share = seen.mixture.noise.log_height - np.logaddexp.reduce([*log_joint, seen.mixture.noise.log_height])
        share = np.clip(np.exp(log_share), EMPTY_SHARE, 1 - EMPTY_SHARE)
        mixture = replace(mixture, noise=replace(mixture.noise, weight=float(share)))
    return replace(rest, mixture=mixture.with_weights(np.maximum(np.exp(log_joint - log_joint.max()), 1e-300)))


def _some(features: Features, columns: np.ndarray) -> Features:
    names = tuple(features.names[column] for column in columns)
    selection = dict(features.selection)
    if not features.named and len(names) < len(features):  # To find them in an array like the fitted one.
        selection.setdefault("width", len(features))
    if selection.get("errors"):
        selection["errors"] = {name: column for name, column in selection["errors"].items() if name in names}
        selection["error_correlations"] = [pair for pair in selection["error_correlations"] if {*pair[:2]} <= {*names}]
    transforms = {name: transform for name, transform in features.transforms.items() if name in names}
    return Features(names, features.named, transforms, selection)
