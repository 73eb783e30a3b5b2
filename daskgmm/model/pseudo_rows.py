"""Statistics from one E-step, used as rows in the E-steps of other parameters."""

from dataclasses import replace

import numpy as np

from daskgmm.model.covariances import LowRank
from daskgmm.model.mixture import Mixture
from daskgmm.model.objective import Point
from daskgmm.model.statistics import Statistics


class PseudoRows:
    """Rows that keep the components they had under `origin`. Their statistics may be negative."""

    def __init__(self, statistics: Statistics, origin: Mixture) -> None:
        self._statistics = statistics.about(origin.means)
        self._scatter = None
        if isinstance(origin.covariance, LowRank):
            self._scatter = _Scatter(self._statistics, origin.covariance)

    def evaluate(self, mixture: Mixture) -> Point:
        """Their log-likelihood up to a constant, and their statistics, under a mixture of the same shape."""
        covariance = mixture.covariance
        if self._scatter is None or not isinstance(covariance, LowRank):
            statistics = self._statistics.about(mixture.means)
            return Point(mixture, mixture.expected_log_likelihood(statistics), statistics)

        # The factors are inferred afresh. Held as they were, they would pin the loadings, whose scale the M-step frees.
        statistics = replace(self._statistics, latent=None).about(mixture.means)
        mass = statistics.mass
        regression = covariance.regression
        cross = self._scatter.times(regression, mixture.means)
        explained = regression.transpose(0, 2, 1) @ cross
        squares = explained + mass[:, None, None] * covariance.inner.precisions
        latent = np.concatenate([cross, statistics.first[:, None] @ regression, squares], axis=1)
        distances = (statistics.second / covariance.noise).sum() - (explained * covariance.inner.matrices).sum()
        score = mixture.expected_log_weight(statistics) - (mass @ covariance.log_determinants + distances) / 2
        return Point(mixture, float(score), replace(statistics, latent=latent))


class _Scatter:
    """A D x D scatter S for each factor analyser, never formed, of which the statistics give only the product with B.

    B is the regression of factors on rows. With VᵀB = I and E = SB - mass·ΣB, the matrix
    mass·Σ + VEᵀ + EVᵀ - V(BᵀE)Vᵀ has that product, and is as the model expects in all other directions.
    """

    def __init__(self, statistics: Statistics, origin: LowRank) -> None:
        assert statistics.latent is not None
        self._statistics = statistics
        self._origin = origin
        transposed = origin.regression.transpose(0, 2, 1)
        excess = statistics.latent[:, : origin.noise.shape[1]] - statistics.mass[:, None, None] * origin.loadings
        self._dual = origin.loadings @ np.linalg.pinv(transposed @ origin.loadings, hermitian=True)
        self._half = excess - self._dual @ (transposed @ excess) / 2

    def times(self, matrices: np.ndarray, means: np.ndarray) -> np.ndarray:
        """The scatter about `means`, (K, D), times `matrices`, (K, D, q)."""

        def outer(left: np.ndarray, right: np.ndarray) -> np.ndarray:
            return left @ (right.transpose(0, 2, 1) @ matrices)

        origin = self._origin
        mass = self._statistics.mass[:, None, None]
        shift = (self._statistics.anchor - means)[:, :, None]
        moved = self._statistics.first[:, :, None] + mass * shift / 2
        expected = mass * (outer(origin.loadings, origin.loadings) + origin.noise[:, :, None] * matrices)
        measured = outer(self._dual, self._half) + outer(self._half, self._dual)
        return expected + measured + outer(moved, shift) + outer(shift, moved)
