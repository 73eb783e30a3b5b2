"""A fitted model: all that a model file holds, and no data rows."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from daskgmm.errors import InputError
from daskgmm.model.features import Features
from daskgmm.model.mixture import Mixture


@dataclass(frozen=True, eq=False)
class Quantiles:
    """Log-densities below which given shares of the training rows lie; both ascend."""

    shares: np.ndarray
    log_densities: np.ndarray


@dataclass(frozen=True, eq=False)
class GapScales:
    """Log-densities of the same rank among the complete training rows, whole and with common gaps cut into them."""

    patterns: np.ndarray  # (P, D), true at the gaps
    partial: np.ndarray  # (P, ranks)
    complete: np.ndarray  # (ranks,)


@dataclass(frozen=True, eq=False)
class FittedModel:
    """
    Attributes
    ----------
    mixture : in transformed units.
    classes : the label values that `mixture.owners` index; empty unless it is a classifier.
    quantiles : None for a model that was not fitted here.
    facts : JSON-ready: the settings of the fit and how it ended.
    gap_scales : None unless the training rows had common patterns of gaps.
    clusters : (K,) each component's cluster, if stored or chosen; `inference.clusters.clusters_of` gives it always.
    """

    mixture: Mixture
    features: Features
    classes: tuple[Any, ...] = ()
    quantiles: Quantiles | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    gap_scales: GapScales | None = None
    clusters: np.ndarray | None = field(default=None, kw_only=True)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Independent rows in the user's units, and the component of each."""
        components = rng.choice(self.mixture.n_components, count, p=self.mixture.weights).astype(np.int32)
        return self.features.inverse(self.mixture.draw(components, rng)), components

    def anomaly_threshold(self, rate: float) -> float:
        """The log-density below which the share `rate` of the training rows lies."""
        if not 0 < rate < 1:
            raise InputError(f"the anomaly rate is {rate}: give a share between 0 and 1, such as 0.001")
        if self.quantiles is None:
            raise InputError("this model was not fitted on data here, so it has no anomaly thresholds: fit it first")
        return float(np.interp(np.log(rate), np.log(self.quantiles.shares), self.quantiles.log_densities))
