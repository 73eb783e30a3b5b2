"""Slow, obvious Gaussian mixture mathematics, a row at a time. It shares no code with the library."""

import numpy as np
from scipy.linalg import expm
from scipy.optimize import minimize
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


def general_e_step(x, log_weights, means, covariances, row_weights, errors=None, noise=None):
    """`e_step` with error matrices, beside noise (its weight, centre and widths). The sums are of true values."""
    (n_rows, size), count = x.shape, len(means)
    errors = np.zeros((n_rows, size, size)) if errors is None else errors
    scores, shares, filled = np.full(n_rows, np.nan), np.zeros((n_rows, count + 1)), np.zeros(x.shape)
    mass, first, second = np.zeros(count + 1), np.zeros(means.shape), np.zeros(covariances.shape)
    for i in np.flatnonzero(~np.isnan(x).all(1)):
        seen = ~np.isnan(x[i])
        joint = np.append(log_joint(x[i : i + 1], np.exp(log_weights), means, covariances + errors[i]), -np.inf)
        if noise is not None:
            joint[-1] = np.log(noise[0] / noise[2][seen].prod())
        scores[i] = logsumexp(joint)
        shares[i] = np.exp(joint - scores[i])
        mass += row_weights[i] * shares[i]
        if noise is not None:
            filled[i] = shares[i, -1] * np.where(seen, x[i], noise[1])
        for k, (mean, own) in enumerate(zip(means, covariances, strict=True)):
            # The true values are more features, which are never observed.
            both = np.block([[own + errors[i], own], [own, own]])
            row, spread = condition(np.r_[x[i], np.full(size, np.nan)], np.r_[mean, mean], both)
            deviation, share = row[size:] - mean, row_weights[i] * shares[i, k]
            first[k] += share * deviation
            second[k] += share * (np.outer(deviation, deviation) + spread[size:, size:])
            filled[i] += shares[i, k] * row[size:]
    sums = {"mass": mass[:-1], "noise": mass[-1], "first": first, "second": second}
    return {"scores": scores, "shares": shares, "filled": filled, **sums}


def deviance(covariances, scatters, mass):
    """-2 log-likelihood of rows with these scatters, up to a constant."""
    return mass @ np.linalg.slogdet(covariances)[1] + np.trace(np.linalg.solve(covariances, scatters).sum(0))


def likeliest(code, scatters, mass):
    """The covariances of one of mclust's codes, and how many parameters they have, by a general optimiser."""
    count, size = scatters.shape[:2]
    lengths = (1, size - 1, size * (size - 1) // 2)
    shapes = [({"E": 1, "V": count, "I": 0}[letter], length) for letter, length in zip(code, lengths, strict=True)]
    ends = np.cumsum([a * b for a, b in shapes])

    def covariances(vector):
        parts = (part.reshape(shape) for part, shape in zip(np.split(vector, ends[:-1]), shapes, strict=True))
        volumes, shape, angles = (part if len(part) else np.zeros((1, part.shape[1])) for part in parts)
        variances = np.exp(volumes + np.c_[shape, -shape.sum(1)]) * np.ones((count, 1))
        skew = np.zeros((len(angles), size, size))
        skew[:, *np.triu_indices(size, 1)] = angles
        axes = expm(skew - skew.transpose(0, 2, 1))
        return axes * variances[:, None] @ axes.transpose(0, 2, 1)

    start = np.linspace(0.05, 0.1, ends[-1])
    found = minimize(lambda vector: deviance(covariances(vector), scatters, mass) / mass.sum(), start)
    return covariances(found.x), ends[-1]


def adapt(x, weights, means, covariances, relevance, family):
    """Equations 11 to 13 of Reynolds, Quatieri and Dunn (2000), and then the family's constraint."""
    sums = e_step(x, weights, means, covariances)
    mass = sums["mass"]
    alpha = mass / (mass + relevance)
    new_weights = alpha * mass / mass.sum() + (1 - alpha) * weights
    shift = alpha[:, None] * sums["first"] / mass[:, None]
    squares = (alpha / mass)[:, None, None] * sums["second"] + (1 - alpha)[:, None, None] * covariances
    total = mass + relevance
    pooled = {"mass": total, "first": shift * total[:, None], "second": squares * total[:, None, None]}
    return new_weights / new_weights.sum(), *m_step(pooled, means, family)[1:]


def given(row, weights, means, covariances):
    """The weights, means and covariances of a row's gaps, given its values."""
    gap = np.isnan(row)
    joint = log_joint(row[None], weights, means, covariances)[0]
    parts = [condition(row, mean, covariance) for mean, covariance in zip(means, covariances, strict=True)]
    spreads = np.array([spread[np.ix_(gap, gap)] for _, spread in parts])
    return np.exp(joint - logsumexp(joint)), np.array([filled[gap] for filled, _ in parts]), spreads
