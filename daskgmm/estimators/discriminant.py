"""GaussianDiscriminant."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from daskgmm.errors import InputError
from daskgmm.estimators.base import Column, run_fit, unless_auto
from daskgmm.estimators.jobs import MixtureJobs
from daskgmm.estimators.outputs import apply_to
from daskgmm.fitting.settings import Settings
from daskgmm.inference.scoring import class_log_probabilities
from daskgmm.model.block import Block
from daskgmm.model.fitted import FittedModel
from daskgmm.sources.opening import open_data
from daskgmm.storage.archive import Location


@dataclass(frozen=True)
class _Labeller:
    """A row with nothing observed gets the commonest class, which is all that the model can say of it."""

    column: Column
    classes: np.ndarray
    commonest: int

    def codes(self, block: Block) -> np.ndarray:
        codes = self.column(block)
        codes[codes < 0] = self.commonest
        return codes

    def __call__(self, block: Block) -> np.ndarray:
        return self.classes.take(self.codes(block))

    def count_right(self, block: Block) -> np.ndarray:
        assert block.labels is not None
        weights = (block.labels >= 0) * (1.0 if block.weights is None else block.weights)
        truth = block.with_classes(self.column.scorer.model.classes).labels
        return np.array([weights @ (self.codes(block) == truth), weights.sum()])


class GaussianDiscriminant(ClassifierMixin, MixtureJobs):
    """A classifier with a Gaussian, or a mixture of them, for each class.

    With one component a class and no shrinkage, "tied" is linear and "full" quadratic discriminant analysis.

    Parameters
    ----------
    n_components : int
        For each class.
    shrinkage : "auto" or float from 0 to 1
        How far each covariance moves toward the pooled one, or a tied one toward its diagonal. "auto" chooses both
        by cross-validation on the sample.
    unlabeled_weight : float from 0 to 1
        The weight of rows whose label is missing (NaN or None) or equal to `unlabeled`. At 0 they take no part.
    unlabeled : optional
        A label that means none, such as -1.

    The other parameters and the fitted attributes are `GaussianMixture`'s, and:

    Attributes
    ----------
    classes_, priors_ : (n_classes,)
    component_classes_ : the index in `classes_` of each component
    shrinkage_ : dict of the "pooling" and "decorrelation" that were used
    held_out_ : dict of the cross-validation's "accuracy", "rows", "folds" and "unit"; empty if there was none
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        shrinkage: float | str | None = "auto",
        unlabeled_weight: float = 0,
        unlabeled: Any = None,
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int | str = "auto",
        n_init: int | str = "auto",
        random_state: Any = None,
        verbose: int = 0,
        algorithm: str = "auto",
        n_factors: int | str = "auto",
        missing: str = "marginalize",
        device: str = "cpu",
        checkpoint: Location | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.shrinkage = shrinkage
        self.unlabeled_weight = unlabeled_weight
        self.unlabeled = unlabeled
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.random_state = random_state
        self.verbose = verbose
        self.algorithm = algorithm
        self.n_factors = n_factors
        self.missing = missing
        self.device = device
        self.checkpoint = checkpoint

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Each of `y`, `sample_weight` and `groups` is an (n,) array or a column's name, unless X was opened with it.

        Cross-validation holds out rows with the same value of `groups` together. On a grid, the default is blocks.
        """
        source = open_data(X, labels=_as_labels(y), unlabeled=self.unlabeled, weights=sample_weight, groups=groups)
        if not source.labelled:
            raise InputError("GaussianDiscriminant requires y to be passed, but the target y is None. Give the labels.")
        settings = Settings(**self._shared_settings(source) | {"shrinkage": unless_auto(self.shrinkage or 0.0)})
        outcome = run_fit(source, settings, self.verbose and 10, self.checkpoint)
        facts = {**outcome.model.facts, "unlabeled": np.asarray(self.unlabeled).tolist()}
        return self._adopt(replace(outcome.model, facts=facts), outcome.state.passes)

    def _adopt(self, model: FittedModel, passes: int = 0) -> Self:
        assert model.mixture.owners is not None
        self.classes_, self.component_classes_ = np.array(model.classes), model.mixture.owners
        self.priors_, self.shrinkage_ = (
            np.bincount(model.mixture.owners, model.mixture.weights),
            model.facts["shrinkage"],
        )
        self.held_out_ = model.facts.get("held_out", {})
        return super()._adopt(model, passes)

    @classmethod
    def from_model(cls, model: FittedModel) -> Self:
        """The estimator for a model from a file, with the settings that it was fitted under."""
        count = model.facts["settings"]["components"][0]
        return cls(count, unlabeled=model.facts.get("unlabeled"), **cls._stored(model))._adopt(model)

    def _labeller(self) -> _Labeller:
        return _Labeller(self._column("component", components=True), self.classes_, int(self.priors_.argmax()))

    def predict(self, X: Any) -> Any:
        """Each row's likeliest class."""
        return apply_to(X, self._open(X), self._labeller())

    def predict_log_proba(self, X: Any) -> Any:
        """(n, n_classes) the log of `predict_proba`, which stays right where that underflows to 0."""
        return apply_to(X, self._open(X), partial(class_log_probabilities, self._model))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy on the labelled rows."""
        source = self._open(X, labels=_as_labels(y), unlabeled=self.unlabeled, weights=sample_weight)
        right, total = self._total(source, self._labeller().count_right) if source.labelled else (0, 0)
        if not total:
            raise InputError("There are no labelled rows to score. Give y, or open the data with labels.")
        return float(right / total)


def _as_labels(y: Any) -> Any:
    """Labels in memory get scikit-learn's checks; a column's name or a lazy array is read with the data."""
    if y is None or isinstance(y, str) or hasattr(y, "dims") or hasattr(y, "dask"):
        return y
    if getattr(y, "ndim", 0) == 1 and not isinstance(y.dtype, np.dtype):
        return y  # NumPy would turn pandas' nullable integers into floats.
    as_given, y = y, np.asarray(y)
    if y.dtype.kind == "U" and isinstance(as_given, list):
        y = np.array(as_given, object)  # Or a NaN among text would become the text "nan".
    y = column_or_1d(y, warn=True) if y.ndim == 2 and y.shape[1] == 1 else y
    if y.dtype.kind == "f" and (known := y[~np.isnan(y)]).size:
        check_classification_targets(known)
    return y
