"""Comparing candidate models. Every criterion is a deviance plus a penalty, so lower is better."""

from dataclasses import replace

import numpy as np

from daskgmm.fitting.events import Standing
from daskgmm.fitting.floor import spurious_gain
from daskgmm.fitting.problem import Problem
from daskgmm.fitting.state import Track
from daskgmm.fitting.stopping import DROPPED, RUNNING

# A candidate goes on until even this many times its estimated remaining gain would leave it behind.
_HOPE = 4


def information_criteria(log_likelihood: float, ambiguity: float, n_parameters: int, n_rows: float) -> dict[str, float]:
    """From totals over the rows."""
    bic = -2 * log_likelihood + n_parameters * float(np.log(n_rows))
    return {"bic": bic, "aic": -2 * log_likelihood + 2 * n_parameters, "icl": bic + 2 * ambiguity}


def criteria_of(track: Track, problem: Problem) -> dict[str, float]:
    evaluation, n_rows = track.evaluation, problem.population
    total = problem.total(evaluation.point.score)
    values = information_criteria(total, n_rows * evaluation.ambiguity, track.mixture.n_parameters, n_rows)
    if evaluation.held_out is not None:
        values["heldout"] = -2 * problem.total(evaluation.held_out)
    return values


def criterion_of(track: Track, problem: Problem) -> float:
    """What candidates are ranked by. A component on a handful of the fitted rows earns nothing by its width."""
    values, n_rows = criteria_of(track, problem), problem.population
    if "heldout" in values:
        return values["heldout"]
    unearned = 2 * n_rows * spurious_gain(track.mixture, n_rows, n_rows)
    return values.get(problem.settings.criterion, values["bic"]) + unearned


def leader(tracks: tuple[Track, ...], problem: Problem) -> Track:
    return tracks[0] if len(tracks) == 1 else min(tracks, key=lambda track: criterion_of(track, problem))


def drop_hopeless(tracks: tuple[Track, ...], problem: Problem) -> tuple[Track, ...]:
    if len(tracks) == 1:
        return tracks
    best = criterion_of(leader(tracks, problem), problem)

    def hopeless(track: Track) -> bool:
        if track.status != RUNNING or track.remaining is None:
            return False
        # Ambiguity and the held-out score move with the parameters to first order, so by the root of the gain.
        first_order = problem.settings.criterion in ("icl", "heldout")
        hope = _HOPE * (track.remaining + first_order * track.remaining**0.5)
        return criterion_of(track, problem) - 2 * problem.population * hope > best

    return tuple(replace(track, proposals=(), status=DROPPED) if hopeless(track) else track for track in tracks)


def standing(track: Track, problem: Problem) -> Standing:
    mixture, score = track.mixture, problem.in_user_units(track.evaluation.point.score)
    status = RUNNING if track.proposals else track.status
    weights = tuple(mixture.weights.tolist())
    return Standing(mixture.n_components, mixture.family.name, score, criterion_of(track, problem), weights, status)
