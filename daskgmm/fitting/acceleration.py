"""Anderson acceleration: a leap to where the last few EM steps are heading."""

import numpy as np

from daskgmm.model.covariances import SingularCovariance, fields_of
from daskgmm.model.mixture import Mixture
from daskgmm.model.mstep import Regularizer

_DEPTH = 8
_MEMORY_CELLS = 2 * 10**6


class Accelerator:
    """Works on parameters scaled so that a unit step costs about the same likelihood in any direction."""

    def __init__(self, start: Mixture, regularizer: Regularizer) -> None:
        self._regularizer = regularizer
        root = np.sqrt(np.maximum(start.weights, 1e-9))
        entry_root = np.ones(1) if start.family.tied else root
        self._units = [1 / root, np.sqrt(start.variances) / root[:, None]]
        self._units += [(unit.T / entry_root).T for unit in start.covariance.units()]
        self._last: tuple[np.ndarray, np.ndarray] | None = None
        self._changes = np.empty((2, 0, 0))  # of the steps, and of where they ended, in a ring
        self._count = 0
        self._origin = start.means
        self._stretch, self._reach = 1.0, 1.0

    def leap(self, current: Mixture, stepped: Mixture) -> Mixture | None:
        """A proposal beyond `stepped`, which is the EM step from `current`."""
        end = self._flatten(stepped)
        step = end - self._flatten(current)
        last, self._last = self._last, (step, end)
        if last is None:
            self._changes = np.empty((2, min(_DEPTH, max(2, _MEMORY_CELLS // (2 * len(end)))), len(end)))
            return None
        slot, self._count = self._count % self._changes.shape[1], self._count + 1
        self._changes[0, slot], self._changes[1, slot] = step - last[0], end - last[1]
        if self._count < 2:
            return None
        changes, moves = self._changes[:, : self._count]
        gram = changes @ changes.T
        gram.flat[:: len(gram) + 1] *= 1 + 1e-8
        gram.flat[:: len(gram) + 1] += 1e-200
        extra = -self._reach * np.linalg.solve(gram, changes @ step) @ moves
        if not extra @ step > 0:
            # The steps are growing, so their fixed point is a saddle behind us: stretch the step instead.
            extra = self._stretch * step
        for _ in range(3):
            if (proposal := self._rebuild(end + extra, stepped)) is not None:
                return proposal
            extra = extra / 4
        return None

    def judge(self, succeeded: bool) -> None:
        self._stretch = min(self._stretch * 2, 1000) if succeeded else max(self._stretch / 4, 1)
        self._reach = min(self._reach * 2, 1) if succeeded else max(self._reach / 3, 0.02)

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
        try:
            covariance = self._regularizer.clip(type(like.covariance)(*spread), like.family)
            if not (covariance.log_determinants - like.covariance.log_determinants).min() > -1.5:
                return None
        except SingularCovariance:
            return None
        weights = np.exp(log_weights)
        return Mixture(like.family, weights / weights.sum(), self._origin + shifts, covariance, like.owners)
