"""The options of a fit, each declared once: its default, its checks and its flag.

It imports nothing heavy, so that `--help` is instant.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

from daskgmm.choices import DEVICES, INIT_METHODS, MISSING_POLICIES
from daskgmm.errors import InputError


@dataclass(frozen=True)
class Option:
    """
    Attributes
    ----------
    kind : int or float for a number from `least` to `most`, or the words to choose from.
    group, metavar, help : of its flag. With no group, the command declares the flag itself.
    flag, parameter : its names on the command line and in the estimators, where they differ from the option's.
    """

    kind: Any
    least: float = 0
    most: float = math.inf
    group: str = ""
    metavar: str | None = None
    help: str = ""
    flag: str = ""
    parameter: str = ""

    def check(self, name: str, value: Any) -> None:
        if isinstance(self.kind, tuple):
            if not isinstance(value, str) or value not in self.kind:
                raise InputError(f"{name} is {value!r}. Choose from {', '.join(self.kind)}.")
            return
        number: Any = value
        whole = self.kind is int
        if (
            not isinstance(value, Integral if whole else Real)
            or not self.least <= number <= self.most
            or number == math.inf
        ):
            limits = f"of at least {self.least}" if math.isinf(self.most) else f"from {self.least} to {self.most:,}"
            raise InputError(f"{name} is {value!r}. Give a {'whole ' * whole}number {limits}.")


def _option(default: Any, kind: Any, least: float = 0, most: float = math.inf, **names: Any) -> Any:
    return field(default=default, metadata={"option": Option(kind, least, most, **names)})


@dataclass(frozen=True, eq=False, kw_only=True)
class Options:
    """None stands for "auto"."""

    missing: str = _option(
        "marginalize", MISSING_POLICIES, group="data", help="what to do about gaps (default: marginalize)"
    )
    unlabeled_weight: float = _option(0.0, float, 0, 1, group="roles", metavar="W", help="from 0 to 1 (default: 0)")
    shrinkage: float | None = _option(
        None, float, 0, 1, group="roles", metavar="S", help="toward the pooled covariance (default: auto)"
    )
    n_factors: int | None = _option(
        None, int, 1, group="model", flag="factors", metavar="Q", help="for factor (default: features / 4, at most 10)"
    )
    criterion: str = _option(
        "bic", ("bic", "aic", "icl", "heldout"), group="model", help="for choosing among models (default: bic)"
    )
    effective_rows: float | None = _option(
        None, float, 1, group="model", metavar="N", help="the N of the criteria, for rows that depend on each other"
    )
    algorithm: str = _option("auto", ("auto", "em"), group="fitting", help="fewest passes, or textbook EM")
    tol: float | None = _option(
        None, float, group="fitting", metavar="TOL", help="nats a row: the gain that remains, or em's last gain"
    )
    max_iter: int | None = _option(None, int, group="fitting", metavar="N", help="the most iterations on all the rows")
    n_init: int | None = _option(None, int, 1, group="fitting", metavar="N", help="the number of starts")
    init: str = _option("auto", INIT_METHODS, parameter="init_params")
    reg_covar: float | None = _option(
        None, float, group="fitting", metavar="V", help="add V to variances, in place of the floor"
    )
    seed: int = _option(
        0, int, 0, 2**64 - 1, group="fitting", metavar="SEED", help="(default: 0)", parameter="random_state"
    )
    device: str = _option("cpu", DEVICES)

    def __post_init__(self) -> None:
        for name, option in OPTIONS.items():
            value = getattr(self, name)
            if value is not None or DEFAULTS[name] is not None:
                option.check(name, value)


OPTIONS: dict[str, Option] = {each.name: each.metadata["option"] for each in fields(Options)}
DEFAULTS: dict[str, Any] = {each.name: each.default for each in fields(Options)}


def checked_levels(levels: Any) -> tuple[float, ...]:
    """Of quantiles, from one number or several."""
    given = list(levels) if isinstance(levels, Iterable) and not isinstance(levels, str) else [levels]
    if not given or not all(isinstance(level, Real) and 0 < float(level) < 1 for level in given):
        raise InputError(f"The quantiles are {levels!r}. Give numbers between 0 and 1, such as 0.05, 0.5 and 0.95.")
    return tuple(map(float, given))
