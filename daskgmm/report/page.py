"""report.html: one self-contained page, with no scripts."""

from collections.abc import Iterator
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from daskgmm import __version__
from daskgmm.model.fitted import FittedModel
from daskgmm.model.noise import NOISE
from daskgmm.report import data_pictures, grid_pictures, model_pictures, tables
from daskgmm.report.canvas import WIDTH, Picture, to_svg
from daskgmm.report.groups import as_described, by_cluster, groups_of, ungrouped
from daskgmm.report.tables import Summary, Table
from daskgmm.report.text import listed, shortened
from daskgmm.report.uncertainty import error_table
from daskgmm.storage.report_data import Atlas, ReportData
from daskgmm.text import counted, printable

_MOST_ROWS, _MOST_KEYS = 300, 40


class _Drawing(NamedTuple):
    svg: Markup
    width: float  # percent of the page


class _Section(NamedTuple):
    title: str
    text: str = ""
    drawings: tuple[_Drawing, ...] = ()
    table: Table | None = None
    keys: tuple[tuple[str, str], ...] = ()  # the name and colour of each group


def render(model: FittedModel, summary: Summary | None, data: ReportData) -> str:
    """Without a summary, or with data of no rows, the page shows what the model alone can tell."""
    environment = Environment(
        loader=PackageLoader("daskgmm.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["printable"] = printable
    return environment.get_template("report.html").render(
        title=shortened(summary["source"].rstrip("/").rpartition("/")[2], 80) if summary else "A saved model",
        subtitle=tables.what_was_fitted(model),
        facts=dict(_facts(model, summary)),
        warnings=summary["warnings"] if summary else [],
        sections=[*_model_sections(model, summary), *_data_sections(model, data), *_fit_sections(model, summary)],
        version=__version__,
    )


def _drawn(*figures: Picture) -> tuple[_Drawing, ...]:
    # matplotlib escapes the text that it writes.
    return tuple(_Drawing(Markup(to_svg(figure)), round(100 * figure.get_figwidth() / WIDTH, 1)) for figure in figures)


def _keys(model: FittedModel) -> tuple[tuple[str, str], ...]:
    groups = groups_of(model)
    leaders = [*groups.leaders(model.mixture.weights), *[NOISE] * (model.mixture.noise is not None)]
    return tuple((groups.names[k], groups.colours[k]) for k in leaders) if len(leaders) <= _MOST_KEYS else ()


def _facts(model: FittedModel, summary: Summary | None) -> Iterator[tuple[str, str]]:
    features = model.features.inputs
    if summary is None:
        yield "Data", "None: a model file holds no rows. Name the run folder to see the data under the model."
    else:
        yield "Data", f"{summary['source']}: {tables.rows_used(summary)}"
    yield "Features", listed(features.names, 20 if len(features) <= 20 else 6)
    if features.transforms:
        yield "Transforms", listed([f"{name}: {transform}" for name, transform in features.transforms.items()], 8)
    if summary is not None:
        yield "Ending", f"{tables.ending(summary)}. {tables.agreement(summary)}"
        yield "Fit", f"{tables.likelihood(summary)}, {counted(summary['n_parameters'], 'parameter')}"
        if "stability" in summary:
            yield "Stability", tables.stability(summary)
        if model.classes:
            yield "Accuracy", tables.accuracy(summary)
        if summary["notices"]:
            yield "Notes", " ".join(summary["notices"])


def _described(model: FittedModel) -> str:
    return "cluster" if by_cluster(model) else "component"


def _model_sections(model: FittedModel, summary: Summary | None) -> Iterator[_Section]:
    mixture = as_described(model).mixture
    noun = _described(model)
    if by_cluster(model):
        yield _Section("Clusters", table=tables.cluster_table(model, _MOST_ROWS, 20))
    if summary is not None and "stability" in summary:
        yield _Section("How often they come back", table=tables.stability_table(summary, _MOST_ROWS))
    yield _Section("Components", tables.no_valley(model), table=tables.component_table(model, _MOST_ROWS, 20))
    if summary is not None and "standard_errors" in summary:
        yield _Section("Standard errors", table=error_table(model, summary, _MOST_ROWS, 20))
    if mixture.n_features > 1 and mixture.n_components > 1:
        text = f"Each {noun}'s mean, in standard deviations above (red) or below (blue) the mean of all the rows."
        if max(mixture.means.shape) > (most := model_pictures.MOST_CELLS_A_SIDE):
            text += f" At most the {most} heaviest {noun}s and the {most} most telling features are shown."
        yield _Section("What sets them apart", text, _drawn(model_pictures.heat_map(model)))
    if summary is not None and summary.get("held_out"):
        yield _Section("Held-out accuracy", tables.accuracy(summary), table=tables.confusion_table(summary, 40))


def _data_sections(model: FittedModel, data: ReportData) -> Iterator[_Section]:
    mixture, count = model.mixture, len(data.histograms)
    if data.atlas is not None:
        yield from _grid_sections(model, data.atlas)
    text = f"The weighted components (coloured by {groups_of(model).noun}) and their sum (black)"
    text += f", over the histogram of {data.n_rows:,} rows (grey)." if data.n_rows else "."
    if data.n_rows and "errors" in model.features.selection:
        text += " The curves are of the true values, so they are narrower than the measured ones."
    if count < mixture.n_features:
        text += f" Of {mixture.n_features:,} features, {count} that tell components apart are shown."
    if mixture.n_components > (most := data_pictures.MOST_CURVES // max(count, 2)):
        text += f" The {most} heaviest components are drawn; the sum is of all."
    draw = data_pictures.one_feature if mixture.n_features == 1 and data.n_rows else data_pictures.histograms
    yield _Section("Feature by feature", text, _drawn(draw(model, data)), keys=_keys(model))
    if mixture.n_features > 1:
        shade = "the cluster of its likeliest component" if by_cluster(model) else "its likeliest component"
        text = f"{len(data.cloud.points):,} rows, each coloured by {shade}. " * bool(data.n_rows)
        text += "Ellipses lie at two standard deviations"
        most = data_pictures.MOST_ELLIPSES
        text += f", for the {most} heaviest components." if mixture.n_components > most else "."
        text += " The axes are the principal components of the standardized features." * (not data.cloud.features)
        yield _Section("Features together", text, _drawn(data_pictures.scatter(model, data)), keys=_keys(model))
    if data.oddities is not None:
        yield _Section("Least likely rows", table=tables.oddity_table(model, data.oddities, data.atlas is not None))


def _grid_sections(model: FittedModel, atlas: Atlas, suffix: str = "") -> Iterator[_Section]:
    """`suffix` ends the titles."""
    pooled = [f"squares of {atlas.step} × {atlas.step} cells"] * (atlas.step > 1) + atlas.merged
    noun = _described(model)
    keys = _keys(model)
    text = f"The commonest {noun} over {listed(pooled, 6)}." if pooled else f"Each cell's likeliest {noun}."
    pale = "Pale cells were not fitted." if model.mixture.noise is None else "Pale cells are noise, or were not fitted."
    draw = grid_pictures.cluster_map if by_cluster(model) else grid_pictures.component_map
    yield _Section(f"Map{suffix}", f"{text} {pale}", _drawn(draw(model, atlas)), keys=keys)
    if len(model.features.inputs) > 1:
        text = f"Each {noun}'s mean; when they are few, with a band of one standard deviation."
        yield _Section(f"Mean profiles{suffix}", text, _drawn(grid_pictures.profiles(model, atlas)), keys=keys)
    if by_cluster(model):  # A continuum, such as land cover, has few valleys, and its components are worth a map.
        yield from _grid_sections(ungrouped(model), atlas, " of the components")


def _fit_sections(model: FittedModel, summary: Summary | None) -> Iterator[_Section]:
    history = model.facts.get("history")
    if model.classes and history and len(history) == 1:
        yield _Section("Convergence", "The fit took a single step, so there is no curve to draw.")
        return
    figures = [model_pictures.convergence(history)] if history else []
    text = ""
    if history and model.facts["settings"]["algorithm"] == "auto" and not model.classes:
        text = "The starts are run to convergence on a sample first, so few iterations on all the rows remain."
    if summary is not None and len(summary["candidates"]) > 1:
        figures.append(model_pictures.criterion(summary["candidates"], tables.CRITERIA[tables.criterion_used(summary)]))
        yield _Section("Convergence and choice", text, _drawn(*figures), tables.candidate_table(summary, _MOST_ROWS))
    elif figures:
        yield _Section("Convergence", text, _drawn(*figures))
