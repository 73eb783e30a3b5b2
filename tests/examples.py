"""Seeded mixtures and data for the tests."""

import numpy as np

from daskgmm.model.covariances import Dense, Diagonal, LowRank
from daskgmm.model.families import FAMILIES
from daskgmm.model.mixture import Mixture


def random_mixture(rng, family, n_components, n_features, separation=1.5):
    kind = FAMILIES[family]
    entries = 1 if kind.tied else n_components
    if kind.form is Dense:
        roots = np.eye(n_features) + rng.normal(size=(entries, n_features, n_features)) * 0.3 / n_features**0.5
        covariance = Dense(roots @ roots.transpose(0, 2, 1))
    elif kind.form is LowRank:
        shape = (n_components, n_features)
        covariance = LowRank(rng.normal(size=(*shape, 2)) * 0.6, rng.uniform(0.5, 1.5, shape))
    else:
        variances = rng.uniform(0.5, 1.5, (entries, 1 if kind.spherical else n_features))
        covariance = Diagonal(variances * np.ones(n_features))
    means = rng.normal(size=(n_components, n_features)) * separation / n_features**0.5
    return Mixture(kind, rng.dirichlet(np.full(n_components, 8.0)), means, covariance)


def blobs(seed, centres, sizes):
    """Shuffled rows and their clusters; each cluster has mild correlations and a spread near 1."""
    rng, centres = np.random.default_rng(seed), np.asarray(centres, float)
    labels = rng.permutation(np.repeat(np.arange(len(centres)), sizes))
    n_features = centres.shape[1]
    shapes = np.eye(n_features) + rng.normal(size=(len(centres), n_features, n_features)) * 0.15 / n_features**0.5
    noise = rng.normal(size=(len(labels), n_features))
    for cluster, shape in enumerate(shapes):
        noise[labels == cluster] @= shape
    return centres[labels] + noise, labels
