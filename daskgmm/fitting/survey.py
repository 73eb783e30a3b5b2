"""The first pass: it validates and counts the rows, and draws a sample that is the same for any chunking."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from daskgmm.errors import InputError
from daskgmm.fitting.keeping import Lowest
from daskgmm.fitting.settings import Settings, Shape
from daskgmm.kernels.hashing import row_keys
from daskgmm.model.block import Block, concatenate
from daskgmm.model.covariances import Dense
from daskgmm.model.features import Features, Transform
from daskgmm.model.statistics import Statistics
from daskgmm.sources.source import Source

MOST_CLASSES = 2048
_SAMPLE_BYTES = 96 * 10**6
_LARGEST_VALUE = 1e140  # Sums of squares must stay finite.


@dataclass(frozen=True, eq=False)
class Survey:
    """What the first pass found. Rows and moments are in the model's units.

    Attributes
    ----------
    features : the source's, with the numbers of `standardize` set.
    n_rows, weight : of the rows that take part.
    log_jacobian : the weighted total, which puts a log-likelihood in the user's units.
    sample : uniform and in random order, so that any prefix is a sample too.
    class_rows : a few rows of every class, however rare.
    class_moments : a component a class, if every row is labelled and complete.
    """

    features: Features
    n_rows: int
    n_skipped: int
    n_incomplete: int
    weight: float
    low: np.ndarray
    high: np.ndarray
    log_jacobian: float
    sample: Block
    classes: tuple[Any, ...] = ()
    class_rows: Block | None = None
    class_moments: Statistics | None = None

    @property
    def holds_every_row(self) -> bool:
        return len(self.sample) == self.n_rows


def sample_size(settings: Settings, shapes: list[Shape], n_features: int) -> int:
    """It follows the model, not the data. Plain EM needs a sample only for its start."""
    parameters = max(shape.n_parameters(n_features) for shape in shapes)
    useful = 50_000 if settings.algorithm == "em" else min(max(200_000, 200 * parameters), 500_000)
    needed = max(shape.rows_needed(n_features) for shape in shapes)
    return max(min(useful, _SAMPLE_BYTES // (8 * n_features + 16)), needed)


def first_share(source: Source, settings: Settings, size: int) -> float:
    """The share of rows that are candidates for the sample, with a margin for those that may be left out."""
    if source.filtered:
        return 1.0
    margin = 8 if source.grid is not None or source.labelled or settings.missing == "drop" else 1.1
    return min(1.0, margin * size / max(source.n_rows, 1))


@dataclass(frozen=True, eq=False)
class _ClassTally:
    rows: Lowest
    moments: Statistics | None

    def __add__(self, other: Self) -> Self:
        moments = None if self.moments is None or other.moments is None else self.moments + other.moments
        return type(self)(self.rows + other.rows, moments)


@dataclass(frozen=True, eq=False)
class Tally:
    """The survey of some blocks."""

    counts: np.ndarray  # rows, skipped, incomplete, unlabelled
    sums: np.ndarray  # weight, log-Jacobian
    low: np.ndarray
    high: np.ndarray
    sample: Lowest
    columns: Statistics | None  # each column as one component of one feature
    classes: dict[Any, _ClassTally]

    def __add__(self, other: Self) -> Self:
        classes = self.classes | {c: self.classes[c] + t if c in self.classes else t for c, t in other.classes.items()}
        _refuse_many_classes(len(classes))
        columns = self.columns
        if columns is not None and other.columns is not None:
            anchor = np.where(columns.mass[:, None] > 0, columns.anchor, other.columns.anchor)
            columns = (columns.about(anchor) + other.columns).centred()
        return type(self)(
            self.counts + other.counts,
            self.sums + other.sums,
            np.fmin(self.low, other.low),
            np.fmax(self.high, other.high),
            self.sample + other.sample,
            columns,
            classes,
        )


@dataclass(frozen=True)
class Surveyor:
    """Tallies a block. Rows whose key is in the lowest `share` of all keys may enter the sample."""

    features: Features
    shape: Shape
    seed: int
    size: int
    share: float

    def __call__(self, block: Block) -> Tally:
        rows, keys = block.rows, row_keys(block, self.seed)
        low, high = _reduce_columns(np.minimum, rows, np.inf), _reduce_columns(np.fmax, rows, -np.inf)
        incomplete = 0
        if np.isnan(low).any():
            low, incomplete = _reduce_columns(np.fmin, rows, np.inf), int(np.isnan(rows).any(1).sum())
        self._refuse_extremes(low, high)
        jacobian = 0.0
        if self.features.transforms:
            jacobian = (self.features.log_jacobian(rows) * (1 if block.weights is None else block.weights)).sum()
        unlabelled = 0 if block.labels is None else np.count_nonzero(block.labels < 0)
        return Tally(
            np.array([len(block), block.skipped, incomplete, unlabelled]),
            np.array([block.total_weight, jacobian]),
            low,
            high,
            Lowest.of(block, keys, None if self.share >= 1 else keys < int(self.share * 2**64), self.size),
            _column_moments(block) if self.features.only("standardize").transforms else None,
            {} if block.labels is None else self._tally_classes(block, block.labels, keys, incomplete == 0),
        )

    def _refuse_extremes(self, low: np.ndarray, high: np.ndarray) -> None:
        extreme = np.maximum(-low, high)
        if extreme.max() > _LARGEST_VALUE:
            name, value = self.features.names[extreme.argmax()], extreme.max()
            found = "infinity" if np.isinf(value) else f"a value of size {value:.3g}, too large to square"
            raise InputError(f"Column {name!r} holds {found}. Declare it with --missing-value, or replace it with NaN.")

    def _tally_classes(self, block: Block, labels: np.ndarray, keys: np.ndarray, complete: bool) -> dict[Any, Any]:
        order, counts = np.argsort(labels, kind="stable"), np.bincount(labels + 1)
        _refuse_many_classes(int(np.count_nonzero(counts[1:])))
        tallies, limit = {}, 100 * self.shape.n_components
        for label, members in zip(block.classes, np.split(order, np.cumsum(counts)[:-1])[1:], strict=False):
            if len(members):
                own = replace(block.take(members), labels=np.zeros(len(members), np.int32), classes=(label,))
                moments = _moments(own, self.shape.family.form is Dense) if complete else None
                tallies[label] = _ClassTally(Lowest.of(own, keys[members], None, limit), moments)
        return tallies


def conclude(tally: Tally, features: Features, dense_pooled: bool) -> Survey:
    """The survey of the whole data, or a refusal of data that cannot be fitted."""
    (n_rows, skipped, incomplete, unlabelled), (weight, jacobian) = tally.counts.tolist(), tally.sums.tolist()
    if n_rows == 0:
        cause = (
            f"all {skipped:,} have gaps, no label or zero weight"
            if skipped
            else "none passes the filter, if there is one"
        )
        raise InputError(f"There are no rows to fit (n_samples = 0): {cause}. Check the data and its options.")
    if (unseen := tally.low > tally.high).any():
        raise InputError(
            f"Column {features.names[unseen.argmax()]!r} has no values at all. Leave it out with --exclude."
        )
    classes = tuple(sorted(tally.classes))
    sample, class_rows, moments = tally.sample.in_order().with_classes(classes), None, None
    if classes:
        class_rows = concatenate([tally.classes[label].rows.in_order() for label in classes])
    bounds = np.array([tally.low, tally.high])
    if tally.columns is not None:
        features = _with_standardization(features, tally.columns.centred())
        scaling = features.only("standardize")
        sample, bounds = _rescaled(sample, scaling), scaling.forward(bounds)
        class_rows = None if class_rows is None else _rescaled(class_rows, scaling)
        jacobian -= tally.columns.mass @ np.log(_scales(scaling))
    if classes and not incomplete and not unlabelled:
        moments = _stack(
            [tally.classes[label].moments for label in classes], features.only("standardize"), dense_pooled
        )
    return Survey(
        features,
        n_rows,
        skipped,
        incomplete,
        weight,
        bounds[0],
        bounds[1],
        jacobian,
        sample,
        classes,
        class_rows,
        moments,
    )


def _reduce_columns(reduction: np.ufunc, rows: np.ndarray, initial: float) -> np.ndarray:
    """NumPy reduces long rows far faster than many short ones, so narrow rows are first laid side by side."""
    whole = len(rows) // 256 * 256
    if whole > 1024 and rows.flags.c_contiguous:
        folded = reduction.reduce(rows[:whole].reshape(whole // 256, -1)).reshape(256, -1)
        rows = np.concatenate([folded, rows[whole:]])
    return reduction.reduce(rows, initial=initial).astype(np.float64)


def _refuse_many_classes(count: int) -> None:
    if count > MOST_CLASSES:
        raise InputError(f"The labels have more than {MOST_CLASSES:,} distinct values. Name a column of classes.")


def _moments(block: Block, dense: bool) -> Statistics:
    weights = np.ones(len(block)) if block.weights is None else block.weights
    anchor = weights @ block.rows / weights.sum()
    centred = block.rows - anchor
    weighted = centred if block.weights is None else centred * weights[:, None]
    second = weighted.T @ centred if dense else np.einsum("nd,nd->d", weighted, centred)
    return Statistics(anchor[None], weights.sum()[None], (weights @ centred)[None], second[None])


def _column_moments(block: Block) -> Statistics:
    weights, observed = np.ones(len(block)) if block.weights is None else block.weights, ~np.isnan(block.rows)
    mass = weights @ observed
    anchor = weights @ np.where(observed, block.rows, 0) / np.where(mass > 0, mass, 1)
    centred = np.where(observed, block.rows - anchor, 0)
    return Statistics(anchor[:, None], mass, (weights @ centred)[:, None], (weights @ centred**2)[:, None])


def _with_standardization(features: Features, columns: Statistics) -> Features:
    deviations = np.sqrt(np.maximum(columns.second[:, 0], 0) / columns.mass)
    transforms = dict(features.transforms)
    for name in features.only("standardize").transforms:
        column = features.names.index(name)
        transforms[name] = Transform("standardize", float(deviations[column]) or 1.0, float(columns.anchor[column, 0]))
    return replace(features, transforms=transforms)


def _rescaled(block: Block, scaling: Features) -> Block:
    return replace(block, rows=np.ascontiguousarray(scaling.forward(block.rows)))


def _scales(scaling: Features) -> np.ndarray:
    return np.array([scaling.transforms[name].scale if name in scaling.transforms else 1.0 for name in scaling.names])


def _stack(parts: list[Any], scaling: Features, dense_pooled: bool) -> Statistics:
    anchor, mass, first, second = (
        np.concatenate([getattr(part, name) for part in parts]) for name in ("anchor", "mass", "first", "second")
    )
    scales = _scales(scaling)
    second = second / (np.outer(scales, scales) if second.ndim == 3 else scales**2)
    return Statistics(scaling.forward(anchor), mass, first / scales, second.sum(0)[None] if dense_pooled else second)
