"""A tied covariance whitens each row once, after which every component is a unit sphere: O(D² + KD), not O(KD²)."""

from typing import NamedTuple

import numpy as np

from daskgmm.kernels.cpu import sweep
from daskgmm.kernels.result import Expectation, Wanted
from daskgmm.kernels.terms import Whitening
from daskgmm.model.block import Block
from daskgmm.model.covariances import Dense, Diagonal
from daskgmm.model.families import FAMILIES
from daskgmm.model.mixture import Mixture
from daskgmm.model.statistics import Statistics

# The pooled scatter is a total less the part between the means. It loses a digit for each factor of 10 in
# their squared distance, so beyond these the general sweep does the work.
_FARTHEST_SQUARED = {4: 1e3, 8: 1e6}


class _Whitened(NamedTuple):
    whitening: Whitening
    spheres: Mixture
    reach: float


def _whiten(mixture: Mixture, densities: bool = True) -> _Whitened:
    """Without densities, only the span of the means matters: all else is the same for every component."""
    key = ("tied", densities or 2 * mixture.n_components > mixture.n_features)
    if key not in mixture.prepared:
        assert isinstance(mixture.covariance, Dense)
        centre, matrix = mixture.weights @ mixture.means, mixture.covariance.whiteners[0]
        means = (mixture.means - centre) @ matrix.T
        if not key[1]:
            span = np.linalg.qr(means.T)[0]
            means, matrix = means @ span, span.T @ matrix
        spheres = Mixture(
            FAMILIES["tied_spherical"], mixture.weights, means, Diagonal(np.ones((1, len(matrix)))), mixture.owners
        )
        mixture.prepared[key] = _Whitened(Whitening(centre, matrix), spheres, float((means**2).sum(1).max()))
    return mixture.prepared[key]


def whitening_once_pays(mixture: Mixture, dtype: np.dtype) -> bool:
    n_components, n_features = mixture.means.shape
    if mixture.family.name != "tied" or (n_components - 1) * (n_features + 1) <= 6 * n_components:
        return False
    return _whiten(mixture).reach < _FARTHEST_SQUARED[dtype.itemsize]


def sweep_tied(block: Block, mixture: Mixture, wanted: Wanted) -> Expectation:
    whitening, spheres, _ = _whiten(mixture, wanted.densities or wanted.statistics)
    result = sweep(block, spheres, wanted, whitening=whitening)
    if result.statistics is not None:
        assert isinstance(mixture.covariance, Dense)
        root, sums = mixture.covariance.roots[0], result.statistics.about(spheres.means)
        pooled = root @ sums.second[0] @ root.T
        result.statistics = Statistics(mixture.means, sums.mass, sums.first @ root.T, (pooled + pooled.T)[None] / 2)
    return result
