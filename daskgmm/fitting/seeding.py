"""Where each candidate's run of EM begins, with the effort scaled to the data."""

from collections.abc import Callable
from functools import partial

import numpy as np

from daskgmm.errors import InputError
from daskgmm.fitting import moves
from daskgmm.fitting.climbing import climb
from daskgmm.fitting.points import Point, Rows
from daskgmm.fitting.problem import Problem
from daskgmm.fitting.search import Agreement, Search
from daskgmm.fitting.settings import Shape
from daskgmm.fitting.starts import Starter
from daskgmm.fitting.state import Track
from daskgmm.kernels.estep import expect
from daskgmm.kernels.result import Wanted
from daskgmm.model.covariances import SingularCovariance
from daskgmm.model.mixture import Mixture
from daskgmm.model.mstep import Regularizer

_LEAST_SECONDS, _MOST_SECONDS = 0.5, 120.0
_MOST_STARTS = 60
_WORST_ROWS = 2000
_WIDE, _PROJECTED = 96, 48  # features


def collapse_error() -> InputError:
    return InputError(
        "A covariance is singular: a component collapsed onto too few distinct rows, or a column is constant or "
        "depends on others. Leave reg_covar at auto, raise it, or use fewer components."
    )


def first_tracks(
    shape: Shape, problem: Problem, regularizer: Regularizer, n_candidates: int
) -> tuple[list[Track], list[str]]:
    """One track, or under textbook EM one for each start; and any warnings."""
    settings, n_features = problem.settings, len(problem.survey.features)
    pass_seconds = problem.survey.n_rows * shape.row_seconds(n_features)
    seconds = min(_LEAST_SECONDS + 2 * pass_seconds, _MOST_SECONDS) / n_candidates**0.5
    race_rows = _race_rows(shape, n_features, 0 if settings.algorithm == "em" else seconds)
    rows = problem.training.head(race_rows * max(len(problem.survey.classes), 1))
    starter = problem.starter(problem.survey.class_rows or rows.block, shape, regularizer)
    try:
        if settings.start is not None or settings.init == "linspace":
            return _from_fixed_start(starter, problem)
        if settings.algorithm == "em":
            starts = [make() for make in _start_makers(starter, problem, settings.n_init or 1)]
            return [Track(regularizer, (start.factorised(),)) for start in starts], []
    except SingularCovariance:
        raise collapse_error() from None
    return [_searched(Search(rows, regularizer), starter, problem, seconds)], []


def _race_rows(shape: Shape, n_features: int, seconds: float) -> int:
    """Enough for the model, and more where the time would still buy some 1,500 iterations."""
    affordable = int(seconds / 1500 / shape.row_seconds(n_features))
    return max(4000, affordable, 2 * shape.rows_needed(n_features), min(10 * shape.n_parameters(n_features), 20_000))


def _start_makers(starter: Starter, problem: Problem, count: int) -> list[Callable[[], Mixture]]:
    rngs, method = [problem.rng(starter.shape.n_components, index) for index in range(count)], problem.settings.init
    if problem.survey.classes:
        return [partial(starter.within_classes, index, rng) for index, rng in enumerate(rngs)]
    if method == "auto":
        return [partial(starter.varied, index, rng) for index, rng in enumerate(rngs)]
    return [partial(starter.named, method, rng) for rng in rngs]


def _from_fixed_start(starter: Starter, problem: Problem) -> tuple[list[Track], list[str]]:
    settings, survey, rng, warnings = problem.settings, problem.survey, problem.rng(), []
    start = starter.linspace(survey.high, rng) if settings.start is None else starter.completing(settings.start, rng)
    copies = _copies(start.factorised())
    if len(copies):
        warnings.append(f"{len(copies)} of the starting components were copies of others, and were moved apart.")
        start = moves.scatter(start, copies, starter.block, rng)
    proposals: tuple[Mixture, ...] = (start,)
    if settings.algorithm == "auto" and not survey.holds_every_row and settings.max_iter != 0:
        # A start that is already good on all the rows would only be led astray by the sample, so both are tried.
        proposals += (_settled(problem.training, start, starter.regularizer, 300).mixture,)
    return [Track(starter.regularizer, proposals)], warnings


def _copies(mixture: Mixture) -> np.ndarray:
    """Components with the mean and variances of an earlier one: EM would never tell them apart."""
    first_with: dict[bytes, int] = {}
    keys = (row.tobytes() for row in np.hstack([mixture.means, mixture.variances]))
    return np.array([index for index, key in enumerate(keys) if first_with.setdefault(key, index) != index], np.intp)


def _settled(rows: Rows, mixture: Mixture, regularizer: Regularizer, iterations: int) -> Point:
    return climb(rows.evaluate, rows.evaluate(mixture), regularizer, iterations, 1 / len(rows)).end


def _explored(search: Search, starter: Starter, problem: Problem, seconds: float) -> tuple[list[Point], Agreement]:
    """The best points found on the search's rows, best first."""
    settings, shape = problem.settings, starter.shape
    step, movable = search.step_seconds(shape), _movable(shape, problem)
    count = settings.n_init or int(np.clip(seconds / (45 * step), 2, _MOST_STARTS))
    makers = _start_makers(starter, problem, count if shape.n_components > 1 else 1)
    projecting = movable and len(starter.low) > _WIDE and len(makers) > 1
    if projecting:
        makers[-1] = partial(_start_by_projection, starter, problem, max(seconds, 20 * step))
    finalists, agreement = search.race(makers, max(seconds, 60 * step))
    if not finalists:
        raise collapse_error()
    if movable and not (projecting and search.spent > seconds):
        agreed = agreement.starts < count or (agreement.agreeing > 1 and not problem.survey.holds_every_row)
        left, rng = max(seconds - search.spent, seconds / 3), problem.rng(shape.n_components, 0, 1)
        finalists.insert(0, search.rearrange(finalists[0], left, 2 if agreed else 12, rng))
    return finalists, agreement


def _start_by_projection(starter: Starter, problem: Problem, seconds: float) -> Mixture:
    """Search on the leading principal components, and start from the clusters found there.

    With many features a component learns its own rows by heart, and EM hardly moves one.
    """
    shape, rng = starter.shape, problem.rng(starter.shape.n_components, 0, 3)
    block = starter.principal_components(_PROJECTED, rng)
    spread = np.full(_PROJECTED, block.rows.std() or 1.0)
    regularizer = Regularizer(floor=1e-3 * spread**2)
    narrow = shape._replace(n_factors=min(shape.n_factors, _PROJECTED // 4))
    inner = Starter(block, narrow, regularizer, -spread, lambda: spread)
    finalists, _ = _explored(Search(Rows(block, len(block)), regularizer), inner, problem, seconds)
    clusters = expect(block, finalists[0].mixture, Wanted(components=True)).components
    assert clusters is not None
    return starter.from_clusters(clusters, starter.pooled, rng)


def _movable(shape: Shape, problem: Problem) -> bool:
    return problem.settings.searches and shape.n_components > 1 and not problem.survey.classes


def _searched(search: Search, starter: Starter, problem: Problem, seconds: float) -> Track:
    """Explore on a few rows, then settle on the whole sample."""
    shape, sample, regularizer = starter.shape, problem.training, search.regularizer
    finalists, agreement = _explored(search, starter, problem, seconds)
    best, whole = finalists[0], Search(sample, regularizer)
    if len(sample) > len(search.rows):
        # The rows that the race did not see show which of its leaders merely fitted noise.
        leaders = [point.mixture for point in dict.fromkeys(finalists[:3])]
        best = whole.climb_from(leaders, 3) or sample.evaluate(best.mixture)
        best = climb(sample.evaluate, best, regularizer, 25, 4 / len(sample)).end
    if _movable(shape, problem):
        rng = problem.rng(shape.n_components, 0, 4)
        best = whole.recycle(best, 0.0 if problem.survey.holds_every_row else 2.0, rng)
        worst = sample.block.take(np.argsort(sample.scores(best.mixture))[: min(_WORST_ROWS, len(sample) // 10 + 1)])
        best = whole.rescue(best, worst, sample.weight, rng)
    return Track(regularizer, (best.mixture,), agreement=agreement if shape.n_components > 1 else None)
