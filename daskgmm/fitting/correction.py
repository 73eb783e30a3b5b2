"""Many EM iterations for the price of one pass.

After a pass at θ₀, the sample's statistics are shifted by S_all(θ₀) - S_sample(θ₀). EM on them climbs
L_sample(θ) + Q(θ; shift), which has the whole data's gradient at θ₀, so its fixed points are those of the whole
data, and its gain estimates what the whole data has left to give.
"""

from typing import NamedTuple

import numpy as np

from daskgmm.fitting.climbing import climb
from daskgmm.fitting.points import Point, Rows
from daskgmm.model.mixture import Mixture
from daskgmm.model.mstep import Regularizer

# With damping λ the sample has the weight 1 - λ, and a step goes about as far as 1/λ plain iterations.
LEAST_DAMPING = 0.002
_ITERATIONS = 200


class Step(NamedTuple):
    mixture: Mixture
    promised: float  # nats a row
    remaining: float


def corrected_step(whole: Point, rows: Rows, regularizer: Regularizer, damping: float, tolerance: float) -> Step | None:
    """None if even the plain EM step collapses."""
    share, origin = 1 - damping, whole.mixture
    sampled = rows.evaluate(origin) * share
    # A component is held back further as its rows in the sample are few, and so the sample's curvature is unsure.
    counts, parameters = origin.weights * len(rows), origin.parameters_a_component
    brakes = np.minimum(0.3 / np.sqrt(counts) + 0.2 * parameters / counts, 3) * (not origin.family.tied)
    shift = whole.statistics.each_times(1 + brakes) + sampled.statistics * -1.0

    def corrected(point: Point) -> Point:
        mixture, about_means = point.mixture, shift.about(point.mixture.means)
        score = point.score + mixture.expected_log_likelihood(about_means) - brakes @ mixture.weights
        return Point(mixture, score, (point.statistics + about_means).each_times(1 / (1 + brakes)))

    def trusted(point: Point) -> bool:
        """Far from θ₀ the shifted sums need not be those of any rows, and their likelihood has no ceiling."""
        narrowing = origin.covariance.log_determinants - point.mixture.covariance.log_determinants
        keeps_mass = point.statistics.mass >= np.minimum(0.3 * whole.statistics.mass, whole.statistics.mass - 1e-12)
        return bool(keeps_mass.all() and narrowing.max() < 1 + origin.n_features**0.5)

    start = Point(origin, corrected(sampled).score, whole.statistics)
    result = climb(
        lambda mixture: corrected(rows.evaluate(mixture) * share),
        start,
        regularizer,
        _ITERATIONS,
        tolerance / 4,
        trusted,
    )
    if not result.gains:
        return None
    promised = max(sum(result.gains), 0.0)
    return Step(result.end.mixture, promised, min(promised * max(1.0, damping / 0.01), 1000 * abs(result.gains[0])))


def next_damping(damping: float, gained: float, promised: float) -> float:
    """Trust the sample more after a step that kept its promise, and less after one that did not."""
    if gained <= 0:
        return min(1.0, max(10 * damping, 0.03))
    if gained < 0.4 * promised:
        return min(1.0, 3 * damping)
    return max(LEAST_DAMPING, damping / 4) if gained > 0.7 * promised else damping
