"""Slow, obvious Gaussian mixture mathematics, a row at a time. It shares no code with the library."""

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal


def log_joint(x, weights, means, covariances):
    """log(weight x marginal density of the observed features), (rows, components)."""
    out = np.full((len(x), len(weights)), np.nan)
    gaps = np.isnan(x)
    for pattern in np.unique(gaps, axis=0):
        rows, seen = (gaps == pattern).all(1), ~pattern
        for k in range(len(weights) if seen.any() else 0):
            density = multivariate_normal(means[k][seen], covariances[k][np.ix_(seen, seen)])
            out[rows, k] = np.log(weights[k]) + density.logpdf(x[rows][:, seen])
    return out


def log_density(x, weights, means, covariances):
    return logsumexp(log_joint(np.asarray(x, float), weights, means, covariances), axis=1)


def condition(row, mean, covariance):
    """The mean and covariance of a whole row given what it has."""
    gap, seen = np.isnan(row), ~np.isnan(row)
    slope = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[np.ix_(seen, gap)]).T
    filled, spread = row.copy(), np.zeros_like(covariance)
    filled[gap] = mean[gap] + slope @ (row[seen] - mean[seen])
    spread[np.ix_(gap, gap)] = covariance[np.ix_(gap, gap)] - slope @ covariance[np.ix_(seen, gap)]
    return filled, spread


def e_step(x, weights, means, covariances, row_weights=None, allowed=None):
    """Scores, responsibilities, filled rows, and each component's mass and moments about its mean."""
    x = np.asarray(x, float)
    joint = log_joint(x, weights, means, covariances)
    if allowed is not None:
        joint = np.where(allowed, joint, -np.inf)
    scores = logsumexp(joint, axis=1)
    shares = np.exp(joint - scores[:, None])
    row_weights = np.ones(len(x)) if row_weights is None else row_weights
    mass, first, second = np.zeros(len(weights)), np.zeros(means.shape), np.zeros(covariances.shape)
    filled = np.zeros(x.shape)
    for i in np.flatnonzero(~np.isnan(x).all(1)):
        for k in range(len(weights)):
            row, spread = condition(x[i], means[k], covariances[k])
            share, deviation = shares[i, k] * row_weights[i], row - means[k]
            mass[k] += share
            first[k] += share * deviation
            second[k] += share * (np.outer(deviation, deviation) + spread)
            filled[i] += shares[i, k] * row
    return {"scores": scores, "shares": shares, "filled": filled, "mass": mass, "first": first, "second": second}


def m_step(sums, means, family):
    """Weights, means and full covariance matrices under a family's constraint."""
    mass, shift = sums["mass"], sums["first"] / sums["mass"][:, None]
    covariances = sums["second"] / mass[:, None, None] - shift[:, :, None] * shift[:, None, :]
    identity = np.eye(means.shape[1])
    if family.startswith("tied"):
        covariances = np.array([np.average(covariances, axis=0, weights=mass)] * len(mass))
    if family.endswith("diag"):
        covariances = covariances * identity
    if family.endswith("spherical"):
        covariances = np.array([identity * np.trace(matrix) / len(identity) for matrix in covariances])
    return mass / mass.sum(), means + shift, covariances


def factor_moments(x, shares, mean, loadings, noise):
    """The sum of share x E[(x - mean, 1, z) zᵀ], treating the factors z as more missing features."""
    n_features, n_factors = loadings.shape
    joint = np.block([[loadings @ loadings.T + np.diag(noise), loadings], [loadings.T, np.eye(n_factors)]])
    centre, total = np.r_[mean, np.zeros(n_factors)], np.zeros((n_features + 1 + n_factors, n_factors))
    for row, share in zip(np.asarray(x, float), shares, strict=True):
        if not np.isnan(row).all():
            filled, spread = condition(np.r_[row, np.full(n_factors, np.nan)], centre, joint)
            products = np.outer(filled - centre, filled[n_features:]) + spread[:, n_features:]
            total += share * np.insert(products, n_features, filled[n_features:], axis=0)
    return total
