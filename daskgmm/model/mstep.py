"""The M-step."""

from dataclasses import dataclass, replace

import numpy as np

from daskgmm.model.covariances import Covariance, Dense, Diagonal, LowRank, fields_of
from daskgmm.model.families import Family
from daskgmm.model.mixture import Mixture
from daskgmm.model.statistics import Statistics

# A component with a smaller share of the rows has nothing to estimate from, and keeps its shape.
EMPTY_SHARE = 1e-15


@dataclass(frozen=True, eq=False)
class Regularizer:
    """What keeps covariances away from singular.

    Attributes
    ----------
    floor : (D,) least variances, or None.
    added : put on every diagonal, as scikit-learn's `reg_covar` is.
    pooling : share of each covariance that is replaced by the pooled one.
    decorrelation : share of the pooled covariance that is replaced by its diagonal.
    """

    floor: np.ndarray | None = None
    added: float = 0.0
    pooling: float = 0.0
    decorrelation: float = 0.0

    def floor_for(self, family: Family) -> np.ndarray | None:
        if self.floor is None or not family.spherical:
            return self.floor
        return np.full_like(self.floor, self.floor.min())

    def apply(self, covariance: Covariance, family: Family, weights: np.ndarray) -> Covariance:
        return self.clip(self._inflated(covariance, family, weights), family)

    def tilt(self, statistics: Statistics, before: Mixture, after: Mixture) -> float:
        """What to add to the gain in likelihood from `before` to `after`, so that no EM step loses.

        Adding to a covariance acts as extra scatter in the statistics; this is the change in its Q function.
        """
        if not (self.added or self.pooling or self.decorrelation):
            return 0.0
        family, mass = before.family, statistics.mass
        raw = family.estimate(statistics.centred())
        excess = fields_of(self._inflated(raw, family, mass / mass.sum()))[-1] - fields_of(raw)[-1]
        scatter = (excess.T * (mass.sum() if family.tied else mass)).T
        extra = replace(statistics * 0.0, second=scatter)
        return (before.covariance.expected_deviance(extra) - after.covariance.expected_deviance(extra)) / 2

    def clip(self, covariance: Covariance, family: Family) -> Covariance:
        floor = self.floor_for(family)
        return covariance if floor is None else covariance.clipped(floor)

    def _inflated(self, covariance: Covariance, family: Family, weights: np.ndarray) -> Covariance:
        if self.pooling or self.decorrelation:
            covariance = self._shrunk(covariance, np.ones(1) if family.tied else weights)
        return covariance.plus_diagonal(self.added) if self.added else covariance

    def _shrunk(self, covariance: Covariance, weights: np.ndarray) -> Covariance:
        own = 1 - self.pooling
        if isinstance(covariance, LowRank):  # A pooled WWᵀ would not be of low rank, so only the noise is pooled.
            return LowRank(covariance.loadings, own * covariance.noise + self.pooling * weights @ covariance.noise)
        if isinstance(covariance, Diagonal):
            return Diagonal(own * covariance.variances + self.pooling * weights @ covariance.variances)
        pooled = np.tensordot(weights, covariance.matrices, 1)
        target = pooled + self.decorrelation * (np.diag(pooled.diagonal()) - pooled)
        share = self.pooling if len(weights) > 1 else 1.0
        return Dense((1 - share) * covariance.matrices + share * target)


def maximize(statistics: Statistics, previous: Mixture, regularizer: Regularizer) -> Mixture:
    """Weights N_k/N, means and covariances from the statistics."""
    family, centred = previous.family, statistics.centred()
    weights, means = centred.mass / centred.mass.sum(), centred.anchor
    covariance = family.estimate(centred)
    if weights.min() < EMPTY_SHARE:
        empty = weights < EMPTY_SHARE
        weights, means = np.where(empty, EMPTY_SHARE / 2, weights), np.where(empty[:, None], previous.means, means)
        if not family.tied:
            for array, before in zip(fields_of(covariance), fields_of(previous.covariance), strict=True):
                array[empty] = before[empty]
    return Mixture(family, weights, means, regularizer.apply(covariance, family, weights), previous.owners)
