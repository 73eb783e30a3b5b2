"""Each row's measurement errors: where they come from, and their checks."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from daskgmm.errors import InputError
from daskgmm.model.features import Features
from daskgmm.sources.dataset import Field
from daskgmm.sources.names import Catalogue, Ref
from daskgmm.sources.options import Options
from daskgmm.text import listing

GIVEN_ERRORS = Ref(Field("\0errors", "number"))  # Stands for an array that the user gave beside the data.
_ROUNDING = 1e-6  # A published correlation of 1 may be a little over.


class ErrorColumns(NamedTuple):
    """By the index of a feature, or of two, the name and place of a column. `deviations` is None for an array."""

    deviations: dict[int, tuple[str, Ref]] | None
    correlations: dict[tuple[int, int], tuple[str, Ref]]

    @classmethod
    def of(cls, catalogue: Catalogue, columns: tuple[str, ...], options: Options) -> "ErrorColumns | None":
        """`columns` are the dataset's names for the features."""
        if not options.has_errors:
            if options.error_correlations:
                raise InputError("--error-correlations needs the errors themselves: give --errors too")
            return None
        deviations = _deviations(catalogue, columns, options.errors) if options.names_errors else None
        correlations = {}
        for pair, name in (options.error_correlations or {}).items():
            places = sorted({columns.index(each) for each in pair if each in columns})
            if len(places) != 2 or len(pair) != 2 or not (deviations is None or deviations.keys() >= set(places)):
                raise InputError(
                    f"--error-correlations names {':'.join(pair)}, which is not a pair of features that have errors: "
                    "write x:y=COLUMN, and give both in --errors"
                )
            correlations[places[0], places[1]] = _numeric(catalogue, name, "--error-correlations")
        return cls(deviations, correlations)

    @property
    def refs(self) -> list[Ref]:
        named = [ref for _, ref in (*(self.deviations or {}).values(), *self.correlations.values())]
        return named + [GIVEN_ERRORS] * (self.deviations is None)

    def to_json(self, names: tuple[str, ...]) -> dict[str, Any]:
        """For a model to find the same columns in other data. An array leaves only the fact that there were errors."""
        if self.deviations is None:
            return {"errors": {}}
        pairs = [[names[i], names[j], name] for (i, j), (name, _) in self.correlations.items()]
        return {"errors": {names[i]: name for i, (name, _) in self.deviations.items()}, "error_correlations": pairs}

    def require_linear(self, features: Features) -> None:
        for index, name in enumerate(features.names):
            transform = features.transforms.get(name)
            if transform and transform.kind != "standardize" and (self.deviations is None or index in self.deviations):
                raise InputError(
                    f"{name!r} has both measurement errors and the transform {transform}, after which they would not "
                    "be Gaussian: transform the values and their errors yourself, or drop the transform"
                )

    def read(self, numbers: Callable[[Ref], np.ndarray], rows: np.ndarray, place: "Place") -> np.ndarray:
        """(n, D) standard deviations or (n, D, D) covariances, with 0 at the gaps of `rows`."""
        seen = ~np.isnan(rows)
        labels = [f"the error of {name!r}" for name in place.features]
        if self.deviations is None:
            errors = np.asarray(numbers(GIVEN_ERRORS), np.float64)
        else:
            errors = np.zeros(rows.shape)
            for index, (name, ref) in self.deviations.items():
                errors[:, index], labels[index] = numbers(ref), f"the error column {name!r}"
        if errors.ndim == 3 and self.correlations:
            raise InputError("the errors are whole covariance matrices already: leave out error_correlations")
        if not seen.all():
            errors = np.where(seen if errors.ndim == 2 else seen[:, :, None] & seen[:, None], errors, 0)
        sizes = errors if errors.ndim == 2 else errors.diagonal(0, 1, 2)
        place.require_within(
            sizes, 0, 1e140, labels, "an error must be finite and not negative wherever there is a value"
        )
        if self.correlations:
            errors = self._correlated(numbers, errors, place)
        if errors.ndim == 3:
            _require_semi_definite(errors, place)
        return errors

    def _correlated(self, numbers: Callable[[Ref], np.ndarray], deviations: np.ndarray, place: "Place") -> np.ndarray:
        matrices = deviations[:, :, None] ** 2 * np.eye(deviations.shape[1])
        for (i, j), (name, ref) in self.correlations.items():
            products = deviations[:, i] * deviations[:, j]
            values = np.where(products > 0, numbers(ref), 0)
            most = 1 + _ROUNDING
            place.require_within(
                values[:, None], -most, most, [f"the column {name!r}"], "a correlation is from -1 to 1"
            )
            matrices[:, i, j] = matrices[:, j, i] = np.clip(values, -1, 1) * products
        return matrices


class Place(NamedTuple):
    """What a message calls a block's rows and columns."""

    positions: range | np.ndarray
    features: tuple[str, ...]

    def require_within(self, values: np.ndarray, low: float, high: float, labels: list[str], rule: str) -> None:
        if len(values) and not low <= values.min() <= values.max() <= high:
            row, column = np.argwhere(~((values >= low) & (values <= high)))[0]
            raise self.error(f"{labels[column]} is {values[row, column]:g}", row, rule)

    def error(self, found: str, row: int, rule: str) -> InputError:
        return InputError(
            f"{found} at row {self.positions[row]:,}: {rule}; correct it, or leave such rows out with --where"
        )


def _require_semi_definite(matrices: np.ndarray, place: Place) -> None:
    """By Cholesky's elimination on all the rows at once. A pivot that is not positive names the column."""
    size = matrices.shape[1]
    work = matrices.transpose(1, 2, 0).copy()
    deviations = np.sqrt(work[range(size), range(size)])
    work[range(size), range(size)] += size * _ROUNDING * deviations**2 + np.finfo(float).tiny
    sound = np.empty((size, len(matrices)), bool)
    with np.errstate(all="ignore"):
        for p in range(size):
            sound[p] = (np.abs(work[p, :p] - work[:p, p]) <= _ROUNDING * deviations[p] * deviations[:p]).all(0)
        for p in range(size):
            sound[p] &= work[p, p] > 0
            for i in range(p + 1, size):
                work[i, p + 1 : i + 1] -= work[i, p] / work[p, p] * work[p + 1 : i + 1, p]
    if not sound.all():
        row, column = np.argwhere(~sound.T)[0]
        found = f"the error of {place.features[column]!r} has impossible covariances with those before it"
        raise place.error(found, row, "a row's error matrix must be symmetric and positive semi-definite")


def _numeric(catalogue: Catalogue, name: str, option: str) -> tuple[str, Ref]:
    ref = catalogue.single(name, option)
    if ref.field.kind != "number":
        raise InputError(f"column {name!r} does not hold numbers ({option}): convert it, or name another")
    return name, ref


def _deviations(catalogue: Catalogue, columns: tuple[str, ...], named: Any) -> dict[int, tuple[str, Ref]]:
    """From {feature: column}, or a column for each feature in order. A field of several parts stands for them all."""
    if isinstance(named, dict):
        sides = [[catalogue.features((name,), "--errors") for name in pair] for pair in named.items()]
    else:
        sides = [[list(columns), [part for name in named for part in catalogue.features((name,), "--errors")]]]
    deviations = {}
    for features, errors in sides:
        if len(features) != len(errors):
            raise InputError(
                f"--errors gives {listing(errors)} for {listing(features)}: name one column for each, as in x=x_error"
            )
        if set(features).isdisjoint(columns):
            raise InputError(
                f"--errors names {listing(features)}, which is not among the features ({listing(columns)}): "
                "write FEATURE=COLUMN, or add it to --columns"
            )
        for feature, name in zip(features, errors, strict=True):
            if feature in columns:
                deviations[columns.index(feature)] = _numeric(catalogue, name, "--errors")
    return deviations


def error_cells(options: Options, n_features: int) -> int:
    """The numbers that a block holds for each row's errors."""
    if not options.has_errors:
        return 0
    dense = options.error_correlations or (not options.names_errors and np.ndim(options.errors) == 3)
    return n_features**2 if dense else n_features


def with_stored_errors(options: Options, features: Features) -> Options:
    """With the error columns that a model was fitted with, unless others are given."""
    stored = features.selection
    if options.errors is not None or not stored.get("errors"):
        return options
    pairs = {tuple(pair): name for *pair, name in stored["error_correlations"]}
    return options._replace(errors=stored["errors"], error_correlations=options.error_correlations or pairs)
