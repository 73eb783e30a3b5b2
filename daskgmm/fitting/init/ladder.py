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
_PATIENCE = 2  # Steps that find nothing better. One may fail only because a component still covers many clusters.


class Rung(NamedTuple):
    """`value` estimates the criterion on all the rows, as a log-likelihood per row. `error` is how roughly."""

    value: float
    error: float
    mixture: Mixture


def climb(largest: Shape, problem: Problem) -> Rung:
    """The best mixture of one family, with up to the `largest` K."""
    rows = problem.training.head(effort.LADDER_ROWS)
    search = Search(rows, problem, problem.rng())
    starter = problem.starter(rows.block, largest._replace(n_components=1), problem.objective)
    most = min(largest.n_components, len(rows))
    found = search.settle(starter.varied(0, search.rng), effort.LONG_RUN)
    rungs = [_rung(found, search)]
    with suppress(SingularCovariance):
        while found.mixture.n_components < most and _improving(rungs):
            count = min(int(np.ceil(_UP * found.mixture.n_components)), most)
            start = grown_or_fresh(search, starter.resized(count).varied(0, search.rng), found.mixture)
            found = search.rearrange(search.settle(start, effort.SHORT_RUN), exploring=False)
            rungs.append(_rung(found, search))

        descent = [rungs[min(int(np.argmax([rung.value for rung in rungs])) + 1, len(rungs) - 1)]]
        while (count := int(_DOWN * descent[-1].mixture.n_components)) and _improving(descent):
            pruned = search.prune(descent[-1].mixture, np.array([count]))
            descent.append(_rung(search.settle(pruned, effort.SHORT_RUN), search))
        rungs += descent[1:]
    return max(rungs, key=lambda rung: rung.value)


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
