from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Semaphore

import pandas as pd
from distributed import get_task_stream

from daskgmm.engine.clusters import open_cluster
from daskgmm.fitting.events import Iterated
from daskgmm.fitting.fit import fit
from daskgmm.fitting.settings import Settings
from daskgmm.report.watching import watch
from daskgmm.sources.opening import open_data
from daskgmm.text import printable
from tests.examples import blobs

MODEL = "window.Bokeh?.documents[0]?.get_model_by_name('{}')"


def test_report_is_offline_and_shows_names_as_text(awkward, browser):
    _, summary, folder = awkward
    address = Path(folder / "report.html").as_uri()
    with browser() as seen:
        seen.page.goto(address)
        drawn, cells = (seen.page.locator(tags).all_text_contents() for tags in ("svg text", "th, td"))
        assert seen.page.locator("script, img").count() == 0
    for name in map(printable, summary["features"] + summary["classes"]):
        assert name in drawn
        assert name in cells
    assert seen.errors == []
    assert [url for url in seen.requests if not url.startswith("data:")] == [address]


def test_live_page_follows_a_real_fit(browser, tmp_path, capsys):
    path = tmp_path / "<b>$$rows$$.parquet"
    pd.DataFrame(blobs(0, [[0, 0], [2, 1], [0, 3]], [30_000] * 3)[0], columns=["a", "b"]).to_parquet(path)
    source, settings = open_data(path), Settings((2, 3), ("full",), algorithm="em", max_iter=3, tol=0.0)
    permit = Semaphore(0)

    def wait_for_the_browser(event):
        if isinstance(event, Iterated):
            permit.acquire(timeout=60)

    with open_cluster(small=True) as client, browser() as seen, ThreadPoolExecutor(1) as pool:
        with watch(source, client, show=True) as listeners, get_task_stream(client) as tasks:
            running = pool.submit(fit, source, settings, client=client, listeners=[*listeners, wait_for_the_browser])
            address = capsys.readouterr().err.split("This fit, live: ")[1].split()[0]
            try:
                seen.page.goto(address)
                for points in (1, 2):
                    seen.page.wait_for_function(f"{MODEL.format('curve')}?.data.y.length == {points}")
                    permit.release()
            finally:
                permit.release(100)
            outcome = running.result()
        seen.page.get_by_text(f"{path.name} · finished").wait_for()
        seen.page.wait_for_function(f"{MODEL.format('rates')}.data.y.length == {outcome.state.passes}")
        weights, candidates = (seen.page.evaluate(f"{MODEL.format(name)}.data") for name in ("weights", "candidates"))
        spans = client.run_on_scheduler(
            lambda dask_scheduler: list(dask_scheduler.extensions["spans"].spans_search_by_name)
        )
    assert weights["y"] == outcome.mixture.weights.tolist()
    assert candidates["x"] == [2, 3]
    assert {name[-1].removeprefix("read and ") for name in spans} >= {"survey", "E-step"}
    assert any("E-step" in str(task["key"]) for task in tasks.data)
    assert seen.errors == []
    assert all(url.startswith(("data:", address.removesuffix("daskgmm"))) for url in seen.requests)
