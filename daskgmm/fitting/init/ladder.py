"""One search for every K of a family: grow a mixture on the sample, then prune it back through each K."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from daskgmm.fitting import effort
from daskgmm.fitting.init.growth import grown_or_fresh
from daskgmm.fitting.init.search import Found, Search
from daskgmm.fitting.problem import Problem
from daskgmm.fitting.selection import information_criteria
from daskgmm.fitting.settings import LEAST_GAIN, Shape
from daskgmm.kernels.result import Wanted
from daskgmm.model.covariances import SingularCovariance
from daskgmm.model.mixture import Mixture

_UP, _DOWN = 1.5, 0.95  # From one K to the next.
_FIRST_JUDGED = 8  # Fewer components are cheap, and say little: a shared covariance gains late.
_PATIENCE = 2  # Steps that find nothing better. One may fail only because a component still covers many clusters.


class Candidate(NamedTuple):
    """`near` is a mixture of about that shape, if there is one. Unless it `contends`, that is only to be scored."""

    shape: Shape
    near: Mixture | None = None
    contends: bool = True
    remote: bool = False  # from its family's best K


class _Rung(NamedTuple):
    """`value` estimates the criterion on all the rows, as a log-likelihood per row. `error` is how roughly."""

    value: float
    error: float
    found: Found

    @property
    def size(self) -> int:
        return self.found.mixture.n_components

    def trails(self, others: Iterable["_Rung"]) -> bool:
        return any(self.value + self.error < other.value - other.error for other in others)


def chosen_candidates(largest: list[Shape], problem: Problem) -> list[Candidate]:
    """Each family's best K up to its `largest`, and any cheap neighbours. Families climb in step, or give up."""
    ladders = []
    for shape in largest:
        with suppress(SingularCovariance):
            ladders.append(_Ladder(shape, problem, effort.LADDER_ROWS))
    while climbing := [each for each in ladders if each.hope > max(other.best.value for other in ladders)]:
        for ladder in climbing:
            ladder.climb()
    for ladder in ladders:
        if not ladder.best.trails(other.best for other in ladders):
            ladder.refine()
    candidates = []
    for ladder in ladders:
        mixture = ladder.best.found.mixture
        shape = Shape.of(mixture)
        contends = not ladder.best.trails(other.best for other in ladders)
        starts = effort.affordable_starts(shape, mixture.n_features, effort.SEARCH_ROWS, 0, 1)
        reach = contends * min(starts - 1, 2)  # Each neighbour costs about a start.
        counts = range(max(shape.n_components - reach, 1), min(shape.n_components + reach, ladder.most) + 1)
        candidates += [Candidate(shape._replace(n_components=count), mixture, contends) for count in counts]
    return candidates


def given_candidates(shapes: list[Shape], problem: Problem) -> list[Candidate]:
    """For these shapes of one family, in rising K."""
    if len(shapes) == 1:
        return [Candidate(shapes[0])]
    try:
        ladder = _Ladder(shapes[-1], problem, effort.search_rows(shapes[-1], len(problem.survey.features)))
    except SingularCovariance:
        return [Candidate(shape) for shape in shapes]
    rungs = ladder.through([shape.n_components for shape in shapes])
    best = max(rungs, key=lambda count: rungs[count].value - rungs[count].error)  # Spare components find noise.
    contending = _contending(list(rungs), best, problem)
    return [
        Candidate(shape, rungs[count].found.mixture, count in contending, abs(count - best) > 1)
        if count in rungs
        else Candidate(shape)
        for shape, count in ((shape, shape.n_components) for shape in shapes)
    ]


def what_stopped(mixture: Mixture, leads: list[float], problem: Problem) -> str:
    """Of a chosen K. `leads` are the mixture's, in the criterion, over the candidates with more components."""
    (largest,) = (shape for shape in problem.settings.shapes(mixture.n_features) if shape.family == mixture.family)
    # A candidate that trails by more than the least gain is in a worse optimum, and shows nothing.
    if min(leads, default=np.inf) < 2 * problem.criterion_rows * LEAST_GAIN:
        return "criterion"
    # A few steps down from the bound are within the sample's noise.
    if mixture.n_components >= _DOWN**_PATIENCE * min(largest.n_components, len(problem.training)):
        return "largest K"
    return "criterion" if _penalty(0, mixture, problem) >= LEAST_GAIN * mixture.n_components else "least gain"


def _penalty(ambiguity: float, mixture: Mixture, problem: Problem) -> float:
    """The criterion's, as a log-likelihood per row. AIC estimates the held-out deviance."""
    n_rows = problem.criterion_rows
    criteria = information_criteria(0, ambiguity, problem.objective.n_parameters(mixture), n_rows)
    return criteria.get(problem.settings.criterion, criteria["aic"]) / 2 / n_rows


def _contending(counts: list[int], best: int, problem: Problem) -> list[int]:
    """The K beside the best, and ever fewer above it, whose likelihoods will bound the BIC of those between."""
    if problem.settings.criterion != "bic" or len(problem.training) <= effort.SEARCH_ROWS:
        return counts
    steps = np.r_[-1, 0, 1, 2 * 4 ** np.arange(len(counts).bit_length())]
    return np.take(counts, counts.index(best) + steps, mode="clip").tolist()


class _Ladder:
    def __init__(self, largest: Shape, problem: Problem, n_rows: int) -> None:
        rows = problem.training.head(n_rows)
        self.most = min(largest.n_components, len(rows))
        self._search = Search(rows, problem, problem.rng())
        self._starter = problem.starter(
            rows.block,
            largest._replace(n_components=1),
            problem.objective,
        )
        self._rungs = [self._rung(self._search.settle(self._starter.varied(0, self._search.rng), effort.LONG_RUN))]

    @property
    def best(self) -> _Rung:
        return _best(self._rungs)

    @property
    def hope(self) -> float:
        """The value that it would reach if each step left gained twice as much as the last."""
        *earlier, last = self._rungs
        steps_left = np.log(self.most / last.size) / np.log(_UP)
        if not steps_left or not _improving(self._rungs):
            return -np.inf
        gain = abs(last.value - earlier[-1].value) if last.size >= _FIRST_JUDGED else np.inf
        return last.value + 2 * gain * np.ceil(steps_left)

    def climb(self) -> None:
        last = self._rungs[-1]
        try:
            starter = self._starter.resized(min(int(np.ceil(_UP * last.size)), self.most))
            self._rungs.append(self._rung(grown_or_fresh(self._search, starter, last.found)))
        except SingularCovariance:
            self.most = last.size

    def refine(self) -> None:
        """Descend in small steps from the rung above the best, until they lose."""
        above = self._rungs[: self._rungs.index(self.best) + 2][-1]
        descent: list[_Rung] = []
        with suppress(SingularCovariance):
            descent.append(self._rung(self._search.rearrange(above.found, exploring=False)))
            while (count := int(_DOWN * descent[-1].size)) and _improving(descent):
                descent.append(self._pruned(descent[-1], count))
        self._rungs += descent

    def through(self, counts: list[int]) -> dict[int, _Rung]:
        """Climb to the top, and prune down to each of these K that does not collapse, in rising order."""
        while self._rungs[-1].size < self.most:
            self.climb()
        for count in reversed(counts):
            above = [rung for rung in self._rungs if rung.size > count]
            with suppress(SingularCovariance):
                self._rungs += [self._pruned(_best(_lowest(above)), count)] if above else []
        each = {count: [rung for rung in self._rungs if rung.size == count] for count in counts}
        return {count: _best(rungs) for count, rungs in each.items() if rungs}

    def _pruned(self, rung: _Rung, count: int) -> _Rung:
        return self._rung(self._search.resize(rung.found, np.array([count])))

    def _rung(self, found: Found) -> _Rung:
        problem, rows, mixture = self._search.problem, self._search.rows, found.mixture
        n_parameters = problem.objective.n_parameters(mixture)
        # The merit is the likelihood of fresh rows. Fitting more rows lessens the error, and adds their overfitting.
        score = found.merit + n_parameters / 2 * (1 / rows.effective_rows + 1 / problem.effective_rows)
        score -= problem.objective.penalty(mixture)  # The criteria are of the likelihood alone.
        ambiguity = rows.expect(mixture, Wanted()).ambiguity / rows.weight if problem.settings.criterion == "icl" else 0
        penalty = _penalty(ambiguity, mixture, problem)
        least = 0 if problem.settings.components else LEAST_GAIN * mixture.n_components
        return _Rung(score - max(penalty, least), n_parameters / rows.effective_rows, found)


def _best(rungs: list[_Rung]) -> _Rung:
    return max(rungs, key=lambda rung: rung.value)


def _lowest(rungs: list[_Rung]) -> list[_Rung]:
    least = min(rung.size for rung in rungs)
    return [rung for rung in rungs if rung.size == least]


def _improving(rungs: list[_Rung]) -> bool:
    return np.argmax([rung.value for rung in rungs]).item() + _PATIENCE >= len(rungs)
