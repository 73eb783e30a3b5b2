"""Anderson acceleration (Anderson 1965): go to where the last few EM steps are heading."""

from collections.abc import Callable

import numpy as np

from daskgmm.model.covariances import SingularCovariance, fields_of
from daskgmm.model.mixture import Mixture
from daskgmm.model.objective import Objective, Point

_DEPTH = 8  # Steps remembered, while they fit in the cells.
_MEMORY_CELLS = 2_000_000
_RIDGE = 1e-8  # Successive steps are nearly parallel.
_BACK_OFF = 4  # A failure shortens the extrapolation this many times, and a success doubles it.


class Anderson:
    """Works on parameters scaled so that a unit step costs about the same likelihood in any direction."""

    def __init__(
        self, start: Mixture, objective: Objective, e_step: Callable[[Mixture], Point], trusted: Callable[[Point], bool]
    ) -> None:
        self._objective = objective
        self._e_step = e_step
        self._trusted = trusted
        root = np.sqrt(np.maximum(start.weights, _RIDGE))
        entry_root = np.ones(1) if start.family.tied else root
        self._units = [1 / root, np.sqrt(start.variances) / root[:, None]]
        self._units += [(unit.T / entry_root).T for unit in start.covariance.units()]
        self._origin = start.means
        self._last: np.ndarray | None = None  # the step, and where it ended
        self._changes = np.empty((2, 0, 0))  # in those two, in a ring
        self._count = 0
        self._stretch = 1.0
        self._reach = 1.0

    def beyond(self, current: Point, stepped: Mixture) -> Point | None:
        """The E-step of a proposal beyond `stepped`, the M-step from `current`. None unless it gains."""
        proposal = self._propose(current.mixture, stepped)
        if proposal is None:
            return None
        reached = self._e_step(proposal)
        succeeded = self._objective.gain(current, reached) > 0 and self._trusted(reached)
        self._adapt(2 if succeeded else 1 / _BACK_OFF)
        return reached if succeeded else None

    def stretched(self, current: Mixture, stepped: Mixture, factor: float) -> Mixture | None:
        """Beyond `stepped` by `factor` times the step to it."""
        end = self._flatten(stepped)
        return self._rebuild(end + factor * (end - self._flatten(current)), stepped)

    def _adapt(self, factor: float) -> None:
        self._stretch = max(self._stretch * factor, 1)
        self._reach = min(max(self._reach * factor, 1 / _BACK_OFF**3), 1)

    def _propose(self, current: Mixture, stepped: Mixture) -> Mixture | None:
        end = self._flatten(stepped)
        step = end - self._flatten(current)
        last, self._last = self._last, np.array([step, end])
        if last is None:
            self._changes = np.empty((2, min(_DEPTH, max(2, _MEMORY_CELLS // (2 * len(end)))), len(end)))
            return None
        self._changes[:, self._count % self._changes.shape[1]] = self._last - last
        self._count += 1
        if self._count < 2:
            return None
        changes, moves = self._changes[:, : self._count]
        gram = changes @ changes.T
        gram.flat[:: len(gram) + 1] += _RIDGE * gram.diagonal() + np.finfo(float).tiny
        extra = -self._reach * np.linalg.solve(gram, changes @ step) @ moves
        if not extra @ step > 0:
            # The steps are growing, so their fixed point is a saddle behind us: stretch the step instead.
            extra = self._stretch * step
        return self._rebuild(end + extra, stepped) or self._rebuild(end + extra / _BACK_OFF**2, stepped)

    def _flatten(self, mixture: Mixture) -> np.ndarray:
        arrays = (np.log(mixture.weights), mixture.means - self._origin, *fields_of(mixture.covariance))
        return np.concatenate([(array / unit).ravel() for array, unit in zip(arrays, self._units, strict=True)])

    def _rebuild(self, vector: np.ndarray, like: Mixture) -> Mixture | None:
        """None if it would starve or flatten a component, which a gain elsewhere could hide."""
        arrays, start = [], 0
        for model, unit in zip((like.weights, like.means, *fields_of(like.covariance)), self._units, strict=True):
            arrays.append(vector[start : start + model.size].reshape(model.shape) * unit)
            start += model.size
        log_weights, shifts, *spread = arrays
        if not np.abs(log_weights - np.log(like.weights)).max() < 1:
            return None
        weights = np.exp(log_weights)
        covariance = type(like.covariance)(*spread)
        proposal = Mixture(like.family, weights / weights.sum(), self._origin + shifts, covariance, like.owners)
        try:
            proposal = self._objective.project(proposal)
            narrowing = like.covariance.log_determinants - proposal.covariance.log_determinants
        except SingularCovariance:
            return None
        return proposal if narrowing.max() < 2 else None
