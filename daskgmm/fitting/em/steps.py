"""What a run of EM does with the result of a pass: textbook EM, or one of the two accelerated kinds."""

from dataclasses import replace

from daskgmm.fitting import effort
from daskgmm.fitting.em import stopping
from daskgmm.fitting.em.corrected import CorrectedStep, next_damping
from daskgmm.fitting.em.loop import run_em
from daskgmm.fitting.em.stopping import CAPPED, CONVERGED, RUNNING, STALLED, TROUBLE
from daskgmm.fitting.init.search import Search, improved
from daskgmm.fitting.problem import Problem
from daskgmm.fitting.shortlist import lists_may_pay
from daskgmm.fitting.state import Evaluation, Track
from daskgmm.model.covariances import SingularCovariance
from daskgmm.model.mixture import Mixture

_CRAWL = 10  # Steps whose gains fall by less than this factor are following a valley.


def advance(track: Track, evaluations: list[Evaluation], problem: Problem) -> Track:
    """The track with its next proposals, given the evaluations of its last."""
    if track.status == RUNNING and problem.settings.algorithm == "auto" and _approximates(track.mixture, problem):
        return _corrected(track, evaluations, problem)
    (latest,) = evaluations
    gains = _gains(track, latest, problem) if problem.settings.algorithm == "em" else ()
    history = (*track.history, problem.objective.value(latest.point))
    track = replace(track, accepted=latest, proposals=(), history=history, gains=gains)
    if track.status != RUNNING:
        return track  # That pass only scored the final parameters.
    if track.n_iter >= _cap(problem, effort.MOST_ITERATIONS):
        return replace(track, status=CAPPED)
    return _textbook(track, problem) if problem.settings.algorithm == "em" else _in_memory(track, problem)


def _approximates(mixture: Mixture, problem: Problem) -> bool:
    """Whether its iterations are on a sample, or on candidate lists. Either way, passes then correct them."""
    huge = problem.objective.n_parameters(mixture) >= stopping.HUGE_MODEL  # Others need more precision than lists give.
    return not problem.survey.holds_every_row or (huge and lists_may_pay(problem.training, mixture))


def _cap(problem: Problem, default: int) -> int:
    return default if problem.settings.max_iter is None else problem.settings.max_iter


def _tolerance(mixture: Mixture, problem: Problem) -> float:
    survey = problem.survey
    if problem.settings.tol is not None:
        return problem.settings.tol
    n_sampled = None if survey.holds_every_row else len(survey.sample)
    n_parameters = problem.objective.n_parameters(mixture)
    return stopping.default_tolerance(n_parameters, problem.population, n_sampled, survey.sample.rows.itemsize)


def _gains(track: Track, latest: Evaluation, problem: Problem) -> tuple[float, ...]:
    """A warm start goes on from the last fit's likelihood, as scikit-learn's does."""
    start = problem.settings.start
    if track.accepted is not None:
        gain = problem.objective.value(latest.point) - problem.objective.value(track.accepted.point)
        return (*track.gains[-2 * stopping.WINDOW :], gain)
    if start is None or start.log_likelihood is None:
        return ()
    return (problem.in_user_units(problem.objective.value(latest.point)) - start.log_likelihood,)


def _textbook(track: Track, problem: Problem) -> Track:
    point = track.evaluation.point
    try:
        mixture = problem.objective.maximize(point.statistics, point.mixture).factorised()
    except SingularCovariance:
        return replace(track, status=TROUBLE)
    # A number is scikit-learn's `tol`, which bounds the last change.
    left = stopping.remaining_gain(track.gains) if problem.settings.tol is None or not track.gains else track.gains[-1]
    status = CAPPED if track.n_iter + 1 >= _cap(problem, effort.MOST_ITERATIONS) else RUNNING
    status = CONVERGED if abs(left) < _tolerance(mixture, problem) else status
    return replace(track, proposals=(mixture,), n_iter=track.n_iter + 1, status=status)


def _in_memory(track: Track, problem: Problem) -> Track:
    iterations = min(effort.INNER_RUN, _cap(problem, effort.MOST_ITERATIONS) - track.n_iter)
    tolerance = _tolerance(track.mixture, problem)
    run = run_em(problem.training.evaluate, track.evaluation.point, problem.objective, iterations, tolerance)
    return replace(
        track,
        proposals=(run.end.mixture,) if run.scores else (),
        status=run.status,
        n_iter=track.n_iter + len(run.scores),
        history=(*track.history, *run.scores[:-1]),
    )


def _corrected(track: Track, evaluations: list[Evaluation], problem: Problem) -> Track:
    """Keep the best proposal if it gains, and propose a corrected step from whatever is kept."""
    best = max(evaluations, key=lambda evaluation: problem.objective.value(evaluation.point))
    gained = 0 if track.accepted is None else problem.objective.gain(track.accepted.point, best.point)
    # A score on lists is a little low, so an exact one can show a loss against it, but no gain.
    first = track.accepted is None or (track.accepted.listed and not best.listed and gained >= 0)
    gained = 0 if first else gained
    lost = not gained >= 0
    kept = track.evaluation if lost else best
    damping = track.damping if first else next_damping(track.damping, gained, track.promised or 0)
    history = (*track.history, problem.objective.value(kept.point))
    ended = replace(
        track, accepted=kept, proposals=(), n_iter=len(track.history), history=history, damping=damping, listed=False
    )
    if gained > 0:
        ended = replace(ended, gains=(*track.gains, gained))
    unscored = (kept.point.mixture,) * kept.listed  # The result needs an exact pass.

    try:
        step = _step(kept, ended, problem)
        proposals = [step.mixture]
        challenger = _challenger(ended, bool(track.challenged) and kept is evaluations[-1], step, problem)
    except SingularCovariance:
        return replace(ended, status=TROUBLE, proposals=unscored)
    # After a loss, what was thought to remain still does, and the loss shows how wrong that thought can be.
    remaining = max(track.remaining or 0, -gained) if lost else step.remaining(gained)
    remaining = min(remaining, max(step.promised, -gained, stopping.remaining_gain(ended.gains)))
    tolerance = _tolerance(track.mixture, problem)
    if remaining < tolerance and not challenger and not kept.listed:
        return replace(ended, status=CONVERGED, remaining=remaining)
    if lost and track.damping == 1 and tolerance and not kept.listed:  # Even a plain step loses.
        return replace(ended, status=STALLED)
    n_sampled = len(problem.sample)
    guided = 2 * n_sampled > problem.survey.n_rows or not effort.is_unguided(track.mixture.n_parameters, n_sampled)
    left = _cap(problem, effort.MOST_PASSES if guided else effort.UNGUIDED_PASSES) - ended.n_iter
    if left <= 0:
        return replace(ended, status=CAPPED, proposals=unscored)
    ended = replace(ended, listed=track.listed and not lost and not step.converged and left > 1)
    crawling = guided and kept is evaluations[-1] and 0 < gained < _CRAWL * step.promised
    if second := challenger or (step.stretched() if crawling else None):
        proposals.append(second)
    return replace(
        ended, proposals=tuple(proposals), promised=step.promised, remaining=remaining, challenged=bool(challenger)
    )


def _step(start: Evaluation, track: Track, problem: Problem) -> CorrectedStep:
    rows = problem.training.with_exact(start.worst, problem.training_weight) if start.worst else problem.training
    tolerance = _tolerance(track.mixture, problem)
    return CorrectedStep(start.point, rows, problem.survey.n_rows, problem.objective, track.damping, tolerance)


def _challenger(track: Track, won: bool, step: CorrectedStep, problem: Problem) -> Mixture | None:
    """A mixture with components moved to rare clusters among the worst rows.

    They are sought after the first pass, and again whenever the last challenger has `won`.
    """
    if problem.survey.holds_every_row or not problem.settings.searches or not (won or track.n_iter == 0):
        return None
    rows, ranking = step.stratified()
    search = Search(rows, problem, problem.rng(track.mixture.n_components, track.n_iter, 1))
    return improved(search.settle(step.mixture, 1, ranking), search)  # The merit needs these rows' own weights.
