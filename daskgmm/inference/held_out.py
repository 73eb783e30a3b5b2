"""What training rows would score if they were fresh, by cross-validation from the sums.

The sums of a fold are subtracted from those of all the rows, and one M-step gives the model that never saw the fold.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from daskgmm.engine.threads import thread_map
from daskgmm.kernels.estep import expect
from daskgmm.kernels.result import Wanted
from daskgmm.model.block import Block
from daskgmm.model.covariances import SingularCovariance
from daskgmm.model.mixture import Mixture
from daskgmm.model.objective import Objective, Point
from daskgmm.model.pseudo_rows import PseudoRows
from daskgmm.model.statistics import Statistics

# Training rows score P/N nats too high, and scores spread as √D. Below this ratio, a rate moves by a few percent of it.
_NEGLIGIBLE_OPTIMISM = 0.005
# The nearer a covariance is to singular, the more the loss of a fold changes it, so the smaller folds must be.
_LEAST_FOLDS = 5
_MOST_FOLDS = 40
_FOLDS_WHEN_SINGULAR = 100
_FACTOR_STEPS = 3  # The other rows' factors were inferred with the fold's help, which one M-step does not undo.
_ROUNDING = 1e-4  # A component that keeps less of its mass than this has lost it all, to within float32 sums.
_LEAF_ROWS = 16_384  # They repay a thread.

Score = Callable[[Mixture, Block], np.ndarray]


@dataclass(frozen=True, eq=False)
class Training:
    """A finished fit, and rows that stand for its data.

    Attributes
    ----------
    point : the fitted mixture, with its sums over all the data.
    converged : whether an M-step on those sums gives that mixture again.
    rows : in random order, weighted by what each stands for.
    shares : (n,) the share of the sums that is each row's own.
    """

    point: Point
    objective: Objective
    converged: bool
    rows: Block
    shares: np.ndarray

    def fresh(self, score: Score) -> np.ndarray:
        """`score(mixture, rows)`, of shape (n, m), less what each row gains from having been fitted."""
        fitted = self._on_all_rows(score, self.point.mixture)
        folds = self._folds()
        stepped = self._without(np.arange(0)) if folds and not self.converged else None
        seen = fitted if stepped is None else self._on_all_rows(score, stepped)

        def hold_out(fold: np.ndarray) -> None:
            if (mixture := self._without(fold)) is not None:
                optimism = np.nan_to_num(seen[fold] - score(mixture, self.rows.take(fold)), posinf=0, neginf=0)
                # With a share f left out, the gap is P/2N + P/2N(1 - f), where a fresh row's is P/N.
                kept = 1 - self.shares[fold].sum()
                fitted[fold] -= optimism * 2 * kept / (1 + kept)

        thread_map(hold_out, folds)
        return fitted

    def _on_all_rows(self, score: Score, mixture: Mixture) -> np.ndarray:
        return np.concatenate(thread_map(lambda block: score(mixture, block), self.rows.split(_LEAF_ROWS)))

    def _folds(self) -> list[np.ndarray]:
        n_features = self.point.mixture.n_features
        optimism = self.objective.n_parameters(self.point.mixture) / self.objective.n_rows
        if optimism < _NEGLIGIBLE_OPTIMISM * math.sqrt(n_features):
            return []
        fullness = 2 * optimism / n_features  # 1 when a dense covariance has as many rows as features.
        of_all_rows = np.clip(_FOLDS_WHEN_SINGULAR * fullness, _LEAST_FOLDS, _MOST_FOLDS)
        count = int(np.clip(round(of_all_rows * self.shares.sum()), 1, len(self.rows)))
        return [np.arange(first, len(self.rows), count) for first in range(count)]

    def _without(self, fold: np.ndarray) -> Mixture | None:
        """The M-step on all the other rows; None if they are too few for one."""
        mixture = self.point.mixture
        whole = rest = self.point.statistics
        if self.shares[fold].any():
            held = replace(self.rows.take(fold), weights=self.shares[fold])
            sums = expect(held, mixture, Wanted(statistics=True)).statistics
            assert sums is not None
            rest = whole + sums * -1.0
        alive = rest.mass > _ROUNDING * whole.mass
        if not alive.any():
            return None
        cleared = rest.each_times(1.0 * alive)
        if len(rest.second) < len(alive):  # A tied scatter is no one component's.
            cleared = replace(cleared, second=rest.second)
        try:
            return self._maximized(cleared).take(np.flatnonzero(alive)).factorised()
        except SingularCovariance:
            return None

    def _maximized(self, sums: Statistics) -> Mixture:
        origin = self.point.mixture
        mixture = self.objective.maximize(sums, origin)
        if origin.n_factors:
            rows = PseudoRows(sums, origin)
            for _ in range(_FACTOR_STEPS):
                mixture = self.objective.maximize(rows.evaluate(mixture).statistics, mixture)
        return mixture


def own_weights(rows: Block, n_exact: int, effective_rows: float) -> np.ndarray:
    """(n,) the weight that each row had in the fit, as opposed to the weight that it stands for.

    Parameters
    ----------
    rows : `n_exact` that stand for themselves, then a sample, whose light rows were all raised to one weight.
    effective_rows : (Σw)²/Σw² over all the data, which tells how heavy those were on average.
    """
    weights = rows.row_weights
    raised = weights == weights[n_exact:].min(initial=np.inf)
    if not raised.any():
        return weights
    shares = weights / rows.total_weight
    typical = rows.total_weight * (1 / effective_rows - np.square(shares[~raised]).sum()) / shares[raised].sum()
    return np.where(raised, np.clip(typical, 0, weights), weights)
