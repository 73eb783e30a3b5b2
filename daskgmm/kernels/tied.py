"""A tied covariance whitens each row once, after which every component is a unit sphere: O(D² + KD), not O(KD²)."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daskgmm.kernels.cpu import sweep
from daskgmm.kernels.result import Expectation, Wanted
from daskgmm.model.block import Block
from daskgmm.model.covariances import Dense, Diagonal
from daskgmm.model.families import FAMILIES
from daskgmm.model.mixture import Mixture
from daskgmm.model.statistics import Statistics

# The pooled scatter is a total less the part between the means. It loses a digit for each factor of 10 in
# their squared distance, so beyond these the general sweep does the work.
_FARTHEST_SQUARED = {4: 1e3, 8: 1e6}


class _Whitened(NamedTuple):
    centre: np.ndarray
    spheres: Mixture
    reach: float


def _whiten(mixture: Mixture) -> _Whitened:
    if "tied" not in mixture.prepared:
        assert isinstance(mixture.covariance, Dense)
        centre = mixture.weights @ mixture.means
        means = (mixture.means - centre) @ mixture.covariance.whiteners[0].T
        unit = Diagonal(np.ones((1, mixture.n_features)))
        spheres = replace(mixture, family=FAMILIES["tied_spherical"], means=means, covariance=unit)
        mixture.prepared["tied"] = _Whitened(centre, spheres, float((means**2).sum(1).max()))
    return mixture.prepared["tied"]


def whitening_once_pays(mixture: Mixture, dtype: np.dtype) -> bool:
    n_components, n_features = mixture.means.shape
    # With less to save than this, the trips through memory around BLAS cost more.
    if (
        mixture.family.name != "tied"
        or n_features < 12
        or n_components < 4
        or mixture.means.size * dtype.itemsize < 2048
    ):
        return False
    return _whiten(mixture).reach < _FARTHEST_SQUARED[dtype.itemsize]


def sweep_tied(block: Block, mixture: Mixture, wanted: Wanted) -> Expectation:
    covariance, (centre, spheres, _), dtype = mixture.covariance, _whiten(mixture), block.rows.dtype
    assert isinstance(covariance, Dense)
    whitener, root, rounded = covariance.whiteners[0], covariance.roots[0], centre.astype(dtype)
    whitened = (block.rows - rounded) @ whitener.T.astype(dtype, copy=False)
    whitened += (whitener @ (rounded - centre)).astype(dtype)
    result = sweep(replace(block, rows=whitened), spheres, wanted)

    unscored, jacobian = np.isnan(result.scores), -covariance.log_determinants[0] / 2
    weights = np.where(unscored, 0, 1.0 if block.weights is None else block.weights)
    result.scores += jacobian
    result.log_likelihood += jacobian * weights.sum()
    if result.statistics is not None:
        whitened[unscored], unit = 0, weights.max(initial=0) or 1.0
        if block.weights is not None:
            whitened *= np.sqrt(weights / unit).astype(dtype)[:, None]
        mass, means = result.statistics.mass, spheres.means
        first = result.statistics.about(means).first
        between = (first + mass[:, None] * means / 2).T @ means
        pooled = root @ (unit * (whitened.T @ whitened).astype(np.float64) - between - between.T) @ root.T
        result.statistics = Statistics(mixture.means, mass, first @ root.T, (pooled + pooled.T)[None] / 2)
    return result
