"""Small, remote clusters, such as a burst or a sentinel value. Their own components make them look likely."""

import numpy as np

from daskgmm.kernels.estep import expect
from daskgmm.kernels.result import LOG_JOINT
from daskgmm.model.block import Block
from daskgmm.model.mixture import Mixture

_BEYOND_REACH = 1e-5  # A component reaches as far as all but this share of its rows: 5.3 deviations in 4 features.
_LARGEST_SHARE = 0.05  # More of the rows than this are a population, wherever they lie.
_TIMES_LIGHTER = 10  # than the typical cluster: well past the spread of sizes among peers
_TIMES_FURTHER = 3  # than the typical cluster is from its neighbour: random centres seldom pass 2
_NEIGHBOURS = 32  # Enough to connect a cluster, and they keep memory linear in K.
_CELLS = 1 << 20  # of means x components at a time


def remote_clusters(mixture: Mixture) -> list[np.ndarray]:
    """The components of each small, remote cluster, lightest cluster first."""
    if mixture.n_components == len(np.unique(mixture.classes)):
        return []
    inner, outer, distances = _neighbours(mixture)
    within = distances < _reach(mixture.n_features)
    # A light, wide component over scattered outliers must not join a burst to the bulk.
    joined = within & (mixture.weights[outer] >= mixture.weights[inner])
    cluster_of = _connected(inner[joined], outer[joined], mixture.n_components)
    shares = np.bincount(cluster_of, mixture.weights)
    inner = cluster_of[inner]
    outer = cluster_of[outer]

    gaps = np.full(len(shares), np.inf)
    np.minimum.at(gaps, inner[inner != outer], distances[inner != outer])
    lighter = shares * _TIMES_LIGHTER < _typical(shares, shares)
    further = gaps > _TIMES_FURTHER * _typical(gaps, shares)
    remote = (shares <= _LARGEST_SHARE) & (lighter | further)
    remote[outer[within & (shares[inner] > shares[outer])]] = False  # What spreads over a heavier cluster is its tail.
    if mixture.owners is not None:  # A class that the user named is no intruder, however rare.
        order = np.argsort(-mixture.weights, kind="stable")
        heaviest = order[np.unique(mixture.owners[order], return_index=True)[1]]
        remote[cluster_of[heaviest]] = False
    return [np.flatnonzero(cluster_of == cluster) for cluster in np.argsort(shares, kind="stable") if remote[cluster]]


def _neighbours(mixture: Mixture) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pairs of components, and how many of the second's deviations lie between it and the first's mean."""
    count = min(_NEIGHBOURS, mixture.n_components)
    peaks = mixture.log_peaks
    nearest = []
    squares = []
    for means in Block(mixture.means, range(mixture.n_components)).split(1 + _CELLS // mixture.n_components):
        log_joint = expect(means, mixture, LOG_JOINT).probabilities
        assert log_joint is not None
        drops = peaks - log_joint
        drops -= drops[np.arange(len(means)), means.position_array, None]  # Each row's constant: its own drop is 0.
        nearest.append(np.argpartition(drops, count - 1, axis=1)[:, :count].copy())
        squares.append(2 * np.take_along_axis(drops, nearest[-1], axis=1))
    distances = np.sqrt(np.maximum(np.concatenate(squares), 0))
    return np.arange(mixture.n_components).repeat(count), np.concatenate(nearest).ravel(), distances.ravel()


def _reach(n_features: int) -> float:
    from scipy.special import chdtri

    return float(np.sqrt(chdtri(n_features, _BEYOND_REACH)))


def _connected(first: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
    from scipy.sparse import coo_matrix
    from scipy.sparse.csgraph import connected_components

    return connected_components(coo_matrix((np.ones(len(first)), (first, second)), (count, count)), directed=False)[1]


def _typical(values: np.ndarray, shares: np.ndarray) -> float:
    """The value of the median row's cluster."""
    return float(np.quantile(values, 0.5, weights=shares, method="inverted_cdf"))
