"""The live page: a Bokeh application on the scheduler's own dashboard, which draws the latest snapshot of a fit."""

from typing import Any

from bokeh.layouts import column, row
from bokeh.models import BasicTicker, ColumnDataSource, NumeralTickFormatter
from bokeh.models.widgets.markups import Div
from bokeh.plotting import figure
from distributed.dashboard.core import BokehApplication
from tornado.ioloop import IOLoop

from daskgmm.report.components import colour
from daskgmm.report.live import TOPIC

ROUTE = "/daskgmm"
_REFRESH_MILLISECONDS = 400
_STATUS_COLOURS = {"running": colour(1), "converged": colour(0), "dropped": "#b8bec8"}
_WAITING: dict[str, Any] = {"status": "Waiting for a fit", "curve": (), "rates": (), "weights": (), "candidates": ()}


def add_page(dask_scheduler: Any) -> bool:
    """Runs on the scheduler. Whether the page is there, which it is not when the dashboard is turned off."""
    boards = [board for board in dask_scheduler.http_application.applications if hasattr(board, "app_paths")]
    if boards and not any(ROUTE in board.app_paths for board in boards):
        page = BokehApplication({ROUTE: _fill}, dask_scheduler, prefix=boards[0].prefix)
        dask_scheduler.http_application.add_application(page)
        page.initialize(IOLoop.current())
        page.start()
    return bool(boards)


def _fill(scheduler: Any, extra: dict[str, Any], document: Any) -> None:
    sources = {name: ColumnDataSource(data, name=name) for name, data in _columns(_WAITING).items()}
    status = Div(name="status", render_as_text=True, disable_math=True, styles={"font-size": "16px"})
    shown = None

    def refresh() -> None:
        nonlocal shown
        events = scheduler.get_events(TOPIC)
        if (snapshot := events[-1][1] if events else _WAITING) != shown:
            shown, status.text = snapshot, snapshot["status"]
            for name, data in _columns(snapshot).items():
                sources[name].data = data

    curve, weights, rates, candidates = _plots(sources)
    pairs = (row(*pair, sizing_mode="stretch_both") for pair in ((curve, weights), (rates, candidates)))
    document.title = "daskgmm"
    document.add_root(column(status, *pairs, sizing_mode="stretch_both", margin=12))
    refresh()
    document.add_periodic_callback(refresh, _REFRESH_MILLISECONDS)


def _columns(snapshot: dict[str, Any]) -> dict[str, dict[str, Any]]:
    def named(names: str, rows: Any) -> dict[str, Any]:
        return {name: [values[place] for values in rows] for place, name in enumerate(names.split())}

    weights = [(index, weight, colour(index)) for index, weight in enumerate(snapshot["weights"])]
    least = min((criterion for _, _, criterion, _ in snapshot["candidates"]), default=0)
    candidates = [
        (count, 1 + criterion - least, _STATUS_COLOURS.get(status, colour(3)), f"{family}, {status}")
        for count, family, criterion, status in snapshot["candidates"]
    ]
    return {
        "curve": named("x y", snapshot["curve"]),
        "rates": named("x y", snapshot["rates"]),
        "weights": named("x y colour", weights),
        "candidates": named("x y colour label", candidates),
    }


def _plots(sources: dict[str, ColumnDataSource]) -> tuple[Any, ...]:
    curve = _plot("Log-likelihood a row", "iteration")
    curve.line("x", "y", source=sources["curve"], color=colour(0), line_width=2)
    curve.scatter("x", "y", source=sources["curve"], color=colour(0), size=6)

    weights = _plot("Component weights, heaviest first", "component", from_zero="0.[00]%")
    weights.vbar("x", 0.8, "y", source=sources["weights"], color="colour")

    rates = _plot("Throughput, in rows a second", "pass", from_zero="0.[0]a")
    rates.vbar("x", 0.8, "y", source=sources["rates"], color=colour(0))

    title = "Candidates: 1 + distance behind the best criterion"
    candidates = _plot(title, "K (orange: running, blue: converged, grey: dropped)", y_axis_type="log")
    candidates.scatter("x", "y", source=sources["candidates"], color="colour", size=11)
    candidates.hover.tooltips = "K = @x, @label"
    return curve, weights, rates, candidates


def _plot(title: str, x_label: str, from_zero: str = "", **options: Any) -> Any:
    """`from_zero` is the number format of a vertical axis that starts at zero."""
    plot: Any = figure(title=title, x_axis_label=x_label, sizing_mode="stretch_both", tools="hover", **options)
    plot.toolbar_location, plot.hover.tooltips, plot.xgrid.visible = None, "@x: @y", False
    plot.xaxis.ticker = BasicTicker(min_interval=1, num_minor_ticks=0)
    if from_zero:
        plot.y_range.start, plot.yaxis.formatter = 0, NumeralTickFormatter(format=from_zero)
    return plot
