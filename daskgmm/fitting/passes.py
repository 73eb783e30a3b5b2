"""Passes over all the rows. One read serves any number of mixtures."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np

from daskgmm.engine.reader import Reader
from daskgmm.engine.threads import thread_sum
from daskgmm.fitting.events import Listener, PassFinished, PassStarted, Progress
from daskgmm.fitting.keeping import Lowest
from daskgmm.fitting.points import Point, Rows
from daskgmm.fitting.problem import Problem
from daskgmm.fitting.sampling import held_out_rows
from daskgmm.fitting.state import Evaluation
from daskgmm.kernels.estep import expect
from daskgmm.kernels.result import Wanted, weighted_total
from daskgmm.model.block import Block
from daskgmm.model.features import Features
from daskgmm.model.mixture import Mixture
from daskgmm.model.statistics import Statistics

Result = TypeVar("Result")

_WORST_ROWS, _WORST_CELLS = 8192, 1 << 19
_CUTOFF_ROWS = 16_384


@dataclass(frozen=True, eq=False)
class _Sums:
    statistics: Statistics
    totals: np.ndarray  # log-likelihood, ambiguity, held-out log-likelihood, held-out weight
    worst: Lowest | None

    def __add__(self, other: Self) -> Self:
        worst = None if self.worst is None or other.worst is None else self.worst + other.worst
        return type(self)(self.statistics + other.statistics, self.totals + other.totals, worst)


@dataclass(frozen=True, eq=False)
class _EachSums:
    each: list[_Sums]

    def __add__(self, other: Self) -> Self:
        return type(self)([mine + theirs for mine, theirs in zip(self.each, other.each, strict=True)])


@dataclass(frozen=True, eq=False)
class _EStep:
    """What runs on every block. A mixture with a cutoff keeps its worst rows, of those that score lower."""

    mixtures: Sequence[Mixture]
    cutoffs: Sequence[float | None]
    scaling: Features | None
    classes: tuple[Any, ...]
    holding_seed: int | None
    device: str

    def __call__(self, block: Block) -> _EachSums:
        block, held = block.with_classes(self.classes), None
        if self.scaling is not None:
            block = replace(block, rows=self.scaling.forward(block.rows))
        if self.holding_seed is not None:
            weights = block.row_weights
            held = weights * held_out_rows(block, self.holding_seed)
            block = replace(block, weights=weights - held)
        pairs = zip(self.mixtures, self.cutoffs, strict=True)
        return _EachSums([self._sums(block, mixture, cutoff, held) for mixture, cutoff in pairs])

    def _sums(self, block: Block, mixture: Mixture, cutoff: float | None, held: np.ndarray | None) -> _Sums:
        result, worst = expect(block, mixture, Wanted(statistics=True), self.device), None
        assert result.statistics is not None
        if cutoff is not None:
            below = result.scores < cutoff if held is None else (result.scores < cutoff) & (held == 0)
            worst = Lowest.of(block, result.scores, below, _worst_limit(mixture))
        held_out = (0, 0) if held is None else (weighted_total(result.scores, held), held.sum())
        return _Sums(result.statistics, np.array([result.log_likelihood, result.ambiguity, *held_out]), worst)


def _worst_limit(mixture: Mixture) -> int:
    return min(_WORST_ROWS, max(_WORST_CELLS // mixture.n_features, 256))


def _evaluation(mixture: Mixture, sums: _Sums) -> Evaluation:
    share = 1 / sums.statistics.mass.sum()
    score, ambiguity, held_total, held_weight = sums.totals.tolist()
    point = Point(mixture, score, sums.statistics) * share
    held_out = held_total / held_weight if held_weight else None
    return Evaluation(point, ambiguity * share, held_out, None if sums.worst is None else sums.worst.in_order())


@dataclass(eq=False)
class Passes:
    """Counts the reads of the data, and tells of their progress."""

    reader: Reader
    emit: Listener
    count: int

    def read(self, function: Callable[[Block], Result], purpose: str) -> Result:
        rows, began = self.reader.source.n_rows, time.perf_counter()
        self.emit(PassStarted(self.count + 1, purpose, rows))
        result = self.reader.reduce(function, purpose, lambda done: self.emit(Progress(done, rows)))
        self.count += 1
        self.emit(PassFinished(self.count, purpose, rows, time.perf_counter() - began))
        return result

    def evaluate(self, mixtures: Sequence[Mixture], keep_worst: Sequence[bool], problem: Problem) -> list[Evaluation]:
        """The E-step of each mixture on all the rows, which needs no read when the sample holds them."""
        survey, sample, settings = problem.survey, problem.sample, problem.settings
        holding_seed = settings.seed if problem.holding_out else None
        task = _EStep(mixtures, [None] * len(mixtures), None, survey.classes, holding_seed, settings.device)
        if survey.holds_every_row:
            total = thread_sum(task, sample.leaves(max(mixtures, key=lambda mixture: mixture.n_components)))
        else:
            head, scaling = sample.head(_CUTOFF_ROWS), survey.features.only("standardize")
            pairs = zip(mixtures, keep_worst, strict=True)
            cutoffs = [_cutoff(mixture, head, survey.n_rows) if keep else None for mixture, keep in pairs]
            total = self.read(replace(task, cutoffs=cutoffs, scaling=scaling if scaling.transforms else None), "E-step")
        return [_evaluation(mixture, sums) for mixture, sums in zip(mixtures, total.each, strict=True)]


def _cutoff(mixture: Mixture, head: Rows, n_rows: int) -> float:
    """A score that somewhat more rows fall under than will be kept, which spares sorting the others."""
    rank = min(int(1.5 * _worst_limit(mixture) / n_rows * len(head)) + 8, len(head) - 1)
    return float(np.partition(head.scores(mixture), rank)[rank])
