import json
import os
import signal
import subprocess
import sys
import time
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

from daskgmm import GaussianDiscriminant, GaussianMixture, open_data
from daskgmm.commands import predict, sample
from daskgmm.storage import columns

WEIGHTS, MEANS, DEVIATIONS = np.array([0.7, 0.3]), np.array([[0.0, 1], [4, -2]]), np.array([[1, 2], [0.5, 1]])
READERS = {
    "out.parquet": pd.read_parquet,
    "out/": pd.read_parquet,
    "out.csv": lambda path: pd.read_csv(path, engine="pyarrow"),
    "out.tsv": lambda path: pd.read_csv(path, sep="\t", engine="pyarrow"),
    "out.zarr": lambda path: as_columns(xr.open_zarr(path)),
}


def as_columns(dataset):
    if "probability" in dataset:
        columns = {f"probability_{k}": dataset.probability.sel(k=k, drop=True) for k in dataset.k.values}
        dataset = dataset.drop_dims("k").assign(columns)
    return dataset.to_dataframe()


def joint(rows):
    """Each component's weighted density over the observed features."""
    return WEIGHTS * np.exp(np.nansum(norm.logpdf(rows[:, None], MEANS, DEVIATIONS), axis=2))


def run(command, line, *more):
    return command.main([*line.split(), *more, "--quiet"])


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch):
    """In an empty folder, model.npz and in.parquet."""
    monkeypatch.chdir(tmp_path)
    GaussianMixture.from_parameters(WEIGHTS, MEANS, DEVIATIONS**2, "diag", feature_names="ab").save("model.npz")
    rows = np.random.default_rng(0).normal(1, 2, (20_000, 2))
    rows[5, 0], rows[9] = np.nan, np.nan
    frame = pd.DataFrame({"id": 2**60 + np.arange(20_000), "b": rows[:, 1], "a": rows[:, 0], "note": "x"})
    frame.to_parquet("in.parquet", row_group_size=1500)
    return frame


@pytest.mark.parametrize("output", READERS)
@pytest.mark.parametrize("where", [None, "b > 0 or b is null"])
def test_predictions_come_in_input_order(output, where, frame):
    flags = ["--where", where] if where else []
    assert run(predict, f"model.npz in.parquet --keep id,note --probabilities --impute -o {output}", *flags) == 0
    got, frame = READERS[output](output), frame[~(frame.b <= 0)] if where else frame
    rows = frame[["a", "b"]].to_numpy()
    density, empty = joint(rows), np.isnan(rows).all(axis=1)
    shares = density / density.sum(axis=1, keepdims=True)
    assert_array_equal(got.id, frame.id)
    assert set(got.note) == {"x"}
    assert_array_equal(got.component, np.where(empty, -1, density.argmax(axis=1)))
    assert_allclose(got.log_density, np.where(empty, np.nan, np.log(density.sum(axis=1))))
    assert_allclose(got.probability_1[~empty], shares[~empty, 1], atol=1e-12)
    assert_allclose(got[["a", "b"]][~empty], np.where(np.isnan(rows), shares @ MEANS, rows)[~empty], rtol=1e-9)
    assert_array_equal(got[["a", "b"]].to_numpy()[~np.isnan(rows)], rows[~np.isnan(rows)])
    assert_array_equal(got[["imputed_a", "imputed_b"]], np.isnan(rows))
    if where:
        assert_array_equal(got.reset_index()["row"], frame.index)
    assert sorted(os.listdir()) == sorted(["model.npz", "in.parquet", output.rstrip("/")])


@pytest.mark.parametrize("output", READERS)
def test_a_filter_that_passes_nothing_gives_an_empty_table(output):
    assert run(predict, f"model.npz in.parquet --where a>99 -o {output}") == 0
    assert READERS[output](output)[["component", "log_density"]].shape == (0, 2)


@pytest.mark.parametrize("data", ["in.parquet", "in.npy"])
def test_more_probabilities_in_a_chunk_take_no_more_files(data, frame):
    frame[:100].to_parquet("in.parquet")
    np.save("in.npy", frame[["a", "b"]][:100])
    files = []
    for count in (3, 30):
        parameters = (np.full(count, 1 / count), np.arange(2.0 * count).reshape(count, 2), np.ones((count, 2)))
        names = "ab" if data == "in.parquet" else None
        GaussianMixture.from_parameters(*parameters, "diag", feature_names=names).save(f"{count}.npz")
        assert run(predict, f"{count}.npz {data} --probabilities -o {count}.zarr") == 0
        got = xr.open_zarr(f"{count}.zarr").load().isel(row=slice(10, None))
        assert_array_equal(got.probability.idxmax("k"), got.component)
        files.append(len(list(Path(f"{count}.zarr").rglob("*"))))
    assert files[0] == files[1]


def test_zarr_probabilities_are_labelled_by_class_and_spare_the_input_s_names(frame):
    frame = frame.dropna().assign(k=lambda rows: np.where(rows.a > 1, "high", "low"), probability=0.5)
    GaussianDiscriminant().fit(frame[["a", "b"]], frame.k).save("classes.npz")
    frame.to_parquet("in.parquet")
    assert run(predict, "classes.npz in.parquet --keep k,probability --probabilities -o out.zarr") == 0
    got = xr.open_zarr("out.zarr").load()
    assert_array_equal(got.probability_.sel(k_="high") > 0.5, got.label == "high")
    assert_array_equal(got.k, frame.k)
    assert_array_equal(got.probability, 0.5)


def test_kept_columns_keep_their_types(capsys):
    kept = {
        "price": [Decimal("1.10"), None],
        "count": [2**62 + 1, None],
        "tags": [["u"], []],
        "when": pa.array([1, 2], pa.timestamp("ms", "Asia/Tokyo")),
        "kind": pa.array(["p", "q"]).dictionary_encode(),
    }
    pq.write_table(pa.table({"a": [0.0, 1], "b": [2, 3], "component": ["mine", "too"], **kept}), "in.parquet")
    assert run(predict, "model.npz in.parquet --keep * -o out.parquet --json") == 0
    got = pq.read_table("out.parquet")
    assert got.select([*kept]).equals(pa.table(kept))
    assert got["input_component"].to_pylist() == ["mine", "too"]
    assert json.loads(capsys.readouterr().out)["columns"] == got.column_names
    assert run(predict, "model.npz in.parquet --keep count,when,kind -o out.zarr") == 0
    stored = xr.open_zarr("out.zarr")
    assert (stored["count"].isnull().values.tolist(), stored.kind.values.tolist()) == ([False, True], ["p", "q"])
    assert_array_equal(stored.when, np.array([1, 2], "M8[ms]"))
    assert zarr.open_array("out.zarr/count", mode="r")[0] == 2**62 + 1
    assert run(predict, "model.npz in.parquet --keep tags -o out.csv") == 2


def test_text_in_a_csv_is_not_a_formula():
    pd.DataFrame({"a": -1.5, "b": 0, "=head": ["=1+1", "@x", " -2", 'plain, "q"\n']}).to_parquet("in.parquet")
    assert run(predict, "model.npz in.parquet --keep a,=head -o out.csv") == 0
    got = pd.read_csv("out.csv")
    assert got["'=head"].tolist() == ["'=1+1", "'@x", "' -2", 'plain, "q"\n']
    assert got.a.tolist() == [-1.5] * 4


def test_labels_and_anomalies_are_written_by_name(frame):
    frame = frame.dropna().assign(kind=lambda rows: np.where(rows.a > 1, "high", "low"))
    GaussianDiscriminant().fit(frame[["a", "b"]], frame.kind).save("classes.npz")
    pd.DataFrame({"a": [4, -2, 1.5, None], "b": [1, 1, 90, None]}).to_parquet("in.parquet")
    assert run(predict, "classes.npz in.parquet --probabilities --anomaly-rate 0.01 -o out.parquet") == 0
    got = pq.read_table("out.parquet").to_pydict()
    assert [got["label"][row] for row in (0, 1, 3)] == ["high", "low", None]
    assert got["probability_high"][0] > 0.9
    assert (got["anomaly"], got["odd_feature"]) == ([False, False, True, False], [None, None, "b", None])
    assert run(sample, "classes.npz -n 2000 -o drawn.csv") == 0
    means = pd.read_csv("drawn.csv").groupby("label").a.mean()
    assert means["low"] < 0 < 2 < means["high"]


def test_a_grid_is_written_on_its_grid():
    values = np.random.default_rng(1).normal(1, 2, (3, 2, 90, 80))
    values[:, :, :4], values[0, 0, 7] = np.nan, np.nan
    coords = {"time": pd.date_range("2020", periods=3), "z": [0, 5], "lat": ("lat", np.arange(90.0), {"units": "N"})}
    grid = xr.Dataset({"t": (("time", "z", "lat", "x"), values, {"units": "K"})}, coords)
    grid = grid.assign_coords(area=(("lat", "x"), np.ones((90, 80))))
    grid.to_zarr("in.zarr", encoding={"t": {"chunks": (2, 1, 50, 30)}}, consolidated=False)
    model = GaussianMixture(2).fit(open_data(grid, feature_dim="z", transform="t=asinh:2"))
    model.save("grid.npz")
    expected = model.score_samples(grid)

    assert run(predict, "grid.npz in.zarr --impute --where lat<60 -o out.zarr") == 0
    got = xr.open_zarr("out.zarr").compute()
    xr.testing.assert_allclose(got.log_density, expected.where(grid.lat < 60))
    assert_array_equal(got.component == -1, got.log_density.isnull())
    assert (got.t.units, got.lat.units, got.component.dtype) == ("K", "N", np.int32)
    filled = got.t.transpose(*grid.t.dims).values
    assert_array_equal(filled[:, :, 8:60], values[:, :, 8:60])
    assert np.isfinite(filled[0, 0, 7]).all()
    assert np.isnan(filled[:, :, :4]).all()
    assert_array_equal(got.imputed_t.transpose(*grid.t.dims), np.isnan(values) & ~np.isnan(filled))

    assert run(predict, "grid.npz in.zarr -o out.parquet") == 0
    table = expected.to_dataframe("log_density").reset_index().drop(columns="area")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet")[table.columns], table, check_dtype=False)


def test_a_plain_zarr_array_gives_plain_arrays(frame):
    rows = frame[["a", "b"]].dropna().to_numpy()
    zarr.create_array("in.zarr", data=rows, chunks=(3000, 1))
    assert run(predict, "model.npz in.zarr --impute -o out.zarr") == 0
    got = xr.open_zarr("out.zarr")
    assert got.component.dims == ("row",)
    assert_array_equal(got.component, joint(rows).argmax(axis=1))
    assert_array_equal(got.filled, rows)


def test_samples_follow_the_model_and_depend_only_on_the_seed():
    assert run(sample, "model.npz -n 1e6 -o one.parquet") == 0
    assert run(sample, "model.npz -n 1e6 -o two.zarr --workers 1") == 0
    assert run(sample, "model.npz -n 1e6 -o other/ --seed 1") == 0
    one, two = pd.read_parquet("one.parquet"), xr.open_zarr("two.zarr")
    assert_array_equal(one[["a", "b"]], two.X.sel(feature=["a", "b"]))
    assert_array_equal(one.component, two.component)
    assert pd.concat([one, pd.read_parquet("other/")]).a.is_unique
    groups = one.groupby("component")
    assert_allclose(groups.size() / 1e6, WEIGHTS, atol=0.002)
    assert_allclose([groups.mean(), groups.std()], [MEANS, DEVIATIONS], atol=0.01)
    assert open_data("two.zarr").features.names == ("a", "b")


def contents():
    paths = [os.path.join(folder, name) for folder, _, names in os.walk(".") for name in names]
    return {path: os.stat(path).st_mtime_ns for path in paths}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("in.parquet -o in.parquet --overwrite", "would change the input"),
        ("in.parquet -o link.parquet --overwrite", "would change the input"),
        ("parts -o parts/new.parquet", "would change the input"),
        ("*.parquet -o new.parquet", "would change the input"),
        ("parts/part-0.parquet -o parts/ --overwrite", "would change the input"),
        ("in.parquet -o notes/ --overwrite", "holds other files"),
        ("in.parquet -o parts/part-0.parquet", "--overwrite"),
        ("in.parquet -o model.npz --overwrite", "cannot tell the format"),
        ("in.parquet -o out.csv --keep nothing", "no column 'nothing'"),
        ("in.parquet -o out.csv --anomaly-rate 2", "between 0 and 1"),
    ],
)
def test_refusals_change_nothing(line, message, frame, capsys):
    for folder in ("parts", "notes"):
        os.mkdir(folder)
    frame.to_parquet("parts/part-0.parquet")
    frame.head().to_csv("notes/mine.txt")
    os.symlink("in.parquet", "link.parquet")
    before = contents()
    assert run(predict, f"model.npz {line}") == 2
    assert message in capsys.readouterr().err
    assert contents() == before


@pytest.mark.parametrize("output", READERS)
def test_a_failed_write_leaves_the_old_output(output, frame, monkeypatch):
    line = f"model.npz in.parquet -o {output} --overwrite"
    assert run(predict, line) == 0
    before, works = contents(), columns.Columns.of

    def fills_the_disk(self, partition):
        for block, table in works(self, partition):
            if block.positions[0] > 10_000:
                raise OSError(28, "No space left on device")
            yield block, table

    with monkeypatch.context() as patch:
        patch.setattr(columns.Columns, "of", fills_the_disk)
        assert run(predict, line) == 1
    assert contents() == before
    assert run(predict, line, "--where", "a > 5") == 0
    assert len(READERS[output](output)) == (frame.a > 5).sum()


def test_a_killed_write_does_not_look_finished():
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-m", "pipelines.sample", "model.npz", "-n", "1e7", "-o", "out.csv"]
    with subprocess.Popen(command, env=environment) as process:
        while process.poll() is None and len(contents()) == 2:
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert not os.path.exists("out.csv")
    assert run(sample, "model.npz -n 5 -o out.csv") == 0
    assert sorted(os.listdir()) == ["in.parquet", "model.npz", "out.csv"]


@pytest.mark.filterwarnings("ignore:Consolidated")
@pytest.mark.parametrize("output", ["out.parquet", "out/", "out.zarr"])
def test_writing_to_an_object_store(output, s3, frame):
    s3.put("in.parquet", "bucket/in.parquet")
    line = f"model.npz s3://bucket/in.parquet --keep id -o s3://bucket/{output}"
    assert [run(predict, line), run(predict, line), run(predict, line, "--overwrite", "--where", "a>5")] == [0, 2, 0]
    s3.invalidate_cache()
    assert s3.ls("bucket") == ["bucket/in.parquet", f"bucket/{output.rstrip('/')}"]
    s3.get(f"bucket/{output}", output, recursive=True)
    assert_array_equal(READERS[output](output).id, frame.id[frame.a > 5])
