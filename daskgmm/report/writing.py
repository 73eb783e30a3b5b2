"""Writes a run's report, and reads back what a report is made from."""

from typing import NamedTuple

from daskgmm.fitting.outcome import Outcome
from daskgmm.model.fitted import FittedModel
from daskgmm.report.digest import digest, digest_without_data
from daskgmm.report.tables import Summary
from daskgmm.report.watching import optional
from daskgmm.storage.archive import Location
from daskgmm.storage.atomic import atomic_write, remove_file
from daskgmm.storage.model_file import MODEL_NAME, load_model
from daskgmm.storage.report_data import REPORT_DATA_NAME, ReportData, load_report_data, save_report_data
from daskgmm.storage.run_folder import REPORT_NAME, SUMMARY_NAME, RunFolder


class Run(NamedTuple):
    """A bare model has neither summary nor data."""

    model: FittedModel
    summary: Summary | None = None
    data: ReportData | None = None


def read_run(path: Location) -> Run:
    """From a run folder or a model file."""
    folder, model = RunFolder(path), load_model(path)
    if not (folder.has(MODEL_NAME) and folder.has(SUMMARY_NAME)):
        return Run(model)
    data = load_report_data(folder / REPORT_DATA_NAME) if folder.has(REPORT_DATA_NAME) else None
    return Run(model, folder.read_summary(), data)


def write_report(run: Run, path: Location) -> None:
    from daskgmm.report.page import render

    page = render(run.model, run.summary, run.data or digest_without_data(run.model))
    with atomic_write(path) as file:
        file.write(page.encode())


def write_run_report(outcome: Outcome, summary: Summary, folder: RunFolder) -> None:
    """A failure here is a warning: the fit is worth more than its report."""
    with optional("the report"):
        for name in (REPORT_NAME, REPORT_DATA_NAME):  # They are of a run that has been replaced.
            remove_file(folder / name)
        data = digest(outcome.model, outcome.sample, summary["n_rows"], outcome.worst, outcome.source.grid)
        save_report_data(data, folder / REPORT_DATA_NAME)
        write_report(Run(outcome.model, summary, data), folder / REPORT_NAME)
