"""What a fit maximises, and its M-step."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from daskgmm.model.covariances import Covariance, Dense, Diagonal, LowRank, fields_of
from daskgmm.model.families import Family
from daskgmm.model.mixture import Mixture
from daskgmm.model.noise import Noise
from daskgmm.model.statistics import Statistics

# A component with a smaller share of the rows has nothing to estimate from, and keeps its shape.
EMPTY_SHARE = 1e-15


@dataclass(frozen=True, eq=False)
class Point:
    """A mixture after an E-step: its mean log-likelihood, and its statistics for a total weight of 1."""

    mixture: Mixture
    score: float
    statistics: Statistics

    def __add__(self, other: Self) -> Self:
        return type(self)(self.mixture, self.score + other.score, self.statistics + other.statistics)

    def __mul__(self, factor: float) -> Self:
        return type(self)(self.mixture, self.score * factor, self.statistics * factor)


@dataclass(frozen=True, eq=False)
class Objective:
    """Maximum likelihood, with covariances kept away from singular.

    The loop, the search and the stop know a model only through this class. One with a prior or with constraints
    overrides `maximize`, `penalty`, `project` and `n_parameters`.

    Attributes
    ----------
    n_rows : the N that a prior is weighed against.
    floor : (D,) least variances, or None.
    added : put on every diagonal, as scikit-learn's `reg_covar` is.
    pooling : share of each covariance that is replaced by the pooled one.
    decorrelation : share of the pooled covariance that is replaced by its diagonal.
    noise : a uniform component, with the weight that it starts from.
    """

    n_rows: float = 1.0
    floor: np.ndarray | None = None
    added: float = 0.0
    pooling: float = 0.0
    decorrelation: float = 0.0
    noise: Noise | None = None

    def maximize(self, statistics: Statistics, previous: Mixture) -> Mixture:
        """The M-step. `statistics` come from an E-step under `previous`, and stand for `n_rows` at any total weight."""
        family = previous.family
        sums = self._scatter(statistics, family)
        weights = np.maximum(statistics.mass, 0)  # Corrected sums can be negative.
        total = weights.sum() or np.inf  # Noise may have taken every row.
        weights /= total
        means = sums.anchor
        covariance = family.estimate(sums)
        mass = np.maximum(sums.mass / total, EMPTY_SHARE / 2)  # A prior may have added to it.
        if mass.min() < EMPTY_SHARE:
            empty = mass < EMPTY_SHARE
            means = np.where(empty[:, None], previous.means, means)
            if not family.tied:
                for array, before in zip(fields_of(covariance), fields_of(previous.covariance), strict=True):
                    array[empty] = before[empty]
        weights = np.where(weights < EMPTY_SHARE, EMPTY_SHARE / 2, weights)
        covariance = self._clipped(self._inflated(covariance, family, weights), family)
        covariance = family.couple(covariance, mass, previous.covariance)
        noise = self.noise
        if previous.noise is not None:
            share = min(max(statistics.noise / statistics.total, EMPTY_SHARE), 1 - EMPTY_SHARE)
            noise = replace(previous.noise, weight=float(share))
        return Mixture(family, weights, means, covariance, previous.owners, noise=noise)

    def penalty(self, mixture: Mixture) -> float:
        """The log prior divided by `n_rows`, which is added to the mean log-likelihood."""
        return 0.0

    def project(self, proposal: Mixture) -> Mixture:
        """A mixture within the constraints, near one that was extrapolated, blended or merged."""
        family = proposal.family
        if family.coupled:
            covariance = family.couple(proposal.covariance, proposal.weights, proposal.covariance)
        else:
            covariance = self._clipped(family.project(proposal.covariance), family)
        return proposal if covariance is proposal.covariance else replace(proposal, covariance=covariance)

    def admit(self, start: Mixture) -> Mixture:
        """A start from outside as a model of this kind. Unlike `project`, it leaves covariances under the floor."""
        start = replace(start, noise=start.noise or self.noise)
        return self.project(start) if start.family.coupled else start

    def n_parameters(self, mixture: Mixture) -> int:
        """Those that are free."""
        return mixture.n_parameters

    def value(self, point: Point) -> float:
        """The objective for each row."""
        return point.score + self.penalty(point.mixture)

    def gain(self, before: Point, after: Point) -> float:
        """The rise in value, measured so that no EM step from `before` makes it negative."""
        return self.value(after) - self.value(before) + self._tilt(before, after.mixture)

    def floor_for(self, family: Family) -> np.ndarray | None:
        if self.floor is None or not family.spherical:
            return self.floor
        return np.full_like(self.floor, self.floor.min())

    def _scatter(self, statistics: Statistics, family: Family) -> Statistics:
        """The sums that the covariances are estimated from, anchored at the new means."""
        return statistics.centred()

    def _tilt(self, before: Point, after: Mixture) -> float:
        """Adding to a covariance maximises no fixed function. It acts as extra scatter: this is the change in its Q.

        The floor of a coupled family acts so too, since it comes before the coupling, which it would otherwise break.
        """
        family = after.family
        if not (self.added or self.pooling or self.decorrelation or (family.coupled and self.floor is not None)):
            return 0.0
        sums = self._scatter(before.statistics, family)
        mass = sums.mass
        raw = family.estimate(sums)
        widened = self._inflated(raw, family, before.statistics.mass / before.statistics.mass.sum())
        widened = self._clipped(widened, family) if family.coupled else widened
        if widened is raw:
            return 0.0
        excess = fields_of(widened)[-1] - fields_of(raw)[-1]
        extra = replace(before.statistics * 0.0, second=(excess.T * (mass.sum() if family.tied else mass)).T)
        return (before.mixture.covariance.expected_deviance(extra) - after.covariance.expected_deviance(extra)) / 2

    def _clipped(self, covariance: Covariance, family: Family) -> Covariance:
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
