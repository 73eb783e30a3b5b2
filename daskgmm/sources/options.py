"""The data options, from whichever way they were spelled to one form."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from daskgmm.choices import MISSING_POLICIES
from daskgmm.errors import InputError
from daskgmm.model.features import Transform

Names = str | tuple[Any, ...]  # Text may be one name or several with commas between; only the data can tell.
GAP_WORDS = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL")  # Among numbers or dates in a CSV.


class Options(NamedTuple):
    """`open_data`'s keywords, a model's stored `geometry`, and the last four, which are a `Request`'s."""

    columns: Names | None = None
    exclude: Names | None = None
    feature_dim: str | int | None = None
    where: str | None = None
    transforms: tuple[tuple[Names, Transform], ...] = ()
    pca: float | None = None
    missing: str | None = None
    missing_values: tuple[str, ...] = ()
    weights: Any = None
    counts: Any = None
    labels: Any = None
    unlabeled: Any = None
    groups: Any = None
    errors: Any = None  # {feature: column}, a tuple with a column for each feature, or an array
    error_correlations: dict[tuple[str, ...], str] | None = None
    keep: Names | None = None
    storage_options: dict[str, Any] | None = None
    geometry: dict[str, Any] | None = None
    long_blocks: bool = False  # For work that has a large cost for each block.
    ordered: bool = False
    most_rows: int | None = None
    thread_rows: int | None = None
    scoring: bool = False

    @property
    def roles(self) -> list[str]:
        """The columns that are named as weights, counts, labels, groups or errors, and so are never features."""
        roles = [role for role in (self.weights, self.counts, self.labels, self.groups) if isinstance(role, str)]
        return roles + self.error_columns

    @property
    def names_errors(self) -> bool:
        return isinstance(self.errors, dict | tuple)

    @property
    def has_errors(self) -> bool:
        return bool(self.errors) if self.names_errors else self.errors is not None

    @property
    def error_columns(self) -> list[str]:
        named = self.errors.values() if isinstance(self.errors, dict) else self.errors if self.names_errors else ()
        return [*named, *(self.error_correlations or {}).values()]

    @property
    def weights_or_counts(self) -> Any:
        return self.counts if self.weights is None else self.weights

    def updated(self, keywords: Mapping[str, Any]) -> "Options":
        """With the keywords that are not None. Filters, transforms and missing values add up; the rest replace."""
        given = {key: value for key, value in keywords.items() if value is not None}
        if not given:
            return self
        for key in given.keys() & {"columns", "exclude", "keep"}:
            given[key] = _names(given[key])
        if "transform" in given:
            given["transforms"] = self.transforms + _transforms(given.pop("transform"))
        if "missing_value" in given:
            given["missing_values"] = tuple(dict.fromkeys(self.missing_values + _markers(given.pop("missing_value"))))
        if "errors" in given:
            given["errors"] = _errors(given["errors"])
        if "error_correlations" in given:
            given["error_correlations"] = _correlations(given["error_correlations"])
        if not isinstance(given.get("where", ""), str):
            raise InputError('where takes an expression as text, such as "month >= 6"')
        if self.where and given.get("where", self.where) != self.where:
            given["where"] = f"({self.where}) and ({given['where']})"
        if given.get("missing", "drop") not in MISSING_POLICIES:
            raise InputError(f"missing={given['missing']!r} is not known: choose from {', '.join(MISSING_POLICIES)}")
        options = self._replace(**given)
        if options.weights is not None and options.counts is not None:
            raise InputError("both weights and counts were given: use one, or multiply them into one column")
        return options


def as_number(text: Any) -> float | None:
    try:
        return float(text)
    except (TypeError, ValueError):
        return None


def _names(value: Any) -> Names:
    return value if isinstance(value, str) else tuple(value) if np.iterable(value) else (value,)


def _markers(value: Any) -> tuple[str, ...]:
    values = value if np.iterable(value) and not isinstance(value, str) else [value]
    return tuple(marker.strip() for item in values for marker in str(item).split(","))


def _assignments(value: Any, example: str) -> dict[Any, str]:
    """From a mapping, from text such as "a=b,c=d", or from a list of such texts."""
    if isinstance(value, Mapping) and all(isinstance(column, str) for column in value.values()):
        return dict(value)
    if isinstance(value, str | list | tuple):
        parts = [text.partition("=") for text in _markers(value) if text]
        if all(name and column for name, _, column in parts):
            return {name.strip(): column.strip() for name, _, column in parts}
    raise InputError(f"{str(value)[:60]!r} does not name columns: write {example}")


def _errors(value: Any) -> Any:
    texts = [value] if isinstance(value, str) else value
    if isinstance(texts, list | tuple) and all(isinstance(text, str) for text in texts):
        if not any("=" in text for text in texts):
            return tuple(filter(None, _markers(texts)))
    elif not isinstance(value, Mapping):
        return list(value) if isinstance(value, tuple) else value
    return {str(name): column for name, column in _assignments(value, "x=x_error,y=y_error").items()}


def _correlations(value: Any) -> dict[tuple[str, ...], str]:
    pairs = _assignments(value, "x:y=xy_corr").items()
    return {
        tuple(str(n).strip() for n in (key.split(":") if isinstance(key, str) else key)): name for key, name in pairs
    }


def _transforms(value: Any) -> tuple[tuple[Names, Transform], ...]:
    if isinstance(value, Mapping):
        return tuple((_names(names), _transform(spec)) for names, spec in value.items())
    pairs = [str(text).rpartition("=") for text in ([value] if isinstance(value, str) else value)]
    for names, _, spec in pairs:
        if not names:
            raise InputError(f"the transform {spec!r} names no columns: write x,y={spec}, or *={spec} for all")
    return tuple((names.strip(), _transform(spec)) for names, _, spec in pairs)


def _transform(spec: Any) -> Transform:
    if isinstance(spec, Transform):
        return spec
    kind, colon, argument = str(spec).strip().partition(":")
    if kind in ("log", "standardize") and not colon:
        return Transform("log" if kind == "log" else "standardize")
    scale = as_number(argument) if colon else 1.0
    if kind != "asinh" or scale is None or not 0 < scale < math.inf:
        raise InputError(f"the transform {spec!r} is not known: use log, asinh:C with C above 0, or standardize")
    return Transform("asinh", scale)
