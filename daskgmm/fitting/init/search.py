"""The search for a good optimum on rows in memory: split where it measurably pays, prune, and repeat.

It is split-and-merge EM (Ueda, Nakano, Ghahramani and Hinton 2000), with every move measured before it is made.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskgmm.fitting import effort
from daskgmm.fitting.em.loop import run_em
from daskgmm.fitting.em.stopping import TROUBLE, negligible
from daskgmm.fitting.init.ownership import Ownership, ownership
from daskgmm.fitting.init.prune import Prunings, try_pruning
from daskgmm.fitting.init.split import Splits, try_splits
from daskgmm.fitting.problem import Problem
from daskgmm.fitting.rows import Rows
from daskgmm.fitting.shortlist import Shortlist
from daskgmm.kernels.result import Ranking
from daskgmm.model.covariances import SingularCovariance
from daskgmm.model.mixture import Mixture
from daskgmm.model.overfitting import Overfitting

_SURPLUS = 4  # A round adds, and then prunes, at most one component for so many.
_RARE = 0.02  # Of the average weight. The search's own rows show a larger cluster.


class Found(NamedTuple):
    """`merit` is the objective less the overfitting, which estimates its value on fresh rows."""

    merit: float
    mixture: Mixture
    least_gain: float  # What overfitting is worth to one component. A round that gains less is the last.
    ranking: Ranking | None  # of the rows, if it was needed


def resolution(mixture: Mixture, rows: Rows) -> float:
    """Differences in merit that these rows cannot make much of."""
    return negligible(mixture.n_parameters, rows.effective_rows)


@dataclass(frozen=True, eq=False)
class Search:
    """Its methods raise SingularCovariance if a mixture collapses, which the default floor prevents."""

    rows: Rows
    problem: Problem
    rng: np.random.Generator

    def settle(self, mixture: Mixture, iterations: int, ranking: Ranking | None = None) -> Found:
        objective = self.problem.objective
        mixture = objective.project(mixture)  # Splits and merges leave the constraints, and EM would lose by returning.
        e_step = Shortlist(self.rows, mixture, ranking)
        run = run_em(e_step, e_step(mixture), objective, iterations, resolution(mixture, self.rows))
        if run.status == TROUBLE:
            raise SingularCovariance
        mixture = run.end.mixture
        ranking = e_step.rank(mixture) if e_step.listed or self.rows.uneven else None
        shares = self.rows.row_shares(ranking and ranking.components[:, 0], mixture.n_components)
        optimism = mixture.weights @ self._judge(mixture, shares).optimism(mixture, shares)
        least_gain = mixture.parameters_a_component * shares.min()
        return Found(objective.value(run.end) - optimism, mixture, least_gain, ranking)

    def resize(
        self, found: Found, sizes: np.ndarray, iterations: int = effort.SHORT_RUN, per_row: bool = False
    ) -> Found:
        """Prune, or else split the components that gain most, up to half at a time, until each class has its size."""
        while (room := sizes - np.bincount(found.mixture.classes)).any():
            mixture = found.mixture
            ranking, owned = self._ownership(found)
            if room.min() < 0:
                mixture, heirs = self._prunings(mixture, owned).apply(mixture, -room, per_row)
            else:
                splits = self._splits(mixture, owned)
                # While some splits pay, most room is kept for their children, which may each cover several clusters.
                paying = np.bincount(mixture.classes, self._significant(splits))
                counts = np.minimum(
                    np.where(paying, np.maximum(paying, (sizes - room) // _SURPLUS), room),
                    (np.bincount(mixture.classes) + 1) // 2,
                )
                mixture, heirs = splits.apply(mixture, _best(splits.gains, mixture.classes, np.minimum(room, counts)))
            steps = iterations if mixture.n_components == sizes.sum() else effort.SHORT_RUN * (room.min() >= 0)
            found = self.settle(mixture, steps, ranking.inherited(heirs))
        return found

    def rearrange(self, best: Found, exploring: bool) -> Found:
        """Grow and prune back, for as long as that gains. `exploring` tries a split even if none is known to pay."""
        sizes = np.bincount(best.mixture.classes)
        gaining = sizes.max() > 1
        with suppress(SingularCovariance):
            while gaining and (trial := self._overgrown(best, exploring)):
                grown, rare = trial
                for per_row in (True, False) if rare else (False,):
                    tried = self.resize(grown, sizes, effort.LONG_RUN, per_row)
                    gaining = tried.merit > best.merit + max(
                        tried.least_gain, exploring * resolution(best.mixture, self.rows)
                    )
                    best = tried if tried.merit > best.merit else best
                    if gaining:
                        break
                gaining &= exploring or rare  # On the whole sample, rounds are too dear to go on for less.
        return best

    def _overgrown(self, found: Found, exploring: bool) -> tuple[Found, bool] | None:
        """With the splits that seem to pay, and whether one parts a rare cluster, whose rows each gain much."""
        mixture = found.mixture
        sizes = np.bincount(mixture.classes)
        ranking, owned = self._ownership(found)
        splits = self._splits(mixture, owned)
        paying = self._significant(splits)
        rare = (splits.gains > np.maximum(splits.lighter, splits.noise)) & (not exploring)
        rare &= splits.lighter < _RARE / mixture.n_components
        costs = np.sort(self._prunings(mixture, owned).costs)
        if exploring:  # The nth best split is set against the nth cheapest merge.
            paying |= splits.gains > costs[np.argsort(np.argsort(-splits.gains))]
        else:
            paying = rare | (paying & (splits.gains > costs[0]))
        counts = np.maximum(np.bincount(mixture.classes, paying), exploring)
        ranks = np.where(paying | exploring, splits.gains, -np.inf)
        parents = _best(ranks, mixture.classes, np.minimum(counts, np.ceil(sizes / _SURPLUS) * (sizes > 1)))
        if not len(parents):
            return None
        mixture, heirs = splits.apply(mixture, parents)
        return self.settle(mixture, effort.SHORT_RUN, ranking.inherited(heirs)), bool(rare[parents].any())

    def _ownership(self, found: Found) -> tuple[Ranking, Ownership]:
        ranking = found.ranking or Shortlist(self.rows).rank(found.mixture)
        return ranking, ownership(found.mixture, self.rows, ranking, self.rng)

    def _significant(self, splits: Splits) -> np.ndarray:
        return splits.gains > splits.noise * np.log(self.problem.effective_rows) / 2  # as in BIC

    def _prunings(self, mixture: Mixture, owned: Ownership) -> Prunings:
        return try_pruning(mixture, owned, self.problem.objective, self._judge(mixture, owned.shares))

    def _judge(self, mixture: Mixture, shares: np.ndarray) -> Overfitting:
        return Overfitting.of(mixture, shares, self.problem.scales.rounding)

    def _splits(self, mixture: Mixture, owned: Ownership) -> Splits:
        judge = self._judge(mixture, owned.shares)
        return try_splits(mixture, self.rows, owned, self.problem.objective, judge, self.rng)


def _best(gains: np.ndarray, classes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The components that gain most, so many from each class."""
    order = np.lexsort((-gains, classes))
    ranks = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
    return order[ranks < counts[classes[order]]]


def improved(found: Found, search: Search) -> Mixture | None:
    """With components moved to clusters that these rows show and an earlier search's did not, or None."""
    with suppress(SingularCovariance):
        after = search.rearrange(found, exploring=False)
        if after is not found:
            # Its lead must not be due to its further iterations.
            before = search.settle(found.mixture, effort.LONG_RUN, found.ranking)
            return after.mixture if after.merit > before.merit + after.least_gain else None
    return None
