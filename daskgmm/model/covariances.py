"""The three forms of algebra behind the seven covariance families.

Each holds one entry per component, or a single entry that all components share.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from daskgmm.model.statistics import Statistics

# No floor is lower than this share of the variance itself: beyond it, float64 cannot tell the two apart.
_RESOLVABLE = 1e-10
_BATCH_CELLS = 262_144  # Clipping makes six copies of the matrices, so it takes a cache's worth at a time.


class SingularCovariance(ArithmeticError):
    """A covariance is not positive definite."""


def _log_positive(variances: np.ndarray) -> np.ndarray:
    if not variances.min() > 0:
        raise SingularCovariance
    return np.log(variances)


@dataclass(frozen=True, eq=False)
class Dense:
    matrices: np.ndarray  # (K or 1, D, D)

    @property
    def variances(self) -> np.ndarray:
        return self.matrices.diagonal(axis1=1, axis2=2)

    @cached_property
    def roots(self) -> np.ndarray:
        """Lower-triangular L with LLᵀ = Σ."""
        try:
            return np.linalg.cholesky(self.matrices)
        except np.linalg.LinAlgError:
            raise SingularCovariance from None

    @cached_property
    def whiteners(self) -> np.ndarray:
        """L⁻¹, also lower-triangular."""
        whiteners = np.empty(self.roots.shape)
        for entry, root in enumerate(self.roots):
            whiteners[entry] = dtrtri(root.T)[0].T
        return whiteners

    @cached_property
    def precisions(self) -> np.ndarray:
        return self.whiteners.transpose(0, 2, 1) @ self.whiteners

    @property
    def precision_diagonals(self) -> np.ndarray:
        return np.einsum("kij,kij->kj", self.whiteners, self.whiteners)

    @cached_property
    def log_determinants(self) -> np.ndarray:
        return 2 * _log_positive(self.roots.diagonal(axis1=1, axis2=2)).sum(1)

    def marginal(self, columns: np.ndarray) -> Self:
        return type(self)(self.matrices[:, columns[:, None], columns])

    def to_matrices(self) -> np.ndarray:
        return self.matrices

    def squared_distances(self, deviations: np.ndarray) -> np.ndarray:
        """Mahalanobis, (n,), under a shared covariance."""
        return np.square(deviations @ self.whiteners[0].T).sum(1)

    def draw(self, entry: int, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.standard_normal((count, self.matrices.shape[1])) @ self.roots[entry].T

    def standardized_residuals(self, entry: int, deviations: np.ndarray) -> np.ndarray:
        """How far each feature is from what the others predict, in conditional deviations."""
        return deviations @ self.precisions[entry] / np.sqrt(self.precisions[entry].diagonal())

    def expected_deviance(self, about_means: Statistics) -> float:
        """-2 E[log density] of the complete data, up to a constant."""
        logs = (about_means.mass * self.log_determinants).sum()
        return float(logs + (self.precisions * about_means.second).sum())

    def plus_diagonal(self, amount: float) -> Self:
        return type(self)(self.matrices + amount * np.eye(self.matrices.shape[1]))

    def merged(self, other: Self, shares: np.ndarray, between: np.ndarray) -> Self:
        """Entry by entry, shares·Σ + (1 - shares)·Σ' + bbᵀ, for `shares` (K,) and b in `between`, (K, D)."""
        matrices = shares[:, None, None] * self.matrices
        matrices += (1 - shares)[:, None, None] * other.matrices
        matrices += between[:, :, None] * between[:, None, :]
        return type(self)(matrices)

    def clipped(self, floor: np.ndarray) -> Self:
        """The likeliest Σ with Σ - diag(floor) positive semi-definite, so EM stays monotone."""
        units = np.sqrt(np.maximum(floor, _RESOLVABLE * self.variances))
        batch = _BATCH_CELLS // len(floor) ** 2 + 1
        matrices = self.matrices
        for first in range(0, len(matrices), batch):
            part = slice(first, first + batch)
            scales = units[part, :, None] * units[part, None, :]
            excess = self.matrices[part] / scales - np.eye(len(floor))
            low = [entry for entry, matrix in enumerate(excess) if dpotrf(matrix.T, clean=False)[1]]
            if not low:
                continue
            if not np.isfinite(excess).all():
                raise SingularCovariance
            values, vectors = np.linalg.eigh(excess[low])
            lift = vectors * np.sqrt(np.maximum(-values, 0))[:, None, :]
            matrices = matrices.copy() if matrices is self.matrices else matrices
            matrices[part][low] += lift @ lift.transpose(0, 2, 1) * scales[low]
        return self if matrices is self.matrices else type(self)(matrices)

    def units(self) -> tuple[np.ndarray, ...]:
        """The natural size of each field's entries."""
        deviations = np.sqrt(2**0.5 * self.variances)
        return (deviations[:, :, None] * deviations[:, None, :],)


@dataclass(frozen=True, eq=False)
class Diagonal:
    variances: np.ndarray  # (K or 1, D)

    @cached_property
    def log_determinants(self) -> np.ndarray:
        return _log_positive(self.variances).sum(1)

    @property
    def precision_diagonals(self) -> np.ndarray:
        return 1 / self.variances

    def marginal(self, columns: np.ndarray) -> Self:
        return type(self)(self.variances[:, columns])

    def merged(self, other: Self, shares: np.ndarray, between: np.ndarray) -> Self:
        return type(self)(shares[:, None] * self.variances + (1 - shares)[:, None] * other.variances + between**2)

    def to_matrices(self) -> np.ndarray:
        return self.variances[:, :, None] * np.eye(self.variances.shape[1])

    def squared_distances(self, deviations: np.ndarray) -> np.ndarray:
        return (deviations**2 / self.variances).sum(1)

    def draw(self, entry: int, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.standard_normal((count, self.variances.shape[1])) * np.sqrt(self.variances[entry])

    def standardized_residuals(self, entry: int, deviations: np.ndarray) -> np.ndarray:
        return deviations / np.sqrt(self.variances[entry])

    def expected_deviance(self, about_means: Statistics) -> float:
        return float((about_means.mass * self.log_determinants).sum() + (about_means.second / self.variances).sum())

    def plus_diagonal(self, amount: float) -> Self:
        return type(self)(self.variances + amount)

    def clipped(self, floor: np.ndarray) -> Self:
        return self if (self.variances >= floor).all() else type(self)(np.maximum(self.variances, floor))

    def units(self) -> tuple[np.ndarray, ...]:
        return (2**0.5 * self.variances,)


@dataclass(frozen=True, eq=False)
class LowRank:
    """Σ = WWᵀ + diag(ψ). Only `to_matrices` forms anything of size D x D."""

    loadings: np.ndarray  # W, (K, D, q)
    noise: np.ndarray  # ψ, (K, D)

    @cached_property
    def variances(self) -> np.ndarray:
        return self.noise + np.einsum("kdq,kdq->kd", self.loadings, self.loadings)

    @cached_property
    def gains(self) -> np.ndarray:
        """Ψ⁻¹W."""
        return self.loadings / self.noise[:, :, None]

    @cached_property
    def inner(self) -> Dense:
        """I + WᵀΨ⁻¹W, the precision of the factors given a complete row."""
        return Dense(np.eye(self.loadings.shape[2]) + self.loadings.transpose(0, 2, 1) @ self.gains)

    @cached_property
    def projectors(self) -> np.ndarray:
        """B with Σ⁻¹ = Ψ⁻¹ - BBᵀ, (K, D, q)."""
        return self.gains @ self.inner.whiteners.transpose(0, 2, 1)

    @cached_property
    def log_determinants(self) -> np.ndarray:
        return _log_positive(self.noise).sum(1) + self.inner.log_determinants

    @cached_property
    def regression(self) -> np.ndarray:
        """Σ⁻¹W, which takes a centred row to its expected factors."""
        return self.gains @ self.inner.precisions

    @cached_property
    def precision_diagonals(self) -> np.ndarray:
        return np.maximum(1 / self.noise - (self.projectors**2).sum(2), 1 / self.variances)

    def marginal(self, columns: np.ndarray) -> Self:
        return type(self)(self.loadings[:, columns], self.noise[:, columns])

    def merged(self, other: Self, shares: np.ndarray, between: np.ndarray) -> Self:
        """The strongest directions of the sum stay factors, and the rest joins the noise."""
        count = self.loadings.shape[2]
        own = shares[:, None, None]
        noise = shares[:, None] * self.noise + (1 - shares)[:, None] * other.noise
        stacked = np.dstack([np.sqrt(own) * self.loadings, np.sqrt(1 - own) * other.loadings, between])
        rotated = stacked @ np.linalg.eigh(stacked.transpose(0, 2, 1) @ (stacked / noise[:, :, None]))[1]
        return type(self)(rotated[:, :, -count:].copy(), noise + (rotated[:, :, :-count] ** 2).sum(2))

    def to_matrices(self) -> np.ndarray:
        return self.loadings @ self.loadings.transpose(0, 2, 1) + Diagonal(self.noise).to_matrices()

    def draw(self, entry: int, count: int, rng: np.random.Generator) -> np.ndarray:
        factors = rng.standard_normal((count, self.loadings.shape[2]))
        return factors @ self.loadings[entry].T + Diagonal(self.noise).draw(entry, count, rng)

    def standardized_residuals(self, entry: int, deviations: np.ndarray) -> np.ndarray:
        projector, noise = self.projectors[entry], self.noise[entry]
        pulls = deviations / noise - deviations @ projector @ projector.T
        return pulls / np.sqrt(self.precision_diagonals[entry])

    def expected_deviance(self, about_means: Statistics) -> float:
        assert about_means.latent is not None
        n_features = self.noise.shape[1]
        cross, factors = about_means.latent[:, :n_features], about_means.latent[:, n_features + 1 :]
        residuals = about_means.second + ((self.loadings @ factors - 2 * cross) * self.loadings).sum(2)
        return float(about_means.mass @ np.log(self.noise).sum(1) + (residuals / self.noise).sum())

    def plus_diagonal(self, amount: float) -> Self:
        return type(self)(self.loadings, self.noise + amount)

    def clipped(self, floor: np.ndarray) -> Self:
        # Σ⁻¹ is a difference here, so the noise needs more headroom than a dense matrix does.
        return type(self)(self.loadings, np.maximum(self.noise, np.maximum(floor, 100 * _RESOLVABLE * self.variances)))

    def units(self) -> tuple[np.ndarray, ...]:
        return np.sqrt(self.noise)[:, :, None], 2**0.5 * self.noise


Covariance = Dense | Diagonal | LowRank


def fields_of(covariance: Covariance) -> tuple[np.ndarray, ...]:
    """The arrays that rebuild it through `type(covariance)(*arrays)`."""
    return tuple(getattr(covariance, name) for name in covariance.__dataclass_fields__)
