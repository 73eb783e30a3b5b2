"""select_model."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from daskgmm.estimators.base import run_fit
from daskgmm.estimators.mixture import GaussianMixture
from daskgmm.sources.opening import open_data


@dataclass(frozen=True, eq=False)
class Selection:
    """The best model, and a table with a row for each candidate."""

    best: GaussianMixture
    table: pd.DataFrame


def select_model(
    X: Any,
    n_components: int | Iterable[int] = range(1, 11),
    covariance_type: str | Iterable[str] = "full",
    criterion: str = "bic",
    *,
    sample_weight: Any = None,
    **parameters: Any,
) -> Selection:
    """Fit every combination, sharing each read of the data, and keep the best.

    `criterion` is "bic", "aic", "icl" or "heldout". Other keywords are `GaussianMixture`'s.
    """
    source, template = open_data(X, weights=sample_weight), GaussianMixture(**parameters)
    settings = replace(
        template._settings(source),
        components=tuple(n_components) if isinstance(n_components, Iterable) else (n_components,),
        covariance_types=(covariance_type,) if isinstance(covariance_type, str) else tuple(covariance_type),
        criterion=criterion,
    )
    outcome = run_fit(source, settings, template.verbose and template.verbose_interval, template.checkpoint)
    template.set_params(n_components=outcome.mixture.n_components, covariance_type=outcome.mixture.family.name)
    return Selection(template._adopt(outcome.model, outcome.state.passes), pd.DataFrame(outcome.candidates))
