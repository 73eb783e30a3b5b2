"""Covariances that share some of their volume, shape and orientation (Celeux and Govaert 1995).

A code has a letter for each of the three: E for equal in all components, V for variable, and I for the features' own
axes. Each function takes the components' unconstrained covariances and their weights, (K,), which sum to 1. Where there
is no closed form, the parts are maximised in turn from those of `start`, so the result is never less likely than it.
"""

from functools import cache

import numpy as np

from daskgmm.model.covariances import Dense, Diagonal, SingularCovariance

# A relative change in volume, or an angle. The next M-step goes on from here, so EM's fixed points are exact.
_SETTLED = 3e-3
_MOST_CYCLES = 20
_RESOLVABLE = 1e-15  # of the largest eigenvalue


def constrained(code: str, free: Dense | Diagonal, weights: np.ndarray, start: Dense | Diagonal) -> Dense | Diagonal:
    """The likeliest covariances of that code."""
    if not free.variances.min() > 0:
        raise SingularCovariance
    if isinstance(free, Diagonal):
        return Diagonal(_along_axes(code, free.variances, weights, start))
    assert isinstance(start, Dense)
    if code == "EVV":
        volumes = _volumes(free)
        return Dense(free.matrices * (weights @ volumes / volumes)[:, None, None])
    if code == "VEE":
        return Dense(_proportional_matrices(free.matrices, weights, _volumes(start)))
    if code[2] == "V":  # Each keeps its own axes, and they are matched in order of length.
        lengths, axes = np.linalg.eigh(free.matrices)
        variances = _along_axes(code, _resolved(lengths), weights, start)
    else:
        variances, axes = _common_axes(code, free.matrices, weights, start)
    roots = axes * np.sqrt(variances)[:, None, :]
    return Dense(roots @ roots.transpose(0, 2, 1))


def _volumes(covariance: Dense | Diagonal) -> np.ndarray:
    """(K,) the D-th root of each determinant, up to a common factor."""
    logs = covariance.log_determinants
    return np.exp((logs - logs[0]) / covariance.variances.shape[1])


def _resolved(variances: np.ndarray) -> np.ndarray:
    return np.maximum(variances, _RESOLVABLE * variances.max(1, keepdims=True))


def _along_axes(code: str, variances: np.ndarray, weights: np.ndarray, start: Dense | Diagonal) -> np.ndarray:
    """(K, D) variances along given axes, under the code's first two letters."""
    if code[:2] == "EE":
        return (weights @ variances)[None].repeat(len(weights), axis=0)
    if code[:2] == "EV":
        volumes = np.exp(np.log(variances).sum(1) / variances.shape[1])
        return variances * (weights @ volumes / volumes)[:, None]
    if code[:2] == "VV":
        return variances
    volumes = _volumes(start)
    for _ in range(_MOST_CYCLES):
        shape = weights / volumes @ variances
        volumes, before = variances @ (1 / shape) / len(shape), volumes
        if np.abs(volumes / before - 1).max() < _SETTLED:
            break
    return volumes[:, None] * shape


def _proportional_matrices(matrices: np.ndarray, weights: np.ndarray, volumes: np.ndarray) -> np.ndarray:
    flat = matrices.reshape(len(matrices), -1)
    for _ in range(_MOST_CYCLES):
        shared = Dense((weights / volumes @ flat).reshape(1, *matrices.shape[1:]))
        volumes, before = flat @ shared.precisions.ravel() / matrices.shape[1], volumes
        if np.abs(volumes / before - 1).max() < _SETTLED:
            break
    return volumes[:, None, None] * shared.matrices


def _common_axes(code: str, matrices: np.ndarray, weights: np.ndarray, start: Dense) -> tuple[np.ndarray, np.ndarray]:
    """(K, D) variances, and the (D, D) axes in columns. Pairs of axes turn in their plane (Flury and Gautschi 1986)."""
    # Matrices with common axes give them to any sum. Uneven factors keep its eigenvalues apart.
    factors = np.sqrt(np.arange(2, len(weights) + 2)) / start.variances.sum(1)
    axes = np.linalg.eigh(np.einsum("k,kij->ij", factors, start.matrices))[1]
    turned = axes.T @ matrices @ axes
    variances = _along_axes(code, _resolved(turned.diagonal(0, 1, 2)), weights, start)
    for _ in range(_MOST_CYCLES):
        precisions = weights[:, None] / variances
        largest = 0.0
        for i, j in _rounds(len(axes)):
            # A turn by t changes Σ w·tr(Σ⁻¹S) to a constant + along·cos 2t + across·sin 2t.
            contrast = precisions[:, j] - precisions[:, i]
            along = (contrast * (turned[:, i, i] - turned[:, j, j])).sum(0) / 2
            angles = np.arctan2((contrast * turned[:, i, j]).sum(0), along) / 2
            rotation = np.eye(len(axes))
            rotation[i, i] = rotation[j, j] = np.cos(angles)
            rotation[j, i] = sines = np.sin(angles)
            rotation[i, j] = -sines
            axes = axes @ rotation
            turned = rotation.T @ turned @ rotation
            largest = max(largest, np.abs(sines).max(initial=0))
        variances = _along_axes(code, _resolved(turned.diagonal(0, 1, 2)), weights, start)
        if largest < _SETTLED:
            break
    return variances, axes


@cache
def _rounds(count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Every pair of axes once, in rounds of pairs that have no axis in common."""
    i, j = np.triu_indices(count, 1)
    rounds = (i + j) % count
    return [(i[rounds == number], j[rounds == number]) for number in np.unique(rounds)]
