"""What the mixtures without labels share: fitting, clusters, scores and samples."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import DensityMixin
from sklearn.utils import check_random_state

from daskgmm.conflicts import refuse_conflicts
from daskgmm.errors import InputError
from daskgmm.estimators.base import run_fit, seed_from
from daskgmm.estimators.jobs import MixtureJobs
from daskgmm.estimators.outputs import apply_to
from daskgmm.fitting import effort
from daskgmm.fitting.settings import Settings, start_from_model
from daskgmm.fitting.survey.axes import on_known_axes
from daskgmm.inference.clusters import chosen_clusters, clusters_of
from daskgmm.inference.membership import ClusterScorer
from daskgmm.inference.scoring import LikelihoodTotals, Scorer
from daskgmm.model.fitted import FittedModel
from daskgmm.report.sample import read_sample
from daskgmm.sources.opening import open_data, open_for_model
from daskgmm.sources.source import Source
from daskgmm.stability import refit_resamples, require_repeats
from daskgmm.storage.archive import Location


class DensityMixture(DensityMixin, MixtureJobs):
    n_components: int
    covariance_type: str
    random_state: Any
    warm_start: bool
    verbose: int
    verbose_interval: int
    checkpoint: Location | None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to all the rows. `sample_weight` is relative; with no prior, it acts as repeating rows would."""
        source = open_data(X, weights=sample_weight)
        if source.labelled:
            raise InputError("This data was opened with labels. Use GaussianDiscriminant, or open it without them.")
        if self.warm_start and self.__sklearn_is_fitted__():
            source = on_known_axes(source, self._model.features)
        outcome = run_fit(source, self._settings(source), self.verbose and self.verbose_interval, self.checkpoint)
        return self._adopt(outcome.model, outcome.state.passes)

    def _model_settings(self, source: Source) -> Settings:
        """Those of a fit from no start."""
        raise NotImplementedError

    def _settings(self, source: Source) -> Settings:
        settings = self._model_settings(source)
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return self._started(settings, source)
        model = self._model
        reached = self._reached()
        return start_from_model(settings, model, source.features, reached[-1] if reached else None)

    def _started(self, settings: Settings, source: Source) -> Settings:
        """With any start that the parameters give."""
        return settings

    def _reached(self) -> list[float]:
        """The objective at each iteration. Textbook EM keeps scikit-learn's meaning: it is from before the M-step."""
        lagging = self.model_.facts.get("settings", {}).get("algorithm") == "em"
        return self.history_[: self.n_iter_] if lagging else self.history_[-self.n_iter_ :]

    def _lower_bounds(self) -> list[float]:
        return self._reached()

    def _adopt(self, model: FittedModel, passes: int = 0) -> Self:
        super()._adopt(model, passes)
        self.lower_bounds_ = self._lower_bounds()
        self.lower_bound_ = self.lower_bounds_[-1] if self.lower_bounds_ else -np.inf
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def predict(self, X: Any) -> Any:
        """Each row's likeliest component; -1 for noise, and for a row with nothing observed."""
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
        settings = replace(self._model_settings(source), n_factors=model.mixture.n_factors or None)
        refuse_conflicts({*settings.in_use, "repeats"})
        size = effort.sample_size(settings, len(model.features))
        sample, n_rows = read_sample(model, source, size, settings.missing)
        counted = source.weighting == "counts" and len(sample) == n_rows
        found = refit_resamples(model, sample, settings, n_repeats, counted)
        weights = np.bincount(self.clusters_, model.mixture.proportions)
        table = pd.DataFrame({"weight": weights, "came_back": found.came_back, "overlap": found.overlap})
        return table.rename_axis("cluster")

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-density of the rows that have anything observed."""
        return self._means(X, sample_weight)[0]

    def _means(self, X: Any, sample_weight: Any) -> tuple[float, float, float]:
        """The mean log-likelihood, the mean ambiguity, and the effective rows."""
        source = self._open(X, weights=sample_weight)
        totals = self._total(source, LikelihoodTotals(self._model, self.device))
        log_likelihood, ambiguity, weight, _ = map(float, totals)
        if not weight:
            raise InputError("There are no rows to score (n_samples = 0). Check the data and its options.")
        n_rows = float(totals[2] ** 2 / totals[3]) if source.weighting == "relative" else weight
        return log_likelihood / weight, ambiguity / weight, n_rows

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Rows in the user's units and their components, grouped by component as scikit-learn's are."""
        model, state = self._model, self.random_state
        if n_samples < 1:
            raise InputError(f"Invalid value for 'n_samples': {n_samples}. Ask for at least one row.")
        rng = np.random.default_rng(seed_from(check_random_state(None) if state is None else state))
        if model.mixture.noise is not None:
            rows, components = model.draw(n_samples, rng)
            order = np.argsort(components, kind="stable")
            return rows[order], components[order]
        counts = rng.multinomial(n_samples, model.mixture.proportions)
        rows = model.features.inverse(model.mixture.draw_grouped(counts, rng))
        return rows, np.repeat(np.arange(len(counts)), counts)
