"""Parameters that stay as the start gave them."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from daskgmm.errors import InputError
from daskgmm.model.covariances import Covariance, fields_of
from daskgmm.model.mixture import Mixture

PARAMETERS = ("weights", "means", "covariances")


def parse_fixed(value: Any) -> tuple[str | int, ...]:
    """Names of parameters and numbers of components, from "means,0", one of them, or a list."""
    if value is None:
        return ()
    items = value.split(",") if isinstance(value, str) else value if np.iterable(value) else [value]
    parsed: list[str | int] = []
    for item in items:
        item = item.strip() if isinstance(item, str) else item
        whole = isinstance(item, Integral) and not isinstance(item, bool)
        if whole or (isinstance(item, str) and item.isdecimal()):
            parsed.append(int(item))
        elif isinstance(item, str) and item in PARAMETERS:
            parsed.append(item)
        else:
            raise InputError(f"{item!r} cannot be fixed. Name {', '.join(PARAMETERS)}, or components by their numbers.")
    return tuple(parsed)


@dataclass(frozen=True, eq=False)
class Fixed:
    """`held` has, for each of PARAMETERS, a mask of the components, (K,). The rest are the start's, if it gave them."""

    held: dict[str, np.ndarray]
    weights: Any
    means: Any
    covariance: Any

    @classmethod
    def of(cls, asked: tuple[str | int, ...], n_components: int, *start: Any) -> Self:
        """`start` is its weights, means and covariance. A fixed component keeps all that the start gave it."""
        if all(part is None for part in start):
            raise InputError(
                "Fixed parameters need a start to take their values from. Give --init MODEL, or weights_init, "
                "means_init or precisions_init."
            )
        numbers = [item for item in asked if isinstance(item, int)]
        if unknown := [number for number in numbers if not 0 <= number < n_components]:
            raise InputError(f"There is no component {unknown[0]} to fix. Use the numbers 0 to {n_components - 1}.")
        whole = np.isin(np.arange(n_components), numbers)
        held = {}
        for name, part in zip(PARAMETERS, start, strict=True):
            if name in asked and part is None:
                parameter = name.replace("covariances", "precisions")
                raise InputError(f"The {name} are fixed, but the start does not give them. Give {parameter}_init.")
            held[name] = (whole | (name in asked)) & (part is not None)
        return cls(held, *start)

    def means_among(self, free: np.ndarray) -> np.ndarray:
        """(K, D) the fixed means, and the `free` ones for the other components."""
        return free if self.means is None else np.where(self.held["means"][:, None], self.means, free)

    def restored(self, mixture: Mixture) -> Mixture:
        """Free weights share what the fixed ones leave, in proportion, which is their likeliest value."""
        weights, held = mixture.weights, self.held["weights"]
        if held.all():
            weights = self.weights
        elif held.any():
            weights = np.where(held, self.weights, weights * (self.weights[~held].sum() / weights[~held].sum()))
        return replace(
            mixture, weights=weights, means=self.means_among(mixture.means), covariance=self._spread(mixture)
        )

    def _spread(self, mixture: Mixture) -> Covariance:
        held = self.held["covariances"]
        if not held.any():
            return mixture.covariance
        if mixture.family.tied or held.all():
            return self.covariance
        pairs = zip(fields_of(self.covariance), fields_of(mixture.covariance), strict=True)
        return type(self.covariance)(*(np.where(held, given.T, free.T).T.copy() for given, free in pairs))

    def n_parameters(self, mixture: Mixture) -> int:
        """Those that are held."""
        count, n_features = mixture.means.shape
        weights, means, spreads = (int(self.held[name].sum()) for name in PARAMETERS)
        of_spreads = (
            mixture.family.n_parameters(spreads, n_features, mixture.n_factors) - spreads * (n_features + 1) + 1
        )
        return min(weights, count - 1) + means * n_features + (of_spreads if spreads else 0)
