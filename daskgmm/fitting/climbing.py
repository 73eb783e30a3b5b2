"""Accelerated EM on an objective that is cheap to evaluate."""

from collections.abc import Callable
from typing import NamedTuple

from daskgmm.fitting.acceleration import Accelerator
from daskgmm.fitting.points import Point
from daskgmm.fitting.stopping import CONVERGED, RUNNING, TROUBLE, remaining_gain
from daskgmm.model.covariances import SingularCovariance
from daskgmm.model.mixture import Mixture
from daskgmm.model.mstep import Regularizer, maximize


class Climb(NamedTuple):
    end: Point
    status: str
    scores: list[float]  # after each iteration
    gains: list[float]
    evaluations: int


def climb(
    evaluate: Callable[[Mixture], Point],
    point: Point,
    regularizer: Regularizer,
    iterations: int,
    tolerance: float,
    trusted: Callable[[Point], bool] = lambda _: True,
) -> Climb:
    """Take a leap where it gains, and the plain EM step where not. Only the first step may leave the trusted region."""
    accelerator, status = Accelerator(point.mixture, regularizer), RUNNING
    scores: list[float] = []
    gains: list[float] = []
    evaluations = 0
    while status == RUNNING and len(gains) < iterations:
        try:
            stepped = maximize(point.statistics, point.mixture, regularizer)
            leap = accelerator.leap(point.mixture, stepped)
            reached = evaluate(leap or stepped)
            gain, evaluations = point.gain_to(reached, regularizer), evaluations + 1
            if leap is not None:
                accelerator.judge(succeeded := gain > 0 and trusted(reached))
                if not succeeded:
                    reached = evaluate(stepped)
                    gain, evaluations = point.gain_to(reached, regularizer), evaluations + 1
        except SingularCovariance:
            return Climb(point, TROUBLE, scores, gains, evaluations)
        if gains and not trusted(reached):
            break
        point = reached
        scores.append(point.score)
        gains.append(gain)
        if (remaining_gain(gains) if gain > 0 else 0) < tolerance:  # A plain step loses only to rounding.
            status = CONVERGED
    return Climb(point, status, scores, gains, evaluations)
