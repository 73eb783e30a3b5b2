"""The default floor on variance.

The floor has no units of its own, and does not depend on K, so likelihoods can be compared across models.
"""

from typing import NamedTuple

import numpy as np

from daskgmm.fitting.survey.tally import Survey

_ROWS, _CELLS = 20_000, 300_000  # More would cost a small fit more to sort than to iterate.
_SHARE_OF_SPREAD = 1e-6  # scikit-learn's reg_covar, in the column's own units
_WINDOWS = 256  # Runs of sorted values: several to a cluster.
_WINDOWS_A_COMPONENT = 4
_UNIFORM = 12  # A uniform distribution of width q has the variance q²/12.
_LEAST_VARIANCE, _LEAST_RELATIVE_WIDTH = 1e-290, 1e-9  # What float64 can square, and can add to a mean.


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
    def least(self) -> np.ndarray:
        """A variance that is negligible in the column's own units."""
        return np.maximum(_SHARE_OF_SPREAD * self.spread**2, _LEAST_VARIANCE)

    @property
    def floor(self) -> np.ndarray:
        """Nothing narrower than rounding is in the data, so a component gains nothing by collapsing onto one value."""
        return np.maximum(self.least, self.rounding)


def column_scales(survey: Survey, n_components: int, collapsible: bool, counted: bool) -> ColumnScales:
    """A model that cannot collapse onto one value is spared the rounding. With counts, one row can be a repeat."""
    sample, low, high = survey.sample, survey.low, survey.high
    n_windows = max(_WINDOWS, _WINDOWS_A_COMPONENT * n_components)
    count = max(min(_ROWS * collapsible, _CELLS // len(low)), 2 * n_windows)
    head = sample.rows[:count].T
    columns = np.concatenate([head, low[:, None], high[:, None]], axis=1, out=np.empty((len(low), head.shape[1] + 2)))
    for j in np.flatnonzero(np.isnan(head).any(1)):
        observed = sample.rows[:, j][~np.isnan(sample.rows[:, j])][:count]
        columns[j, :-2], columns[j, : len(observed)] = np.nan, observed
    columns.sort()  # NaN goes last.
    gaps = columns[:, 1:] - columns[:, :-1]
    repeats, sizes = (gaps == 0).sum(1), 1 + (gaps > 0).sum(1)

    rounding = np.zeros(len(low))
    repeating = (repeats > 2) | (counted and sample.row_weights.max() > 1)  # The two extremes were added.
    for j in np.flatnonzero(collapsible & (sizes > 1) & repeating):  # Only values that repeat show a resolution.
        # A rare flag varies less than rounding would make it.
        rounding[j] = min(
            gaps[j, gaps[j] > 0].min() ** 2 / _UNIFORM, columns[j, 1 : sizes[j] + repeats[j] - 1].var() / 2
        )

    # Most short runs of distinct values lie within one cluster. Scaled up, they give the widths of all the clusters.
    if repeats.any():
        columns[:, 1:][gaps == 0] = np.nan
        columns.sort()
    windows, medians = np.maximum(1, sizes // n_windows), np.empty(len(low))
    for window in set(windows.tolist()):
        alike = windows == window
        widths = columns[alike, window:] - columns[alike, :-window]
        widths.sort()
        medians[alike] = widths[np.arange(len(widths)), (sizes[alike] - window - 1) // 2]
    # Any width serves a constant column, as long as rounding its mean is small beside it.
    constant = np.maximum(1.0, _LEAST_RELATIVE_WIDTH * np.abs(low))
    return ColumnScales(np.where(sizes > 1, medians * sizes / windows / _UNIFORM, constant), rounding)
