"""What a run of EM does with the result of a pass: textbook EM, or one of the two accelerated kinds."""

from dataclasses import replace
from itertools import pairwise

from daskgmm.fitting.climbing import climb
from daskgmm.fitting.correction import corrected_step, next_damping
from daskgmm.fitting.problem import Problem
from daskgmm.fitting.search import Search
from daskgmm.fitting.settings import Shape
from daskgmm.fitting.state import Evaluation, Track
from daskgmm.fitting.stopping import CAPPED, CONVERGED, RUNNING, TROUBLE, default_tolerance, remaining_gain
from daskgmm.model.covariances import SingularCovariance
from daskgmm.model.mixture import Mixture
from daskgmm.model.mstep import maximize

_MOST_ITERATIONS, _MOST_PASSES = 2000, 50
_BETWEEN_CHECKPOINTS = 100
_PATIENCE_SECONDS, _MOST_NOISE = 300, 0.1  # Modelled time on one core, and the share of the noise reached by then.
_RESCUE_PASSES = 2
_EASING = ((0, 0.0), (2, 1e-5), (7, 3e-5), (8, 6e-5))  # From that iteration on, nats a row that may remain.
_HELD_OUT_TOLERANCE = 1e-4  # The held-out score is noisier than this, and the winner is fitted again.


def advance(track: Track, evaluations: list[Evaluation], problem: Problem) -> Track:
    """The track with its next proposals, given the evaluations of its last."""
    best = max(evaluations, key=lambda evaluation: evaluation.point.score)
    if problem.settings.algorithm == "auto" and not problem.survey.holds_every_row:
        return _corrected(track, best, problem)
    track = replace(track, accepted=best, proposals=(), history=(*track.history, best.point.score))
    if track.status != RUNNING:
        return track  # That pass only scored the final parameters.
    if track.n_iter >= _cap(problem, _MOST_ITERATIONS):
        return replace(track, status=CAPPED)
    return _textbook(track, problem) if problem.settings.algorithm == "em" else _in_memory(track, problem)


def _cap(problem: Problem, default: int) -> int:
    return default if problem.settings.max_iter is None else problem.settings.max_iter


def _textbook(track: Track, problem: Problem) -> Track:
    point, tol = track.evaluation.point, problem.settings.tol
    gains = [after - before for before, after in pairwise(track.history[-9:])]
    try:
        mixture = maximize(point.statistics, point.mixture, track.regularizer).factorised()
    except SingularCovariance:
        return replace(track, status=TROUBLE)
    if tol is None:
        converged = remaining_gain(gains) < max(1e-6, default_tolerance(problem.population, problem.single_precision))
    else:
        converged = bool(gains) and abs(gains[-1]) < tol
    status = CONVERGED if converged else CAPPED if track.n_iter + 1 >= _cap(problem, _MOST_ITERATIONS) else RUNNING
    return replace(track, proposals=(mixture,), n_iter=track.n_iter + 1, status=status)


def _in_memory(track: Track, problem: Problem) -> Track:
    tol = problem.settings.tol
    tolerance = default_tolerance(problem.population, problem.single_precision) if tol is None else tol
    iterations = min(_BETWEEN_CHECKPOINTS, _cap(problem, _MOST_ITERATIONS) - track.n_iter)
    result = climb(problem.training.evaluate, track.evaluation.point, track.regularizer, iterations, tolerance)
    track = replace(
        track,
        proposals=(result.end.mixture,) if result.scores else (),
        status=result.status,
        n_iter=track.n_iter + len(result.scores),
        history=(*track.history, *result.scores[:-1]),
    )
    tired = len(result.gains) == _BETWEEN_CHECKPOINTS and _not_worth_the_wait(sum(result.gains), track, problem)
    return replace(track, status=CONVERGED) if tired else track


def _noise(problem: Problem, n_parameters: int) -> float:
    """What fitting noise is worth, in nats a row: half a nat a parameter."""
    return n_parameters / 2 / problem.population


def _not_worth_the_wait(gained: float, track: Track, problem: Problem) -> bool:
    """A model so large that its iterations take minutes ends when a hundred gain only a share of the noise."""
    mixture = track.mixture
    seconds = track.n_iter * len(problem.training) * Shape.of(mixture).row_seconds(mixture.n_features)
    share = _MOST_NOISE * min(seconds / _PATIENCE_SECONDS, 1) ** 2
    return problem.settings.tol is None and gained < share * _noise(problem, mixture.n_parameters)


def _pass_tolerance(problem: Problem, n_iter: int, n_parameters: int) -> float:
    """Half a nat in all while passes are few. Where the likelihood is so flat that they mount up, ask for less."""
    if problem.settings.tol is not None:
        return problem.settings.tol
    if problem.holding_out:
        return _HELD_OUT_TOLERANCE
    exact = default_tolerance(problem.population / 50, problem.single_precision)
    # For a huge model, a sliver of the noise is not worth more passes.
    sliver = 0.005 * _noise(problem, n_parameters) * (n_iter >= _EASING[-1][0])
    return max(exact, sliver, *(tolerance for since, tolerance in _EASING if n_iter >= since))


def _corrected(track: Track, best: Evaluation, problem: Problem) -> Track:
    damping, regularizer, n_iter = track.damping, track.regularizer, len(track.history)
    if track.accepted is not None:
        gained = track.accepted.point.gain_to(best.point, regularizer)
        if gained <= 0 and damping == 1 and problem.settings.tol != 0:  # A plain step loses only to rounding.
            return replace(track, proposals=(), status=CONVERGED)
        best, damping = best if gained > 0 else track.accepted, next_damping(damping, gained, track.promised or 0)
    track = replace(track, accepted=best, proposals=(), n_iter=n_iter, history=(*track.history, best.point.score))

    assert best.worst is not None
    rows = problem.training.with_exact(best.worst, problem.population, problem.training_weight)
    tolerance = _pass_tolerance(problem, n_iter, best.point.mixture.n_parameters)
    step = corrected_step(best.point, rows, regularizer, damping, tolerance)
    if step is None:
        return replace(track, status=TROUBLE)
    challengers: tuple[Mixture, ...] = ()
    remaining = step.remaining
    if n_iter < _RESCUE_PASSES and problem.settings.searches and not problem.survey.classes:
        before = rows.evaluate(step.mixture)
        rng = problem.rng(best.point.mixture.n_components, n_iter, 2)
        after = Search(rows, regularizer).rescue(before, best.worst, problem.training_weight, rng)
        if after is not before:
            challengers, remaining = (after.mixture,), remaining + abs(after.score - before.score)
    track = replace(track, damping=damping, promised=step.promised, remaining=remaining)
    if remaining < tolerance and not challengers:
        return replace(track, status=CONVERGED)
    if n_iter >= _cap(problem, _MOST_PASSES):
        return replace(track, status=CAPPED)
    return replace(track, proposals=(step.mixture, *challengers))
