"""Make a mixture smaller: merge the components that cost least with their partners."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from daskgmm.fitting.init.noise_moves import or_given_up
from daskgmm.fitting.init.ownership import Ownership
from daskgmm.model.mixture import Mixture
from daskgmm.model.objective import Objective
from daskgmm.model.overfitting import Overfitting


class Prunings(NamedTuple):
    """
    Attributes
    ----------
    costs : (K,) the log-likelihood per row that each merge would lose, less what is overfitting.
    merged : each component merged with its partner.
    """

    costs: np.ndarray
    partners: np.ndarray
    merged: Mixture

    def apply(self, mixture: Mixture, surplus: np.ndarray, per_row: bool) -> tuple[Mixture, np.ndarray]:
        """Without up to `surplus` components of each class, cheapest first; and (K, 1), what each became.

        The costs allow for no refitting, which overrates merges within one large cluster beside those of rare clusters.
        `per_row` ranks by the cost to each of the pair's rows instead.
        Each cost assumes that the pair is as it was, so a component whose partner is taken waits for another round.
        """
        surplus = surplus.copy()
        classes = mixture.classes
        kept = np.ones(mixture.n_components, bool)
        merges = []
        for k in np.argsort(self.costs / self.merged.weights if per_row else self.costs):
            pair = [k, self.partners[k]]
            if surplus[classes[k]] > 0 and kept[k]:
                surplus[classes[k]] -= 1
                if kept[pair].all():
                    kept[pair] = False
                    merges.append(k)
        pruned = mixture.take(np.flatnonzero(kept)).joined(self.merged.take(np.array(merges)))
        heirs = np.cumsum(kept) - 1
        heirs[merges] = heirs[self.partners[merges]] = np.arange(kept.sum(), pruned.n_components)
        return pruned.with_weights(pruned.weights), heirs[:, None]


def try_pruning(mixture: Mixture, owned: Ownership, objective: Objective, judge: Overfitting) -> Prunings:
    """A merge matches the pair's moments. It loses by its width, and regains the entropy of choosing between them."""
    partners = mixture.take(owned.partners)
    weights = mixture.weights + partners.weights
    own = mixture.weights / weights
    apart = mixture.means - partners.means
    between = np.sqrt(own * (1 - own))[:, None] * apart
    merged = replace(mixture, weights=weights, means=partners.means + own[:, None] * apart)
    spread: Any = mixture.covariance  # Of the same form as the partners', and never of low rank if tied.
    if mixture.family.tied:
        widening = np.log1p(weights * spread.squared_distances(between)) / 2
    else:
        covariance = spread.merged(partners.covariance, own, between)
        merged = objective.project(replace(merged, covariance=covariance))
        logs = spread.log_determinants
        widening = weights * (merged.covariance.log_determinants - own * logs - (1 - own) * logs[owned.partners]) / 2
    choosing = -(mixture.weights * np.log(own) + partners.weights * np.log(partners.weights / weights))

    optimism = judge.optimism(mixture, owned.shares)
    shares = own * owned.shares + (1 - own) * owned.shares[owned.partners]
    relief = own * optimism + (1 - own) * optimism[owned.partners] - judge.optimism(merged, shares)
    costs = widening - (choosing - owned.overlaps) - weights * relief
    costs, merged = or_given_up(mixture, optimism, costs, owned.partners, merged)
    return Prunings(np.where(owned.partners == np.arange(len(own)), np.inf, costs), owned.partners, merged)
