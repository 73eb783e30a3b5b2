"""BayesianGaussianMixture."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from daskgmm.estimators.density import DensityMixture
from daskgmm.fitting.settings import Settings
from daskgmm.model.fitted import FittedModel
from daskgmm.model.posterior import Posterior
from daskgmm.model.priors import Prior
from daskgmm.model.variational import Bayesian
from daskgmm.options import Option
from daskgmm.sources.source import Source
from daskgmm.storage.archive import Location

_WEIGHT_PRIORS = ("dirichlet_distribution", "dirichlet_process")  # by `stick_breaking`
_PRIOR_PARAMETERS = {
    "mean": "mean_prior",
    "mean_precision": "mean_precision_prior",
    "degrees_of_freedom": "degrees_of_freedom_prior",
    "scale": "covariance_prior",
}


class BayesianGaussianMixture(DensityMixture):
    """A mixture fitted by variational Bayes to all the rows of data of any size, with scikit-learn's interface.

    Components that the data do not need end up empty, so `n_components` is only an upper limit.

    Parameters
    ----------
    covariance_type : {"full", "tied", "diag", "spherical", "tied_diag", "tied_spherical"}
    tol : "auto" or float
        A number is in nats of the whole bound, as in scikit-learn.
    weight_concentration_prior_type : {"dirichlet_process", "dirichlet_distribution"}
    weight_concentration_prior : float, by default 1 / n_components
    mean_precision_prior : float, by default 1
    mean_prior : (n_features,), by default the columns' means
    degrees_of_freedom_prior : float above n_features - 1, by default n_features
    covariance_prior : a number, (n_features,) or (n_features, n_features), by default the data's covariance

    The other parameters and the fitted attributes are `GaussianMixture`'s, and:

    Attributes
    ----------
    weight_concentration_ : (n_components,), or for a Dirichlet process a pair of them
    mean_precision_, degrees_of_freedom_ : (n_components,); the second is one number for a tied covariance
    weight_concentration_prior_, mean_precision_prior_, mean_prior_, degrees_of_freedom_prior_, covariance_prior_ :
        the priors that were used
    lower_bound_, lower_bounds_ : totals without their constant terms, as in scikit-learn
    history_ : the whole evidence lower bound, per row
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int | str = "auto",
        n_init: int | str = "auto",
        init_params: str = "auto",
        weight_concentration_prior_type: str = "dirichlet_process",
        weight_concentration_prior: float | None = None,
        mean_precision_prior: float | None = None,
        mean_prior: Any = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        algorithm: str = "auto",
        missing: str = "marginalize",
        device: str = "cpu",
        checkpoint: Location | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weight_concentration_prior_type = weight_concentration_prior_type
        self.weight_concentration_prior = weight_concentration_prior
        self.mean_precision_prior = mean_precision_prior
        self.mean_prior = mean_prior
        self.degrees_of_freedom_prior = degrees_of_freedom_prior
        self.covariance_prior = covariance_prior
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.algorithm = algorithm
        self.missing = missing
        self.device = device
        self.checkpoint = checkpoint

    def fit(self, X: Any, y: Any = None) -> Self:  # type: ignore[override]
        """Fit to all the rows. For weights or counts, pass `open_data(X, weights=...)`."""
        return super().fit(X)

    def fit_predict(self, X: Any, y: Any = None) -> Any:  # type: ignore[override]
        return self.fit(X).predict(X)

    def _model_settings(self, source: Source) -> Settings:
        kind = self.weight_concentration_prior_type
        Option(_WEIGHT_PRIORS).check("weight_concentration_prior_type", kind)
        prior = Prior(**{name: getattr(self, parameter) for name, parameter in _PRIOR_PARAMETERS.items()})
        bayesian = Bayesian(kind == "dirichlet_process", self.weight_concentration_prior, prior)
        settings = Settings(**self._shared_settings(source), variational=bayesian)
        return replace(settings, tol=settings.tol / source.n_rows) if settings.tol else settings

    def _lower_bounds(self) -> list[float]:
        mixture = self.model_.mixture
        if (posterior := mixture.posterior) is None:  # Arrays were assigned, which makes a plain mixture.
            return []
        omitted = posterior.omitted(mixture.n_components)
        if added := self.model_.facts["settings"]["reg_covar"]:  # scikit-learn counts it as the rows' own scatter.
            traces = mixture.covariance.precision_diagonals.sum(1)
            omitted -= added * posterior.n_rows / 2 * (mixture.weights * traces).sum()
        return [posterior.n_rows * value + omitted for value in self._reached()]

    @property
    def _posterior(self) -> Posterior:
        if (posterior := self._model.mixture.posterior) is None:
            raise AttributeError("Assigning to the fitted arrays has made this a plain mixture, with no posterior.")
        return posterior

    @property
    def weight_concentration_(self) -> Any:
        parameters = self._posterior.concentrations(self._model.mixture.weights)
        return tuple(parameters) if self._posterior.stick_breaking else parameters

    @property
    def mean_precision_(self) -> np.ndarray:
        return self._posterior.mean_precisions(self._model.mixture.weights)

    @property
    def degrees_of_freedom_(self) -> Any:
        each = self._posterior.degrees_of_freedom(self._model.mixture.weights)
        return each[0] if self._posterior.tied else each

    @property
    def weight_concentration_prior_(self) -> float:
        return self._posterior.concentration

    @property
    def mean_precision_prior_(self) -> float:
        return self._posterior.prior.mean_precision

    @property
    def mean_prior_(self) -> np.ndarray:
        return self._posterior.prior.mean.copy()

    @property
    def degrees_of_freedom_prior_(self) -> float:
        return self._posterior.prior.count

    @property
    def covariance_prior_(self) -> Any:
        scale = self._posterior.prior.scale
        return scale[0] if self._model.mixture.family.spherical else scale.copy()

    @classmethod
    def from_model(cls, model: FittedModel) -> Self:
        """The estimator for a model from a file, with the settings that it was fitted under."""
        assert model.mixture.posterior is not None
        bayesian = Bayesian.from_json(model.facts["settings"]["variational"])
        parameters = {parameter: getattr(bayesian.prior, name) for name, parameter in _PRIOR_PARAMETERS.items()}
        parameters |= cls._stored(model)
        del parameters["n_factors"]
        if "tol" in parameters:
            parameters["tol"] *= model.mixture.posterior.n_rows
        return cls(
            model.mixture.n_components,
            weight_concentration_prior_type=_WEIGHT_PRIORS[bayesian.stick_breaking],
            weight_concentration_prior=bayesian.concentration,
            **parameters,
        )._adopt(model)
