"""The EM algorithm (Dempster, Laird and Rubin 1977)."""

from collections.abc import Callable
from typing import NamedTuple

from daskgmm.fitting.em.acceleration import accelerator
from daskgmm.fitting.em.stopping import RUNNING, STALLED, TROUBLE, verdict
from daskgmm.model.covariances import SingularCovariance
from daskgmm.model.mixture import Mixture
from daskgmm.model.objective import Objective, Point


class Run(NamedTuple):
    end: Point
    status: str
    scores: list[float]  # the objective after each iteration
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
    if not max_iter:
        return Run(point, RUNNING, [], [])
    acceleration = accelerator(point.mixture, objective)

    def shortcut(stepped: Mixture) -> Point | None:
        """The E-step of a proposal beyond the M-step, if that gains."""
        if (proposal := acceleration.propose(point.mixture, stepped)) is None:
            return None
        reached = e_step(proposal)
        succeeded = objective.gain(point, reached) > 0 and trusted(reached)
        acceleration.adapt(succeeded)
        return reached if succeeded else None

    status = RUNNING
    scores: list[float] = []
    gains: list[float] = []
    while status == RUNNING and len(gains) < max_iter:
        try:
            mixture = objective.maximize(point.statistics, point.mixture)  # M-step
            reached = shortcut(mixture) or e_step(mixture)  # E-step
        except SingularCovariance:
            return Run(point, TROUBLE, scores, gains)
        if gains and not trusted(reached):
            break
        gain = objective.gain(point, reached)
        status = verdict([*gains, gain], tolerance)
        if status != STALLED:
            point = reached
            scores.append(objective.value(point))
            gains.append(gain)
    return Run(point, status, scores, gains)
