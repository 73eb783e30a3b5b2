"""What a model's columns are, how they were picked from the data, and how they were transformed."""

from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache
from typing import Any, Literal, Self

import numpy as np

from daskgmm.errors import InputError
from daskgmm.model.block import Block
from daskgmm.model.principal import PrincipalAxes

_FLOAT64_DIGITS = 17


@lru_cache(maxsize=64)
def numbered(count: int) -> tuple[str, ...]:
    """Names for features that have none."""
    return tuple(f"x{index}" for index in range(count))


@dataclass(frozen=True)
class Transform:
    """y = log(x), asinh(x / scale) or (x - shift) / scale. A fit sets the numbers of `standardize`."""

    kind: Literal["log", "asinh", "standardize"]
    scale: float = 1.0
    shift: float = 0.0

    def __str__(self) -> str:
        return f"asinh:{self.scale:g}" if self.kind == "asinh" else self.kind

    def forward(self, x: np.ndarray) -> np.ndarray:
        if self.kind == "log":
            with np.errstate(divide="ignore"):
                return np.log(np.maximum(x, 0))
        return np.arcsinh(x / self.scale) if self.kind == "asinh" else (x - self.shift) / self.scale

    def inverse(self, y: np.ndarray) -> np.ndarray:
        if self.kind == "log":
            return np.exp(y)
        return np.sinh(y) * self.scale if self.kind == "asinh" else y * self.scale + self.shift

    def log_slope(self, y: np.ndarray) -> np.ndarray:
        """log dy/dx, as a function of y."""
        if self.kind == "log":
            return -y
        if self.kind == "asinh":
            return np.log(2 / self.scale) - np.logaddexp(y, -y)
        return np.where(np.isnan(y), np.nan, -np.log(self.scale))


@dataclass(frozen=True)
class Features:
    """Everything needed to read the same features from other data.

    Attributes
    ----------
    names : one per feature. They are made up (x0, x1, ...) when `named` is false.
    transforms : by feature name.
    selection : JSON-ready options that picked the features (columns, feature dimension, missing values,
        error columns).
    pca, projects : if these are principal components, their axes and the features that they are made from.
    """

    names: tuple[str, ...]
    named: bool = True
    transforms: dict[str, Transform] = field(default_factory=dict)
    selection: dict[str, Any] = field(default_factory=dict)
    pca: PrincipalAxes | None = None
    projects: "Features | None" = None

    @classmethod
    def unnamed(cls, count: int) -> Self:
        return cls(numbered(count), named=False)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        transforms = {name: Transform(**fields) for name, fields in stored["transforms"].items()}
        return cls(tuple(stored["names"]), stored["named"], transforms, stored["selection"])

    def to_json(self) -> dict[str, Any]:
        """Without any principal axes."""
        transforms = {name: asdict(transform) for name, transform in self.transforms.items()}
        return {"names": list(self.names), "named": self.named, "transforms": transforms, "selection": self.selection}

    @property
    def inputs(self) -> "Features":
        """Those that are read from the data."""
        return self if self.projects is None else self.projects

    @property
    def changes_rows(self) -> bool:
        return bool(self.transforms) or self.pca is not None

    def projected(self, pca: PrincipalAxes) -> "Features":
        """The principal components of these features."""
        return Features(tuple(f"pc{axis + 1}" for axis in range(pca.count)), True, {}, self.selection, pca, self)

    def reads_like(self, other: "Features") -> bool:
        """Whether it has the same names and kinds of transform."""
        kinds = [{name: str(transform) for name, transform in each.transforms.items()} for each in (self, other)]
        return self.names == other.names and kinds[0] == kinds[1]

    def __len__(self) -> int:
        return len(self.names)

    def forward(self, rows: np.ndarray) -> np.ndarray:
        """Rows in the user's units, in the model's. Transformed rows are float64, and -inf outside log's domain."""
        if self.pca is not None:
            return self._scores(self.pca, self.inputs.forward(rows))
        if not self.transforms:
            return rows
        rows = rows.astype(np.float64, order="F")
        for column, transform in self._by_column():
            rows[:, column] = transform.forward(rows[:, column])
        return rows

    def _scores(self, pca: PrincipalAxes, rows: np.ndarray) -> np.ndarray:
        outside = self.inputs.outside_domain(rows)
        if outside is not None:
            rows = np.where(outside, np.nan, rows)
        if (infinite := np.isinf(rows)).any():
            name = self.inputs.names[infinite.any(axis=0).argmax()]
            raise InputError(f"Column {name!r} holds infinity. Declare it with --missing-value, or make it NaN.")
        scores = pca.scores(rows)
        if outside is not None:
            scores[outside.any(axis=1)] = -np.inf
        return scores

    def transformed(self, block: Block) -> Block:
        """A block in the user's units, in the model's."""
        if not self.changes_rows:
            return block
        return replace(block, rows=self.forward(block.rows), errors=self.scaled(block.errors))

    @property
    def scales(self) -> np.ndarray:
        """(D,) what each feature is divided by."""
        return np.array([self.transforms[name].scale if name in self.transforms else 1.0 for name in self.names])

    def scaled(self, errors: np.ndarray | None) -> np.ndarray | None:
        """A block's errors in the model's units. Only features under a linear transform have any."""
        if errors is None or not self.transforms:
            return errors
        return errors / (self.scales if errors.ndim == 2 else np.outer(self.scales, self.scales))

    def require_domain(self, rows: np.ndarray) -> None:
        """Refuse rows, in the user's units, that a transform cannot take."""
        for column, transform in self._by_column() if self.transforms else ():
            values = rows[:, column]
            if transform.kind == "log" and (values <= 0).any():
                raise InputError(
                    f"column {self.names[column]!r} holds {np.nanmin(values):g}, and log needs values above 0: "
                    "use asinh:C instead, or leave such values out with --where or --missing-value"
                )

    def outside_domain(self, rows: np.ndarray) -> np.ndarray | None:
        """Where transformed rows held a value of 0 or less under log; None if nowhere."""
        if not self.inputs.transforms:
            return None
        outside = rows == -np.inf
        if self.pca is None:
            outside &= [name in self.transforms and self.transforms[name].kind == "log" for name in self.names]
        return outside if outside.any() else None

    def inverse(self, rows: np.ndarray) -> np.ndarray:
        """Rows in the model's units, in the user's."""
        if self.pca is not None:
            return self.inputs.inverse(self.pca.restored(rows))
        if not self.transforms:
            return rows
        rows = rows.astype(np.float64, order="F")
        for column, transform in self._by_column():
            rows[:, column] = transform.inverse(rows[:, column])
        return rows

    def as_written(self, column: int, value: float, dtype: np.dtype) -> str:
        """The shortest text of the number, in the user's units, that was read as this `value` in rows of `dtype`."""
        transform = self.transforms.get(self.names[column])
        number = float(value if transform is None else transform.inverse(np.asarray(value)))
        # A transform and its inverse do not round-trip exactly, so each candidate is taken forward again.
        for rounded in (0.0, *(float(f"{number:.{digits}g}") for digits in range(1, _FLOAT64_DIGITS))):
            with np.errstate(over="ignore"):
                read = np.asarray(rounded, dtype)
            if (read if transform is None else transform.forward(read)) == value:
                number = rounded
                break
        return repr(number).removesuffix(".0")

    def log_jacobian(self, rows: np.ndarray) -> np.ndarray:
        """What turns the log-density of transformed rows into the user's units; gaps add nothing."""
        total = np.zeros(len(rows))
        for column, transform in self._by_column():
            with np.errstate(invalid="ignore"):
                total += np.nan_to_num(transform.log_slope(rows[:, column]))
        return total

    def only(self, kind: str) -> Self:
        transforms = {name: t for name, t in self.transforms.items() if t.kind == kind}
        return replace(self, transforms=transforms, pca=None, projects=None)

    def _by_column(self) -> list[tuple[int, Transform]]:
        return [(column, self.transforms[name]) for column, name in enumerate(self.names) if name in self.transforms]
