"""The principal axes of some features, and rows' places along them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from daskgmm.errors import InputError

_NEGLIGIBLE = 1e-10  # of the first axis's variance
_CELLS = 1 << 20  # of rows x axes x axes at a time


@dataclass(frozen=True, eq=False)
class PrincipalAxes:
    """
    Attributes
    ----------
    mean : (D,)
    axes : (D, q), orthonormal.
    variances : (D,) along all the axes, of which the first q are kept. Empty until a fit has found the axes.
    """

    mean: np.ndarray
    axes: np.ndarray
    variances: np.ndarray

    @classmethod
    def pending(cls, n_features: int, wanted: float) -> Self:
        """Of the largest shape that a fit may find."""
        count = int(wanted) if wanted >= 1 else n_features
        return cls(np.zeros(n_features), np.eye(n_features, count), np.empty(0))

    @classmethod
    def of(cls, mean: np.ndarray, covariance: np.ndarray, wanted: float) -> Self:
        """`wanted` is a number of axes, or the share of the variance that they must hold."""
        variances, vectors = np.linalg.eigh(covariance)
        variances = np.maximum(variances[::-1], 0)
        if not variances[0] > 0:
            raise InputError("The features are constant, so they have no principal components. Choose other columns.")
        count = int(wanted if wanted >= 1 else np.searchsorted(variances.cumsum() / variances.sum(), wanted) + 1)
        axes = vectors[:, ::-1][:, :count]
        signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])  # LAPACK's are arbitrary.
        return cls(mean, np.ascontiguousarray(axes * signs), variances)

    @property
    def found(self) -> bool:
        return len(self.variances) > 0

    @property
    def count(self) -> int:
        return self.axes.shape[1]

    @property
    def explained(self) -> float:
        """The share of the variance that is along the axes."""
        return float(self.variances[: self.count].sum() / self.variances.sum())

    @property
    def residual(self) -> float:
        """The mean variance along the axes that are left out."""
        return float(self.variances[self.count :].sum() / max(len(self.mean) - self.count, 1))

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """(n, q) from (n, D). A row with gaps gets its expected scores, and one with nothing observed gets NaN."""
        centred = rows - self.mean
        gaps = np.isnan(centred)
        if not gaps.any():
            return centred @ self.axes
        centred[gaps] = 0
        scores = centred @ self.axes
        empty = gaps.all(axis=1)
        scores[empty] = np.nan
        if self.found:
            partial = np.flatnonzero(gaps.any(axis=1) & ~empty)
            for part in np.array_split(partial, 1 + len(partial) * self.axes.size // _CELLS):
                scores[part] += self._from_gaps(scores[part], gaps[part])
        return scores

    def restored(self, scores: np.ndarray) -> np.ndarray:
        """(n, D) from (n, q)."""
        return self.mean + scores @ self.axes.T

    def _from_gaps(self, observed: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        """What the gaps' conditional means add to the scores, under probabilistic PCA (Tipping and Bishop 1999)."""
        least = _NEGLIGIBLE * self.variances[0]
        noise = max(self.residual, least)
        signal = np.maximum(self.variances[: self.count] - noise, least)
        unseen = (self.axes.T * gaps[:, None, :]) @ self.axes
        latent = np.linalg.solve(np.diag(1 + noise / signal) - unseen, observed[:, :, None])
        return (unseen @ latent)[:, :, 0]
