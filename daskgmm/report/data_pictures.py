"""The model drawn over the data: histograms, scatter plots, and the four panels of a single feature."""

from itertools import combinations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array

from daskgmm.model.covariances import Dense, LowRank
from daskgmm.model.features import Transform
from daskgmm.model.fitted import FittedModel
from daskgmm.model.mixture import Mixture
from daskgmm.report.canvas import BARS, INK, WIDTH, Picture, axis_name, corner_note, padded, panels, set_scale, styled
from daskgmm.report.components import heaviest
from daskgmm.report.groups import groups_of
from daskgmm.report.ranges import plot_range
from daskgmm.report.text import percent
from daskgmm.storage.report_data import Cloud, Histogram, ReportData

MOST_CURVES, MOST_ELLIPSES = 600, 40  # in a figure, and in a panel
_MOST_NAMED = 20
_CELLS_AT_ONCE = 100_000  # of points x components
_STEPS = np.sinh(np.linspace(-1.45, 1.45, 33)) * 2  # along a curve, in deviations; closer at its peak


def _transform(model: FittedModel, feature: int) -> Transform | None:
    return model.features.transforms.get(model.features.names[feature])


def _name(model: FittedModel, feature: int, width: int = 30) -> str:
    return axis_name(model.features.names[feature], _transform(model, feature), width)


@styled
def histograms(model: FittedModel, data: ReportData) -> Picture:
    count = len(data.histograms)
    columns = count if count <= 3 else 2 if count == 4 else 3 if count in (5, 6, 9) else 4
    figure, grid = panels(count, columns, 2.3 if columns <= 2 else 1.5, margins=(0.2, 0.2, 0.35, 0.3))
    for axes, histogram in zip(grid, data.histograms, strict=True):
        _draw_bars(axes, histogram)
        peak = _draw_curves(axes, model, histogram, MOST_CURVES // count)
        _frame_density(axes, model, histogram, peak)
        axes.set_title(_name(model, histogram.feature, 120 // columns))
    return figure


@styled
def one_feature(model: FittedModel, data: ReportData) -> Picture:
    figure, (raw, bars, curves, both) = panels(4, 2, 2.2, margins=(0.8, 0.15, 0.35, 0.5))
    histogram, cloud = data.histograms[0], data.cloud
    name, transform = _name(model, histogram.feature, 36), _transform(model, histogram.feature)
    groups = groups_of(model)
    _draw_dots(raw, cloud.positions, cloud.points[:, 0], to_rgba_array(groups.colours)[cloud.components])
    raw.set(title=f"The values, coloured by {groups.noun}", xlabel="row", ylabel=name)
    set_scale(raw.xaxis, padded(0, cloud.positions.max(), 0.02), whole=True)
    set_scale(raw.yaxis, padded(*histogram.edges[[0, -1]]), transform)

    for axes in (bars, both):
        _draw_bars(axes, histogram)
    peak = max(_draw_curves(axes, model, histogram, MOST_CURVES // 2, axes is both) for axes in (curves, both))
    titles = ("Their histogram", "The weighted components", "The components and their sum over the histogram")
    for axes, title in zip((bars, curves, both), titles, strict=True):
        _frame_density(axes, model, histogram, peak)
        axes.set(title=title, xlabel=name)
    return figure


def _draw_bars(axes: Axes, histogram: Histogram) -> None:
    if len(histogram.densities):
        axes.fill(np.repeat(histogram.edges, 2), [0, *np.repeat(histogram.densities, 2), 0], color=BARS, lw=0)
    if histogram.outside >= 0.001:
        corner_note(axes, f"{percent(histogram.outside)} off the axis")


def _draw_curves(axes: Axes, model: FittedModel, histogram: Histogram, most: int, with_sum: bool = True) -> float:
    """Gives the height that the sum reaches, leaving out narrow spikes."""
    mixture = model.mixture
    means, deviations = mixture.means[:, histogram.feature], np.sqrt(mixture.variances[:, histogram.feature])
    peaks, shown = mixture.proportions / deviations / np.sqrt(2 * np.pi), heaviest(mixture, most)
    curves = np.stack([means[:, None] + deviations[:, None] * _STEPS, peaks[:, None] * np.exp(-(_STEPS**2) / 2)], 2)
    colours, width = to_rgba_array(groups_of(model).colours)[shown], 1.2 if len(shown) <= _MOST_NAMED else 0.6
    axes.add_collection(LineCollection(list(curves[shown]), colors=colours, linewidths=width), autolim=False)

    level = 0 if mixture.noise is None else mixture.noise.weight / mixture.noise.widths[histogram.feature]

    def total(x: np.ndarray) -> np.ndarray:
        parts = np.array_split(x[:, None], 1 + len(x) * len(means) // _CELLS_AT_ONCE)
        return level + np.concatenate([np.exp(-(((part - means) / deviations) ** 2) / 2) @ peaks for part in parts])

    even = np.linspace(*padded(*histogram.edges[[0, -1]]), 240)
    narrow = shown[deviations[shown] < 2 * (even[1] - even[0])]  # These would fall between the even steps.
    if with_sum:
        x = np.sort(np.concatenate([even, curves[narrow, ::4, 0].ravel()]))
        axes.plot(x, total(x), color=INK, lw=1.4 * width, zorder=1.5, scalex=False, scaley=False)
    return float(np.quantile(total(even), 0.99)) or float(peaks.max())


def _frame_density(axes: Axes, model: FittedModel, histogram: Histogram, peak: float) -> None:
    """One towering bar, such as a heap of zeros, is cut off so that the rest can be seen."""
    bars = np.sort(histogram.densities[histogram.densities > 0])
    top = peak if not len(bars) else min(bars[-1], 4 * bars[-2]) if len(bars) > 10 else bars[-1]
    axes.set(ylim=(0, 1.12 * np.clip(peak, top, 1.5 * top)), yticks=[])
    axes.spines["left"].set_visible(False)
    set_scale(axes.xaxis, padded(histogram.edges[0], histogram.edges[-1], 0.03), _transform(model, histogram.feature))


@styled
def scatter(model: FittedModel, data: ReportData) -> Picture:
    mixture, cloud = model.mixture, data.cloud
    means, covariances = (mixture.means - cloud.centre) @ cloud.directions, _projected(mixture, cloud.directions)
    deviations, colours = np.sqrt(covariances.diagonal(axis1=1, axis2=2)), to_rgba_array(groups_of(model).colours)
    spans = zip(cloud.points.T, means.T, deviations.T, strict=True)
    limits = np.array([padded(*plot_range(*span, mixture.weights)) for span in spans])
    pairs = [list(pair) for pair in combinations(range(len(limits)), 2)]
    sizes = (1, 4.6, 0.68 * WIDTH) if len(pairs) == 1 else (3, 2.9, WIDTH)
    figure, grid = panels(len(pairs), *sizes, margins=(0.75, 0.1, 0.2, 0.5))
    for axes, pair in zip(grid, pairs, strict=True):
        if data.n_rows:
            _draw_dots(axes, cloud.points[:, pair[0]], cloud.points[:, pair[1]], colours[cloud.components])
            beyond = (cloud.points[:, pair] < limits[pair, 0]) | (cloud.points[:, pair] > limits[pair, 1])
            if (share := beyond.any(1).mean()) >= 0.001:
                corner_note(axes, f"{percent(share)} off the axes", above=True)
        _draw_ellipses(axes, model, means[:, pair], covariances[:, pair][:, :, pair], limits[pair])
        for axis, place in zip((axes.xaxis, axes.yaxis), pair, strict=True):
            name, transform = _cloud_axis(model, cloud, place)
            axis.set_label_text(name)
            set_scale(axis, limits[place], transform)
    return figure


def _cloud_axis(model: FittedModel, cloud: Cloud, place: int) -> tuple[str, Transform | None]:
    if cloud.features:
        return _name(model, cloud.features[place], 36), _transform(model, cloud.features[place])
    return f"principal axis {place + 1} ({cloud.explained[place]:.0%} of the variance)", None


def _projected(mixture: Mixture, directions: np.ndarray) -> np.ndarray:
    """Each PᵀΣP, without forming Σ where the family does not hold it."""
    covariance = mixture.covariance
    if isinstance(covariance, Dense):
        projected = directions.T @ covariance.matrices @ directions
    elif isinstance(covariance, LowRank):
        loadings = directions.T @ covariance.loadings
        projected = loadings @ loadings.transpose(0, 2, 1) + (directions.T * covariance.noise[:, None]) @ directions
    else:
        projected = (directions.T * covariance.variances[:, None]) @ directions
    return np.broadcast_to(projected, (mixture.n_components, *projected.shape[1:]))


def _draw_dots(axes: Axes, x: np.ndarray, y: np.ndarray, colours: np.ndarray) -> None:
    size, alpha = (4, 0.45) if len(x) > 1000 else (12, 0.7)
    axes.scatter(x, y, s=size, c=colours, alpha=alpha, linewidths=0, rasterized=True)


def _draw_ellipses(
    axes: Axes, model: FittedModel, means: np.ndarray, covariances: np.ndarray, limits: np.ndarray
) -> None:
    """At two deviations, with names at the means when they are few. A cluster is named at its heaviest component."""
    groups = groups_of(model, 12)
    shown = heaviest(model.mixture, MOST_ELLIPSES)
    colours = to_rgba_array(groups.colours)
    deviations = np.sqrt(covariances.diagonal(axis1=1, axis2=2)) + 1e-300
    tilts = np.arccos(np.clip(covariances[:, 0, 1] / deviations[:, 0] / deviations[:, 1], -1, 1))
    turn = np.linspace(0, 2 * np.pi, 61)
    circles = np.cos(turn[:, None] + tilts[:, None, None] * [0, 1])
    rings = (means[:, None] + 2 * deviations[:, None] * circles)[shown]
    darker, width = colours[shown] * [0.85, 0.85, 0.85, 1], 1.3 if len(shown) <= 10 else 0.8
    axes.add_collection(LineCollection(list(rings), colors=darker, linewidths=width), autolim=False)
    named = np.arange(len(means)) if model.classes else groups.leaders(model.mixture.weights)
    if len(named) > _MOST_NAMED:
        return
    places, taken = (means - limits[:, 0]) / np.ptp(limits, axis=1), np.full((1, 2), np.inf)
    for name, mean, place, shade in ((groups.names[k], means[k], places[k], colours[k]) for k in named):
        crowded = (np.abs(taken - place) < [0.03 + 0.017 * len(name), 0.055]).all(1).any()
        if not crowded and ((place > 0) & (place < 1)).all():
            box, taken = {"boxstyle": "round,pad=0.18", "fc": "white", "ec": shade}, np.vstack([taken, place])
            axes.text(mean[0], mean[1], name, ha="center", va="center", size=7.5, bbox=box)
