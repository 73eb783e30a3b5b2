"""GaussianMixture."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from daskgmm.bootstrap import StandardErrors, require_replicates, standard_errors
from daskgmm.engine.reader import active_client
from daskgmm.errors import InputError
from daskgmm.estimators.attributes import covariance_from_precisions, model_from_arrays
from daskgmm.estimators.base import unless_auto
from daskgmm.estimators.incremental import IncrementalMixture
from daskgmm.fitting.fit import fit
from daskgmm.fitting.selection import information_criteria
from daskgmm.fitting.settings import GivenStart, Settings, refit_of
from daskgmm.model.covariances import Diagonal
from daskgmm.model.families import family_named
from daskgmm.model.features import Features
from daskgmm.model.fitted import FittedModel
from daskgmm.model.fixed import parse_fixed
from daskgmm.model.priors import Prior
from daskgmm.model.validation import checked_array, checked_weights
from daskgmm.sources.opening import open_for_model
from daskgmm.sources.source import Source
from daskgmm.storage.archive import Location


class GaussianMixture(IncrementalMixture):
    """A Gaussian mixture fitted to all the rows of data of any size, with scikit-learn's interface.

    X may be a path or URL, an `open_data` result, or a NumPy, pandas, Dask, Zarr or xarray object. NaN is a gap.
    The active Dask client does the work if there is one, and local threads if not. Lazy input gives lazy output.

    Parameters
    ----------
    n_components : int
    covariance_type : {"full", "tied", "diag", "spherical", "tied_diag", "tied_spherical", "factor"}
        Or one of mclust's 14 codes, such as "VEV".
    tol : "auto" or float
        In nats a row. Under `algorithm="em"` a number bounds the last gain; otherwise, the gain that remains.
    reg_covar : "auto" or float
        "auto" is a floor on variance that follows the data's units and resolution. A number is added to diagonals.
    max_iter : "auto" or int
        The most iterations on all the rows.
    n_init : "auto" or int
        The number of starts.
    init_params : {"auto", "kmeans", "k-means++", "random", "random_from_data", "linspace"}
    weights_init, means_init, precisions_init : arrays in the shapes of the fitted attributes, optional
    random_state : int, RandomState, Generator or None
        None fits as 0 does, and makes `sample` differ from call to call.
    warm_start : bool
        Start each `fit` from the last one's parameters.
    verbose : int
        Show progress on stderr.
    verbose_interval : int
        When iterations need no pass over the data, show one line for this many.
    algorithm : {"auto", "em"}
        "auto" reaches a converged fit in the fewest passes. "em" is textbook EM, one pass an iteration.
    n_factors : "auto" or int
        For `covariance_type="factor"`. "auto" is a quarter of the features, from 1 to 10.
    missing : {"marginalize", "drop", "error"}
        What `fit` does about gaps.
    effective_rows : "auto" or float
        The N of the criteria, for rows that depend on each other. The fit itself does not use it.
    prior : "auto" or Prior, optional
        Fit the posterior's mode under mclust's default conjugate prior, or your own.
    fixed : "weights", "means", "covariances", a component's number, or a list of those, optional
        They stay as the start gave them. The start is the `_init` parameters or, with `warm_start`, the last fit.
    noise : bool or float
        Add a uniform background, over the box that holds the rows or with this density. Its rows get component -1.
    device : {"cpu", "cuda"}
    checkpoint : path or URL, optional
        Saved after every pass, resumed from if it exists, and removed when the fit ends.

    Attributes
    ----------
    weights_, means_, covariances_, precisions_, precisions_cholesky_ : float64 arrays in scikit-learn's shapes
        Components are in order of weight unless a start was given, and in transformed units.
    loadings_ : (n_components, n_features, n_factors), and noise_variances_ : (n_components, n_features)
    noise_weight_ : the noise's share of the rows, which with `weights_` sums to 1
    clusters_ : (n_components,), each component's cluster, numbered by weight; and n_clusters_
    converged_, n_iter_, lower_bound_, lower_bounds_, n_features_in_, feature_names_in_ : as in scikit-learn
    log_likelihood_ : the total, of the fitted parameters on all the rows
    history_ : the mean log-likelihood, with any prior's share, at the start and after each iteration
    n_passes_ : reads of the whole data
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
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        algorithm: str = "auto",
        n_factors: int | str = "auto",
        missing: str = "marginalize",
        device: str = "cpu",
        checkpoint: Location | None = None,
        effective_rows: float | str = "auto",
        prior: Prior | str | None = None,
        fixed: Any = None,
        noise: bool | float = False,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.algorithm = algorithm
        self.n_factors = n_factors
        self.missing = missing
        self.device = device
        self.checkpoint = checkpoint
        self.effective_rows = effective_rows
        self.prior = prior
        self.fixed = fixed
        self.noise = noise

    def _model_settings(self, source: Source) -> Settings:
        prior = Prior() if isinstance(self.prior, str) and self.prior == "auto" else self.prior
        if not isinstance(prior, Prior | None):
            raise InputError(f'prior is {prior!r}. Give "auto", a daskgmm.Prior, or None.')
        return Settings(
            **self._shared_settings(source), prior=prior, fixed=parse_fixed(self.fixed), noise=self.noise or False
        )

    def _started(self, settings: Settings, source: Source) -> Settings:
        if self.weights_init is None and self.means_init is None and self.precisions_init is None:
            return settings
        family, shape, covariance = family_named(self.covariance_type), (self.n_components, len(source.features)), None
        if self.precisions_init is not None:
            covariance = covariance_from_precisions(self.precisions_init, family, shape)
        weights = None if self.weights_init is None else checked_weights(self.weights_init, self.n_components)
        means = None if self.means_init is None else checked_array("means", self.means_init, shape)
        return replace(settings, start=GivenStart(weights, means, covariance))

    @property
    def noise_weight_(self) -> float:
        noise = self._model.mixture.noise
        return 0.0 if noise is None else noise.weight

    def standard_errors(self, X: Any, n_replicates: int = 200, sample_weight: Any = None) -> StandardErrors:
        """Of the weights, means and covariances, by a weighted bootstrap whose replicates share passes.

        Parameters
        ----------
        X, sample_weight : the data that the model was fitted to.
        n_replicates : the errors are themselves uncertain by about 1 / √(2 n_replicates) of their size.

        Returns
        -------
        An object whose `weights`, `means` and `covariances` have the shapes of the fitted attributes.
        """
        model = self._model
        source = open_for_model(X, model.features, who=type(self).__name__, weights=sample_weight)
        settings = refit_of(self._model_settings(source), model)
        require_replicates(n_replicates, settings, source)
        # Its blocks come in the model's units, so the survey must not standardize them again.
        source = replace(source, features=replace(model.features, transforms={}))
        client = active_client()
        outcome = fit(source, replace(settings, max_iter=0), client=client)
        errors = standard_errors(outcome, n_replicates, client)
        for text in errors.warnings:
            warnings.warn(text, ConvergenceWarning, stacklevel=2)
        return errors

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """The Bayesian information criterion; lower is better."""
        return self._criteria(X, sample_weight)["bic"]

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Akaike's information criterion; lower is better."""
        return self._criteria(X, sample_weight)["aic"]

    def icl(self, X: Any, sample_weight: Any = None) -> float:
        """BIC plus a penalty on rows whose component is in doubt; lower is better."""
        return self._criteria(X, sample_weight)["icl"]

    def _criteria(self, X: Any, sample_weight: Any) -> dict[str, float]:
        log_likelihood, ambiguity, n_rows = self._means(X, sample_weight)
        n_rows = unless_auto(self.effective_rows) or n_rows
        return information_criteria(log_likelihood, ambiguity, self._n_parameters(), n_rows)

    def _n_parameters(self) -> int:
        return self._model.facts.get("n_parameters", self._model.mixture.n_parameters)

    @classmethod
    def from_model(cls, model: FittedModel) -> Self:
        """The estimator for a model from a file, with the settings that it was fitted under."""
        settings = model.facts.get("settings", {})
        prior = settings.get("prior")
        prior = None if prior is None else Prior(**prior) if prior else "auto"
        own = {"prior": prior, "fixed": settings.get("fixed"), "noise": settings.get("noise") or False}
        return cls(model.mixture.n_components, **own, **cls._stored(model))._adopt(model)

    @classmethod
    def from_parameters(
        cls,
        weights: Any,
        means: Any,
        covariances: Any = None,
        covariance_type: str = "full",
        *,
        loadings: Any = None,
        noise_variances: Any = None,
        feature_names: Any = None,
    ) -> Self:
        """A fitted model from arrays in the shapes of the fitted attributes."""
        arrays = {"weights_": weights, "means_": means, "covariances_": covariances}
        arrays |= {"loadings_": loadings, "noise_variances_": noise_variances}
        model = model_from_arrays(family_named(covariance_type if loadings is None else "factor"), arrays)
        if feature_names is not None:
            if len(feature_names) != len(model.features):
                raise InputError(f"There are {len(model.features)} features. Give one name for each.")
            model = replace(model, features=Features(tuple(map(str, feature_names))))
        return cls.from_model(model)

    @classmethod
    def from_sklearn(cls, model: Any) -> Self:
        """From a fitted `sklearn.mixture.GaussianMixture`."""
        check_is_fitted(model)
        if hasattr(model, "weight_concentration_"):
            raise InputError(
                "A BayesianGaussianMixture predicts from its posterior, so its answers would change here. Fit "
                "daskgmm.BayesianGaussianMixture, or pass its weights_, means_ and covariances_ to from_parameters."
            )
        names = getattr(model, "feature_names_in_", None)
        return cls.from_parameters(
            model.weights_, model.means_, model.covariances_, model.covariance_type, feature_names=names
        )

    def to_sklearn(self) -> Any:
        """The same density as a fitted `sklearn.mixture.GaussianMixture`, in the nearest family that it has."""
        from sklearn.mixture import GaussianMixture as Theirs

        model = self._model
        if model.features.changes_rows:
            changed = ", ".join(model.features.transforms) or "the rows"
            raise InputError(
                f"This model transforms {changed}, and scikit-learn's would not. "
                "Transform the data yourself and fit without transforms."
            )
        if model.mixture.noise is not None:
            raise InputError("This model has a noise component, and scikit-learn's cannot. Fit it without noise.")
        family, count = model.mixture.family, model.mixture.n_components
        nearest = "diag" if family.form is Diagonal else "tied" if family.tied else "full"
        theirs = Theirs(count, covariance_type="spherical" if family.spherical else nearest)
        for name in ("covariances_", "precisions_", "precisions_cholesky_"):
            values = getattr(self, name)
            setattr(theirs, name, np.array([values] * count if family.name.startswith("tied_") else values))
        theirs.weights_, theirs.means_ = self.weights_.copy(), self.means_.copy()
        for name in ("converged_", "n_iter_", "lower_bound_", "lower_bounds_", "n_features_in_", "feature_names_in_"):
            if hasattr(self, name):
                setattr(theirs, name, getattr(self, name))
        return theirs
