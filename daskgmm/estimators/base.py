"""What the estimators share: running a fit, and reading a fitted model out as scikit-learn's attributes."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from inspect import signature
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import check_random_state

from daskgmm.engine.reader import Reader, active_client
from daskgmm.estimators.attributes import VIEWS, FittedArray, model_from_arrays
from daskgmm.estimators.outputs import apply_to, fill_gaps
from daskgmm.fitting import effort
from daskgmm.fitting.diagnostics import not_converged
from daskgmm.fitting.events import Listener
from daskgmm.fitting.fit import fit
from daskgmm.fitting.outcome import Outcome
from daskgmm.fitting.settings import Settings, Shape
from daskgmm.inference.domain import warn_outside, with_count
from daskgmm.inference.scoring import Scorer
from daskgmm.kernels.devices import require_device
from daskgmm.model.block import Block
from daskgmm.model.families import family_named
from daskgmm.model.fitted import FittedModel
from daskgmm.model.principal import PrincipalAxes
from daskgmm.options import DEFAULTS, OPTIONS
from daskgmm.sources.opening import open_for_model
from daskgmm.sources.source import Source
from daskgmm.storage.archive import Location
from daskgmm.storage.checkpoint import Checkpoint
from daskgmm.storage.model_file import save_model

_THREAD_SECONDS = 5e-4  # Less work than this is done before a thread has woken.


def unless_auto(value: Any) -> Any:
    return None if isinstance(value, str) and value == "auto" else value


def seed_from(random_state: Any) -> int:
    """None is seed 0, so that a fit is reproducible and can be resumed."""
    if random_state is None or isinstance(random_state, Integral):
        return int(random_state or 0)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    return int(check_random_state(random_state).randint(2**31))


def run_fit(source: Source, settings: Settings, show_every: int, checkpoint: Location | None) -> Outcome:
    """`show_every` is the iterations in memory to a line of progress, or 0 for none."""
    listeners: list[Listener] = []
    client, resume = active_client(), None
    with ExitStack() as stack:
        if checkpoint is not None:
            saver = stack.enter_context(Checkpoint(checkpoint, source, settings))
            listeners, resume = [saver], saver.load()
        if show_every or client is not None:
            from daskgmm.report.watching import watch

            listeners += stack.enter_context(watch(source, client, show=bool(show_every), interval=show_every or 1))
        outcome = fit(source, settings, client=client, listeners=listeners, resume=resume)
    if checkpoint is not None:
        Checkpoint.remove(checkpoint)
    for text in (*source.notices, *outcome.state.survey.notices, *outcome.warnings):
        warnings.warn(text, ConvergenceWarning if text in not_converged(outcome.track) else UserWarning, stacklevel=4)
    return outcome


@dataclass(frozen=True)
class Column:
    """One of a Scorer's results, as a picklable function of a block."""

    scorer: Scorer
    name: str

    def __call__(self, block: Block) -> np.ndarray:
        return self.scorer(block)[self.name]


class FittedMixture(BaseEstimator):
    """The fitted arrays are views of `model_`."""

    model_: FittedModel
    device: str
    missing: str
    weights_ = FittedArray()
    means_ = FittedArray()
    covariances_ = FittedArray()
    precisions_ = FittedArray()
    precisions_cholesky_ = FittedArray()
    loadings_ = FittedArray()
    noise_variances_ = FittedArray()

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self) or "means_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "error"
        return tags

    def _shared_settings(self, source: Source) -> dict[str, Any]:
        """Keywords for `Settings`, from the parameters that this estimator has."""
        own = vars(self)
        given = {name: own[key] for name, option in OPTIONS.items() if (key := option.parameter or name) in own}
        return {
            **{name: unless_auto(value) if DEFAULTS[name] is None else value for name, value in given.items()},
            "components": (own["n_components"],),
            "covariance_types": (own["covariance_type"],),
            "missing": source.missing or self.missing,
            "seed": seed_from(own["random_state"]),
        }

    @classmethod
    def _stored(cls, model: FittedModel) -> dict[str, Any]:
        """This estimator's parameters that a model was fitted with. The device is for each machine to choose."""
        settings = model.facts.get("settings", {})
        stored = {option.parameter or name: settings.get(name) for name, option in OPTIONS.items() if name != "device"}
        return {
            **{name: stored[name] for name in signature(cls).parameters if stored.get(name) is not None},
            "covariance_type": model.mixture.family.name,
            "n_factors": model.mixture.n_factors or "auto",
        }

    def _adopt(self, model: FittedModel, passes: int = 0) -> Self:
        self.model_, self.n_passes_, self.n_features_in_ = model, passes, len(model.features.inputs)
        self.converged_, self.n_iter_ = model.facts.get("converged", True), model.facts.get("n_iter", 0)
        self.history_ = list(model.facts.get("history", ()))
        self.log_likelihood_ = model.facts.get("log_likelihood", np.nan)
        for name in (*VIEWS, "feature_names_in_"):
            self.__dict__.pop(name, None)
        if model.features.inputs.named:
            self.feature_names_in_ = np.array(model.features.inputs.names, object)
        return self

    @property
    def pca_(self) -> PrincipalAxes | None:
        """The `mean`, `axes` and `variances` of the principal components that it was fitted to, if any."""
        return self._model.features.pca

    @property
    def original_means_(self) -> np.ndarray:
        """(K, n_features_in_) the means, taken back through any principal axes and transforms."""
        return self._model.features.inverse(self._model.mixture.means).copy()

    @property
    def _model(self) -> FittedModel:
        """The model, rebuilt first if any of its arrays has been assigned to."""
        own = self.__dict__
        if not VIEWS.keys().isdisjoint(own):
            assigned = {name: own[name] for name in VIEWS if name in own}
            self._adopt(model_from_arrays(family_named(own["covariance_type"]), assigned, own.get("model_")))
        if "model_" not in own:
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first.")
        return self.model_

    def _open(self, X: Any, model: FittedModel | None = None, **options: Any) -> Source:
        require_device(self.device)
        model = model or self._model
        thread_rows = max(int(_THREAD_SECONDS / effort.row_seconds(Shape.of(model.mixture), len(model.features))), 128)
        who = type(self).__name__
        source = open_for_model(X, model.features, who=who, thread_rows=thread_rows, scoring=True, **options)
        for notice in source.notices:
            warnings.warn(notice, stacklevel=4)
        return source

    def _column(self, name: str, **asked: Any) -> Column:
        asked = {"components": False, "densities": False, **asked}
        return Column(Scorer(self._model, **asked, device=self.device), name)

    def _per_row(self, X: Any, name: str, **asked: Any) -> Any:
        return apply_to(X, self._open(X), self._column(name, **asked))

    def _total(self, source: Source, function: Callable[[Block], np.ndarray]) -> np.ndarray:
        with Reader(source, client=None if source.in_memory else active_client(), cache=False) as reader:
            totals = reader.reduce(partial(with_count, function, source.features), "score")
        warn_outside(int(totals[-1]))
        return totals[:-1]

    def predict_proba(self, X: Any) -> Any:
        """Each row's probability of each component, or of each class; NaN for a row with nothing observed."""
        return self._per_row(X, "probability", probabilities=True)

    def score_samples(self, X: Any) -> Any:
        """Each row's log-density over the features that it has, in the user's units."""
        return self._per_row(X, "log_density", densities=True)

    def impute(self, X: Any) -> Any:
        """The features, with each gap filled by its mean given the rest of the row, and each error removed."""
        return fill_gaps(X, self._open(X), self._column("filled", impute=True))

    def anomaly_threshold(self, rate: float) -> float:
        """The log-density, on the fitted scale, below which rows are flagged at this `rate`, between 0 and 1."""
        return self._model.anomaly_threshold(rate)

    def anomalies(self, X: Any, rate: float) -> Any:
        """(n,) whether each row is among the most unusual share `rate` of fresh rows like the training data.

        Those are the rows under the threshold, and those of small, remote clusters. A row with gaps is judged by the
        features that it has.
        """
        return self._per_row(X, "anomaly", anomaly_rate=rate)

    def odd_feature(self, X: Any, rate: float) -> Any:
        """(n,) for each row that `anomalies` flags, the index of the feature most to blame; -1 for the others."""
        return self._per_row(X, "odd_feature", anomaly_rate=rate)

    def save(self, path: Location) -> None:
        """Write the model, atomically, to a file that `daskgmm.load` reads. It holds no data rows."""
        save_model(self._model, path)
