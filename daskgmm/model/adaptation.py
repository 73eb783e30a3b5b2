"""A mixture's own sums, and moving it toward new rows by adding theirs."""

from dataclasses import replace

import numpy as np

from daskgmm.model.covariances import Dense, LowRank
from daskgmm.model.fixed import PARAMETERS, Fixed
from daskgmm.model.informed import Informed
from daskgmm.model.mixture import Mixture
from daskgmm.model.statistics import Statistics


def own_statistics(mixture: Mixture, mass: np.ndarray, added: float = 0.0) -> Statistics:
    """Sums with this `mass`, (K,), whose M-step gives the mixture's means and covariances again.

    `added` is what that M-step will put on every variance.
    """
    covariance, latent = mixture.covariance, None
    if isinstance(covariance, Dense):
        behind = mass.sum(keepdims=True) if mixture.family.tied else mass
        second = covariance.plus_diagonal(-added).matrices * behind[:, None, None]
    else:
        second = (mixture.variances - added) * mass[:, None]
    if isinstance(covariance, LowRank):  # E[dzᵀ] = W, E[z] = 0 and E[zzᵀ] = I
        count = mixture.n_factors
        of_factors = np.broadcast_to(np.eye(count + 1, count, -1), (len(mass), count + 1, count))
        latent = np.concatenate([covariance.loadings, of_factors], axis=1) * mass[:, None, None]
    return Statistics(mixture.means, mass, np.zeros(mixture.means.shape), second, latent)


def adapted(mixture: Mixture, sums: Statistics, relevance: float, parameters: tuple[str, ...]) -> Mixture:
    """MAP adaptation (Reynolds, Quatieri and Dunn 2000): each component counts as `relevance` rows."""
    count = mixture.n_components
    held = tuple(name for name in PARAMETERS if name not in parameters)
    objective = Informed(fixed=Fixed.of(held, count, mixture.weights, mixture.means, mixture.covariance))
    moved = objective.maximize(own_statistics(mixture, np.full(count, float(relevance))) + sums, mixture)
    moved = replace(moved, noise=mixture.noise)
    if "weights" in held:
        return moved
    pull = sums.mass / (sums.mass + relevance)
    return moved.with_weights(pull * sums.mass / (sums.mass.sum() or 1) + (1 - pull) * mixture.weights)
