import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

from daskgmm import open_data
from daskgmm.estimators.outputs import apply_to, fill_gaps

X = np.random.default_rng(0).normal(size=(30_000, 2))
GRID = xr.DataArray(X.reshape(100, 300, 2), {"y": np.arange(100.0), "band": [4, 7]}, ("y", "x", "band"), "v")


def sums(block):
    return block.rows.sum(axis=1)


def doubled(block):
    return 2 * block.rows


def sevens(block):
    return np.full(block.rows.shape, 7.0)


def never(*args, **keywords):
    raise AssertionError("computed")


@pytest.mark.parametrize("where", [None, "x0 > 0"])
@pytest.mark.parametrize("rows", [1, 30_000])
def test_in_memory_gives_numpy(rows, where):
    expected = X[:rows][X[:rows, 0] > 0] if where else X[:rows]
    for data in (X[:rows], pd.DataFrame(X[:rows])):
        source = open_data(data, where=where)
        assert type(apply_to(source, source, sums)) is np.ndarray
        assert_array_equal(apply_to(data, source, doubled), 2 * expected)


@pytest.mark.parametrize("where", [None, "x0 > 0"])
def test_lazy_gives_lazy_in_input_order(where, tmp_path):
    pd.DataFrame(X, columns=["x0", "x1"]).to_parquet(tmp_path / "a.parquet", row_group_size=3000)
    tiled = zarr.create_array(tmp_path / "a.zarr", data=GRID.values, chunks=(50, 50, 2))
    expected = X[X[:, 0] > 0] if where else X
    for data in (tmp_path / "a.parquet", da.from_array(X, chunks=7000), dd.from_array(X, 7000), tiled):
        source = open_data(data, where=where, feature_dim=-1 if data is tiled else None)
        with dask.config.set(scheduler=never):
            results = apply_to(data, source, sums), apply_to(source, source, doubled)
        assert results[1].shape[1:] == (2,)
        assert_array_equal(results[0].compute(), expected.sum(axis=1))
        assert_array_equal(results[1].compute(), 2 * expected)


@pytest.mark.parametrize("lazy", [False, True])
def test_xarray_gives_xarray_on_the_same_grid(lazy):
    data = GRID.transpose("band", ...).chunk(y=50, x=50) if lazy else GRID
    source = open_data(data, feature_dim="band", where="`v[band=4]` > 0")
    result, chosen = apply_to(source, source, sums), GRID.sel(band=4, drop=True) > 0
    assert dask.is_dask_collection(result) == lazy
    xr.testing.assert_equal(result, GRID.sum("band").where(chosen))
    assert_array_equal(apply_to(data, source, lambda block: np.zeros(len(block), np.int32)), np.where(chosen, 0, -1))
    assert apply_to(data, source, doubled).dims == ("y", "x", "component")


def test_filling_leaves_observed_values_exact_despite_a_transform():
    gappy = np.where(X > 1, np.nan, X)
    for data in (gappy, da.from_array(gappy)):
        filled = fill_gaps(data, open_data(data, transform="*=asinh:3"), sevens)
        assert type(filled) is type(data)
        assert_array_equal(filled, np.where(X > 1, 7, X))


@pytest.mark.parametrize("lazy", [False, True])
def test_a_filled_frame_keeps_its_index_and_other_columns(lazy):
    frame = pd.DataFrame(
        {
            "a": np.float32([1, np.nan, 3]),
            "id": [2**60 + 1, 2, 3],
            "b": pd.array([None, 5, 6], "Int64"),
            "c": [1, 2, 3],
        },
        index=[10, 20, 30],
    )
    data = dd.from_pandas(frame, npartitions=2) if lazy else frame
    filled = fill_gaps(data, open_data(data, columns="b,a,c", where="c < 3"), sevens)
    expected = frame.assign(a=np.float32([1, 7, 3]), b=[7.0, 5, 6]).iloc[:2]
    assert type(filled) is type(data)
    pd.testing.assert_frame_equal(dask.compute(filled)[0], expected)
    assert frame.a.isna().any()


@pytest.mark.parametrize("lazy", [False, True])
def test_filled_xarray_keeps_its_shape(lazy):
    gappy = GRID.where((GRID < 1) | (GRID.min("band") == GRID)).transpose("y", "band", "x").assign_attrs(units="K")
    gappy = gappy.chunk(y=40) if lazy else gappy
    xr.testing.assert_identical(fill_gaps(gappy, open_data(gappy, feature_dim="band"), sevens), gappy.fillna(7))
    both = xr.Dataset({"v": gappy, "w": gappy.sel(band=4, drop=True)})
    filled = fill_gaps(both, open_data(both, feature_dim="band", columns=["v[band=7]", "w"]), sevens)
    xr.testing.assert_identical(filled, both.fillna(7).assign(v=gappy.where(gappy.band == 4, gappy.fillna(7))))
