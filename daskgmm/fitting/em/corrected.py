"""Many EM iterations for the price of one pass.

After a pass at θ₀, the sample's statistics are shifted by S_all(θ₀) - S_sample(θ₀). EM on them climbs
L_sample(θ) + Q(θ; shift), which has the whole data's gradient at θ₀, so its fixed points are those of the whole
data, and its gain estimates what the whole data has left to give.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from daskgmm.fitting import effort
from daskgmm.fitting.em.acceleration import stretched
from daskgmm.fitting.em.loop import Run, run_em
from daskgmm.fitting.em.stopping import CONVERGED, SLOWEST_ITERATIONS, geometric_sum, remaining_gain
from daskgmm.fitting.rows import Rows
from daskgmm.fitting.shortlist import Shortlist
from daskgmm.kernels.result import Ranking, Wanted
from daskgmm.model.covariances import SingularCovariance
from daskgmm.model.mixture import Mixture
from daskgmm.model.objective import EMPTY_SHARE, Objective, Point
from daskgmm.model.pseudo_rows import PseudoRows

# With damping λ the sample has the weight 1 - λ, and a step goes about as far as 1/λ plain iterations.
LEAST_DAMPING = 1 / SLOWEST_ITERATIONS
_DAMPING_FACTOR = 4
_CURVATURE_NOISE = 0.25  # The share of the sample's error in curvature that a component is held back by.
_STRETCH = 4  # Further steps of the same length, along a valley that the sample makes too steep.


class CorrectedStep:
    """From `whole`, an E-step on all the `n_rows` that `rows` stand for."""

    def __init__(
        self, whole: Point, rows: Rows, n_rows: int, objective: Objective, damping: float, tolerance: float
    ) -> None:
        self._rows = rows
        self._whole = whole
        self._objective = objective
        self._damping = damping
        self._tolerance = tolerance
        self._sampled_share = min(len(rows) / n_rows, 1)
        # The fewer a component's sampled rows, the less sure its curvature. A shared covariance allows no own brakes.
        origin = whole.mixture
        counts = origin.weights * len(rows)
        noise = (1 / np.sqrt(counts) + origin.parameters_a_component / counts) * np.sqrt(1 - self._sampled_share)
        self._brakes = np.minimum(_CURVATURE_NOISE * noise, 2) * (not origin.family.tied)
        self._shortlist = Shortlist(rows, origin)
        self._sampled = self._shortlist(origin) * (1 - damping)
        self._shift = PseudoRows(whole.statistics.each_times(1 + self._brakes) + self._sampled.statistics * -1, origin)

    @cached_property
    def _run(self) -> Run:
        start = replace(self._whole, score=self._corrected(self._sampled).score)
        return run_em(self._e_step, start, self._objective, effort.INNER_RUN, self._tolerance / 2, self._trusted)

    @cached_property
    def mixture(self) -> Mixture:
        """The plain EM step if the shifted problem is no guide. Raises SingularCovariance if even that collapses."""
        if self._run.gains:
            return self._run.end.mixture
        return self._objective.maximize(self._whole.statistics, self._whole.mixture).factorised()

    @property
    def converged(self) -> bool:
        """Whether the shifted problem did. If not, more passes are sure to follow."""
        return self._run.status == CONVERGED

    @property
    def promised(self) -> float:
        """The gain per row of the shifted problem."""
        gain = abs(sum(self._run.gains)) if self._run.gains else np.inf
        return gain if self.converged else gain + min(remaining_gain(self._run.gains), gain)

    def remaining(self, gained: float) -> float:
        """The gain of this step and all later ones. `gained` is that of the last, which shows how fast they fall."""
        decaying = geometric_sum(self.promised, gained, min(1 / self._damping, effort.INNER_RUN))
        # The whole data's curvature is at least that of the part of it which is sampled.
        bounded = self.promised / self._sampled_share if self._damping == LEAST_DAMPING and self.converged else np.inf
        return min(decaying, bounded, remaining_gain(self._run.gains[:1]))

    def stratified(self) -> tuple[Rows, Ranking]:
        """The rows and their ranking under `mixture`, reweighted to give each component its weight.

        One sampled stray then does not stand for a cluster.
        """
        result = self._shortlist.expect(self.mixture, Wanted(statistics=True, ranks=effort.RANKS))
        assert result.statistics is not None
        assert result.ranking is not None
        ratios = self.mixture.shares / np.maximum(result.statistics.mass / self._rows.weight, EMPTY_SHARE)
        weights = self._rows.block.row_weights * ratios[result.ranking.components[:, 0]]
        return replace(self._rows, block=replace(self._rows.block, weights=weights)), result.ranking

    def stretched(self) -> Mixture | None:
        """Further the same way, and then back to the floor of the valley by two iterations."""
        far = stretched(self._whole.mixture, self.mixture, _STRETCH, self._objective)
        try:
            return far and run_em(self._e_step, self._e_step(far), self._objective, 2, 0).end.mixture
        except SingularCovariance:
            return None

    def _e_step(self, mixture: Mixture) -> Point:
        return self._corrected(self._shortlist(mixture) * (1 - self._damping))

    def _corrected(self, point: Point) -> Point:
        total = point + self._shift.evaluate(point.mixture)
        score = (total.score - self._brakes @ point.mixture.shares) / (1 + self._brakes @ self._whole.mixture.shares)
        return Point(point.mixture, score, total.statistics.each_times(1 / (1 + self._brakes)))

    def _trusted(self, point: Point) -> bool:
        """Far from θ₀ the shifted sums need not be those of any rows, and their likelihood has no ceiling."""
        origin = self._whole.mixture
        narrowing = origin.covariance.log_determinants - point.mixture.covariance.log_determinants
        keeps_mass = point.statistics.mass >= self._whole.statistics.mass / 2 - np.spacing(1.0)
        near = keeps_mass.all() and narrowing.max() < 1 + np.sqrt(origin.n_features)
        return bool(near) or self._sampled_share == 1


def next_damping(damping: float, gained: float, promised: float) -> float:
    """Trust the sample more after a step that kept its promise, and less after one that did not."""
    if gained <= 0:
        return min(1.0, damping * _DAMPING_FACTOR**2)
    if gained < promised / _DAMPING_FACTOR:
        return min(1.0, damping * _DAMPING_FACTOR)
    return max(LEAST_DAMPING, damping / _DAMPING_FACTOR) if gained > promised / 2 else damping
