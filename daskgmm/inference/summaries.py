"""Counts, mean log-densities and quantiles for each group of rows and each component, in one pass."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from daskgmm.inference.grouping import Grouped, Room, groups_in
from daskgmm.inference.scoring import Scorer
from daskgmm.model.block import Block
from daskgmm.model.fitted import FittedModel
from daskgmm.options import checked_levels

ROWS, WEIGHT, LOG_DENSITY, FLAGGED = range(4)
_MEASURES = 4
# Bins are even in asinh of a component's standard score: 0.05 deviations wide at its mean, and out to 200 of them.
_BINS, _REACH = 256, 6.0


@dataclass(frozen=True, eq=False)
class Summarizer:
    """Called on an untransformed block, gives sums of shape (groups, outcomes + 1, measures).

    An outcome is a component or a class, and the first place is for component -1. With quantile `levels`, a histogram
    of each feature follows the measures. Rows with nothing observed are in no sum.
    """

    scorer: Scorer
    levels: tuple[float, ...]
    room: Room

    @classmethod
    def of(
        cls, model: FittedModel, anomaly_rate: float | None, levels: Any, device: str, memory_limit: Any = None
    ) -> Self:
        levels = () if levels is None else checked_levels(levels)
        outcomes = len(model.classes) or model.mixture.n_components
        room = Room.of((outcomes + 1, _MEASURES + _BINS * len(model.features.inputs) * bool(levels)), memory_limit)
        return cls(Scorer(model, anomaly_rate=anomaly_rate, device=device), levels, room)

    def __call__(self, block: Block) -> Grouped:
        codes, keys, count = groups_in(block, self.room)
        features, (places, width) = self.scorer.model.features, self.room.shape
        results = self.scorer(features.transformed(block))
        densities, outcomes = results["log_density"], results["component"] + 1
        size = count * places
        cells = codes * places + outcomes
        cells[np.isnan(densities)] = size
        weights = block.weights

        def total(values: np.ndarray | None) -> np.ndarray:
            return np.bincount(cells, values, size + 1)[:size]

        def weighted(values: np.ndarray) -> np.ndarray:
            return values if weights is None else np.where(weights > 0, values, 0) * weights

        sums = np.zeros((size, width))
        sums[:, ROWS] = total(None)
        sums[:, WEIGHT] = sums[:, ROWS] if weights is None else total(weights)
        sums[:, LOG_DENSITY] = total(weighted(densities))
        if "anomaly" in results:
            sums[:, FLAGGED] = total(weighted(results["anomaly"]))
        for column, values in enumerate(features.inputs.forward(block.rows).T if self.levels else ()):
            seen = np.flatnonzero(np.isfinite(values) & (cells < size))
            means, deviations = self._scales[:, outcomes[seen], column]
            position = (np.arcsinh((values[seen] - means) / deviations) / _REACH + 1) * (_BINS / 2)
            bins = cells[seen] * _BINS + np.clip(position, 0, _BINS - 1).astype(np.intp)
            counts = np.bincount(bins, None if weights is None else weights[seen], size * _BINS)
            sums[:, _MEASURES + column * _BINS :][:, :_BINS] = counts.reshape(size, _BINS)
        return Grouped(keys, sums.reshape(count, places, width), self.room)

    def quantiles(self, sums: np.ndarray, level: float) -> np.ndarray:
        """(groups, outcomes + 1, features) in the user's units; NaN where there are no values."""
        inputs = self.scorer.model.features.inputs
        counts = sums[:, :, _MEASURES:].reshape(*sums.shape[:2], len(inputs), _BINS)
        below = counts.cumsum(axis=3)
        wanted = level * below[..., -1:]
        bins = (below < wanted).sum(axis=3, keepdims=True)
        with np.errstate(invalid="ignore"):
            beyond = (np.take_along_axis(below, bins, 3) - wanted) / np.take_along_axis(counts, bins, 3)
        means, deviations = self._scales
        values = means + deviations * np.sinh(((bins + 1 - beyond)[..., 0] / (_BINS / 2) - 1) * _REACH)
        return inputs.inverse(values.reshape(-1, len(inputs))).reshape(values.shape)

    @cached_property
    def _scales(self) -> np.ndarray:
        """(2, outcomes + 1, features) the means and deviations of the whole mixture, and then of each outcome."""
        model = self.scorer.model
        mixture = model.unprojected.mixture
        owners = np.arange(mixture.n_components) if mixture.owners is None else mixture.owners
        scales = []
        for own in (slice(None), *(owners == outcome for outcome in range(self.room.shape[0] - 1))):
            shares = mixture.weights[own] / mixture.weights[own].sum()
            mean = shares @ mixture.means[own]
            scales.append([mean, np.sqrt(shares @ (mixture.variances[own] + (mixture.means[own] - mean) ** 2))])
        return np.swapaxes(scales, 0, 1)
