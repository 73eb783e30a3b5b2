"""Estimators from model files."""

from daskgmm.estimators.bayesian import BayesianGaussianMixture
from daskgmm.estimators.discriminant import GaussianDiscriminant
from daskgmm.estimators.mixture import GaussianMixture
from daskgmm.storage.archive import Location
from daskgmm.storage.model_file import load_model


def load(path: Location) -> GaussianMixture | BayesianGaussianMixture | GaussianDiscriminant:
    """The fitted estimator in a `model.npz` or a run folder. Nothing stored in it is ever evaluated."""
    model = load_model(path)
    if model.mixture.posterior is not None:
        return BayesianGaussianMixture.from_model(model)
    return GaussianDiscriminant.from_model(model) if model.classes else GaussianMixture.from_model(model)
