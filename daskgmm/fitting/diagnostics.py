"""Warnings about a finished fit."""

from collections.abc import Iterator

import numpy as np

from daskgmm.fitting.problem import Problem
from daskgmm.fitting.state import Track
from daskgmm.fitting.stopping import CAPPED, TROUBLE
from daskgmm.model.covariances import Dense, LowRank
from daskgmm.model.mixture import Mixture

_MOST_LISTED = 6
_ON_FLOOR = 1.02


def warnings_about(track: Track, mixture: Mixture, problem: Problem) -> list[str]:
    """`mixture` is the track's, with its components as the user will see them numbered."""
    return [
        *_ending(track),
        *_too_few_rows(mixture, problem),
        *_floors(track, mixture, problem),
        *_edge(mixture, problem),
    ]


def _listed(items: list[str]) -> str:
    more = f" and {len(items) - _MOST_LISTED:,} more" if len(items) > _MOST_LISTED else ""
    return ", ".join(items[:_MOST_LISTED]) + more


def _components(indices: np.ndarray) -> str:
    return f"Component{'s' * (len(indices) > 1)} {_listed([str(index) for index in indices])}"


def _ending(track: Track) -> Iterator[str]:
    if track.status == CAPPED:
        yield f"The fit did not converge: it reached the iteration cap of {track.n_iter}. Raise max_iter to go further."
    if track.status == TROUBLE:
        yield (
            "The fit did not converge: a covariance became singular, so these are the last sound parameters. "
            "Leave reg_covar at auto, raise it, or use fewer components."
        )


def _too_few_rows(mixture: Mixture, problem: Problem) -> Iterator[str]:
    rows = mixture.weights * problem.population
    if (empty := rows < 1e-3).any():
        yield f"{_components(np.flatnonzero(empty))}: no rows. The data may have too few distinct rows; use fewer components."
    supporting = np.array([problem.population]) if mixture.family.tied else rows[~empty]
    if (
        isinstance(mixture.covariance, Dense)
        and not problem.survey.classes
        and np.median(supporting) <= mixture.n_features
    ):
        yield (
            f"A {mixture.family.name} covariance of {mixture.n_features:,} features cannot be estimated from about "
            f"{np.median(supporting):,.0f} rows. Use the covariance type factor, which suits wide data, or diag."
        )


def _floors(track: Track, mixture: Mixture, problem: Problem) -> Iterator[str]:
    survey, floor = problem.survey, track.regularizer.floor_for(mixture.family)
    names, constant = survey.features.names, survey.low == survey.high
    if constant.any():
        yield f"Constant columns say nothing about clusters: {_listed([repr(names[j]) for j in np.flatnonzero(constant)])}."
    limit = _ON_FLOOR * (np.full(len(names), track.regularizer.added) if floor is None else floor)
    occupied = mixture.weights * problem.population >= 1e-3
    pinned = (mixture.variances <= limit) & ~constant & occupied[:, None]
    values = survey.features.inverse(mixture.means) if pinned.any() else mixture.means
    for component in np.flatnonzero(pinned.any(1))[:_MOST_LISTED]:
        places = _listed([f"{names[j]} = {values[component, j]:.6g}" for j in np.flatnonzero(pinned[component])])
        yield f"Component {component} sits on the variance floor at {places}: its rows (nearly) share that value."
    if (others := np.flatnonzero(pinned.any(1))[_MOST_LISTED:]).size:
        yield f"{_components(others)}: also on the variance floor."

    covariance = mixture.covariance
    if isinstance(covariance, Dense | LowRank) and problem.population > 2 * len(names):
        given_others = (
            1 / np.einsum("kij,kij->kj", *[covariance.whiteners] * 2)
            if isinstance(covariance, Dense)
            else covariance.noise
        )
        # A floor on a sum of several columns shows up to that many times higher in each.
        determined = (given_others <= 8 * limit) & (covariance.variances > 80 * limit)
        shares = determined[0] * 1.0 if mixture.family.tied else mixture.weights @ determined
        if (columns := np.flatnonzero(shares > 0.5)).size:
            listed = _listed([repr(names[j]) for j in columns])
            yield f"Columns {listed} are collinear, to within the variance floor. Consider leaving one out."


def _edge(mixture: Mixture, problem: Problem) -> Iterator[str]:
    counts = problem.settings.components
    if len(set(counts)) > 1:
        if mixture.n_components == max(counts):
            yield f"The best K, {max(counts)}, is at the edge of the range: more components may fit better."
        elif mixture.n_components == min(counts) > 1:
            yield f"The best K, {min(counts)}, is at the edge of the range: fewer components may do as well."
