import shutil

import numpy as np
import pandas as pd
import pytest

from daskgmm.fitting.fit import fit
from daskgmm.fitting.settings import Settings
from daskgmm.report.summary import summary_of
from daskgmm.report.writing import write_run_report
from daskgmm.sources.opening import open_data
from daskgmm.storage.model_file import MODEL_NAME, save_model
from daskgmm.storage.run_folder import RunFolder
from tests.examples import blobs

NAMES = ["<img src=x onerror=a()>", "[bold]b[/red]\x1b[2J", r"$\frac{$ 温度"]
LABELS = ["</td><script>", "$$x^$$", "[/] &amp;"]


@pytest.fixture(scope="session")
def make_run(tmp_path_factory):
    """Fits, and leaves a run folder as the command does."""

    def make(data, components=(2,), covariance="full", folder=None, settings=None, repeats=None, **options):
        folder = RunFolder(folder or tmp_path_factory.mktemp("run"))
        chosen = Settings(tuple(components), (covariance,), **{"n_init": 2, **(settings or {})})
        outcome = fit(open_data(data, **options), chosen, assess=True)
        summary = summary_of(outcome, repeats)
        save_model(outcome.model, folder / MODEL_NAME)
        write_run_report(outcome, summary, folder)
        folder.write_summary(summary)
        return outcome, summary, folder

    return make


@pytest.fixture(scope="session")
def awkward(make_run):
    """A classifier whose columns and labels hold HTML, terminal markup and dollars."""
    rows, labels = blobs(0, [[0, 0, 0], [8, 0, 4], [0, 9, -5]], [150, 100, 50])
    frame = pd.DataFrame(rows, columns=NAMES).assign(kind=np.array(LABELS)[labels])
    return make_run(frame, (1,), labels="kind")


@pytest.fixture(scope="session")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    return lambda: _Browser(playwright, chromium)


class _Browser:
    """Playwright runs an event loop in this thread, so it must not outlive a test."""

    def __init__(self, playwright, chromium):
        self.driver = playwright.sync_playwright().start()
        self.chromium = self.driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
        self.page, self.errors, self.requests = self.chromium.new_page(), [], []
        self.page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("request", lambda request: self.requests.append(request.url))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.chromium.close()
        self.driver.stop()
