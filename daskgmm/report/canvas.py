"""Figures of panels in one style. They are laid out by hand and made without pyplot, because that is far quicker."""

import io
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from typing import Any, ParamSpec

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from daskgmm.model.features import Transform
from daskgmm.report.text import shortened

Arguments = ParamSpec("Arguments")

WIDTH, INK, FAINT, BARS = 11.0, "#1d2430", "#6b7482", "#d3d8e0"
_DPI = 130
_STYLE: dict[Any, Any] = {
    "font.family": "DejaVu Sans",
    "font.size": 9,
    "text.color": INK,
    "text.usetex": False,
    "text.parse_math": False,  # A $ in a column's name is a $.
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "axes.edgecolor": "#aab1bc",
    "axes.labelcolor": INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "legend.frameon": False,
    "svg.fonttype": "none",  # The browser draws the text, in any script.
    "svg.hashsalt": "daskgmm",
    "svg.image_inline": True,
    **{f"{axis}tick.color": FAINT for axis in "xy"},
    **{f"{axis}tick.labelsize": 8 for axis in "xy"},
}


class Picture(Figure):
    """A matplotlib figure that a notebook shows even when pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png", dpi=100)
        return buffer.getvalue()


def styled(draw: Callable[Arguments, Picture]) -> Callable[Arguments, Picture]:
    @wraps(draw)
    def in_style(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Picture:
        with rc_context(_STYLE):
            return draw(*args, **kwargs)

    return in_style


def panels(
    count: int, columns: int, height: float, width: float = WIDTH, margins: Sequence[float] = (0.8, 0.15, 0.3, 0.5)
) -> tuple[Picture, list[Axes]]:
    """Sizes are in inches: each panel's height, the whole width, and each panel's left, right, top and bottom."""
    rows, (left, right, top, bottom) = -(-count // columns), margins
    across, down = width / columns, height + top + bottom
    figure, size = Picture((width, rows * down)), np.array([width, rows * down] * 2)
    corners = (((place % columns) * across, (rows - 1 - place // columns) * down) for place in range(count))
    boxes = (np.array([x + left, y + bottom, across - left - right, height]) / size for x, y in corners)
    return figure, [figure.add_axes(tuple(box)) for box in boxes]


def set_scale(axis: Axis, limits: Iterable[float], transform: Transform | None = None, whole: bool = False) -> None:
    """Limits in the model's units, with ticks at round numbers in the user's. `whole` keeps them to integers."""
    low, high = limits
    ends = np.sort([low, high]) if transform is None else transform.inverse(np.sort([low, high]))
    values = np.asarray(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10], integer=whole, min_n_ticks=1).tick_values(*ends))
    if transform is not None and transform.kind != "standardize" and abs(high - low) > 2:
        values = _round_numbers(transform, *ends)
    values = values[(values >= ends[0]) & (values <= ends[1])]
    labels = tick_labels(values)
    sparse = slice(None, None, 2 if axis.axis_name == "x" and sum(map(len, labels)) > 36 else 1)  # type: ignore[attr-defined]
    axis.set_ticks((values if transform is None else transform.forward(values))[sparse], labels[sparse])
    axis.axes.set(**{f"{axis.axis_name}lim": (low, high)})  # type: ignore[attr-defined]


def tick_labels(values: np.ndarray) -> list[str]:
    """With the fewest digits that still place each one, and the same decimals where they are evenly spaced."""
    gaps = np.abs(np.diff(values))
    gap = gaps.min(initial=np.abs(values).max(initial=0))
    values = np.where(np.abs(values) < gap * 1e-6, 0.0, values)
    plain = 1e-6 < gap < 1e7 and np.abs(values).max() < 1e12 and np.allclose(gaps, gaps[:1], rtol=0.01, atol=0)
    formats = [f".{decimals}f" for decimals in range(9 * plain)] + [f".{digits}g" for digits in range(7, 18)]
    chosen = next(each for each in formats if all(abs(float(format(v, each)) - v) <= gap / 100 for v in values))
    return [f"{value:,{chosen}}".replace("-", "−") for value in values]


def _round_numbers(transform: Transform, low: float, high: float) -> np.ndarray:
    """1, 2 and 5 times the powers of ten, thinned until they are few."""
    smallest = low if transform.kind == "log" else transform.scale
    powers = 10.0 ** np.arange(np.floor(np.log10(smallest)), np.log10(max(-low, high, smallest)) + 1)
    for sizes in (
        np.outer(powers, [1, 2, 5]).ravel(),
        np.outer(powers, [1, 3]).ravel(),
        *(powers[::n] for n in range(1, 99)),
    ):
        sizes = sizes[sizes >= smallest]
        values = np.concatenate([-sizes[::-1], [0], sizes])
        if len(values := values[(values >= low) & (values <= high)]) <= 6:
            break
    return values


def padded(low: float, high: float, share: float = 0.05) -> tuple[float, float]:
    room = share * (high - low) or max(abs(low) * 1e-3, 1e-3)
    return low - room, high + room


def corner_note(axes: Axes, text: str, above: bool = False) -> None:
    axes.text(1, 1, text, transform=axes.transAxes, ha="right", va="bottom" if above else "top", size=7.5, color=FAINT)


def axis_name(name: str, transform: Transform | None, width: int = 30) -> str:
    scale = "" if transform is None or transform.kind == "standardize" else f" ({transform.kind} scale)"
    return shortened(name, width - len(scale) // 2) + scale


def to_svg(figure: Figure) -> str:
    """For use inside an HTML page. Rasterized parts are embedded."""
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(Glyph .* missing|Matplotlib currently does not support)")
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(buffer := io.StringIO(), format="svg", dpi=_DPI, metadata=metadata)
    svg = re.sub(r"(?s)^.*?<svg [^>]*?(viewBox=\"[^\"]*\")[^>]*>", r"<svg \1>", buffer.getvalue(), count=1)
    # Outlines are most of the bytes, and need no more than hundredths of a point.
    return re.sub(r'<path d="[^"]*', lambda outline: re.sub(r"(?<=\.\d\d)\d+|\n", "", outline[0]), svg)
