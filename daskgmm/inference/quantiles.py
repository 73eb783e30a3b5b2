"""Quantiles of one feature given the others (Gaussian mixture regression)."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from daskgmm.conflicts import refuse_unsuited
from daskgmm.errors import InputError
from daskgmm.kernels.estep import expect
from daskgmm.kernels.patterns import pattern_keys
from daskgmm.kernels.result import Wanted
from daskgmm.model.block import Block
from daskgmm.model.conditional import columns_of, marginal_model, others_than, regression
from daskgmm.model.fitted import FittedModel
from daskgmm.options import checked_levels
from daskgmm.sources.source import Source

_CELLS = 1 << 18  # of rows x components at a time
_TOLERANCE = 1e-10  # of the probability, as a share of the nearer tail


@dataclass(frozen=True, eq=False)
class ConditionalQuantiles:
    """Called on a block of the other features, gives (n, levels) in the user's units; NaN if nothing is observed.

    Attributes
    ----------
    given : the model of the other features, which opens the data.
    others : their places in `model`.
    """

    model: FittedModel
    given: FittedModel
    target: int
    others: np.ndarray
    levels: tuple[float, ...]

    @classmethod
    def of(cls, model: FittedModel, target: Any, levels: Any) -> Self:
        column = columns_of(model, target)
        if len(column) > 1:
            raise InputError("Quantiles are of one feature. Name one as the target.")
        others = others_than(model, column)
        return cls(model, marginal_model(model, others), int(column[0]), others, checked_levels(levels))

    @property
    def name(self) -> str:
        return self.model.features.names[self.target]

    def check(self, source: Source) -> None:
        refuse_unsuited("a quantile of a target", ["rows with measurement errors"] * source.has_errors)

    def __call__(self, block: Block) -> np.ndarray:
        if (outside := self.given.features.outside_domain(block.rows)) is not None:
            block = block.with_gaps(outside)
        gaps = np.isnan(block.rows)
        quantiles = np.full((len(block), len(self.levels)), np.nan)
        _, patterns, counts = np.unique(pattern_keys(gaps), return_inverse=True, return_counts=True)
        for rows in np.split(np.argsort(patterns, kind="stable"), counts.cumsum())[:-1]:
            if len(seen := np.flatnonzero(~gaps[rows[0]])):
                slopes, remaining = regression(self.model.mixture, self.others[seen], np.array([self.target]))
                for part in np.array_split(
                    rows, min(len(rows), 1 + len(rows) * self.model.mixture.n_components // _CELLS)
                ):
                    quantiles[part] = self._of(block.rows[part], seen, slopes[:, 0], remaining.variances[:, 0])
        transform = self.model.features.transforms.get(self.name)
        return quantiles if transform is None else transform.inverse(quantiles)

    def _of(self, rows: np.ndarray, seen: np.ndarray, slopes: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """For rows that all have the features `seen`."""
        from scipy.optimize.elementwise import find_root
        from scipy.special import ndtr, ndtri

        rows = rows.astype(np.float64)
        given, noise = self.given.mixture, self.model.mixture.noise
        shares = expect(Block(rows, range(len(rows))), given, Wanted(probabilities=True)).probabilities
        assert shares is not None
        origin = given.mean[seen]  # It keeps a large offset out of the products.
        intercepts = self.model.mixture.means[:, self.target] - (slopes * (given.means[:, seen] - origin)).sum(axis=1)
        means = intercepts + (rows[:, seen] - origin) @ slopes.T
        deviations = np.sqrt(variances)
        of_noise = np.maximum(1 - shares.sum(axis=1), 0)

        def excess(x: np.ndarray, at: np.ndarray, level: float) -> np.ndarray:
            below = np.einsum("nk,nk->n", shares[at], ndtr((x[:, None] - means[at]) / deviations))
            if noise is not None:
                below += of_noise[at] * np.clip((x - noise.centre[self.target]) / noise.widths[self.target] + 0.5, 0, 1)
            return below - level

        found = []
        for level in self.levels:  # A mixture's quantile lies among those of its components.
            own = means + deviations * ndtri(level)
            if noise is not None:
                uniform = noise.centre[self.target] + noise.widths[self.target] * (level - 0.5)
                own = np.column_stack([own, np.full(len(own), uniform)])
            bracket = (own.min(axis=1) - deviations.min(), own.max(axis=1) + deviations.min())
            tolerances = {"fatol": _TOLERANCE * min(level, 1 - level)}
            found.append(
                find_root(partial(excess, level=level), bracket, args=(np.arange(len(rows)),), tolerances=tolerances).x
            )
        return np.column_stack(found)
