"""The covariance families: each one's M-step constraint, parameter count and scikit-learn shape."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from daskgmm.errors import InputError
from daskgmm.model.constraints import constrained
from daskgmm.model.covariances import Covariance, Dense, Diagonal, LowRank
from daskgmm.model.statistics import Statistics


@dataclass(frozen=True)
class Family:
    name: str
    form: type[Covariance]
    tied: bool = False
    spherical: bool = False
    coupled: ClassVar[bool] = False  # Whether `couple` does anything.

    def estimate(self, centred: Statistics) -> Covariance:
        """The covariance of this family that maximises the expected log-likelihood, before `couple`."""
        second, mass = centred.second, centred.mass
        if self.tied:
            second, mass = second.sum(0, keepdims=True), mass.sum(keepdims=True)
        mass = np.where(mass > 0, mass, np.inf)
        if self.form is LowRank:
            return _estimate_factors(centred, mass)
        if self.form is Dense:
            return Dense(second / mass[:, None, None])
        return self.project(Diagonal(second / mass[:, None]))

    def project(self, covariance: Covariance) -> Covariance:
        """The covariance of this family nearest to one of the same form."""
        if not self.spherical:
            return covariance
        variances = covariance.variances
        return Diagonal(np.repeat(variances.mean(1, keepdims=True), variances.shape[1], axis=1))

    def couple(self, free: Covariance, weights: np.ndarray, start: Covariance) -> Covariance:
        """Impose what the components must have in common, short of their whole covariance."""
        return free

    def covariance_parameters(self, n_features: int, n_factors: int = 0) -> int:
        """Free parameters of one covariance; rotating the factors changes nothing."""
        dense = n_features * (n_features + 1) // 2
        if self.form is Dense:
            return dense
        if self.form is LowRank:
            return min(dense, n_features * (n_factors + 1) - n_factors * (n_factors - 1) // 2)
        return 1 if self.spherical else n_features

    def n_parameters(self, n_components: int, n_features: int, n_factors: int = 0) -> int:
        covariances = (1 if self.tied else n_components) * self.covariance_parameters(n_features, n_factors)
        return covariances + n_components * (n_features + 1) - 1

    def rows_needed(self, n_features: int, n_factors: int = 0) -> int:
        """The fewest rows that give one component a covariance that is not singular."""
        if self.tied:
            return 1
        return n_features + 1 if self.form is Dense else n_factors + 2

    def packed_shape(self, n_components: int, n_features: int) -> tuple[int, ...]:
        within = (n_features, n_features) if self.form is not Diagonal else () if self.spherical else (n_features,)
        return within if self.tied else (n_components, *within)

    def pack(self, entries: np.ndarray) -> np.ndarray:
        """Matrices or diagonals, one an entry, in scikit-learn's shape."""
        packed = entries[:, 0] if self.spherical else entries
        return packed[0, ...] if self.tied else packed

    def unpack(self, packed: np.ndarray, n_features: int) -> Dense | Diagonal:
        entries = np.array(packed[None] if self.tied else packed, np.float64, order="C")
        if self.spherical:
            entries = np.repeat(entries[:, None], n_features, axis=1)
        return Diagonal(entries) if self.form is Diagonal else Dense(entries)


@dataclass(frozen=True)
class Coupled(Family):
    """Each component has a covariance of its own, but they agree in the parts that have an E in the family's name."""

    coupled = True

    def couple(self, free: Any, weights: np.ndarray, start: Any) -> Covariance:
        return constrained(self.name, free, weights / weights.sum(), start)

    def _parameters(self, letter: str, n_features: int) -> int:
        sizes = (1, n_features - 1, n_features * (n_features - 1) // 2)  # volume, shape, orientation
        return sum(size for size, own in zip(sizes, self.name, strict=True) if own == letter)

    def covariance_parameters(self, n_features: int, n_factors: int = 0) -> int:
        return self._parameters("V", n_features)

    def n_parameters(self, n_components: int, n_features: int, n_factors: int = 0) -> int:
        return super().n_parameters(n_components, n_features) + self._parameters("E", n_features)

    def rows_needed(self, n_features: int, n_factors: int = 0) -> int:
        return n_features + 1 if self.name[2] == "V" else 2


def _estimate_factors(centred: Statistics, mass: np.ndarray) -> LowRank:
    """Regress the rows on the factors, then absorb the factors' own covariance (parameter-expanded EM)."""
    assert centred.latent is not None
    n_features = centred.anchor.shape[1]
    moments = centred.latent / mass[:, None, None]
    cross, mean = moments[:, :n_features], moments[:, n_features]
    values, vectors = np.linalg.eigh(moments[:, n_features + 1 :] - mean[:, :, None] * mean[:, None, :])
    # The symmetric root leaves the factors unrotated from one step to the next.
    inverse_root = vectors / np.sqrt(np.maximum(values, 1e-12))[:, None, :] @ vectors.transpose(0, 2, 1)
    loadings = cross @ inverse_root
    return LowRank(loadings, centred.second / mass[:, None] - np.einsum("kdq,kdq->kd", loadings, loadings))


FAMILIES = {
    family.name: family
    for family in (
        Family("full", Dense),
        Family("tied", Dense, tied=True),
        Family("diag", Diagonal),
        Family("spherical", Diagonal, spherical=True),
        Family("tied_diag", Diagonal, tied=True),
        Family("tied_spherical", Diagonal, tied=True, spherical=True),
        Family("factor", LowRank),
    )
}
MCLUST = {
    "EII": FAMILIES["tied_spherical"],
    "VII": FAMILIES["spherical"],
    "EEI": FAMILIES["tied_diag"],
    **{code: Coupled(code, Diagonal) for code in ("VEI", "EVI")},
    "VVI": FAMILIES["diag"],
    "EEE": FAMILIES["tied"],
    **{code: Coupled(code, Dense) for code in ("VEE", "EVE", "VVE", "EEV", "VEV", "EVV")},
    "VVV": FAMILIES["full"],
}
_NAMED = FAMILIES | MCLUST


def family_named(name: str) -> Family:
    if not isinstance(name, str) or name not in _NAMED:
        raise InputError(
            f"unknown covariance type {name!r}: choose from {', '.join(_NAMED)}, "
            "or give mclust to select_model or --covariance to compare its 14"
        )
    return _NAMED[name]


def expanded(names: Iterable[str], n_features: int) -> tuple[str, ...]:
    """With "mclust" replaced by its codes. One feature has no shape or orientation, which leaves two."""
    codes = tuple(MCLUST) if n_features > 1 else ("EII", "VII")
    return tuple(each for name in names for each in (codes if name == "mclust" else (name,)))
