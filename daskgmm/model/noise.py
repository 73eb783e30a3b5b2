"""A uniform background for rows that belong to no cluster (Banfield and Raftery 1993)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

NOISE = -1  # The component of its rows.
FIRST_WEIGHT = 0.1


@dataclass(frozen=True, eq=False)
class Noise:
    """Its density is that of a box. It holds outside the box too, so that a row further out than any seen is noise.

    Attributes
    ----------
    weight : its share of the rows. The Gaussians' own weights divide the rest.
    centre, widths : (D,) of the box, which also give a density to a row with gaps.
    measured : whether the volume came from the data, and so counts as a parameter.
    """

    weight: float
    centre: np.ndarray
    widths: np.ndarray
    measured: bool

    @classmethod
    def around(cls, low: np.ndarray, high: np.ndarray, floor: np.ndarray, density: float | None, weight: float) -> Self:
        """The box from `low` to `high`, (D,), scaled alike in every feature if it is to have a given `density`."""
        # In a constant column it is as dense as a Gaussian on the floor, so that the column favours neither.
        widths = np.maximum(high - low, np.sqrt(2 * np.pi * floor))
        if density is not None:
            widths = widths * np.exp(-(np.log(density) + np.log(widths).sum()) / len(widths))
        return cls(weight, (low + high) / 2, widths, density is None)

    @cached_property
    def log_height(self) -> float:
        """log(weight x density) of a complete row."""
        return float(np.log(self.weight) - np.log(self.widths).sum())

    def log_heights(self, rows: np.ndarray) -> np.ndarray:
        """(n,) the same over the features that each of the rows, (n, D), has."""
        return self.log_height + np.isnan(rows) @ np.log(self.widths)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.centre + self.widths * rng.uniform(-0.5, 0.5, (count, len(self.widths)))
