"""The search for a good optimum on rows in memory: race varied starts, then rearrange the winner's components."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from daskgmm.engine.threads import thread_map
from daskgmm.fitting import moves
from daskgmm.fitting.climbing import climb
from daskgmm.fitting.floor import spurious_gain
from daskgmm.fitting.points import Point, Rows
from daskgmm.fitting.settings import Shape
from daskgmm.fitting.stopping import TROUBLE
from daskgmm.model.block import Block
from daskgmm.model.covariances import SingularCovariance
from daskgmm.model.mixture import Mixture
from daskgmm.model.mstep import Regularizer

Start = TypeVar("Start")

_HEAT, _SEMIFINAL, _FINAL = 10, 25, 100  # iterations
_FIRST_STARTS = 6  # When these all agree, no more are tried.
_STEP_SECONDS = 2e-4
_WIDE = 64
_MOST_MOVES = 1000
_WINNING_STREAK, _MOST_OVERRUN_SECONDS = 10, 30  # Moves that keep succeeding may overrun their time.
_BIRTH_ROWS = 2048


class Agreement(NamedTuple):
    """How far the starts agree."""

    starts: int
    finalists: int
    agreeing: int  # finalists at the best one's likelihood
    spread: float  # nats a row between the best and worst finalist


@dataclass(eq=False)
class Search:
    """Climbs on some rows, and counts the effort spent in modelled seconds."""

    rows: Rows
    regularizer: Regularizer
    spent: float = 0.0

    @property
    def resolution(self) -> float:
        """Differences under this, in nats a row, are not worth chasing."""
        return 0.05 / len(self.rows)

    def step_seconds(self, shape: Shape) -> float:
        n_features = self.rows.block.rows.shape[1]
        return _STEP_SECONDS + shape.row_seconds(n_features) * (len(self.rows) + 10 * n_features)

    def merit(self, point: Point | None) -> float:
        """The likelihood, less what components on a handful of rows gain merely by being narrow."""
        if point is None or not np.isfinite(point.score):
            return -np.inf
        return point.score - spurious_gain(point.mixture, len(self.rows), self.rows.population)

    def _climb_all(self, starts: Sequence[Start], to_point: Callable[[Start], Point], iterations: int) -> list[Point]:
        """Best first, leaving out those that collapse."""

        def run(start: Start) -> tuple[Point | None, float]:
            try:
                point = to_point(start)
            except SingularCovariance:
                return None, _STEP_SECONDS
            result = climb(self.rows.evaluate, point, self.regularizer, iterations, self.resolution)
            cost = (result.evaluations + 3) * self.step_seconds(Shape.of(point.mixture))
            return None if result.status == TROUBLE else result.end, cost

        # On a small table threads would only queue for the interpreter, and wide models take too much memory each.
        side_by_side = self.rows.block.rows.size > 20_000 and self.rows.block.rows.shape[1] <= _WIDE
        results = thread_map(run, starts) if side_by_side else [run(start) for start in starts]
        self.spent += sum(cost for _, cost in results)
        return sorted((point for point, _ in results if point is not None), key=self.merit, reverse=True)

    def climb_from(self, mixtures: Sequence[Mixture], iterations: int) -> Point | None:
        return next(iter(self._climb_all(mixtures, self.rows.evaluate, iterations)), None)

    def _heat(self, makers: Sequence[Callable[[], Mixture]]) -> list[Point]:
        return self._climb_all(makers, lambda make: self.rows.evaluate(make()), _HEAT)

    def _climb_further(self, points: Sequence[Point], iterations: int) -> list[Point]:
        return self._climb_all(points, lambda point: point, iterations)

    def race(self, starts: Sequence[Callable[[], Mixture]], seconds: float) -> tuple[list[Point], Agreement]:
        """Successive heats, each keeping the better third and running them for longer, while `seconds` last."""
        points, run = self._heat(starts[:_FIRST_STARTS]), len(starts)
        if len(points) < _FIRST_STARTS or self.merit(points[0]) - self.merit(points[-1]) > self.resolution:
            points = sorted(points + self._heat(starts[_FIRST_STARTS:]), key=self.merit, reverse=True)
        else:
            run = _FIRST_STARTS
        for iterations in (_SEMIFINAL, _FINAL):
            if points and self.spent < seconds:
                kept = max(2 if self.spent < seconds / 2 else 1, -(-len(points) // 3))
                points = self._climb_further(points[:kept], iterations)
        merits = np.array([self.merit(point) for point in points] or [0.0])
        agreeing = int((merits > merits[0] - 10 * self.resolution).sum())
        return points, Agreement(run, len(points), agreeing, float(merits[0] - merits[-1]))

    def rearrange(self, best: Point, seconds: float, patience: int, rng: np.random.Generator) -> Point:
        """Split some components and remove as many, for as long as that keeps paying."""
        n_components, failures, limit = best.mixture.n_components, 0, self.spent + seconds
        count = max(1, n_components // 8)
        for attempt in range(_MOST_MOVES):
            overrun = 0 if failures or attempt >= _WINNING_STREAK else _MOST_OVERRUN_SECONDS
            if failures >= patience or self.spent > limit + overrun:
                break
            grown = moves.split(best.mixture, moves.bulkiest(best.mixture, count, rng), self.rows.block, rng)
            tried = self._shrink(self.climb_from([grown], _HEAT), count, spare_newest=failures % 2 == 1)
            if self.merit(tried) > self.merit(best) + 10 * self.resolution and tried is not None:
                best, failures = tried, 0
            else:
                failures, count = failures + 1, max(1, count // 2)
        return best

    def recycle(self, best: Point, allowance: float, rng: np.random.Generator) -> Point:
        """Give up light components that only fitted the noise of fewer rows, to split heavy ones.

        That may cost `allowance` nats for each parameter of a component, which is what noise is worth.
        """
        n_rows, parameters = len(self.rows), best.mixture.parameters_a_component
        light = best.mixture.weights < min(20 * parameters / n_rows, 0.1 / best.mixture.n_components)
        if not light.any():
            return best
        useless = light & (moves.removal_costs(best.mixture, self.rows)[0] < parameters * np.log(n_rows) / n_rows / 2)
        if not 0 < useless.sum() <= best.mixture.n_components / 2:
            return best
        kept = best.mixture.take(np.flatnonzero(~useless))
        grown = moves.split(
            kept.with_weights(kept.weights), moves.bulkiest(kept, useless.sum(), rng), self.rows.block, rng
        )
        tried, slack = self.climb_from([grown], _SEMIFINAL), allowance * parameters * useless.sum() / n_rows
        return tried if tried is not None and self.merit(tried) > self.merit(best) - slack else best

    def rescue(self, best: Point, worst: Block, total_weight: float, rng: np.random.Generator) -> Point:
        """Move components to clusters among the `worst` rows (worst first) where that gains more than it costs."""
        mixture = best.mixture
        significant = mixture.parameters_a_component * np.log(self.rows.population) / self.rows.population
        for _ in range(min(mixture.n_components - 1, 8) if len(worst) else 0):
            grown, gain = moves.birth(best.mixture, worst.take(slice(_BIRTH_ROWS)), total_weight, rng)
            if not gain > significant:
                break
            tried = self._shrink(self.climb_from([grown], 3), 1, spare_newest=True)
            if tried is None or self.merit(tried) < self.merit(best) + significant / 2:
                break
            best = tried
        return best

    def _shrink(self, grown: Point | None, count: int, spare_newest: bool) -> Point | None:
        if grown is None:
            return None
        costs, heirs = moves.removal_costs(grown.mixture, self.rows)
        orders = [np.argsort(costs), np.argsort(costs / grown.mixture.weights)]
        if spare_newest:
            orders = [order[order < len(order) - count] for order in orders]
        if np.array_equal(orders[0][:count], orders[1][:count]):
            orders.pop()
        shrunk = self.climb_from([moves.without(grown.mixture, order, heirs, count) for order in orders], 4)
        return None if shrunk is None else next(iter(self._climb_further([shrunk], _SEMIFINAL)), None)
