import dask
import dask.array as da
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from daskgmm import GaussianMixture, open_data
from daskgmm.errors import InputError

Y = np.random.default_rng(0).integers(3, size=600)
TABLE = pd.DataFrame({"a": 8.0 * Y, "b": np.arange(600.0), "key": np.arange(600) % 50, "y": Y})
MODEL = GaussianMixture.from_parameters([0.5, 0.5], [[0, 0], [16, 0]], [1e3, 1e3], "spherical", feature_names="ab")
SHUFFLES = {
    "merge": lambda frame: frame.merge(dd.from_pandas(pd.DataFrame({"key": range(50)}), npartitions=6), on="key"),
    "sort": lambda frame: frame.sort_values("key"),
    "drop_duplicates": lambda frame: frame.drop_duplicates(["key", "y"]),
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Dask merges a file's partitions when few of its columns are read."""
    path = tmp_path_factory.mktemp("frames") / "a.parquet"
    TABLE.to_parquet(path, row_group_size=100)
    return dd.read_parquet(path, split_row_groups=True)


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_labels_and_weights_follow_their_rows_through_a_shuffle(shuffle, stored, read):
    frame = SHUFFLES[shuffle](stored)
    block = read(open_data(frame[["a", "b"]], labels=frame.y, weights=frame.b + 1))
    assert_array_equal(block.rows[:, 0], 8 * np.array(block.classes)[block.labels])
    assert_array_equal(block.rows[:, 1], block.weights - 1)


def test_labels_that_cannot_follow_a_shuffle_are_refused(stored):
    frame = stored.shuffle("key")
    X = frame[["a", "b"]]
    for data, labels in [(X, Y), (X, stored.y), (X.values, frame.y.values), (TABLE, frame.y)]:
        with pytest.raises(InputError, match="cannot be paired"):
            open_data(data, labels=labels)


def test_predictions_go_back_on_a_frame_with_small_and_empty_partitions(stored):
    frame = stored[stored.b >= 250]
    expected = MODEL.predict(TABLE[250:])
    assert MODEL.predict(frame).chunks == ((0, 0, 50, 100, 100, 100),)
    assert_array_equal(frame.assign(c=MODEL.predict(frame)).compute().c, expected)
    assert_array_equal(frame.map_partitions(lambda part: part.assign(c=MODEL.predict(part))).compute().c, expected)


def test_lazy_arrays_keep_their_chunks():
    X = TABLE[["a", "b"]].to_numpy()
    result = MODEL.predict_proba(da.from_array(X, chunks=((0, 7, 0, 593, 0), (1, 1))))
    assert result.chunks == ((0, 7, 0, 593, 0), (2,))
    assert_allclose(result, MODEL.predict_proba(X))
    grid = xr.DataArray(X.reshape(20, 30, 2), dims=("y", "x", "feature")).chunk(y=7, x=11)
    assert MODEL.predict(grid).chunks == grid.chunks[:2]


def test_lists_are_found_behind_an_empty_partition(read):
    parts = [pd.DataFrame({"v": pd.Series(lists, dtype=object)}) for lists in ([], [[1, 2]], [None])]
    with dask.config.set({"dataframe.convert-string": False}):
        assert_array_equal(read(open_data(dd.from_map(lambda part: part, parts))).rows, [[1, 2], [np.nan] * 2])


def test_imputing_a_dask_frame_honours_missing_value():
    table = TABLE.assign(y=np.where(TABLE.b > 590, -999, Y))
    model = GaussianMixture(1).fit(TABLE[["a", "y"]])
    lazy = dd.from_pandas(table, npartitions=3)
    filled = model.impute(open_data(lazy[lazy.b > 300], missing_value=-999)).compute()
    assert_allclose(filled.y, Y[301:], atol=0.2)


def test_the_fingerprint_of_a_dask_frame_is_of_its_rows(tmp_path):
    def fingerprint(table):
        table.to_json(tmp_path / "a.json")
        return open_data(dd.from_map(pd.read_json, [tmp_path / "a.json"])).fingerprint()

    assert fingerprint(TABLE) == fingerprint(TABLE) != fingerprint(TABLE.assign(b=TABLE.b + 1))


@pytest.mark.parametrize(
    "wrap",
    [
        pl.from_arrow,
        lambda table: pl.from_arrow(table).lazy(),
        lambda table: table,
        pyarrow.dataset.dataset,
        lambda table: duckdb.connect().from_arrow(table),
    ],
)
def test_other_frames_are_matched_by_name(wrap):
    swapped = pa.table(TABLE[["b", "y", "a"]])
    assert_allclose(MODEL.score_samples(wrap(swapped)), MODEL.score_samples(TABLE))
    source = open_data(wrap(swapped), labels=pl.Series(Y))
    assert source.features.names == ("b", "y", "a")
    assert source.fingerprint() == open_data(wrap(swapped), labels=Y).fingerprint()
    assert source.fingerprint()["data"] != open_data(wrap(pa.table(TABLE[["b", "y", "a"]] + 1))).fingerprint()["data"]
