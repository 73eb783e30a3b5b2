"""The EM algorithm (Dempster, Laird and Rubin 1977)."""

from collections.abc import Callable
from typing import NamedTuple

from daskgmm.fitting.em.anderson import Anderson
from daskgmm.fitting.em.stopping import RUNNING, STALLED, TROUBLE, verdict
from daskgmm.model.covariances import SingularCovariance
from daskgmm.model.mixture import Mixture
from daskgmm.model.objective import Objective, Point


class Run(NamedTuple):
    end: Point
    status: str
    scores: list[float]  # the mean log-likelihood after each iteration
    gains: list[float]  # of the objective


def run_em(
    e_step: Callable[[Mixture], Point],
    point: Point,
    objective: Objective,
    max_iter: int,
    tolerance: float,
    trusted: Callable[[Point], bool] = lambda _: True,
) -> Run:
    """Iterate from `point` until less than `tolerance` remains to gain. Only the first step may be not `trusted`."""
    anderson = Anderson(point.mixture, objective, e_step, trusted)
    status = RUNNING
    scores: list[float] = []
    gains: list[float] = []
    while status == RUNNING and len(gains) < max_iter:
        try:
            mixture = objective.maximize(point.statistics, point.mixture)  # M-step
            reached = anderson.beyond(point, mixture) or e_step(mixture)  # E-step
        except SingularCovariance:
            return Run(point, TROUBLE, scores, gains)
        if gains and not trusted(reached):
            break
        gain = objective.gain(point, reached)
        status = verdict([*gains, gain], tolerance)
        if status != STALLED:
            point = reached
            scores.append(point.score)
            gains.append(gain)
    return Run(point, status, scores, gains)
