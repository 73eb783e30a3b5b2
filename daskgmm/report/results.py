"""A finished fit on stdout, as plain text."""

import shlex
import shutil
import sys
import textwrap
from collections.abc import Iterator
from pathlib import PurePath

from rich.cells import cell_len

from daskgmm.model.fitted import FittedModel
from daskgmm.model.mixture import Mixture
from daskgmm.report import tables
from daskgmm.report.groups import as_described, by_cluster
from daskgmm.report.tables import Summary, Table
from daskgmm.report.uncertainty import error_table
from daskgmm.storage.model_file import MODEL_NAME
from daskgmm.storage.run_folder import REPORT_NAME, SUMMARY_NAME, RunFolder
from daskgmm.text import printable

_MOST_ROWS, _MOST_CELLS = 32, 140


def print_results(
    model: FittedModel, summary: Summary, folder: RunFolder, truth: Mixture | None = None, where: str | None = None
) -> None:
    """`truth` is the mixture that made-up rows came from, and `where` the filter that the fit used."""
    width = max(shutil.get_terminal_size().columns, 60)
    parts = _parts(model, summary, truth)
    blocks = [_laid_out(part, width) if isinstance(part, Table) else _wrapped(part, width) for part in parts]
    written = ", ".join(name for name in (MODEL_NAME, SUMMARY_NAME, REPORT_NAME) if folder.has(name))
    closing = [
        f"Wrote {written} to {folder}",
        f"To give {'each of these rows' if where else 'every row'} its {'class' if model.classes else 'cluster'}:",
        f"  {_next_command(model, summary, folder, where)}",
    ]
    print("".join(f"{line}\n" for block in (*blocks, map(printable, closing)) for line in ("", *block)), end="")


def print_update(model: FittedModel, old_rows: float) -> None:
    """`old_rows` is what the earlier rows now count as."""
    width = max(shutil.get_terminal_size().columns, 60)
    added = f"Added {model.facts['n_rows'] - old_rows:,.0f} rows to earlier ones that count as {old_rows:,.0f}."
    table = tables.component_table(model, *_table_size(model.mixture))
    print("", *_wrapped([f"{tables.what_was_fitted(model)}.", added], width), "", *_laid_out(table, width), sep="\n")


def _parts(model: FittedModel, summary: Summary, truth: Mixture | None) -> Iterator[Table | list[str]]:
    facts = (
        tables.what_was_fitted(model),
        tables.rows_used(summary),
        tables.ending(summary),
        tables.likelihood(summary),
    )
    choosing = len(summary["candidates"]) > 1 or summary.get("k_stopped_by")
    yield [*(f"{fact}." for fact in facts), "" if choosing else tables.agreement(summary)]
    if by_cluster(model):
        yield tables.cluster_table(model, *_table_size(as_described(model).mixture))
    elif text := tables.no_valley(model):
        yield [text]
    if "stability" in summary:
        yield [tables.stability(summary)]
        yield tables.stability_table(summary, _MOST_ROWS)
    if choosing:
        yield tables.candidate_table(summary, 2 * _MOST_ROWS)
    if truth is not None and model.mixture.n_features == truth.n_features and not model.features.changes_rows:
        yield tables.truth_table(model.mixture, truth)
    elif model.mixture.n_components <= _MOST_ROWS or not by_cluster(model):
        yield tables.component_table(model, *_table_size(model.mixture))
    if "standard_errors" in summary:
        yield error_table(model, summary, *_table_size(model.mixture))
    if model.classes:
        yield [tables.accuracy(summary)]
        if summary["held_out"]:
            yield tables.confusion_table(summary, 20)
    if summary["warnings"]:
        yield [f"warning: {text}" for text in summary["warnings"]]


def _table_size(mixture: Mixture) -> tuple[int, int]:
    """The most rows and features."""
    rows = mixture.n_components if mixture.n_components <= _MOST_ROWS else 20
    return rows, min(_MOST_CELLS // rows, 14)


def _wrapped(sentences: list[str], width: int, indent: str = "  ") -> list[str]:
    wrapper = textwrap.TextWrapper(width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
    return [line for sentence in sentences for line in wrapper.wrap(printable(sentence))]


def _laid_out(table: Table, width: int) -> Iterator[str]:
    """Columns that do not fit go on below, after the row names again."""
    yield from _wrapped([table.note], width, indent="")
    names, *columns = zip(table.header, *table.rows, strict=True)
    lines = names_only = _padded(names, left=True)
    for column in map(_padded, columns):
        if cell_len(lines[0] + column[0]) > width and lines is not names_only:
            yield from (*map(str.rstrip, lines), "")
            lines = names_only
        lines = [line + cell for line, cell in zip(lines, column, strict=True)]
    yield from map(str.rstrip, lines)


def _padded(cells: tuple[str, ...], left: bool = False) -> list[str]:
    width = max(map(cell_len, cells))
    gaps = (" " * (width - cell_len(cell)) for cell in cells)
    return ["  " + (cell + gap if left else gap + cell) for cell, gap in zip(cells, gaps, strict=True)]


def _next_command(model: FittedModel, summary: Summary, folder: RunFolder, where: str | None) -> str:
    """In the form that this command was typed in. The filter may be what keeps rows inside a transform's domain."""
    installed = PurePath(sys.argv[0]).stem == "daskgmm"
    program = ["daskgmm", "predict"] if installed else ["python", "-m", "pipelines.predict"]
    gridded = model.features.selection.get("geometry", {}).get("ndim", 0) > 1
    output = f"{folder}/predictions.{'zarr' if gridded else 'parquet'}"
    return shlex.join([*program, str(folder), summary["source"], *(["--where", where] if where else []), "-o", output])
