"""model.npz: a fitted model as plain arrays. docs/model-file.md describes it."""

import os
from typing import Any

import numpy as np

from daskgmm.errors import InputError
from daskgmm.model.covariances import Covariance, LowRank, fields_of
from daskgmm.model.families import family_named
from daskgmm.model.features import Features
from daskgmm.model.fitted import FittedModel, GapScales, Quantiles
from daskgmm.model.mixture import Mixture
from daskgmm.model.validation import checked_mixture
from daskgmm.sources.files import locate, shown
from daskgmm.storage.archive import Location, read_archive, write_archive

MODEL_NAME = "model.npz"


def save_model(model: FittedModel, path: Location) -> None:
    mixture, covariance = model.mixture, model.mixture.covariance
    arrays: dict[str, Any] = {
        "covariance_type": mixture.family.name,
        "feature_names": np.array(model.features.names),
        "weights": mixture.weights,
        "means": mixture.means,
    }
    if isinstance(covariance, LowRank):
        arrays |= {"loadings": covariance.loadings, "noise_variances": covariance.noise}
    else:
        arrays["covariances"] = mixture.family.pack(*fields_of(covariance))
    if mixture.owners is not None:
        arrays["component_classes"] = mixture.owners
    if model.quantiles is not None:
        arrays |= {"anomaly_shares": model.quantiles.shares, "anomaly_log_densities": model.quantiles.log_densities}
    if model.gap_scales is not None:
        arrays |= {f"gap_{name}": values for name, values in vars(model.gap_scales).items()}
    header = {"features": model.features.to_json(), "classes": model.classes, "facts": model.facts}
    write_archive(path, "model", header, {name: np.asarray(array, order="C") for name, array in arrays.items()})


def load_model(path: Location) -> FittedModel:
    """From a model file or a run folder."""
    filesystem, location = locate(path)
    name = shown(filesystem, location)
    if filesystem.isdir(location):
        if not filesystem.exists(f"{location}/{MODEL_NAME}"):
            raise InputError(f"{name} holds no {MODEL_NAME}. Name a finished run, or finish this one by fitting again.")
        path = f"{os.fspath(path).rstrip('/')}/{MODEL_NAME}"
    header, arrays = read_archive(path, "model")
    try:
        return _model_from(header, arrays)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"{name} is not a whole daskgmm model ({error}). Save or fit it again.") from None


def stored_bytes(path: Location) -> int:
    """The size of a model file, or of a run folder's; 0 if that cannot be told, which loading will explain."""
    filesystem, location = locate(path)
    try:
        return filesystem.size(f"{location}/{MODEL_NAME}" if filesystem.isdir(location) else location) or 0
    except OSError:
        return 0


def _model_from(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> FittedModel:
    family, means = family_named(str(arrays["covariance_type"])), arrays["means"]
    covariance: Covariance
    if family.form is LowRank:
        covariance = LowRank(arrays["loadings"], arrays["noise_variances"])
    else:
        covariance = family.unpack(arrays["covariances"], means.shape[1])
    mixture = checked_mixture(Mixture(family, arrays["weights"], means, covariance, arrays.get("component_classes")))
    features, quantiles = Features.from_json(header["features"]), None
    if len(features) != mixture.n_features:
        raise ValueError("the feature names do not match the means")
    if "anomaly_shares" in arrays:
        quantiles = Quantiles(arrays["anomaly_shares"], arrays["anomaly_log_densities"])
    scales = None
    if "gap_patterns" in arrays:
        scales = GapScales(arrays["gap_patterns"], arrays["gap_partial"], arrays["gap_complete"])
    return FittedModel(mixture, features, tuple(header["classes"]), quantiles, header["facts"], scales)
