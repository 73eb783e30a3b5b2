"""The default floor on variance, and the gain that a component could still make merely by being narrow.

The floor has no units of its own, and does not depend on K, so likelihoods can be compared across models.
"""

from typing import NamedTuple

import numpy as np

from daskgmm.model.block import Block
from daskgmm.model.covariances import Dense
from daskgmm.model.mixture import Mixture

_ROWS, _CELLS = 20_000, 300_000
_SHARE_OF_SPREAD = 1e-6
_WINDOWS = 256
_SPURIOUS_NATS = 10.0


class ColumnScales(NamedTuple):
    """
    Attributes
    ----------
    spread : of the order of a cluster's width, however far apart clusters are.
    rounding : the variance that rounding to the column's resolution adds.
    """

    spread: np.ndarray
    rounding: np.ndarray

    def floor(self, collapsible: bool) -> np.ndarray:
        """Nothing narrower than rounding is in the data, so a component gains nothing by collapsing onto one value."""
        floor = np.maximum(_SHARE_OF_SPREAD * self.spread**2, 1e-290)
        return np.maximum(floor, self.rounding) if collapsible else floor


def column_scales(sample: Block, low: np.ndarray, high: np.ndarray, n_components: int) -> ColumnScales:
    count = max(min(_ROWS, _CELLS // len(low)), 8 * n_components, 500)
    # Any width serves a constant column, as long as rounding its mean is small beside it.
    spread, rounding = np.maximum(1.0, 1e-9 * np.abs(low)), np.zeros(len(low))
    for j, column in enumerate(np.sort(np.concatenate([sample.rows[:count], [low, high]]).T)):
        if np.isnan(column[-1]):
            observed = sample.rows[:, j][~np.isnan(sample.rows[:, j])]
            column = np.sort(np.concatenate([observed[:count], [low[j], high[j]]]))
        gaps = column[1:] - column[:-1]
        values = np.concatenate([column[:1], column[1:][gaps > 0]])
        if len(values) > 1:
            # Most short runs of values lie within one cluster. Scaled up, they give the widths of all the clusters.
            window = max(1, len(values) // max(_WINDOWS, 4 * n_components))
            widths = np.sort(values[window:] - values[:-window])
            spread[j] = widths[(len(widths) - 1) // 2] * len(values) / window / 12
        if 1 < len(values) < len(column) - 2:  # Only values that repeat show a resolution.
            # A rare flag varies less than rounding would make it.
            rounding[j] = min(gaps[gaps > 0].min() ** 2 / 12, column[1:-1].var() / 2)
    return ColumnScales(spread, rounding)


def spurious_gain(mixture: Mixture, n_rows: float, population: float) -> float:
    """In nats a row, what components on a handful of the `n_rows` gain by being narrow, and a margin for each."""
    few = 4 * mixture.n_features - 2.5 if isinstance(mixture.covariance, Dense) else 2 * mixture.n_factors + 1.5
    spurious = mixture.weights * n_rows < (1.5 if mixture.family.tied else few)
    if mixture.n_components == 1 or not spurious.any():
        return 0.0
    widths = np.broadcast_to(mixture.covariance.log_determinants / 2, spurious.shape)
    usual = widths.max() if spurious.all() else np.average(widths[~spurious], weights=mixture.weights[~spurious])
    return float((mixture.weights * np.maximum(usual - widths, 0) + _SPURIOUS_NATS / population)[spurious].sum())
