"""Choosing K without a range: grow a mixture on the sample until more components stop paying, then prune it back."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from daskgmm.fitting import effort
from daskgmm.fitting.init.first import grown_or_fresh
from daskgmm.fitting.init.search import Found, Search
from daskgmm.fitting.problem import Problem
from daskgmm.fitting.selection import information_criteria
from daskgmm.fitting.settings import LEAST_GAIN, Shape
from daskgmm.kernels.estep import expect
from daskgmm.kernels.result import Wanted
from daskgmm.model.covariances import SingularCovariance
from daskgmm.model.mixture import Mixture

_UP, _DOWN = 1.5, 0.95  # From one K to the next.
_FIRST_JUDGED = 8  # Fewer components are cheap, and say little: a shared covariance gains late.
_PATIENCE = 2  # Steps that find nothing better. One may fail only because a component still covers many clusters.


class Rung(NamedTuple):
    """`value` estimates the criterion on all the rows, as a log-likelihood per row. `error` is how roughly."""

    value: float
    error: float
    mixture: Mixture

    def trails(self, other: "Rung") -> bool:
        return self.value + self.error < other.value - other.error


def best_rungs(largest: list[Shape], problem: Problem) -> dict[Shape, Rung]:
    """The best mixture of each family, with up to its `largest` K. They climb in step, so hopeless ones stop."""
    ladders = []
    for shape in largest:
        with suppress(SingularCovariance):
            ladders.append(_Ladder(shape, problem))
    if not ladders:
        raise SingularCovariance
    while climbing := [each for each in ladders if each.hope > max(other.best.value for other in ladders)]:
        for ladder in climbing:
            ladder.climb()
    for ladder in ladders:
        if not any(ladder.best.trails(other.best) for other in ladders):
            with suppress(SingularCovariance):
                ladder.descend()
    return {ladder.largest: ladder.best for ladder in ladders}


class _Ladder:
    def __init__(self, largest: Shape, problem: Problem) -> None:
        self.largest = largest
        rows = problem.training.head(effort.LADDER_ROWS)
        self._search = Search(rows, problem, problem.rng())
        self._starter = problem.starter(rows.block, largest._replace(n_components=1), problem.objective)
        self._most = min(largest.n_components, len(rows))
        single = self._starter.varied(0, self._search.rng)
        self._rungs = [_rung(self._search.settle(single, effort.LONG_RUN), self._search)]

    @property
    def best(self) -> Rung:
        return max(self._rungs, key=lambda rung: rung.value)

    @property
    def hope(self) -> float:
        """The value that it would reach if each step left gained twice as much as the last."""
        *earlier, last = self._rungs
        steps_left = np.log(self._most / last.mixture.n_components) / np.log(_UP)
        if not steps_left or not _improving(self._rungs):
            return -np.inf
        gain = abs(last.value - earlier[-1].value) if last.mixture.n_components >= _FIRST_JUDGED else np.inf
        return last.value + 2 * gain * np.ceil(steps_left)

    def climb(self) -> None:
        search = self._search
        mixture = self._rungs[-1].mixture
        count = min(int(np.ceil(_UP * mixture.n_components)), self._most)
        try:
            found = grown_or_fresh(search, self._starter.resized(count).varied(0, search.rng), mixture)
            self._rungs.append(_rung(found, search))
        except SingularCovariance:
            self._most = mixture.n_components

    def descend(self) -> None:
        """In small steps from the rung above the best, until they lose."""
        search = self._search
        above = self._rungs[: self._rungs.index(self.best) + 2][-1].mixture
        descent = [_rung(search.rearrange(search.settle(above, 1), exploring=False), search)]
        while (count := int(_DOWN * descent[-1].mixture.n_components)) and _improving(descent):
            descent.append(_rung(search.resize(descent[-1].mixture, np.array([count])), search))
        self._rungs += descent


def _improving(rungs: list[Rung]) -> bool:
    return np.argmax([rung.value for rung in rungs]).item() + _PATIENCE >= len(rungs)


def _rung(found: Found, search: Search) -> Rung:
    problem, rows, mixture = search.problem, search.rows, found.mixture
    n_parameters = problem.objective.n_parameters(mixture)
    n_rows = problem.criterion_rows
    # The merit is the likelihood of fresh rows. Fitting more rows lessens the error, and adds their own overfitting.
    score = found.merit + n_parameters / 2 * (1 / rows.effective_rows + 1 / problem.effective_rows)
    name = problem.settings.criterion
    ambiguity = expect(rows.block, mixture, Wanted()).ambiguity / rows.weight if name == "icl" else 0
    criteria = information_criteria(0, ambiguity, n_parameters, n_rows)
    penalty = criteria.get(name, criteria["aic"]) / 2 / n_rows  # AIC estimates the held-out deviance.
    return Rung(score - max(penalty, LEAST_GAIN * mixture.n_components), n_parameters / rows.effective_rows, mixture)
