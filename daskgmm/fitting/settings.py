"""Everything that decides a fit, other than the data."""

import math
from dataclasses import dataclass, replace
from hashlib import sha256
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from daskgmm.choices import ALGORITHMS, CRITERIA, INIT_METHODS, MISSING_POLICIES
from daskgmm.errors import InputError
from daskgmm.model.covariances import Covariance, Dense, fields_of
from daskgmm.model.families import Family, family_named
from daskgmm.model.features import Features
from daskgmm.model.fitted import FittedModel
from daskgmm.model.mixture import Mixture

MOST_COMPONENTS = 65_536


class Shape(NamedTuple):
    """One candidate model."""

    family: Family
    n_components: int
    n_factors: int = 0

    @classmethod
    def of(cls, mixture: Mixture) -> "Shape":
        return cls(mixture.family, mixture.n_components, mixture.n_factors)

    def row_seconds(self, n_features: int) -> float:
        """A model of one row's E-step on one core. Effort is budgeted by it, not a clock, so fits are reproducible."""
        partners: float = n_features if self.family.form is Dense else 5 * self.n_factors
        partners /= self.n_components if self.family.tied else 1  # A tied covariance whitens each row once.
        return 1e-9 * (n_features + self.n_components * (0.6 + n_features * (0.1 + 0.02 * partners)))

    def rows_needed(self, n_features: int) -> int:
        """Enough to estimate it from."""
        return 5 * self.n_components * max(self.family.rows_needed(n_features, self.n_factors), 4)

    def n_parameters(self, n_features: int) -> int:
        return self.family.n_parameters(self.n_components, n_features, self.n_factors)


class GivenStart(NamedTuple):
    """Starting parameters from the user; the start method supplies any that are None."""

    weights: np.ndarray | None = None
    means: np.ndarray | None = None
    covariance: Covariance | None = None
    features: Features | None = None  # whose units the parameters are in, if they are a model's


@dataclass(frozen=True, eq=False)
class Settings:
    """None stands for "auto". For a classifier, `components` counts those of each class."""

    components: tuple[int, ...] = (1,)
    covariance_types: tuple[str, ...] = ("full",)
    n_factors: int | None = None
    criterion: str = "bic"
    algorithm: str = "auto"
    tol: float | None = None
    max_iter: int | None = None
    n_init: int | None = None
    init: str = "auto"
    start: GivenStart | None = None
    reg_covar: float | None = None
    seed: int = 0
    missing: str = "marginalize"
    device: str = "cpu"
    shrinkage: float | None = None
    unlabeled_weight: float = 0.0

    def __post_init__(self) -> None:
        if not self.components or not self.covariance_types:
            raise InputError("There is no model to fit. Give at least one number of components and covariance type.")
        for count in self.components:
            _require_number("n_components", count, Integral, 1, MOST_COMPONENTS)
        for name in self.covariance_types:
            family_named(name)
        _require_choice("criterion", self.criterion, CRITERIA)
        _require_choice("algorithm", self.algorithm, ALGORITHMS)
        _require_choice("the start method", self.init, INIT_METHODS)
        _require_choice("missing", self.missing, MISSING_POLICIES)
        _require_number("the seed", self.seed, Integral, 0, 2**64 - 1)
        _require_number("unlabeled_weight", self.unlabeled_weight, Real, 0, 1)
        optional = {"n_factors": (Integral, 1), "max_iter": (Integral, 0), "n_init": (Integral, 1)}
        for name, rule in (optional | {"tol": (Real, 0), "reg_covar": (Real, 0), "shrinkage": (Real, 0, 1)}).items():
            if getattr(self, name) is not None:
                _require_number(name, getattr(self, name), *rule)
        if self.start is not None and len(self.components) * len(self.covariance_types) > 1:
            raise InputError("A starting model has one shape. Give a single number of components and covariance type.")

    @property
    def searches(self) -> bool:
        """Whether components may be rearranged, as opposed to climbing from where the user asked."""
        return self.start is None and self.init == "auto"

    def shapes(self, n_features: int) -> list[Shape]:
        factors = self.n_factors or max(1, min(10, n_features // 4))
        if "factor" in self.covariance_types and factors > n_features:
            raise InputError(f"{factors} factors cannot come from {n_features} features. Ask for fewer factors.")
        return [
            Shape(family_named(name), int(count), int(factors) if name == "factor" else 0)
            for name in dict.fromkeys(self.covariance_types)
            for count in sorted(set(self.components))
        ]

    def describe(self) -> dict[str, Any]:
        """JSON-ready, with a given start as a digest."""
        described = {
            name: value.item() if isinstance(value, np.generic) else value for name, value in vars(self).items()
        }
        described |= {"components": list(map(int, self.components)), "covariance_types": list(self.covariance_types)}
        if self.start is not None:
            weights, means, covariance, _ = self.start
            arrays = (weights, means, *(() if covariance is None else fields_of(covariance)))
            described["start"] = sha256(b"|".join(b"" if a is None else a.tobytes() for a in arrays)).hexdigest()[:16]
        return described


def start_from_model(settings: Settings, model: FittedModel, features: Features) -> Settings:
    """The settings, starting from a model of the same shape and features."""
    mixture, theirs = model.mixture, model.features
    kinds = [{name: str(transform) for name, transform in each.transforms.items()} for each in (theirs, features)]
    renamed = theirs.named and features.named and theirs.names != features.names
    if renamed or len(theirs) != len(features) or kinds[0] != kinds[1]:
        raise InputError(
            f"The starting model has the features {', '.join(theirs.names)} with transforms {kinds[0] or 'none'}. "
            "Give the same features in the same order, with the same transforms."
        )
    settings = replace(settings, n_factors=settings.n_factors or mixture.n_factors or None)
    if settings.shapes(len(features)) != [Shape.of(mixture)]:
        raise InputError(
            f"The starting model has {mixture.n_components} components with covariance type {mixture.family.name}. "
            "Ask for the same, or start afresh."
        )
    return replace(settings, start=GivenStart(mixture.weights, mixture.means, mixture.covariance, theirs))


def _require_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} is {value!r}. Choose from {', '.join(choices)}.")


def _require_number(name: str, value: Any, kind: type, least: float, most: float = math.inf) -> None:
    number: Any = value
    if not isinstance(value, kind) or not least <= number <= most or math.isinf(number):
        limits = f"of at least {least}" if math.isinf(most) else f"from {least} to {most:,}"
        raise InputError(f"{name} is {value!r}. Give a {'whole ' if kind is Integral else ''}number {limits}.")
