"""Rows held in memory, on which mixtures are evaluated."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from daskgmm.engine.threads import thread_map, thread_sum
from daskgmm.fitting import effort
from daskgmm.fitting.settings import Shape
from daskgmm.fitting.survey.sampling import head
from daskgmm.kernels.estep import expect
from daskgmm.kernels.result import Wanted
from daskgmm.model.block import Block, pick
from daskgmm.model.mixture import Mixture
from daskgmm.model.objective import EMPTY_SHARE, Point
from daskgmm.model.overfitting import row_shares, weight_sums

# A thread's piece must repay its waking, and one set of statistics.
_LEAF_SECONDS, _LEAF_ROWS, _MOST_LEAVES = 1e-3, 1024, 32


@dataclass(frozen=True, eq=False)
class Rows:
    """`counted` says that the weights are counts, and not relative ones or a sample's."""

    block: Block
    counted: bool = False
    device: str = "cpu"

    def __len__(self) -> int:
        return len(self.block)

    @cached_property
    def weight(self) -> float:
        return self.block.total_weight

    @property
    def uneven(self) -> bool:
        return self.block.weights is not None and not self.counted

    @cached_property
    def effective_rows(self) -> float:
        """(Σw)²/Σw²."""
        return 1 / np.square(self.block.row_weights / self.weight).sum() if self.uneven else self.weight

    @cached_property
    def _leaves(self) -> dict[int, list[Block]]:
        return {}

    def leaves(self, mixture: Mixture) -> list[Block]:
        """Pieces that are long enough to be worth a thread; how many threads there are plays no part."""
        seconds = len(self) * effort.row_seconds(Shape.of(mixture), mixture.n_features)
        count = 1 << max(min(int(seconds / _LEAF_SECONDS), _MOST_LEAVES, len(self) // _LEAF_ROWS).bit_length() - 1, 0)
        count = count if self.device == "cpu" else 1  # A GPU wants all it can get at once.
        if count not in self._leaves:
            self._leaves[count] = self.block.split(-(-len(self) // count))
        return self._leaves[count]

    def evaluate(self, mixture: Mixture) -> Point:
        """The E-step."""

        def total(block: Block) -> Point:
            result = expect(block, mixture, Wanted(statistics=True), self.device)
            assert result.statistics is not None
            return Point(mixture, result.log_likelihood, result.statistics)

        leaves = self.leaves(mixture.factorised())  # Once, before the threads all try to.
        return thread_sum(total, leaves) * (1 / self.weight)

    def scores(self, mixture: Mixture) -> np.ndarray:
        parts = thread_map(lambda block: expect(block, mixture, Wanted(), self.device).scores, self.leaves(mixture))
        return np.concatenate(parts)

    def row_shares(self, mixture: Mixture, owners: np.ndarray | None = None) -> np.ndarray:
        """(K,) the share of all the weight in a typical row of each component: by `owners`, or by responsibilities."""
        if not self.uneven:
            return np.full(mixture.n_components, 1 / self.weight)
        weights = self.block.row_weights / self.weight
        if owners is not None:
            return row_shares(weight_sums(owners, weights, mixture.n_components))
        each = [replace(self, block=replace(self.block, weights=weights**power)) for power in (1, 2)]
        return row_shares(np.array([rows.evaluate(mixture).statistics.mass * rows.weight for rows in each]))

    def stratified(self, mixture: Mixture) -> Self:
        """Reweighted to give each component its weight, so that one sampled stray does not stand for a cluster."""
        owners = expect(self.block, mixture, Wanted(components=True, densities=False), self.device).components
        ratios = mixture.weights / np.maximum(self.evaluate(mixture).statistics.mass, EMPTY_SHARE)
        return replace(self, block=replace(self.block, weights=self.block.row_weights * ratios[owners]))

    def head(self, count: int) -> Self:
        return self if count >= len(self) else type(self)(head(self.block, count), device=self.device)

    def with_exact(self, exact: Block, total_weight: float) -> Self:
        """These rows joined by some that are known in full, such as the worst explained.

        The exact rows count as themselves, and the sampled ones share the rest of the data's weight.
        """
        others = np.flatnonzero(~np.isin(self.block.position_array, exact.position_array))
        if not len(exact) or not len(others):
            return self
        weights = self.block.row_weights
        rest = max(total_weight - exact.total_weight, np.spacing(total_weight))
        sampled = replace(self.block, weights=weights * (rest / weights[others].sum()))
        return type(self)(pick([exact, sampled], np.r_[: len(exact), len(exact) + others]), device=self.device)
