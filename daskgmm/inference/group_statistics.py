"""The E-step's sums for each group of rows, such as a speaker's frames: the Baum-Welch statistics."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from daskgmm.inference.grouping import Grouped, Room, groups_in
from daskgmm.inference.scoring import point_of
from daskgmm.model.block import Block
from daskgmm.model.covariances import Dense
from daskgmm.model.fitted import FittedModel
from daskgmm.model.mixture import Mixture


class GroupStatistics(NamedTuple):
    """With r a row's weighted probability of a component, and d its difference from that component's mean.

    Attributes
    ----------
    groups : a data frame with a row for each of the G groups, in order.
    mass : (G, K), the sum of r.
    first : (G, K, D), the sum of r·d.
    second : the sum of r·ddᵀ: (G, K, D, D); (G, 1, D, D), summed over components, for `tied`; or the diagonals,
        (G, K, D), for the diagonal, spherical and factor families.
    """

    groups: Any
    mass: np.ndarray
    first: np.ndarray
    second: np.ndarray


def _shapes(mixture: Mixture) -> list[tuple[int, ...]]:
    dense = isinstance(covariance := mixture.covariance, Dense)
    return [
        mixture.weights.shape,
        mixture.means.shape,
        covariance.to_matrices().shape if dense else mixture.means.shape,
    ]


@dataclass(frozen=True, eq=False)
class GroupSummer:
    """Called on a block, gives each group's sums laid end to end."""

    model: FittedModel
    room: Room
    device: str = "cpu"

    @classmethod
    def of(cls, model: FittedModel, device: str) -> "GroupSummer":
        return cls(model, Room.of((sum(map(math.prod, _shapes(model.mixture))),)), device)

    def __call__(self, block: Block) -> Grouped:
        mixture = self.model.mixture
        codes, keys, count = groups_in(block, self.room)
        block = replace(block, labels=None, kept=None)
        if (outside := self.model.features.outside_domain(block.rows)) is not None:
            block = block.with_gaps(outside)
        sums = np.empty((count, *self.room.shape))
        members = np.split(np.argsort(codes, kind="stable"), np.bincount(codes, minlength=count).cumsum())
        for group, rows in enumerate(members[:count]):
            own = point_of(mixture, self.device, block.take(rows)).statistics.about(mixture.means)
            sums[group] = np.concatenate([own.mass, own.first.ravel(), own.second.ravel()])
        return Grouped(keys, sums, self.room)

    def finished(self, total: Grouped) -> GroupStatistics:
        import pandas as pd

        total, shapes = total.in_order(), _shapes(self.model.mixture)
        count = len(total.sums)
        parts = np.split(total.sums, np.cumsum([math.prod(shape) for shape in shapes[:-1]]), axis=1)
        groups = pd.DataFrame({name: key.to_pandas() for name, key in total.keys.items()}, index=range(count))
        return GroupStatistics(
            groups, *(part.reshape(count, *shape) for part, shape in zip(parts, shapes, strict=True))
        )
