"""The variational posterior of a Bayesian mixture (Attias 2000; Bishop 2006, section 10.2).

It is the prior plus each component's rows. So a mixture's weights, as shares of the rows, give all that its means and
covariances do not, and the E-step is the usual one with other log-weights.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import betaln, digamma, gammaln

from daskgmm.model.priors import Conjugate


@dataclass(frozen=True, eq=False)
class Posterior:
    """Methods take the components' shares of the rows, (K,).

    Attributes
    ----------
    prior : its `count` is the Wishart's degrees of freedom.
    concentration : of the weights' Dirichlet distribution or, with `stick_breaking`, Dirichlet process.
    tied : whether each component's degrees of freedom are the mean of all, as in scikit-learn.
    """

    n_rows: float
    prior: Conjugate
    concentration: float
    stick_breaking: bool
    tied: bool

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any], tied: bool) -> Self:
        prior = Conjugate(arrays["mean"], float(arrays["mean_precision"]), float(arrays["dof"]), arrays["scale"])
        return cls(float(arrays["rows"]), prior, float(arrays["concentration"]), bool(arrays["stick_breaking"]), tied)

    def to_arrays(self) -> dict[str, Any]:
        prior = self.prior
        normal = {"mean": prior.mean, "mean_precision": prior.mean_precision, "dof": prior.count, "scale": prior.scale}
        weights = {"concentration": self.concentration, "stick_breaking": self.stick_breaking}
        return {"rows": self.n_rows, **normal, **weights}

    def concentrations(self, shares: np.ndarray) -> np.ndarray:
        """(K,) the Dirichlet's parameters, or (2, K) those of each stick's beta distribution."""
        counts = self.n_rows * shares
        if not self.stick_breaking:
            return self.concentration + counts
        later = self.n_rows - counts - _before(counts, shares)
        return np.array([1 + counts, self.concentration + np.maximum(later, 0)])

    def mean_precisions(self, shares: np.ndarray) -> np.ndarray:
        return self.prior.mean_precision + self.n_rows * shares

    def degrees_of_freedom(self, shares: np.ndarray) -> np.ndarray:
        return self.prior.count + self.n_rows * (np.full(len(shares), 1 / len(shares)) if self.tied else shares)

    def mean_weights(self, shares: np.ndarray) -> np.ndarray:
        """E[π], which sum to 1."""
        weights = self.concentrations(shares)
        if self.stick_breaking:
            taken, left = weights / weights.sum(0)
            weights = taken * np.exp(_before(np.log(left), shares))
        return weights / weights.sum()

    def log_weights(self, shares: np.ndarray) -> np.ndarray:
        """E[log π], less what doubt about each mean and covariance takes from the expected log-density."""
        n_features = len(self.prior.mean)
        doubt = self._log_determinant_gaps(self.degrees_of_freedom(shares)) + n_features / self.mean_precisions(shares)
        return self._expected_log_weights(shares) - doubt / 2

    def divergence(self, shares: np.ndarray, means: np.ndarray, covariance: Any) -> float:
        """Kullback-Leibler, from the prior. A covariance is the inverse of the expected precision."""
        prior, n_features = self.prior, len(self.prior.mean)
        of_weights = self.n_rows * shares @ self._expected_log_weights(shares) - self._log_beta(shares)
        ratios = prior.mean_precision / self.mean_precisions(shares)
        of_means = n_features / 2 * (ratios - 1 - np.log(ratios)).sum()
        dof = self.degrees_of_freedom(shares)
        of_precisions = dof * n_features * (np.log(dof / 2) - 1) - (dof - prior.count) * self._log_determinant_gaps(dof)
        of_precisions = of_precisions.sum() / 2 - self._log_gamma(dof).sum()
        fit = prior.deviance(means, covariance, self.tied) / 2
        return float(of_weights + of_means + of_precisions + fit + self._log_normaliser(len(shares)))

    def omitted(self, n_components: int) -> float:
        """What scikit-learn's `lower_bound_`, which leaves out constants, has over the evidence lower bound."""
        logs = self.n_rows * np.log(2 * np.pi) - n_components * np.log(self.prior.mean_precision)
        return float(len(self.prior.mean) / 2 * logs + self._log_normaliser(n_components))

    def _log_normaliser(self, count: int) -> float:
        """Of the priors on the weights and the precisions."""
        prior, alpha = self.prior, self.concentration
        weights = -count * np.log(alpha) if self.stick_breaking else count * gammaln(alpha) - gammaln(count * alpha)
        wishart = prior.count / 2 * (len(prior.mean) * np.log(2) - prior.log_determinant)
        return weights + count * (wishart + self._log_gamma(np.array([prior.count]))[0])

    def _expected_log_weights(self, shares: np.ndarray) -> np.ndarray:
        parameters = self.concentrations(shares)
        if not self.stick_breaking:
            return digamma(parameters) - digamma(len(shares) * self.concentration + self.n_rows)
        taken, left = digamma(parameters) - digamma(parameters.sum(0))
        return taken + _before(left, shares)

    def _log_beta(self, shares: np.ndarray) -> float:
        parameters = self.concentrations(shares)
        return (
            betaln(*parameters).sum() if self.stick_breaking else gammaln(parameters).sum() - gammaln(parameters.sum())
        )

    def _halves(self, dof: np.ndarray) -> np.ndarray:
        return (dof[:, None] - np.arange(len(self.prior.mean))) / 2

    def _log_gamma(self, dof: np.ndarray) -> np.ndarray:
        return gammaln(self._halves(dof)).sum(1)

    def _log_determinant_gaps(self, dof: np.ndarray) -> np.ndarray:
        """log|E[precision]| - E[log|precision|]."""
        return len(self.prior.mean) * np.log(dof / 2) - digamma(self._halves(dof)).sum(1)


def _before(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The sum over earlier sticks. Heaviest first is the order of the best bound (Kurihara, Welling and Teh 2007)."""
    order = np.argsort(-shares, kind="stable")
    totals = np.zeros(len(values))
    totals[order[1:]] = np.cumsum(values[order[:-1]])
    return totals
