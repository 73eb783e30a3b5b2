"""The report's pictures, for notebooks. Each function gives a matplotlib figure.

`model` is a fitted estimator, a run folder or a model file. `X` is any data that the model can score; it is read
once, for a sample. Without it a run folder's own sample is used, and any other model is drawn alone.
"""

import os
from collections.abc import Sequence
from typing import Any

from daskgmm.errors import InputError
from daskgmm.model.features import Features
from daskgmm.model.fitted import FittedModel
from daskgmm.report import data_pictures, grid_pictures, model_pictures
from daskgmm.report.canvas import Picture
from daskgmm.report.digest import MOST_PLAIN_AXES, digest, digest_without_data
from daskgmm.report.groups import ungrouped
from daskgmm.report.sample import read_sample
from daskgmm.report.tables import CRITERIA, criterion_used
from daskgmm.report.text import listed
from daskgmm.report.writing import Run, read_run
from daskgmm.sources.opening import open_for_model
from daskgmm.storage.report_data import Atlas, ReportData

__all__ = ["cluster_map", "component_map", "convergence", "criterion", "heat_map", "histograms", "profiles", "scatter"]

_SAMPLE_ROWS, _SAMPLE_CELLS = 500_000, 12_000_000


def convergence(model: Any) -> Picture:
    """The log-likelihood a row after each iteration on all the rows."""
    if not (history := _run(model).model.facts.get("history")):
        raise InputError("This model was not fitted here, so it has no history to draw. Fit it first.")
    return model_pictures.convergence(history)


def criterion(selection: Any) -> Picture:
    """The criterion against K, from a run folder or from what `select_model` returns."""
    if hasattr(selection, "table"):
        settings = selection.best.model_.facts["settings"]
        summary = {"candidates": selection.table.to_dict("records"), "criterion": settings["criterion"]}
    elif (found := _run(selection).summary) is not None:
        summary = found
    else:
        raise InputError("A model does not keep the other candidates. Pass select_model's result, or a run folder.")
    return model_pictures.criterion(summary["candidates"], CRITERIA[criterion_used(summary)])


def heat_map(model: Any) -> Picture:
    """Each cluster's mean in each feature, in deviations from the overall mean."""
    return model_pictures.heat_map(_run(model).model)


def histograms(model: Any, X: Any = None, features: Sequence[str | int] | None = None) -> Picture:
    """Each feature's histogram under the weighted components and their sum; for a single feature, four panels."""
    fitted, data = _with_data(model, X, features)
    single = len(data.histograms) == 1 and data.n_rows
    return (data_pictures.one_feature if single else data_pictures.histograms)(fitted, data)


def scatter(model: Any, X: Any = None, features: Sequence[str | int] | None = None) -> Picture:
    """Rows under covariance ellipses: on two to four `features`, or on principal axes when the model has more."""
    if features is not None and (isinstance(features, str) or not 2 <= len(features) <= MOST_PLAIN_AXES):
        raise InputError(f"A scatter plot takes 2 to {MOST_PLAIN_AXES} features. Pass a list of that many, or none.")
    fitted, data = _with_data(model, X, features)
    if fitted.mixture.n_features == 1:
        raise InputError("A scatter plot needs two features, and this model has one. Use histograms.")
    return data_pictures.scatter(fitted, data)


def cluster_map(model: Any, X: Any = None) -> Picture:
    """A grid's cells, coloured by cluster."""
    return grid_pictures.cluster_map(*_with_atlas(model, X))


def component_map(model: Any, X: Any = None) -> Picture:
    """A grid's cells, coloured by component."""
    fitted, atlas = _with_atlas(model, X)
    return grid_pictures.component_map(ungrouped(fitted), atlas)


def profiles(model: Any, X: Any = None) -> Picture:
    """Each cluster's mean along a grid's feature dimension."""
    return grid_pictures.profiles(*_with_atlas(model, X))


def _run(model: Any) -> Run:
    if isinstance(model, str | os.PathLike):
        return read_run(model)
    if not hasattr(fitted := getattr(model, "best", model), "model_"):
        raise InputError(f"This {type(model).__name__} is not fitted. Pass a fitted daskgmm model or a run folder.")
    return Run(fitted.model_)


def _with_data(model: Any, X: Any, features: Sequence[str | int] | None) -> tuple[FittedModel, ReportData]:
    fitted, _, kept = _run(model)
    wanted = [features] if isinstance(features, str) else features
    columns = [_column(fitted.features, feature) for feature in wanted] if wanted is not None and len(wanted) else None
    if X is not None:
        return fitted, _sampled(fitted, X, columns)
    if kept is not None and columns is not None:
        raise InputError("A run folder keeps a sample of only the report's features. Pass the data to choose others.")
    return fitted, kept or digest_without_data(fitted, columns)


def _with_atlas(model: Any, X: Any) -> tuple[FittedModel, Atlas]:
    fitted, data = _with_data(model, X, None)
    if data.atlas is None:
        raise InputError("This picture needs a grid. Pass gridded data, or the run folder of a fit to some.")
    return fitted, data.atlas


def _column(features: Features, feature: str | int) -> int:
    if feature in features.names:
        return features.names.index(feature)
    if isinstance(feature, str) or not 0 <= feature < len(features):
        raise InputError(f"The model has no feature {feature!r}. Choose from {listed(features.names, 8)}.")
    return int(feature)


def _sampled(model: FittedModel, X: Any, columns: list[int] | None) -> ReportData:
    source = open_for_model(X, model.features)
    sample, n_rows = read_sample(model, source, min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(model.features)))
    return digest(model, sample, n_rows, grid=source.grid, features=columns)
