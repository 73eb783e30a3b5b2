"""What a mixture's likelihood owes to the particular rows that it was fitted to.

It ranks splits, starts and candidates. It never enters an M-step, so fitted parameters stay maximum likelihood.
"""

from typing import Any, NamedTuple

import numpy as np

from daskgmm.model.mixture import Mixture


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
    usual_width : half the log-determinant of a typical component.
    """

    rounding: np.ndarray
    usual_width: float

    @classmethod
    def of(cls, mixture: Mixture, shares: np.ndarray, rounding: np.ndarray) -> "Overfitting":
        """`shares` are the mixture's `row_shares`."""
        # As far as a component is in doubt, it is taken to be as wide in each feature as the whole mixture.
        variances = mixture.variances
        overall = mixture.weights @ (variances + (mixture.means - mixture.weights @ mixture.means) ** 2)
        widening = _doubt(mixture, shares) * np.log(overall / variances).sum(1) / 2
        return cls(rounding, float(mixture.weights @ (_widths(mixture) + widening)))

    def spikes(self, mixture: Mixture, shares: np.ndarray) -> np.ndarray:
        """(K,) the log-density that each component's rows owe to a narrowness which they cannot show."""
        unproven = _doubt(mixture, shares) * np.maximum(self.usual_width - _widths(mixture), 0)
        if not self.rounding.any():
            return unproven
        # A rounded value stands for any in its step, so it is scored as spread evenly over that.
        return unproven + mixture.covariance.precision_diagonals @ self.rounding / 2

    def optimism(self, mixture: Mixture, shares: np.ndarray) -> np.ndarray:
        """(K,) how much lower the log-density of each component's rows would be on fresh ones.

        Beside the spikes, that is one for each parameter, shared among the effective rows (Akaike 1974).
        """
        return self.spikes(mixture, shares) + mixture.parameters_a_component * shares / mixture.weights


def _widths(mixture: Mixture) -> np.ndarray:
    return np.broadcast_to(mixture.covariance.log_determinants / 2, mixture.weights.shape)


def _doubt(mixture: Mixture, shares: np.ndarray) -> np.ndarray:
    """A few rows can always be fitted narrowly. It falls from 1, and is ½ at twice the rows that a covariance needs."""
    needed = 2 * mixture.family.rows_needed(mixture.n_features, mixture.n_factors) * shares
    return (needed / np.hypot(needed, mixture.weights)) ** 2
