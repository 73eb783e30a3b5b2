import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from daskgmm import GaussianDiscriminant, GaussianMixture
from daskgmm.commands.main import main

TABLE = pd.DataFrame({"v": [0, 2, 20, np.nan], "cluster": list("abcd")})


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_parquet("rows.parquet")
    model = GaussianMixture.from_parameters(
        [0.4, 0.35, 0.25], [[20], [0], [2]], [1] * 3, "spherical", feature_names="v"
    )
    model.save("model.npz")


def predict(*flags):
    return main(["predict", "model.npz", "rows.parquet", "-o", "out.parquet", *flags])


@pytest.mark.parametrize(
    ("flags", "expected"),
    [([], [0, 0, 1, -1]), (["--clusters", "3"], [1, 2, 0, -1]), (["--clusters", "1,0+2"], [1, 0, 0, -1])],
)
def test_predict_writes_the_cluster(flags, expected):
    assert predict(*flags) == 0
    written = pd.read_parquet("out.parquet")
    assert list(written) == ["component", "log_density", "cluster"]
    assert_array_equal(written.component, [1, 2, 0, -1])
    assert_array_equal(written.cluster, expected)


def test_a_kept_column_of_that_name_gives_way_with_a_notice(capsys):
    assert predict("--keep", "cluster", "--probabilities") == 0
    assert "'cluster' is written as 'input_cluster'" in capsys.readouterr().err
    written = pd.read_parquet("out.parquet")
    assert_array_equal(written.input_cluster, TABLE.cluster)
    assert "probability_2" in written


def test_cells_that_are_left_out_have_no_cluster():
    xr.Dataset({"v": (("y", "x"), [[0.0, 2], [20, 99]])}).to_zarr("grid.zarr", consolidated=False)
    assert main(["predict", "model.npz", "grid.zarr", "--where", "v < 50", "-o", "out.zarr"]) == 0
    assert_array_equal(xr.open_zarr("out.zarr", consolidated=False).cluster, [[0, 0], [1, -1]])


def test_a_classifier_has_no_clusters(capsys):
    rows = pd.DataFrame({"v": np.arange(40.0), "kind": np.arange(40) // 20})
    GaussianDiscriminant().fit(rows[["v"]], rows.kind).save("model.npz")
    assert predict("--clusters", "2") == 2
    assert "Leave out --clusters" in capsys.readouterr().err
    assert predict("--keep", "cluster") == 0
    assert list(pd.read_parquet("out.parquet")) == ["cluster", "label", "log_density"]
    rows.to_parquet("labelled.parquet")
    assert main(["fit", "labelled.parquet", "--columns", "v", "--labels", "kind", "--repeats", "2"]) == 2
    assert "Leave out --repeats" in capsys.readouterr().err


def test_groups_that_cannot_be_read_are_refused(capsys):
    with pytest.raises(SystemExit):
        predict("--clusters", "0-1")
    assert "like 0+3,1,2+4" in capsys.readouterr().err


def test_fit_reports_its_repeats(capsys):
    rng = np.random.default_rng(0)
    np.save("rows.npy", rng.normal(size=(300, 1)) + 30 * (np.arange(300) < 100)[:, None])
    assert main(["fit", "rows.npy", "-k", "2", "--n-init", "1", "--repeats", "2", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["n_clusters"] == 2
    assert summary["stability"] == {
        "repeats": 2,
        "came_back": [1, 1],
        "overlap": [1, 1],
        "agreement": 1,
        "n_clusters": [2, 2],
    }
