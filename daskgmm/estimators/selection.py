"""select_model."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from daskgmm.errors import InputError
from daskgmm.estimators.base import run_fit, unless_auto
from daskgmm.estimators.bayesian import BayesianGaussianMixture
from daskgmm.estimators.mixture import GaussianMixture
from daskgmm.fitting.diagnostics import why_no_more
from daskgmm.fitting.settings import default_families
from daskgmm.model.families import expanded
from daskgmm.sources.opening import open_data


@dataclass(frozen=True, eq=False)
class Selection:
    """The best model, and a table with a row for each candidate.

    When K was "auto", `k_stopped_by` is "criterion", "least gain" or "largest K".
    """

    best: GaussianMixture | BayesianGaussianMixture
    table: pd.DataFrame
    k_stopped_by: str | None = None


def select_model(
    X: Any,
    n_components: int | Iterable[int] | str = "auto",
    covariance_type: str | Iterable[str] = "auto",
    criterion: str = "bic",
    *,
    sample_weight: Any = None,
    variational: bool = False,
    **parameters: Any,
) -> Selection:
    """Fit every combination, sharing each read of the data, and keep the best.

    With `n_components="auto"`, K grows until the criterion turns or a bound is reached. `covariance_type="auto"` is
    "full" or, if K is also "auto", the families that suit the number of features. "mclust" is its 14 models.
    `criterion` is "bic", "aic", "icl" or "heldout". Other keywords are `GaussianMixture`'s or, with `variational`,
    `BayesianGaussianMixture`'s, whose candidates are compared by their evidence lower bound.
    """
    source = open_data(X, weights=sample_weight)
    template = BayesianGaussianMixture(**parameters) if variational else GaussianMixture(**parameters)
    counts: tuple[Any, ...] = ()
    if unless_auto(n_components) is not None:
        counts = tuple(n_components) if isinstance(n_components, Iterable) else (n_components,)
        if not counts:
            raise InputError('There is no model to fit. Give at least one number of components, or "auto".')
    without_factors = variational or source.has_errors or parameters.get("prior") is not None
    types = (covariance_type,) if isinstance(covariance_type, str) else tuple(covariance_type)
    types = default_families(len(source.features), counts, without_factors) if types == ("auto",) else types
    types = expanded(types, len(source.features))
    settings = replace(template._settings(source), components=counts, covariance_types=types, criterion=criterion)
    outcome = run_fit(source, settings, template.verbose and template.verbose_interval, template.checkpoint)
    template.set_params(n_components=outcome.mixture.n_components, covariance_type=outcome.mixture.family.name)
    return Selection(
        template._adopt(outcome.model, outcome.state.passes),
        pd.DataFrame(outcome.candidates),
        why_no_more(outcome.state.tracks, outcome.problem),
    )
