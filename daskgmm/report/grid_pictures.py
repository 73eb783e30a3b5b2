"""A grid's pictures: the maps of its clusters and components, and their mean profiles."""

import numpy as np
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.ticker import MaxNLocator

from daskgmm.model.fitted import FittedModel
from daskgmm.report.canvas import WIDTH, Picture, padded, panels, set_scale, styled, tick_labels
from daskgmm.report.components import heaviest, overall, telling_features
from daskgmm.report.groups import as_described, groups_of
from daskgmm.report.text import shortened
from daskgmm.storage.report_data import Atlas

_DOWNWARD = ("depth", "pres", "pressure", "plev", "lev", "level")
_MOST_POINTS, _MOST_BANDS = 12_000, 12


def cluster_map(model: FittedModel, atlas: Atlas) -> Picture:
    """An atlas that was stored without clusters shows those of its commonest components."""
    if atlas.clusters is None:
        return component_map(model, atlas)
    return component_map(as_described(model), atlas._replace(components=atlas.clusters))


@styled
def component_map(model: FittedModel, atlas: Atlas) -> Picture:
    shape = float(np.clip(len(atlas.y) / len(atlas.x), 0.25, 1.5))
    across = min(WIDTH - 1.05, 5.4 / shape)
    figure, (axes,) = panels(1, 1, across * shape, across + 1.05, (0.9, 0.15, 0.1, 0.5))
    colours = to_rgba_array([*groups_of(model).colours, "#f1f3f6"])  # The last is for -1.
    origin = "lower" if atlas.upward else "upper"
    axes.imshow(colours[atlas.components], origin=origin, aspect="auto", interpolation="none")  # type: ignore[arg-type]
    for axis, name, coordinate in zip((axes.yaxis, axes.xaxis), atlas.dims, (atlas.y, atlas.x), strict=True):
        axis.set_label_text(shortened(name, 40))
        _mark_coordinate(axis, coordinate)
    return figure


def _mark_coordinate(axis: Axis, coordinate: np.ndarray) -> None:
    """Round values if it runs one way, and otherwise those of evenly spaced pixels."""
    steps, order = np.diff(coordinate), np.argsort(coordinate)
    if len(steps) and ((steps > 0).all() or (steps < 0).all()):
        values = np.asarray(MaxNLocator(7, steps=[1, 2, 3, 5, 10]).tick_values(coordinate.min(), coordinate.max()))
        values = values[(values >= coordinate.min()) & (values <= coordinate.max())]
        axis.set_ticks(np.interp(values, coordinate[order], order), tick_labels(values))
    else:
        pixels = np.arange(0, len(coordinate), len(coordinate) // 6 + 1)
        axis.set_ticks(pixels, [f"{value:.6g}" for value in coordinate[pixels]])


@styled
def profiles(model: FittedModel, atlas: Atlas) -> Picture:
    """Features of one variable keep their units. Those of several are standardized, so as to share an axis."""
    model = as_described(model)
    mixture, names = model.mixture, model.features.names
    columns = telling_features(mixture, 400)
    shown = heaviest(mixture, _MOST_POINTS // len(columns))
    bounds = [mixture.means[shown] + side * np.sqrt(mixture.variances[shown]) for side in (0, -1, 1)]
    variables = model.features.selection.get("variables", [])
    if atlas.feature_dim is not None and len(variables) <= 1:
        bounds, quantity = [model.features.inverse(each) for each in bounds], variables[0] if variables else "value"
    else:
        mean, deviation = overall(mixture)
        bounds, quantity = [(each - mean) / deviation for each in bounds], "deviations from the overall mean"
    levels = atlas.levels[columns] if len(atlas.levels) else columns.astype(float)
    vertical = len(atlas.levels) > 0 and str(atlas.feature_dim).lower() in _DOWNWARD

    figure, (axes,) = panels(1, 1, *((4.2, 0.6 * WIDTH) if vertical else (3.0, WIDTH)), margins=(0.9, 0.15, 0.1, 0.5))
    order = np.argsort(levels)
    pairs = (np.stack(np.broadcast_arrays(levels, each[:, columns]), 2)[:, order] for each in bounds)
    lines, lows, highs = (pair[:, :, ::-1] if vertical else pair for pair in pairs)
    colours, few = to_rgba_array(groups_of(model).colours)[shown], len(shown) <= _MOST_BANDS
    if few:
        bands = list(np.concatenate([lows, highs[:, ::-1]], axis=1))
        axes.add_collection(PolyCollection(bands, facecolors=colours, alpha=0.13, linewidths=0), autolim=False)
    axes.add_collection(LineCollection(list(lines), colors=colours, linewidths=1.7 if few else 0.9), autolim=False)

    along, across = (axes.yaxis, axes.xaxis) if vertical else (axes.xaxis, axes.yaxis)
    reach = np.array(bounds if few else bounds[:1])[:, :, columns]
    set_scale(across, padded(reach.min(), reach.max()))
    set_scale(along, padded(levels.min(), levels.max(), 0.01)[:: -1 if vertical else 1], whole=not len(atlas.levels))
    if not len(atlas.levels) and model.features.named and len(names) <= 8:
        along.set_ticks(columns, [shortened(name, 18) for name in names])
    along.set_label_text(shortened(atlas.feature_dim or "feature", 40))
    across.set_label_text(shortened(quantity, 40))
    return figure
