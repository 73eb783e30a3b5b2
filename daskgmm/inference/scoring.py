"""Per-row results of a fitted model, a block at a time."""

from dataclasses import dataclass, replace

import numpy as np

from daskgmm.inference.anomalies import comparable_scores, needs_filled_rows, oddest_features, ordinary_components
from daskgmm.kernels.estep import expect
from daskgmm.kernels.result import LOG_JOINT, Expectation, Wanted, weighted_total
from daskgmm.model.block import Block
from daskgmm.model.fitted import FittedModel
from daskgmm.model.mixture import Mixture
from daskgmm.model.objective import Point
from daskgmm.model.overfitting import sum_of_squares

_CELLS = 1 << 20


def _components_are_classes(mixture: Mixture) -> bool:
    return mixture.owners is None or mixture.owners.tolist() == list(range(mixture.n_components))


def class_probabilities(probabilities: np.ndarray, mixture: Mixture, n_classes: int) -> np.ndarray:
    assert mixture.owners is not None
    if mixture.n_components == n_classes and _components_are_classes(mixture):
        return probabilities
    order, totals = np.argsort(mixture.owners), np.zeros((len(probabilities), n_classes), probabilities.dtype)
    present, starts = np.unique(mixture.owners[order], return_index=True)
    totals[:, present] = np.add.reduceat(probabilities[:, order], starts, axis=1)
    return totals


def point_of(mixture: Mixture, device: str, block: Block) -> Point:
    """A block's total log-likelihood and sums, which add."""
    result = expect(replace(block, labels=None), mixture, Wanted(statistics=True), device)
    assert result.statistics is not None
    return Point(mixture, result.log_likelihood, result.statistics)


def anomaly_scores(model: FittedModel, block: Block) -> np.ndarray:
    """(n,) what the anomaly threshold is compared with. For most rows it is the log-density on the fitted scale."""
    model = model.gaussians
    wanted = Wanted(components=True, filled=needs_filled_rows(model))
    result = expect(replace(block, labels=None), model.mixture, wanted)
    return comparable_scores(model, block.rows, result)


@dataclass(frozen=True)
class Scorer:
    """Called on a block, gives arrays with a row for each of its rows.

    They are, as asked for, `log_density` in the user's units, `component` (a classifier's class), `probability`,
    `anomaly` with `odd_feature`, and `filled`.

    A row with a value outside log's domain has no density: its `log_density` is -inf, and it is an anomaly. Its other
    results come from its other features.
    """

    model: FittedModel
    components: bool = True
    probabilities: bool = False
    anomaly_rate: float | None = None
    impute: bool = False
    device: str = "cpu"
    densities: bool = True

    def __post_init__(self) -> None:
        if self.anomaly_rate is not None:
            self.model.anomaly_threshold(self.anomaly_rate)  # Refuses a bad rate before any work.

    def __call__(self, block: Block) -> dict[str, np.ndarray]:
        outside = self.model.features.outside_domain(block.rows)
        if outside is None:
            return self._score(block)
        columns = self._score(block.with_gaps(outside))
        impossible = outside.any(axis=1)
        verdicts = {"log_density": -np.inf, "anomaly": True, "odd_feature": outside[impossible].argmax(axis=1)}
        for name in verdicts.keys() & columns.keys():
            columns[name][impossible] = verdicts[name]
        return columns

    def _score(self, block: Block) -> dict[str, np.ndarray]:
        model, features, flagging = self.model, self.model.features, self.anomaly_rate is not None
        pooling = not _components_are_classes(model.mixture) and (self.components or self.probabilities)
        if pooling and len(block) > (most := 1 + _CELLS // model.mixture.n_components):
            parts = [self._score(part) for part in block.split(most)]  # Classes need every component's probability.
            return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        wanted = Wanted(
            components=self.components or flagging,
            probabilities=self.probabilities or pooling,
            filled=self.impute or (flagging and needs_filled_rows(model)),
            densities=self.densities or flagging,
        )
        result = expect(
            block if block.labels is None else replace(block, labels=None), model.mixture, wanted, self.device
        )
        components, probabilities = result.components, result.probabilities
        if pooling and probabilities is not None:
            probabilities = class_probabilities(probabilities, model.mixture, len(model.classes))
            components = np.where(np.isfinite(result.scores), probabilities.argmax(1), -1).astype(np.int32)

        columns = {"log_density": result.scores} if self.densities else {}
        if self.densities and features.transforms:
            columns["log_density"] = result.scores + features.log_jacobian(block.rows)
        if self.components and components is not None:
            columns["component"] = components
        if self.probabilities and probabilities is not None:
            columns["probability"] = probabilities.astype(block.rows.dtype, copy=False)
        if self.anomaly_rate is not None:
            columns |= self._flag(block, result, model.anomaly_threshold(self.anomaly_rate))
        if self.impute and result.filled is not None:
            columns["filled"] = features.inverse(result.filled)
        return columns

    def _flag(self, block: Block, result: Expectation, threshold: float) -> dict[str, np.ndarray]:
        model = self.model.gaussians
        if model is not self.model:
            result = expect(block, model.mixture, Wanted(components=True), self.device)
        assert result.components is not None
        flagged = comparable_scores(model, block.rows, result) < threshold
        rows = block.rows[flagged]
        components = ordinary_components(model, rows, result.components[flagged])
        odd = np.full(len(block), -1, np.int32)
        odd[flagged] = oddest_features(rows, components, model.mixture)
        return {"anomaly": flagged, "odd_feature": odd}


def class_log_probabilities(model: FittedModel, block: Block) -> np.ndarray:
    """(n, classes) float64, summed as logs, so that they hold where a probability underflows. On the CPU only.

    Without classes, each component is one, and any noise is left out.
    """
    mixture = model.mixture
    outside = model.features.outside_domain(block.rows)
    block = replace(block if outside is None else block.with_gaps(outside), labels=None)
    classes = mixture.classes if model.classes else np.arange(mixture.n_components)
    logs = np.full((len(block), len(model.classes) or len(classes)), -np.inf)
    order = np.argsort(classes, kind="stable")
    present, starts = np.unique(classes[order], return_index=True)
    size = 1 + _CELLS // mixture.n_components
    with np.errstate(invalid="ignore"):  # A row with nothing observed is NaN throughout.
        for start in range(0, len(block), size):
            log_joint = expect(block.take(slice(start, start + size)), mixture, LOG_JOINT).probabilities
            assert log_joint is not None
            by_class = np.logaddexp.reduceat(log_joint[:, order].astype(np.float64), starts, axis=1)
            by_class -= by_class.max(axis=1, keepdims=True)
            # Summed in the rows' precision, so that a probability which rounds to 1 has a log of 0.
            totals = np.exp(by_class).sum(axis=1, keepdims=True, dtype=block.rows.dtype)
            logs[start : start + size, present] = by_class - np.log(totals)
    return logs


@dataclass(frozen=True)
class LikelihoodTotals:
    """Called on a block, gives its log-likelihood in the user's units, its ambiguity, and Σw and Σw² of scored rows."""

    model: FittedModel
    device: str = "cpu"

    def __call__(self, block: Block) -> np.ndarray:
        features = self.model.features
        outside = features.outside_domain(block.rows)
        if outside is not None:
            block = block.with_gaps(outside)
        result = expect(block, self.model.mixture, Wanted(), self.device)
        scored, total = ~np.isnan(result.scores), weighted_total(result.scores, block.weights)
        if features.transforms:
            total += weighted_total(features.log_jacobian(block.rows), block.weights)
        if outside is not None and block.row_weights[impossible := outside.any(axis=1)].any():
            scored |= impossible
            total = -np.inf
        weights = scored if block.weights is None else scored * block.weights
        return np.array([total, result.ambiguity, weights.sum(), sum_of_squares(weights.astype(float))])
