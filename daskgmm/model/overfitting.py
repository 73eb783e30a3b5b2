"""What a mixture's likelihood owes to the particular rows that it was fitted to.

It ranks splits, starts and candidates. It never enters an M-step, so fitted parameters stay maximum likelihood.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import norm

from daskgmm.model.mixture import Mixture


def sum_of_squares(weights: np.ndarray) -> np.longdouble:
    """In extended precision, since the squares of relative weights can pass float64's range."""
    return np.longdouble(norm(weights, check_finite=False)) ** 2


def weight_sums(components: Any, weights: np.ndarray, n_components: int) -> np.ndarray:
    """(2, K): Σw and Σw² over each component's rows. They add across blocks."""
    places = np.maximum(components, 0)
    return np.array([np.bincount(places, terms, n_components) for terms in (weights, weights**2)])


def row_shares(sums: np.ndarray) -> np.ndarray:
    """(K,) the share of all the weight in a typical row of each component, from its `weight_sums`.

    A component's weight over this is its effective rows, (Σw)²/Σw².
    """
    weights, squares = sums
    typical = np.full(len(weights), squares.sum() / weights.sum())
    return np.divide(squares, weights, out=typical, where=squares > 0) / weights.sum()


class Overfitting(NamedTuple):
    """
    Attributes
    ----------
    rounding : (D,) the variance that rounding adds to each column.
    typical : a mixture of one component, whose covariance centres a weak prior on the others.
    """

    rounding: np.ndarray
    typical: Mixture

    @classmethod
    def of(cls, mixture: Mixture, shares: np.ndarray, rounding: np.ndarray) -> "Overfitting":
        """`shares` are the mixture's `row_shares`. The typical component has the median volume, by weight."""
        order = np.argsort(np.broadcast_to(mixture.covariance.log_determinants, shares.shape))
        median = order[np.searchsorted(np.cumsum(mixture.weights[order]), mixture.weights.sum() / 2)]
        typical = mixture.take(median[None])
        # As far as it has too few rows itself, it is taken to be as wide as the whole mixture in every direction.
        overall = mixture.weights @ (mixture.variances + (mixture.means - mixture.weights @ mixture.means) ** 2)
        own = typical.variances[0]
        doubt = _prior_rows(mixture, _rows(mixture, shares))[mixture.entry(median)]
        widening = own * (np.maximum(overall / own, 1) ** doubt - 1 + doubt)
        return cls(rounding, replace(typical, covariance=typical.covariance.plus_diagonal(widening)))

    def spikes(self, mixture: Mixture, shares: np.ndarray) -> np.ndarray:
        """(K,) the log-density that each component's rows owe to a narrowness which they cannot show."""
        rows = _rows(mixture, shares)
        prior_rows = _prior_rows(mixture, rows)
        own = 1 - prior_rows / (rows + prior_rows)
        covariance: Any = mixture.covariance
        typical = self.typical.take(np.zeros(len(own), np.intp)).covariance
        blended = covariance.merged(typical, own, np.zeros((len(own), mixture.n_features)))
        spikes = np.maximum(blended.log_determinants - covariance.log_determinants, 0) / 2
        # With rows so few, each correlation overfits by more than the 1 of AIC (Hurvich and Tsai 1989).
        parameters = mixture.family.covariance_parameters(mixture.n_features, mixture.n_factors)
        parameters = max(parameters - mixture.n_features, 0)
        spikes += 2 * prior_rows * parameters / np.maximum(rows, 1 + parameters / mixture.n_features)
        if self.rounding.any():  # A rounded value stands for any in its step, so it is scored as spread evenly over it.
            spikes = spikes + covariance.precision_diagonals @ self.rounding / 2
        return np.broadcast_to(spikes, shares.shape)

    def optimism(self, mixture: Mixture, shares: np.ndarray) -> np.ndarray:
        """(K,) how much lower the log-density of each component's rows would be on fresh ones.

        Beside the spikes, that is one for each parameter, shared among the effective rows (Akaike 1974).
        """
        return self.spikes(mixture, shares) + mixture.parameters_a_component * shares / mixture.weights


def _rows(mixture: Mixture, shares: np.ndarray) -> np.ndarray:
    """The effective rows behind each covariance. A shared one has them all, less one for each mean."""
    rows = mixture.weights / np.maximum(shares, np.finfo(float).tiny ** 0.5)
    return np.maximum(rows - 1, 0).sum(keepdims=True) if mixture.family.tied else rows


def _prior_rows(mixture: Mixture, rows: np.ndarray) -> np.ndarray:
    """The prior is worth one row. Past twice the rows that a covariance needs it fades, so any width can be shown."""
    needed = 2 * replace(mixture.family, tied=False).rows_needed(mixture.n_features, mixture.n_factors)
    return (needed / np.hypot(needed, rows)) ** 2
