"""Warnings about a finished fit."""

from collections.abc import Iterator

import numpy as np

from daskgmm.fitting.em.stopping import CAPPED, STALLED, TROUBLE
from daskgmm.fitting.init.ladder import what_stopped
from daskgmm.fitting.problem import Problem
from daskgmm.fitting.selection import best_of_each, criteria_of, criterion_of, leader
from daskgmm.fitting.state import Track
from daskgmm.fitting.survey.tally import Survey
from daskgmm.model.covariances import Dense
from daskgmm.model.mixture import Mixture
from daskgmm.sources.options import as_number
from daskgmm.sources.source import Source
from daskgmm.text import listing

_MOST_LISTED = 6
_MOST_MARKERS = 3  # A component on more distinct values than this is on one row, not on a marker.
_ON_FLOOR = 1.02  # times the floor
_NEAR_TIE = 6  # A smaller difference in BIC is not strong evidence (Kass and Raftery 1995).
_NO_ROWS = 1e-3
_WELL_ABOVE_FLOOR = 25  # times: five deviations


def warnings_about(mixture: Mixture, problem: Problem) -> list[str]:
    """`mixture` has its components as the user will see them numbered."""
    floor = problem.objective.floor_for(mixture.family)
    limit = _ON_FLOOR * (np.full(mixture.n_features, problem.objective.added) if floor is None else floor)
    return [
        *_too_few_rows(mixture, problem),
        *_floors(limit, mixture, problem),
        *_collinear(limit, mixture, problem),
    ]


def _components(indices: np.ndarray) -> str:
    return f"Component{'s' * (len(indices) > 1)} {listing([str(index) for index in indices])}"


def _columns(chosen: np.ndarray, problem: Problem) -> str:
    return listing(repr(problem.survey.features.names[j]) for j in np.flatnonzero(chosen))


def not_converged(track: Track) -> Iterator[str]:
    if track.status == CAPPED:
        yield f"The fit did not converge: it reached the iteration cap of {track.n_iter}. Raise max_iter to go further."
    if track.status == STALLED:
        yield (
            "The fit did not converge: an EM step lowered the likelihood, so these are the best parameters before it. "
            "Use float64 data, leave out collinear columns, or use fewer components."
        ) + " Shared shapes and axes also need columns of like scale: standardize them." * track.mixture.family.coupled
    if track.status == TROUBLE:
        yield (
            "The fit did not converge: a covariance became singular, so these are the last sound parameters. "
            "Leave reg_covar at auto, raise it, or use fewer components."
        )


def absent_markers(source: Source, survey: Survey) -> Iterator[str]:
    for text in source.options.missing_values:
        if text in source.dataset.absent_markers or as_number(text) in survey.sample.absent:
            yield f"The missing value {text} never occurs in the features. Give it exactly as it is stored, or drop it."


def _too_few_rows(mixture: Mixture, problem: Problem) -> Iterator[str]:
    rows = mixture.shares * problem.population
    empty = (rows < _NO_ROWS) | mixture.spare
    if empty.any() and mixture.posterior is None:
        yield f"{_components(np.flatnonzero(empty))}: no rows. Are there so many distinct rows? Lower K."
    supporting = np.array([problem.population]) if mixture.family.tied else rows[~empty]
    if (
        isinstance(mixture.covariance, Dense)
        and not (problem.survey.classes or problem.settings.prior or problem.settings.variational)
        and np.median(supporting) <= mixture.n_features
    ):
        yield (
            f"A {mixture.family.name} covariance of {mixture.n_features:,} features cannot be estimated from about "
            f"{np.median(supporting):,.0f} rows. Use the covariance type factor, which suits wide data, or diag."
        )


def _floors(limit: np.ndarray, mixture: Mixture, problem: Problem) -> Iterator[str]:
    survey, features = problem.survey, problem.survey.features
    constant = survey.low == survey.high
    if constant.any():
        yield f"Constant columns say nothing about clusters: {_columns(constant, problem)}."
    occupied = (mixture.weights * problem.population >= _NO_ROWS) & ~mixture.spare
    pinned = (mixture.variances <= limit) & ~constant & occupied[:, None]
    components = np.flatnonzero(pinned.any(1))
    for component in components[:_MOST_LISTED]:
        columns = np.flatnonzero(pinned[component])[:_MOST_LISTED]
        shared = {features.names[j]: _shared_value(mixture, component, j, survey) for j in columns}
        values = dict.fromkeys(shared.values())
        others = pinned[component].sum() - len(columns)
        more = f" and {others:,} more" * bool(others)
        if len(values) > _MOST_MARKERS:
            yield f"Component {component} sits on the variance floor in {', '.join(shared)}{more}: its rows are alike."
            continue
        places = ", ".join(f"{name} = {value}" for name, value in shared.items())
        yield (
            f"Component {component} sits on the variance floor at {places}{more}: its rows share that value. "
            f"If it stands for a gap or a saturated reading, pass --missing-value {','.join(values)}."
        )
    if len(components) > _MOST_LISTED:
        yield f"{_components(components[_MOST_LISTED:])}: also on the variance floor."


def _shared_value(mixture: Mixture, component: int, column: int, survey: Survey) -> str:
    """The value in the data that is nearest to a component's mean, which a few other rows may have pulled aside."""
    mean = mixture.means[component, column]
    seen = np.r_[survey.sample.rows[:, column], survey.low[column], survey.high[column]]
    nearest = seen[np.nanargmin(np.abs(seen - mean))]
    found = (nearest - mean) ** 2 <= mixture.variances[component, column]  # The sample may lack a rare one.
    return survey.features.as_written(column, nearest if found else mean, survey.sample.rows.dtype)


def _collinear(limit: np.ndarray, mixture: Mixture, problem: Problem) -> Iterator[str]:
    """Directions in which the whole mixture is no wider than the floor."""
    if not isinstance(mixture.covariance, Dense) or problem.population <= 2 * mixture.n_features or not limit.all():
        return
    weights, matrices = mixture.weights, mixture.covariance.matrices
    pooled = matrices[0] if mixture.family.tied else np.tensordot(weights, matrices, 1)
    scaled = pooled / np.sqrt(limit) / np.sqrt(limit)[:, None]
    values, vectors = np.linalg.eigh(scaled)
    # A column takes part in such a direction if it alone would spread along it well beyond the floor.
    involved = (vectors[:, values < 2] ** 2).sum(1) * scaled.diagonal() > _WELL_ABOVE_FLOOR
    if involved.sum() > 1:
        yield f"Columns {_columns(involved, problem)} are collinear, to within the variance floor. Leave one out."


def why_no_more(tracks: tuple[Track, ...], problem: Problem) -> str | None:
    """If the fit chose K, what stopped it: "criterion", "least gain" or "largest K"."""
    if problem.settings.components:
        return None
    winner = leader(tracks, problem)
    best = winner.mixture
    leads = [
        criterion_of(track, problem) - criterion_of(winner, problem)
        for track in tracks
        if track.mixture.family == best.family and track.mixture.n_components > best.n_components
    ]
    return what_stopped(best, leads, problem)


def about_choice(tracks: tuple[Track, ...], problem: Problem) -> Iterator[str]:
    if len(tracks) == 1 or not problem.settings.selects:
        return
    winner, *others = sorted(best_of_each(tracks, problem), key=lambda track: criterion_of(track, problem))
    best = winner.mixture
    counts = set(problem.settings.components)
    if len(counts) > 1 and best.n_components == max(counts):
        yield f"The best K, {max(counts)}, is at the edge of the range: more components may fit better."
    elif len(counts) > 1 and best.n_components == min(counts) > 1:
        yield f"The best K, {min(counts)}, is at the edge of the range: fewer components may do as well."
    name = problem.settings.ranking
    if others and (behind := criterion_of(others[0], problem) - criterion_of(winner, problem)) < _NEAR_TIE:
        yield f"This is a near tie: {_described(others[0])} is behind by only {behind:.1f}."
    if others and name != "heldout":
        lowest = min([winner, *others], key=lambda track: criteria_of(track, problem)[name])
        if lowest is not winner:
            yield (
                f"{_described(lowest)} has a lower {name.upper()}, but was passed over: it owes that to components on "
                "a handful of rows, or on single rounded values."
            )


def _described(track: Track) -> str:
    return f"K = {track.mixture.n_components} with {track.mixture.family.name} covariance"
