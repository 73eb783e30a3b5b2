"""The objective of a fit that is told something beforehand: a prior, fixed parameters, or both."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from daskgmm.model.covariances import Dense
from daskgmm.model.families import Family
from daskgmm.model.fixed import Fixed
from daskgmm.model.mixture import Mixture
from daskgmm.model.objective import Objective
from daskgmm.model.priors import Conjugate, DataMoments, Prior, mode_prior
from daskgmm.model.statistics import Statistics


@dataclass(frozen=True, eq=False, kw_only=True)
class Informed(Objective):
    """The posterior's mode under a conjugate `prior`, whose defaults come from `data`, less what is `fixed`."""

    prior: Prior | None = None
    data: DataMoments | None = None
    fixed: Fixed | None = None
    _conjugates: dict[Any, Conjugate] = field(default_factory=dict, init=False, repr=False)

    def maximize(self, statistics: Statistics, previous: Mixture) -> Mixture:
        return self._restored(super().maximize(statistics, previous))

    def penalty(self, mixture: Mixture) -> float:
        """It is 0 at the prior's own mode, so that it has no units."""
        if self.prior is None:
            return 0.0
        count, n_features = mixture.means.shape
        prior = self._conjugate(mixture.family, count)
        least = count * prior.count * (prior.log_determinant + n_features * (1 - np.log(prior.count)))
        return (least - prior.deviance(mixture.means, mixture.covariance, mixture.family.tied)) / 2 / self.n_rows

    def project(self, proposal: Mixture) -> Mixture:
        return self._restored(super().project(proposal))

    def admit(self, start: Mixture) -> Mixture:
        if self.fixed is not None and not start.family.tied:
            # Copies of a component are told apart by moving their means. If those are fixed, their widths must differ.
            squares = (self.fixed.means_among(start.means) - start.means) ** 2
            if squares.any():
                spread: Any = start.covariance
                spread = spread.plus_diagonal(squares[:, None] if isinstance(spread, Dense) else squares)
                start = replace(start, covariance=start.family.project(spread))
        return self._restored(super().admit(start))

    def n_parameters(self, mixture: Mixture) -> int:
        return mixture.n_parameters - (0 if self.fixed is None else self.fixed.n_parameters(mixture))

    def _restored(self, mixture: Mixture) -> Mixture:
        return mixture if self.fixed is None else self.fixed.restored(mixture)

    def _conjugate(self, family: Family, count: int) -> Conjugate:
        if (family, count) not in self._conjugates:
            self._conjugates[family, count] = self._completed(family, count)
        return self._conjugates[family, count]

    def _completed(self, family: Family, count: int) -> Conjugate:
        assert self.prior is not None
        assert self.data is not None
        return mode_prior(self.prior, self.data, family, count)

    def _scatter(self, statistics: Statistics, family: Family) -> Statistics:
        sums, mass = statistics, statistics.mass
        if self.prior is not None:
            prior = self._conjugate(family, len(mass))
            a_row = statistics.total / self.n_rows
            sums = sums + prior.sums(len(mass), family.tied) * a_row
            mass = mass + prior.count * a_row
        sums = sums.centred()
        if self.fixed is not None:
            sums = sums.about(self.fixed.means_among(sums.anchor))
            if sums.latent is not None:  # A fixed mean cannot absorb the mean of the factors.
                sums.latent = sums.latent.copy()
                sums.latent[self.fixed.held["means"], sums.anchor.shape[1]] = 0
        return replace(sums, mass=mass)
