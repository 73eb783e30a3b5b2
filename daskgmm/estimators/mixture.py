"""GaussianMixture."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import DensityMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from daskgmm.errors import InputError
from daskgmm.estimators.attributes import covariance_from_precisions, model_from_arrays
from daskgmm.estimators.base import FittedMixture, run_fit, seed_from, unless_auto
from daskgmm.estimators.outputs import apply_to
from daskgmm.fitting import effort
from daskgmm.fitting.selection import information_criteria
from daskgmm.fitting.settings import GivenStart, Settings, start_from_model
from daskgmm.inference.clusters import chosen_clusters, clusters_of
from daskgmm.inference.membership import ClusterScorer
from daskgmm.inference.scoring import LikelihoodTotals, Scorer
from daskgmm.model.covariances import Diagonal
from daskgmm.model.families import family_named
from daskgmm.model.features import Features
from daskgmm.model.fitted import FittedModel
from daskgmm.model.validation import checked_array, checked_weights
from daskgmm.report.sample import read_sample
from daskgmm.sources.opening import open_data, open_for_model
from daskgmm.sources.source import Source
from daskgmm.stability import refit_resamples, require_repeats
from daskgmm.storage.archive import Location


class GaussianMixture(DensityMixin, FittedMixture):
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
    device : {"cpu", "cuda"}
    checkpoint : path or URL, optional
        Saved after every pass, resumed from if it exists, and removed when the fit ends.

    Attributes
    ----------
    weights_, means_, covariances_, precisions_, precisions_cholesky_ : float64 arrays in scikit-learn's shapes
        Components are in order of weight unless a start was given, and in transformed units.
    loadings_ : (n_components, n_features, n_factors), and noise_variances_ : (n_components, n_features)
    clusters_ : (n_components,), each component's cluster, numbered by weight; and n_clusters_
    converged_, n_iter_, lower_bound_, lower_bounds_, n_features_in_, feature_names_in_ : as in scikit-learn
    log_likelihood_ : the total, of the fitted parameters on all the rows
    history_ : the mean log-likelihood at the start and after each iteration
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

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit by maximum likelihood. `sample_weight` gives the same parameters as repeating rows would."""
        source = open_data(X, weights=sample_weight)
        if source.labelled:
            raise InputError("This data was opened with labels. Use GaussianDiscriminant, or open it without them.")
        outcome = run_fit(source, self._settings(source), self.verbose and self.verbose_interval, self.checkpoint)
        return self._adopt(outcome.model, outcome.state.passes)

    def _settings(self, source: Source) -> Settings:
        settings = Settings(**self._shared_settings(source))
        if self.warm_start and self.__sklearn_is_fitted__():
            model = self._model
            return start_from_model(settings, model, source.features, self.lower_bound_ if self.lower_bounds_ else None)
        if self.weights_init is None and self.means_init is None and self.precisions_init is None:
            return settings
        family, shape, covariance = family_named(self.covariance_type), (self.n_components, len(source.features)), None
        if self.precisions_init is not None:
            covariance = covariance_from_precisions(self.precisions_init, family, shape)
        weights = None if self.weights_init is None else checked_weights(self.weights_init, self.n_components)
        means = None if self.means_init is None else checked_array("means", self.means_init, shape)
        return replace(settings, start=GivenStart(weights, means, covariance))

    def _adopt(self, model: FittedModel, passes: int = 0) -> Self:
        super()._adopt(model, passes)
        # Textbook EM keeps scikit-learn's meaning: the bound is from before the last M-step.
        lagging = model.facts.get("settings", {}).get("algorithm") == "em"
        self.lower_bounds_ = self.history_[: self.n_iter_] if lagging else self.history_[-self.n_iter_ :]
        self.lower_bound_ = self.lower_bounds_[-1] if self.lower_bounds_ else -np.inf
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def predict(self, X: Any) -> Any:
        """Each row's likeliest component; -1 for a row with nothing observed."""
        return self._per_row(X, "component", components=True)

    @property
    def clusters_(self) -> np.ndarray:
        return clusters_of(self._model).copy()

    @property
    def n_clusters_(self) -> int:
        return int(self.clusters_.max()) + 1

    def set_clusters(self, clusters: Any) -> Self:
        """Group the components anew, for `predict_cluster` and `save`. The density stays as it is.

        Parameters
        ----------
        clusters : int, list of lists, or None
            A number of clusters; the components of each, such as [[0, 3], [1], [2, 4]]; or None for those that the
            density's valleys make. They are numbered by weight in every case.
        """
        model = self._model
        self.model_ = replace(model, clusters=chosen_clusters(model.mixture, clusters))
        return self

    def predict_cluster(self, X: Any) -> Any:
        """(n,) each row's cluster, the one with the highest summed probability; -1 for a row with nothing observed."""
        scorer = ClusterScorer(Scorer(self._model, densities=False, device=self.device), self.clusters_)
        return apply_to(X, self._open(X), scorer.clusters_alone)

    def stability(self, X: Any, n_repeats: int = 10, sample_weight: Any = None) -> pd.DataFrame:
        """How often each cluster comes back when the model is fitted afresh to resamples of a sample of X.

        Parameters
        ----------
        X, sample_weight : the data that the model was fitted to. It is read once.
        n_repeats : the number of refits.

        Returns
        -------
        A table with a row for each cluster: its `weight`, the share of the refits in which it `came_back`, and its
        mean `overlap` (Jaccard index) with the refit's cluster that is most like it.
        """
        require_repeats(n_repeats)
        model = self._model
        source = open_for_model(X, model.features, who=type(self).__name__, weights=sample_weight)
        settings = replace(Settings(**self._shared_settings(source)), n_factors=model.mixture.n_factors or None)
        size = effort.sample_size(settings, len(model.features))
        sample, n_rows = read_sample(model, source, size, settings.missing)
        counted = source.weighting == "counts" and len(sample) == n_rows
        found = refit_resamples(model, sample, settings, n_repeats, counted)
        weights = np.bincount(self.clusters_, model.mixture.weights)
        table = pd.DataFrame({"weight": weights, "came_back": found.came_back, "overlap": found.overlap})
        return table.rename_axis("cluster")

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-density of the rows that have anything observed."""
        return self._means(X, sample_weight)[0]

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
        return information_criteria(log_likelihood, ambiguity, self._n_parameters(), n_rows)

    def _n_parameters(self) -> int:
        return self._model.mixture.n_parameters

    def _means(self, X: Any, sample_weight: Any) -> tuple[float, float, float]:
        """The mean log-likelihood, the mean ambiguity, and the effective rows."""
        source = self._open(X, weights=sample_weight)
        totals = self._total(source, LikelihoodTotals(self._model, self.device))
        log_likelihood, ambiguity, weight, _ = map(float, totals)
        if not weight:
            raise InputError("There are no rows to score (n_samples = 0). Check the data and its options.")
        n_rows = float(totals[2] ** 2 / totals[3]) if source.weighting == "relative" else weight
        return log_likelihood / weight, ambiguity / weight, unless_auto(self.effective_rows) or n_rows

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Rows in the user's units and their components, grouped by component as scikit-learn's are."""
        model, state = self._model, self.random_state
        if n_samples < 1:
            raise InputError(f"Invalid value for 'n_samples': {n_samples}. Ask for at least one row.")
        rng = np.random.default_rng(seed_from(check_random_state(None) if state is None else state))
        counts = rng.multinomial(n_samples, model.mixture.weights)
        rows = model.features.inverse(model.mixture.draw_grouped(counts, rng))
        return rows, np.repeat(np.arange(len(counts)), counts)

    @classmethod
    def from_model(cls, model: FittedModel) -> Self:
        """The estimator for a model from a file, with the settings that it was fitted under."""
        return cls(model.mixture.n_components, **cls._stored(model))._adopt(model)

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
                "A BayesianGaussianMixture predicts from its posterior, so its answers would change here. For the "
                "plain mixture with its parameters, pass its weights_, means_ and covariances_ to from_parameters."
            )
        names = getattr(model, "feature_names_in_", None)
        return cls.from_parameters(
            model.weights_, model.means_, model.covariances_, model.covariance_type, feature_names=names
        )

    def to_sklearn(self) -> Any:
        """The same density as a fitted `sklearn.mixture.GaussianMixture`, in the nearest family that it has."""
        from sklearn.mixture import GaussianMixture as Theirs

        model = self._model
        if model.features.transforms:
            raise InputError(
                f"This model transforms {', '.join(model.features.transforms)}, and scikit-learn's would not. "
                "Transform the data yourself and fit without transforms."
            )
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
