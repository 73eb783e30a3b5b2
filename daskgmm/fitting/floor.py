"""The default floor on variance. It has no units of its own, and respects each column's resolution."""

from typing import NamedTuple

import numpy as np

from daskgmm.fitting.survey import Survey

_ROWS, _CELLS = 20_000, 300_000
_SHARE_OF_SPREAD = 1e-6


class ColumnScales(NamedTuple):
    """
    Attributes
    ----------
    spread : the width of a cluster, were the values to fall into K clusters.
    step : the smallest gap between two values; 0 for a constant column.
    """

    spread: np.ndarray
    step: np.ndarray


def column_scales(survey: Survey, n_components: int) -> ColumnScales:
    rows = survey.sample.rows[: max(min(_ROWS, _CELLS // len(survey.low)), 8 * n_components, 500)]
    columns = np.sort(np.concatenate([rows, [survey.low, survey.high]]).T)
    spread, step = np.zeros(len(columns)), np.zeros(len(columns))
    for index, column in enumerate(columns):
        gaps = column[1:] - column[:-1]
        values = np.concatenate([column[:1], column[1:][gaps > 0]])
        if len(values) > 1:
            # Most stretches of a quarter of a cluster's values lie within one cluster, however far apart those are.
            window = max(1, len(values) // (4 * n_components))
            widths = np.sort(values[window:] - values[:-window])
            spread[index], step[index] = widths[(len(widths) - 1) // 2], gaps[gaps > 0].min()
    # Any width serves a constant column, as long as rounding its mean is small beside it.
    return ColumnScales(np.where(spread > 0, spread, np.maximum(1.0, 1e-9 * np.abs(survey.low))), step)


def default_floor(scales: ColumnScales, n_components: int) -> np.ndarray:
    """Rounding to a step q adds q²/12 of variance, so nothing narrower is in the data.

    A single component cannot collapse onto one value, and keeps the data's own variance.
    """
    floor = np.maximum(_SHARE_OF_SPREAD * scales.spread**2, 1e-290)
    return floor if n_components == 1 else np.maximum(floor, scales.step**2 / 12)
