"""Boils a sample down to what the pictures need, at a cost that does not grow with the data."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from daskgmm.engine.threads import serial_blas, thread_map
from daskgmm.fitting import effort
from daskgmm.fitting.settings import Shape
from daskgmm.fitting.survey.sampling import head
from daskgmm.inference.anomalies import oddest_features, ordinary_components
from daskgmm.inference.clusters import clusters_of
from daskgmm.inference.membership import row_clusters
from daskgmm.inference.scoring import anomaly_scores
from daskgmm.kernels.estep import expect
from daskgmm.kernels.result import Wanted
from daskgmm.model.block import Block
from daskgmm.model.features import Features
from daskgmm.model.fitted import FittedModel
from daskgmm.model.mixture import Mixture
from daskgmm.report.atlas import atlas_of, cell_name
from daskgmm.report.components import overall, telling_features
from daskgmm.report.groups import by_cluster
from daskgmm.report.ranges import bin_edges, plot_range
from daskgmm.sources.source import Grid
from daskgmm.storage.report_data import Atlas, Cloud, Histogram, Oddities, ReportData

MOST_HISTOGRAMS, MOST_PLAIN_AXES = 20, 4
_HISTOGRAM_ROWS, _POINTS, _ODD_ROWS, _DRAWS = 100_000, 5_000, 15, 2_000
_SCORING_SECONDS = 0.3  # Modelled, as the fit's own effort is, so that a report is reproducible.
_GAP_COST = 40  # How much dearer a row with gaps may be.


def digest(
    model: FittedModel,
    sample: Block,
    n_rows: int,
    worst: Block | None = None,
    grid: Grid | None = None,
    features: Sequence[int] | None = None,
) -> ReportData:
    """`sample` is a sample of `n_rows` rows, and `worst` the least likely of them all, if known."""
    mixture, sample = model.mixture, replace(sample, labels=None)
    columns = telling_features(mixture, MOST_HISTOGRAMS) if features is None else features
    binned, scored = head(sample, _HISTOGRAM_ROWS), _affordable(sample, mixture, _SCORING_SECONDS)
    with serial_blas():
        histograms = [_histogram(binned, int(column), mixture) for column in columns]
        cloud = _cloud(scored, mixture, features)
        atlas = None if grid is None else _atlas(model, scored, len(scored) / n_rows, grid)
        suspects = scored if worst is None else _affordable(worst, mixture, _SCORING_SECONDS / 3)
        oddities = _oddities(model, suspects, len(scored) if worst is None else n_rows, grid)
    return ReportData(len(binned), histograms, cloud, oddities, atlas)


def digest_without_data(model: FittedModel, features: Sequence[int] | None = None) -> ReportData:
    """Only ranges and axes, which come from the model's own draws."""
    bare = FittedModel(model.mixture, Features.unnamed(len(model.features)))  # It draws in the model's units.
    rows = bare.draw(_DRAWS, np.random.default_rng(0))[0]
    data = digest(bare, Block(rows, range(_DRAWS)), _DRAWS, features=features)
    histograms = [each._replace(densities=np.empty(0), outside=0.0) for each in data.histograms]
    return ReportData(0, histograms, data.cloud)


def _affordable(block: Block, mixture: Mixture, seconds: float) -> Block:
    incomplete = np.isnan(block.rows[:1000]).any(1).sum() / 1000
    row_seconds = effort.row_seconds(Shape.of(mixture), mixture.n_features) * (1 + _GAP_COST * incomplete)
    return block.take(slice(max(int(seconds / row_seconds), 4 * _ODD_ROWS)))


def _atlas(model: FittedModel, sample: Block, share: float, grid: Grid) -> Atlas:
    mixture = model.mixture

    def mapped(label: Callable[[Block], np.ndarray]) -> Atlas:
        labels = np.concatenate(thread_map(label, sample.split(len(sample) // 8 + 1)))
        return atlas_of(grid, sample.position_array, labels, share, len(model.features.inputs))

    atlas = mapped(partial(_components, mixture))
    if not by_cluster(model):
        return atlas
    return atlas._replace(clusters=mapped(partial(row_clusters, mixture, clusters_of(model))).components)


def _components(mixture: Mixture, block: Block) -> np.ndarray:
    components = expect(block, mixture, Wanted(components=True)).components
    assert components is not None
    return components


def _histogram(sample: Block, column: int, mixture: Mixture) -> Histogram:
    values = sample.rows[:, column].astype(np.float64)
    seen = ~np.isnan(values)
    values, weights = values[seen], None if sample.weights is None else sample.weights[seen]
    spread = mixture.means[:, column], np.sqrt(mixture.variances[:, column])
    edges = bin_edges(values, *plot_range(values, *spread, mixture.weights))
    counts = np.histogram(values, edges, weights=weights)[0]
    total = float(len(values) if weights is None else weights.sum()) or 1.0
    return Histogram(column, edges, counts / np.diff(edges) / total, max(float(1 - counts.sum() / total), 0.0))


def _cloud(sample: Block, mixture: Mixture, features: Sequence[int] | None) -> Cloud:
    shown, count = _shown_rows(sample, min(_POINTS, 2_000_000 // mixture.n_features)), mixture.n_features
    plain = [int(column) for column in (range(count) if features is None else features)]
    result = expect(shown, mixture, Wanted(components=True, filled=len(plain) > MOST_PLAIN_AXES))
    assert result.components is not None
    if result.filled is None:
        centre, directions, explained = np.zeros(count), 1.0 * (np.arange(count)[:, None] == plain), list[float]()
        points = shown.rows[:, plain].astype(np.float64)
    else:
        (centre, scales), plain = overall(mixture), []
        axes, explained = _principal_axes((result.filled - centre) / scales)
        directions = axes / scales[:, None]
        points = (result.filled - centre) @ directions
    return Cloud(points, result.components, shown.position_array, plain, centre, directions, explained)


def _shown_rows(sample: Block, count: int) -> Block:
    """Dots cannot show weights, so heavier rows are likelier to get one."""
    if sample.weights is None:
        return sample.take(slice(count))
    keys = np.random.default_rng(0).exponential(size=len(sample)) / sample.weights
    return sample.take(np.sort(np.argsort(keys)[:count]))


def _principal_axes(standardized: np.ndarray) -> tuple[np.ndarray, list[float]]:
    """Three of them, by subspace iteration, which forms nothing of size D x D. Clipping stops outliers taking one."""
    rows = np.clip(standardized, -5, 5)
    basis = np.random.default_rng(0).normal(size=(rows.shape[1], min(rows.shape[1], 10)))
    for _ in range(4):
        basis = np.linalg.qr(rows.T @ (rows @ basis))[0]
    projected = rows @ basis
    variances, rotation = np.linalg.eigh(projected.T @ projected)
    axes = basis @ rotation[:, :-4:-1]
    return axes * np.where(axes.sum(0) < 0, -1, 1), (np.abs(variances[:-4:-1]) / ((rows**2).sum() or 1)).tolist()


def _oddities(model: FittedModel, suspects: Block, among: int, grid: Grid | None) -> Oddities:
    """Ranked as `predict` flags anomalies, so that a row with gaps is judged by the features it has."""
    parts = thread_map(lambda block: anomaly_scores(model, block), suspects.split(max(len(suspects) // 4, 4096)))
    order = np.argsort(np.concatenate(parts))[:_ODD_ROWS]
    odd = replace(suspects.take(order), labels=None)
    result = expect(odd, model.mixture, Wanted(components=True))
    nearest = _components(model.mixture.gaussians, odd)
    assert result.components is not None
    return Oddities(
        [str(place) if grid is None else cell_name(grid, place) for place in odd.position_array],
        odd.rows if model.features.pca else model.features.inverse(odd.rows),
        result.scores + model.features.log_jacobian(odd.rows),
        result.components,
        oddest_features(odd.rows, ordinary_components(model.gaussians, odd.rows, nearest), model.mixture),
        among,
    )
