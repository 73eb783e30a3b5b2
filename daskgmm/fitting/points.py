"""Mixtures evaluated on rows held in memory."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from daskgmm.engine.threads import thread_map, thread_sum
from daskgmm.fitting.sampling import head
from daskgmm.fitting.settings import Shape
from daskgmm.kernels.estep import expect
from daskgmm.kernels.result import Wanted
from daskgmm.model.block import Block, pick
from daskgmm.model.mixture import Mixture
from daskgmm.model.mstep import Regularizer
from daskgmm.model.statistics import Statistics

_STATISTICS = Wanted(statistics=True)


@dataclass(frozen=True, eq=False)
class Point:
    """A mixture, with its mean log-likelihood and its statistics for a total weight of 1."""

    mixture: Mixture
    score: float
    statistics: Statistics

    def __add__(self, other: Self) -> Self:
        return type(self)(self.mixture, self.score + other.score, self.statistics + other.statistics)

    def __mul__(self, factor: float) -> Self:
        return type(self)(self.mixture, self.score * factor, self.statistics * factor)

    def gain_to(self, other: Self, regularizer: Regularizer) -> float:
        """The measure of progress that no EM step lowers."""
        return other.score - self.score + regularizer.tilt(self.statistics, self.mixture, other.mixture)


def _among(values: np.ndarray, few: np.ndarray) -> np.ndarray:
    """`np.isin`, which would sort all the values, on only those whose low bits match."""
    table = np.zeros(1 << 18, bool)
    table[few % len(table)] = True
    found = table[values & (len(table) - 1)]
    found[found] = np.isin(values[found], few)
    return found


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows in memory that stand for `population` rows of the data."""

    block: Block
    population: float
    device: str = "cpu"

    def __len__(self) -> int:
        return len(self.block)

    @cached_property
    def weight(self) -> float:
        return self.block.total_weight

    @cached_property
    def _leaves(self) -> dict[int, list[Block]]:
        return {}

    def leaves(self, mixture: Mixture) -> list[Block]:
        """Pieces that are long enough to be worth a thread; how many threads there are plays no part."""
        seconds = len(self) * Shape.of(mixture).row_seconds(mixture.n_features)
        least = min(max(512, 4 * mixture.n_features), 1400)  # Each piece pays for one set of statistics.
        count = 1 << max(min(int(seconds / 1e-3), 32, len(self) // least).bit_length() - 1, 0)
        count = count if self.device == "cpu" else 1  # A GPU wants all it can get at once.
        if count not in self._leaves:
            self._leaves[count] = self.block.split(-(-len(self) // count))
        return self._leaves[count]

    def evaluate(self, mixture: Mixture) -> Point:
        def total(block: Block) -> Point:
            result = expect(block, mixture, _STATISTICS, self.device)
            assert result.statistics is not None
            return Point(mixture, result.log_likelihood, result.statistics)

        leaves = self.leaves(mixture.factorised())  # Once, before the threads all try to.
        return thread_sum(total, leaves) * (1 / self.weight)

    def scores(self, mixture: Mixture) -> np.ndarray:
        parts = thread_map(lambda block: expect(block, mixture, Wanted(), self.device).scores, self.leaves(mixture))
        return np.concatenate(parts)

    def head(self, count: int) -> Self:
        return self if count >= len(self) else type(self)(head(self.block, count), count, self.device)

    def with_exact(self, exact: Block, population: float, total_weight: float) -> Self:
        """These rows joined by some that are known in full, such as the worst explained.

        The exact rows count as themselves, and the sampled ones share the rest of the data's weight.
        """
        others = np.flatnonzero(~_among(self.block.position_array, exact.position_array))
        if not len(exact) or not len(others):
            return self
        weights, rest = self.block.row_weights, max(total_weight - exact.total_weight, 1e-15 * total_weight)
        sampled = replace(self.block, weights=weights * (rest / weights[others].sum()))
        joined = pick([exact, sampled], np.r_[: len(exact), len(exact) + others])
        return type(self)(joined, population, self.device)
