"""Pictures of how the fit went and of what it found, which need no rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array

from daskgmm.model.features import Transform
from daskgmm.model.fitted import FittedModel
from daskgmm.report.canvas import FAINT, INK, WIDTH, Picture, padded, panels, set_scale, styled
from daskgmm.report.components import colour, heaviest, names_of, overall, telling_features
from daskgmm.report.groups import as_described, groups_of
from daskgmm.report.text import shortened

MOST_CELLS_A_SIDE = 300
_MARKERS = "osD^vPX"  # Covariance types differ by shape and grey, since colours stand for components.
_GREYS = (INK, "#8d96a5", "#55607a")


@styled
def convergence(history: Sequence[float]) -> Picture:
    figure, (axes,) = panels(1, 1, 2.3, WIDTH / 2, (1.0, 0.15, 0.3, 0.5))
    shown = np.unique(np.linspace(0, len(history) - 1, 300).round().astype(int))
    axes.plot(shown, np.asarray(history)[shown], color=INK, marker="o" if len(history) <= 40 else "", ms=4, lw=1.3)
    axes.set(title="Log-likelihood a row", xlabel="iteration on all the rows")
    middle, reach = (min(history) + max(history)) / 2, max(np.ptp(history), 1e-5) / 2
    set_scale(axes.xaxis, padded(0, max(len(history) - 1, 1)), whole=True)
    set_scale(axes.yaxis, padded(middle - reach, middle + reach, 0.08))
    return figure


@styled
def criterion(candidates: Sequence[dict[str, Any]], name: str) -> Picture:
    """The scale is logarithmic away from the best, so that a hopeless K = 1 does not flatten the contest."""
    figure, (axes,) = panels(1, 1, 2.3, WIDTH / 2, (1.0, 0.15, 0.3, 0.5))
    counts, behind = (np.array([each[key] for each in candidates]) for key in ("n_components", "behind"))
    families = np.array([each["covariance_type"] for each in candidates])
    scale = Transform("asinh", max(np.sort(behind)[min(1, len(behind) - 1)], 1.0))
    heights, kinds = scale.forward(behind), dict.fromkeys(families.tolist())
    for index, family in enumerate(kinds):
        own = np.flatnonzero(families == family)[np.argsort(counts[families == family])]
        style: dict[str, Any] = {"color": _GREYS[index % 3], "marker": _MARKERS[index % 7], "ms": 4, "lw": 1.1}
        axes.plot(counts[own], heights[own], label=family, **style)
    axes.plot(counts[behind.argmin()], 0, "o", ms=11, mfc="none", mec=colour(3), mew=1.5)
    if len(kinds) > 1:
        axes.legend(fontsize=8, ncols=1 + len(kinds) // 4)
    axes.set(title=f"{name} above the best (ringed)", xlabel="components, K")
    set_scale(axes.xaxis, padded(counts.min() - 0.2, counts.max() + 0.2, 0.03), whole=True)
    set_scale(axes.yaxis, padded(0, heights.max() or 1, 0.07), scale)
    return figure


@styled
def heat_map(model: FittedModel) -> Picture:
    noun = groups_of(model).noun
    model = as_described(model)
    mixture, (mean, deviation) = model.mixture, overall(model.mixture)
    components, columns = heaviest(mixture, MOST_CELLS_A_SIDE), telling_features(mixture, MOST_CELLS_A_SIDE)
    scores = ((mixture.means - mean) / deviation)[components][:, columns]
    rows = np.array(names_of(model, 20))[components].tolist()
    names = [shortened(model.features.names[column], 24) for column in columns]

    longest, left = max(map(len, names)), 0.65 + 0.075 * max(map(len, rows))
    across = min(max(1.1, 0.075 * longest) * len(columns), WIDTH - left - 1.1)
    slanted = 0.075 * longest * len(columns) > across + 0.01
    height = float(np.clip(0.24 * len(rows), 1.2, 6))
    margins = (left, WIDTH - left - across, 0.1, 0.3 + slanted * 0.04 * longest)
    figure, (axes,) = panels(1, 1, height, WIDTH, margins)

    reach = float(np.clip(np.abs(scores).max(), 0.1, 2.5))
    image = axes.imshow(scores, cmap="RdBu_r", vmin=-reach, vmax=reach, aspect="auto", interpolation="none")
    swatches = to_rgba_array(groups_of(model).colours)[components, None]
    inch = len(columns) / across
    extent = (-0.5 - 0.2 * inch, -0.5 - 0.06 * inch, len(rows) - 0.5, -0.5)
    axes.imshow(swatches, aspect="auto", interpolation="none", extent=extent)
    axes.set(xlim=(extent[0], len(columns) - 0.5), ylabel=noun, frame_on=False)
    _name_cells(axes, names, rows, slanted)
    bar = figure.colorbar(image, cax=axes.inset_axes((1 + 0.2 / across, 0, 0.13 / across, 1)))
    bar.outline.set_visible(False)
    set_scale(bar.ax.yaxis, (-reach, reach))
    bar.set_label("deviations", color=FAINT)
    return figure


def _name_cells(axes: Axes, columns: list[str], rows: list[str], slanted: bool) -> None:
    """Every one if they are few, and otherwise evenly spaced ones."""
    across, down = (1 if len(names) <= 32 else -(-len(names) // 20) for names in (columns, rows))
    slant: dict[str, Any] = {"rotation": 32, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    axes.tick_params(length=2, labelcolor=INK)
    axes.set_xticks(range(0, len(columns), across), columns[::across], **slant)
    axes.set_yticks(range(0, len(rows), down), rows[::down])
