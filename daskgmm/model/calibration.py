"""The tables that let a model flag any share of rows as anomalies, without keeping a row."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

# Above its ceiling a score keeps this much of its excess, so a remote cluster's rows stay in order.
_SLOPE_ABOVE_CEILING = 1e-6


@dataclass(frozen=True, eq=False)
class Quantiles:
    """Scores below which given shares of the rows lie; both ascend."""

    shares: np.ndarray
    log_densities: np.ndarray

    def at(self, share: float) -> float:
        return float(np.interp(np.log(share), np.log(self.shares), self.log_densities))


@dataclass(frozen=True, eq=False)
class GapScales:
    """Log-densities of the same rank among the complete training rows, whole and with common gaps cut into them."""

    patterns: np.ndarray  # (P, D), true at the gaps
    partial: np.ndarray  # (P, ranks)
    complete: np.ndarray  # (ranks,)


@dataclass(frozen=True, eq=False)
class RemoteScales:
    """Where the rows of small, remote clusters rank among the others, whatever their own density."""

    lifts: np.ndarray  # (K,) added to the score; 0 for an ordinary component
    ceilings: np.ndarray  # (K,) infinite for an ordinary component

    def applied(self, scores: np.ndarray, components: np.ndarray) -> np.ndarray:
        """The (n,) scores of rows that belong to these (n,) components."""
        lifted = scores + self.lifts[components]
        capped = np.minimum(lifted, self.ceilings[components])
        return capped + _SLOPE_ABOVE_CEILING * np.maximum(lifted - self.ceilings[components], 0)


@dataclass(frozen=True, eq=False)
class Calibration:
    """
    Attributes
    ----------
    quantiles : of the anomaly scores of fresh rows.
    gap_scales : None unless the training rows had common patterns of gaps.
    remote_scales : None unless they had small, remote clusters.
    in_user_units : whether scores include the transforms' Jacobian, as those of a model file of format 1 do.
    """

    quantiles: Quantiles
    gap_scales: GapScales | None = None
    remote_scales: RemoteScales | None = None
    in_user_units: bool = False


class DeferredCalibration:
    """Made when first needed. It holds rows until then, so a pickle or a copy gets the finished tables instead."""

    def __init__(self, make: Callable[[], Calibration]) -> None:
        self._held: Calibration | Callable[[], Calibration] = make

    def result(self) -> Calibration:
        held = self._held
        if not isinstance(held, Calibration):
            held = self._held = held()
        return held

    def __reduce__(self) -> tuple[Any, ...]:
        return Calibration, tuple(vars(self.result()).values())
