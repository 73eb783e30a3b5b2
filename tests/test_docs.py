"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pipelines.__main__ import main
from tests.examples import blobs

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture
def sample_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, labels = blobs(0, [[10, 0, 0], [16, 2, 0], [11, 7, 3]], 400)
    extras = {"id": np.arange(1200), "month": np.arange(1200) % 12 + 1, "kind": np.array(["a", "b", "c"])[labels]}
    pd.DataFrame(x, columns=["x", "y", "z"]).assign(**extras).to_parquet("events.parquet")
    coords = {"lat": np.linspace(-80, 80, 30), "lon": np.arange(40), "depth": [0, 10, 20]}
    xr.Dataset({"TEMP": (tuple(coords), x.reshape(30, 40, 3))}, coords).to_zarr("ocean.zarr", consolidated=False)


@pytest.mark.parametrize("page", ["README.md", "docs/command-line.md"])
def test_commands(page, sample_files):
    lines = [line for block in examples(page, "sh") for line in block.splitlines() if line.startswith("daskgmm ")]
    assert lines
    for line in lines:
        assert main(shlex.split(line, comments=True)[1:]) == 0, line


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/data.md"])
def test_python(page, sample_files):
    code = "\n".join(examples(page, "python"))
    assert "daskgmm" in code
    exec(code, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
