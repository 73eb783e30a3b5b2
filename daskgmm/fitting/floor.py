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

    @property
    def floor(self) -> np.ndarray:
        """Nothing narrower than rounding is in the data, so a component gains nothing by collapsing onto one value."""
        return np.maximum(np.maximum(_SHARE_OF_SPREAD * self.spread**2, 1e-290), self.rounding)


def column_scales(
    sample: Block, low: np.ndarray, high: np.ndarray, n_components: int, collapsible: bool
) -> ColumnScales:
    """A model that cannot collapse onto one value is spared the rounding, which takes more rows to find."""
    count = max(min(_ROWS if collapsible else _ROWS // 10, _CELLS // len(low)), 8 * n_components, 500)
    head = sample.rows[:count].T
    columns = np.concatenate([head, low[:, None], high[:, None]], axis=1, out=np.empty((len(low), head.shape[1] + 2)))
    for j in np.flatnonzero(np.isnan(head).any(1)):
        observed = sample.rows[:, j][~np.isnan(sample.rows[:, j])][:count]
        columns[j, :-2], columns[j, : len(observed)] = np.nan, observed
    columns.sort()  # NaN goes last.
    gaps = columns[:, 1:] - columns[:, :-1]
    repeats, sizes = (gaps == 0).sum(1), 1 + (gaps > 0).sum(1)

    rounding = np.zeros(len(low))
    for j in np.flatnonzero(collapsible & (sizes > 1) & (repeats > 2)):  # Only values that repeat show a resolution.
        # A rare flag varies less than rounding would make it.
        rounding[j] = min(gaps[j, gaps[j] > 0].min() ** 2 / 12, columns[j, 1 : sizes[j] + repeats[j] - 1].var() / 2)

    # Most short runs of distinct values lie within one cluster. Scaled up, they give the widths of all the clusters.
    if repeats.any():
        columns[:, 1:][gaps == 0] = np.nan
        columns.sort()
    windows, medians = np.maximum(1, sizes // max(_WINDOWS, 4 * n_components)), np.empty(len(low))
    for window in set(windows.tolist()):
        alike = windows == window
        widths = columns[alike, window:] - columns[alike, :-window]
        widths.sort()
        medians[alike] = widths[np.arange(len(widths)), (sizes[alike] - window - 1) // 2]
    # Any width serves a constant column, as long as rounding its mean is small beside it.
    constant = np.maximum(1.0, 1e-9 * np.abs(low))
    return ColumnScales(np.where(sizes > 1, medians * sizes / windows / 12, constant), rounding)


def spurious_gain(mixture: Mixture, n_rows: float, population: float) -> float:
    """In nats a row, what components on a handful of the `n_rows` gain by being narrow, and a margin for each."""
    few = 4 * mixture.n_features - 2.5 if isinstance(mixture.covariance, Dense) else 2 * mixture.n_factors + 1.5
    spurious = mixture.weights * n_rows < (1.5 if mixture.family.tied else few)
    if mixture.n_components == 1 or not spurious.any():
        return 0.0
    widths = np.broadcast_to(mixture.covariance.log_determinants / 2, spurious.shape)
    usual = widths.max() if spurious.all() else np.average(widths[~spurious], weights=mixture.weights[~spurious])
    return float((mixture.weights * np.maximum(usual - widths, 0) + _SPURIOUS_NATS / population)[spurious].sum())
