"""A mixture's parameters, as an immutable value."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from daskgmm.model.covariances import Covariance, LowRank, fields_of
from daskgmm.model.families import Family
from daskgmm.model.noise import NOISE, Noise
from daskgmm.model.posterior import Posterior
from daskgmm.model.statistics import Statistics

LOG_2PI = float(np.log(2 * np.pi))


@dataclass(frozen=True, eq=False)
class Mixture:
    family: Family
    weights: np.ndarray  # (K,)
    means: np.ndarray  # (K, D)
    covariance: Covariance
    owners: np.ndarray | None = None  # (K,) the class of each component, for a classifier
    posterior: Posterior | None = None  # of variational Bayes, whose `weights` are shares of the rows
    noise: Noise | None = None  # `weights` then divide the other rows
    # What kernels derive from the parameters, made once a process.
    prepared: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        bare = type(self.covariance)(*fields_of(self.covariance))
        return type(self), (self.family, self.weights, self.means, bare, self.owners, self.posterior, self.noise)

    @property
    def n_components(self) -> int:
        return len(self.weights)

    @property
    def n_features(self) -> int:
        return self.means.shape[1]

    @property
    def n_factors(self) -> int:
        return self.covariance.loadings.shape[2] if isinstance(self.covariance, LowRank) else 0

    @property
    def n_parameters(self) -> int:
        of_noise = 0 if self.noise is None else 1 + self.noise.measured
        return self.family.n_parameters(self.n_components, self.n_features, self.n_factors) + of_noise

    @property
    def parameters_a_component(self) -> float:
        return self.n_parameters / self.n_components

    @property
    def classes(self) -> np.ndarray:
        """(K,) the class of each component. Without labels there is a single class."""
        return np.zeros(self.n_components, np.intp) if self.owners is None else self.owners

    @property
    def variances(self) -> np.ndarray:
        """(K, D), whatever the family."""
        variances = self.covariance.variances
        return variances.repeat(self.n_components, axis=0) if self.family.tied else variances

    @property
    def mean(self) -> np.ndarray:
        """(D,) of all its rows."""
        mean = self.shares @ self.means
        return mean if self.noise is None else mean + self.noise.weight * self.noise.centre

    @property
    def gaussians(self) -> Self:
        """Without any noise component."""
        if self.noise is None:
            return self
        if "gaussians" not in self.prepared:
            self.prepared["gaussians"] = replace(self, noise=None)
        return self.prepared["gaussians"]

    @property
    def shares(self) -> np.ndarray:
        """(K,) of all the rows, noise included."""
        return self.weights if self.noise is None else self.weights * (1 - self.noise.weight)

    @property
    def noise_log_odds(self) -> np.ndarray:
        """(1,), or (0,) with no noise."""
        weights = np.array([self.noise.weight] if self.noise else [])
        return np.log(weights / (1 - weights))

    def with_noise_log_odds(self, log_odds: np.ndarray) -> Self:
        """They move by at most 1, so that an extrapolation cannot starve the noise or the Gaussians."""
        if self.noise is None:
            return self
        odds = np.exp(np.clip(log_odds, self.noise_log_odds - 1, self.noise_log_odds + 1)[0])
        return replace(self, noise=replace(self.noise, weight=float(odds / (1 + odds))))

    @property
    def proportions(self) -> np.ndarray:
        """(K,) the chance that a fresh row comes from each component."""
        return self.shares if self.posterior is None else self.posterior.mean_weights(self.weights)

    @property
    def log_weights(self) -> np.ndarray:
        """(K,) what the E-step adds to each component's log-density."""
        return np.log(self.shares) if self.posterior is None else self.posterior.log_weights(self.weights)

    @property
    def spare(self) -> np.ndarray:
        """(K,) whether variational Bayes has emptied each component: it has less than half a row."""
        return self.weights < (0 if self.posterior is None else 0.5 / self.posterior.n_rows)

    @property
    def log_peaks(self) -> np.ndarray:
        """Each weighted component's log-density at its own mean."""
        return self.log_weights - (self.covariance.log_determinants + self.n_features * LOG_2PI) / 2

    def factorised(self) -> Self:
        """Raises SingularCovariance now, and not later on a worker."""
        _ = self.covariance.log_determinants
        return self

    def entry(self, component: int) -> int:
        """Where a component's covariance is held."""
        return 0 if self.family.tied else component

    def matrices(self) -> np.ndarray:
        """(K, D, D), whatever the family."""
        return np.broadcast_to(self.covariance.to_matrices(), (*self.means.shape, self.n_features))

    def marginal(self, columns: np.ndarray) -> Self:
        return replace(self, means=self.means[:, columns], covariance=self.covariance.marginal(columns))

    def take(self, components: np.ndarray) -> Self:
        """These components, in this order, with their weights as they are."""
        covariance = self.covariance
        if not self.family.tied:
            covariance = type(covariance)(*(array[components] for array in fields_of(covariance)))
        owners = None if self.owners is None else self.owners[components]
        weights, means = self.weights[components], self.means[components]
        return replace(self, weights=weights, means=means, covariance=covariance, owners=owners)

    def joined(self, *others: Self) -> Self:
        """These components and then the others', with their weights as they are. A tied covariance stays this one."""
        parts = (self, *others)
        covariance = self.covariance
        if not self.family.tied:
            fields = zip(*(fields_of(part.covariance) for part in parts), strict=True)
            covariance = type(covariance)(*map(np.concatenate, fields))
        weights = np.concatenate([part.weights for part in parts])
        means = np.concatenate([part.means for part in parts])
        owners = None if self.owners is None else np.concatenate([part.classes for part in parts])
        return replace(self, weights=weights, means=means, covariance=covariance, owners=owners)

    def with_weights(self, weights: np.ndarray) -> Self:
        return replace(self, weights=weights / weights.sum())

    def in_order(self) -> Self:
        """Heaviest first, within each class if there are classes."""
        keys = (-self.weights,) if self.owners is None else (-self.weights, self.owners)
        return self.take(np.lexsort(keys))

    def choose(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """(count,) random components, some of which may be NOISE."""
        chances = self.proportions if self.noise is None else np.append(self.shares, self.noise.weight)
        components = rng.choice(len(chances), count, p=chances).astype(np.int32)
        return np.where(components == self.n_components, np.int32(NOISE), components)

    def draw_grouped(self, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """That many rows from each component in turn."""
        rows, start = np.empty((counts.sum(), self.n_features)), 0
        for component, count in enumerate(counts.tolist()):
            deviations = self.covariance.draw(self.entry(component), count, rng)
            np.add(deviations, self.means[component], out=rows[start : start + count])
            start += count
        return rows

    def draw(self, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One row from each of the given components."""
        if self.noise is not None:
            rows, own = self.noise.draw(len(components), rng), components != NOISE
            rows[own] = self.gaussians.draw(components[own], rng)
            return rows
        places = np.empty(len(components), np.intp)
        places[np.argsort(components.astype(np.uint16), kind="stable")] = np.arange(len(components))
        return self.draw_grouped(np.bincount(components), rng).take(places, axis=0)

    def expected_log_likelihood(self, statistics: Statistics) -> float:
        """EM's Q function, up to a constant. It is linear in the statistics."""
        deviance = self.covariance.expected_deviance(statistics.about(self.means))
        return self.expected_log_weight(statistics) - deviance / 2

    def expected_log_weight(self, statistics: Statistics) -> float:
        """The part of Q that the weights decide."""
        of_noise = 0 if self.noise is None else statistics.noise * self.noise.log_height
        return float(statistics.mass @ self.log_weights + of_noise)
