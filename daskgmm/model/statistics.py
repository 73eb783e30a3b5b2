"""Sufficient statistics: all that the M-step needs from the rows, in a size that does not depend on them."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(eq=False)
class Statistics:
    """Sums over rows of r, r·d and r·ddᵀ in float64, with r a weighted responsibility and d = x - anchor.

    An anchor near each component keeps the variance from cancelling at a large offset.

    Attributes
    ----------
    anchor, first : (K, D)
    mass : (K,)
    second : (K, D, D), or (1, D, D) summed over components, or the diagonals (K, D).
    latent : for factor analysers, the sum of r·E[(d, 1, z) zᵀ], (K, D + 1 + q, q).
    noise : the mass of a noise component.
    """

    anchor: np.ndarray
    mass: np.ndarray
    first: np.ndarray
    second: np.ndarray
    latent: np.ndarray | None = None
    noise: float = 0.0

    def __post_init__(self) -> None:
        # One memory layout, or sums could round differently after a trip through a checkpoint or the network.
        self.anchor, self.first = np.ascontiguousarray(self.anchor), np.ascontiguousarray(self.first)
        self.second = np.ascontiguousarray(self.second)
        self.latent = None if self.latent is None else np.ascontiguousarray(self.latent)

    @classmethod
    def stack(cls, parts: list[Self], pooled: bool) -> Self:
        """The components of all the parts in turn. `pooled` sums their second moments, as a tied matrix needs."""
        second = np.concatenate([part.second for part in parts])
        latents = [part.latent for part in parts if part.latent is not None]
        return cls(
            np.concatenate([part.anchor for part in parts]),
            np.concatenate([part.mass for part in parts]),
            np.concatenate([part.first for part in parts]),
            second.sum(0, keepdims=True) if pooled else second,
            np.concatenate(latents) if latents else None,
            sum(part.noise for part in parts),
        )

    def __add__(self, other: Self) -> Self:
        other = other.about(self.anchor)
        latent = None if self.latent is None else self.latent + other.latent
        sums = (self.mass + other.mass, self.first + other.first, self.second + other.second)
        return type(self)(self.anchor, *sums, latent, self.noise + other.noise)

    def __mul__(self, factor: float) -> Self:
        latent = None if self.latent is None else self.latent * factor
        sums = (self.mass * factor, self.first * factor, self.second * factor)
        return type(self)(self.anchor, *sums, latent, self.noise * factor)

    def each_times(self, factors: np.ndarray) -> Self:
        """Each component's sums times its own factor. Those of a tied covariance need equal factors."""
        second = (self.second.T * factors[: len(self.second)]).T
        latent = None if self.latent is None else self.latent * factors[:, None, None]
        return type(self)(self.anchor, self.mass * factors, self.first * factors[:, None], second, latent, self.noise)

    def about(self, anchor: np.ndarray) -> Self:
        """The same sums with d measured from another anchor."""
        if anchor is self.anchor or np.array_equal(anchor, self.anchor):
            return self
        return self._shifted(anchor, self.anchor - anchor)

    def centred(self) -> Self:
        """The same sums about each component's own mean."""
        offsets = self.mean_offsets
        return self._shifted(self.anchor + offsets, -offsets)

    @property
    def total(self) -> float:
        """The weight of all the rows."""
        return self.mass.sum() + self.noise

    @property
    def mean_offsets(self) -> np.ndarray:
        """From each anchor to its component's mean; 0 for a component with no mass."""
        return self.first / np.where(self.mass > 0, self.mass, np.inf)[:, None]

    def _shifted(self, anchor: np.ndarray, shift: np.ndarray) -> Self:
        # Σr(d + s)(d + s)ᵀ = Σr·ddᵀ + hsᵀ + shᵀ, with h = Σr·d + mass·s/2
        moved = self.mass[:, None] * shift
        half = self.first + moved / 2
        if self.second.ndim == 2:
            second = self.second + 2 * half * shift
        else:
            cross = half[:, :, None] * shift[:, None, :] if len(self.second) > 1 else (half.T @ shift)[None]
            second = np.add(cross, cross.transpose(0, 2, 1), order="C")
            second += self.second
        latent = self.latent
        if latent is not None:
            n_features = anchor.shape[1]
            latent = latent.copy()
            latent[:, :n_features] += shift[:, :, None] * latent[:, None, n_features]
        return type(self)(anchor, self.mass, self.first + moved, second, latent, self.noise)
