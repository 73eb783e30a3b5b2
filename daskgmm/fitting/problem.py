"""What stays fixed while a fit iterates."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from daskgmm.fitting.floor import ColumnScales, column_scales
from daskgmm.fitting.points import Rows
from daskgmm.fitting.sampling import held_out_rows
from daskgmm.fitting.settings import Settings, Shape
from daskgmm.fitting.starts import Starter
from daskgmm.fitting.survey import Survey
from daskgmm.model.block import Block
from daskgmm.model.mstep import Regularizer


@dataclass(frozen=True, eq=False)
class Problem:
    """
    Attributes
    ----------
    population : the N of the criteria. Counts add to it; relative weights are rescaled to a mean of 1.
    holding_out : whether some rows are kept from the fit in order to judge it.
    """

    settings: Settings
    survey: Survey
    population: float
    holding_out: bool = False

    @cached_property
    def sample(self) -> Rows:
        block = self.survey.sample
        return Rows(block, self.population if self.survey.holds_every_row else len(block), self.settings.device)

    @cached_property
    def training(self) -> Rows:
        """The sample, less any rows that are held out."""
        if not self.holding_out:
            return self.sample
        block = self.sample.block
        return replace(self.sample, block=block.take(np.flatnonzero(~held_out_rows(block, self.settings.seed))))

    @cached_property
    def scales(self) -> ColumnScales:
        survey, most, n_classes = self.survey, max(self.settings.components), len(self.survey.classes)
        return column_scales(
            survey.sample, survey.low, survey.high, most * max(n_classes, 1), most > 1 or not n_classes
        )

    @cached_property
    def regularizer(self) -> Regularizer:
        """The same for every candidate, before a classifier's shrinkage."""
        if self.settings.reg_covar is not None:
            return Regularizer(added=float(self.settings.reg_covar))
        return Regularizer(floor=self.scales.floor)

    def starter(self, block: Block, shape: Shape, regularizer: Regularizer) -> Starter:
        return Starter(block, shape, regularizer, self.survey.low, lambda: self.scales.spread)

    @property
    def training_weight(self) -> float:
        return self.survey.weight * self.training.weight / self.sample.weight

    @property
    def single_precision(self) -> bool:
        return self.survey.sample.rows.dtype == np.float32

    def in_user_units(self, score: float) -> float:
        return float(score + self.survey.log_jacobian / self.survey.weight)

    def total(self, score: float) -> float:
        """The log-likelihood of all the rows, from its mean in the model's units."""
        return self.population * self.in_user_units(score)

    def rng(self, *purpose: int) -> np.random.Generator:
        """A stream of its own for each purpose, so that none depends on what ran before."""
        return np.random.default_rng([self.settings.seed, *purpose])
