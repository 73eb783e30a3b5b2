import pickle
import shutil

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from zarr.codecs import BloscCodec, BytesCodec, GzipCodec, TransposeCodec

from daskgmm import open_data
from daskgmm.errors import InputError

LAYOUTS = [
    {"chunks": (700, 5)},
    {"chunks": (9000, 1), "compressors": BloscCodec()},
    {"chunks": (999, 2), "compressors": GzipCodec(), "serializer": BytesCodec(endian="big")},
    {"chunks": (999, 2), "compressors": None},
    {"chunks": (999, 2), "filters": [TransposeCodec(order=(1, 0))]},
    {"chunks": (1000, 5), "shards": (8000, 5)},
    {"chunks": (999, 3), "zarr_format": 2, "order": "F"},
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_zarr_layout_gives_the_same_rows(layout, tmp_path, rng, read):
    X = rng.normal(size=(20_000, 5)).astype(np.float32)
    array = zarr.create_array(tmp_path / "a.zarr", data=X, **layout)
    for data in (tmp_path / "a.zarr", array):
        source = open_data(data)
        assert source.dtype == np.float32
        assert all(rows % layout["chunks"][0] == 0 for rows in source.partition_rows[:-1])
        assert_array_equal(read(source).rows, X)
    assert len(pickle.dumps(source.partitions[0])) < 5000


@pytest.mark.parametrize("seed", range(12))
def test_random_grids_in_every_container(seed, tmp_path, read):
    rng = np.random.default_rng(seed)
    shape = rng.integers(2, [40, 40, 40, 8], 4)[: rng.integers(2, 5)]
    X, axis = rng.normal(size=shape), int(rng.integers(len(shape)))
    zarr.create_array(tmp_path / "a.zarr", data=X, chunks=tuple(int(rng.integers(n // 3, n)) + 1 for n in shape))
    np.save(tmp_path / "c.npy", X)
    np.save(tmp_path / "f.npy", np.asfortranarray(X))
    expected = np.moveaxis(X, axis, -1).reshape(-1, shape[axis])
    weights = rng.random(np.delete(shape, axis))
    for data in (X, xr.DataArray(X).chunk(17), *(tmp_path / name for name in ("a.zarr", "c.npy", "f.npy"))):
        block = read(open_data(data, feature_dim=str(axis), weights=weights))
        assert_array_equal(block.rows, expected)
        assert_array_equal(block.weights, weights.ravel())


def test_one_dimension_is_one_feature(tmp_path, read):
    zarr.create_array(tmp_path / "a.zarr", data=np.arange(5, dtype="u1"), chunks=(2,))
    assert_array_equal(read(open_data(tmp_path / "a.zarr")).rows, np.arange(5)[:, None])


@pytest.fixture
def ocean(rng):
    temp = rng.normal(size=(3, 4, 5, 6)).round(1)
    temp[:, :, 0, 0] = np.nan
    variables = {
        "temp": (("time", "depth", "lat", "lon"), temp),
        "ice": (("time", "lat", "lon"), rng.random((3, 5, 6))),
        "basin": (("lon", "lat"), rng.integers(0, 3, (6, 5))),
    }
    times = np.array(["2020-01-01", "2020-02-01", "2020-03-01"], "M8[ns]")
    return xr.Dataset(variables, {"time": times, "depth": [0.0, 10, 20, 50], "lat": [-60.0, -30, 0, 30, 60]})


@pytest.mark.parametrize("version", [2, 3])
def test_labelled_stores_read_as_xarray_reads_them(version, ocean, tmp_path, read):
    packing = {"dtype": "i2", "scale_factor": 0.1, "add_offset": 5.0, "_FillValue": -9999, "chunks": (1, 2, 2, 3)}
    path = tmp_path / "o.zarr"
    ocean.to_zarr(
        path, zarr_format=version, encoding={"temp": packing, "ice": {"_FillValue": -1.0}}, consolidated=False
    )
    opened = xr.open_zarr(path, consolidated=False, chunks=None)
    cells = opened.isel(time=[1, 2]).stack(cell=("time", "lat", "lon")).transpose("cell", ...)
    options = {"feature_dim": "depth", "weights": "coslat", "labels": "basin", "where": "time > '2020-01-15'"}
    for data in (path, zarr.open_group(path, mode="r"), opened, opened.chunk(lon=2), opened.compute()):
        source = open_data(data, columns="temp,ice", **options)
        block = read(source)
        assert source.features.names[3:] == ("temp[depth=50]", "ice")
        assert (source.grid.dims, source.grid.shape) == (("time", "lat", "lon"), (3, 5, 6))
        assert_array_equal(source.grid.coords["time"], ocean.time)
        assert_array_equal(block.rows, np.column_stack([cells.temp, cells.ice]))
        assert_allclose(block.weights, np.cos(np.radians(cells.lat)))
        assert_array_equal(block.labels, cells.basin)
    alone = read(open_data(path / "temp", feature_dim="depth")).rows
    assert_array_equal(alone[30:], cells.temp)


def test_variables_are_features_without_a_feature_dimension(ocean, read):
    source = open_data(ocean.isel(depth=0))
    assert source.features.names == ("temp", "ice")
    assert source.notices == ("Left out: basin (fewer dimensions).",)
    assert_array_equal(read(source).rows[:, 1], ocean.ice.values.ravel())


def test_weights_are_aligned_by_dimension_name(ocean, read):
    block = read(open_data(ocean.temp, feature_dim="depth", weights=ocean.basin))
    assert_array_equal(block.weights, np.tile(ocean.basin.values.T.ravel(), 3))
    with pytest.raises(InputError, match="differ in the coordinate 'lat'"):
        open_data(ocean.temp, feature_dim="depth", weights=ocean.basin.sortby("lat", ascending=False))


def test_a_group_of_plain_arrays(tmp_path, rng, read):
    group, X = zarr.create_group(tmp_path / "g.zarr"), rng.normal(size=(9, 2))
    group["X"], group["y"] = X, np.arange(9) % 2
    block = read(open_data(tmp_path / "g.zarr", labels="y"))
    assert_array_equal(block.rows, X)
    assert_array_equal(block.labels, np.arange(9) % 2)


@pytest.mark.parametrize("inside", [".", "a.zarr"])
def test_zipped_stores(inside, tmp_path, rng, read):
    X = rng.normal(size=(50, 2))
    zarr.create_array(tmp_path / "in" / inside, data=X, chunks=(20, 2))
    source = open_data(shutil.make_archive(tmp_path / "a", "zip", tmp_path / "in"))
    assert_array_equal(next(pickle.loads(pickle.dumps(source.partitions[0])).read()).rows, X)


def test_a_relative_path_survives_a_change_of_folder(tmp_path, monkeypatch, read):
    monkeypatch.chdir(tmp_path)
    array = zarr.create_array("a.zarr", data=np.ones((4, 2)), shards=(4, 2), chunks=(2, 2))
    sources = [open_data("a.zarr"), open_data(array)]
    monkeypatch.chdir("/")
    assert [read(source).rows.sum() for source in sources] == [8, 8]


@pytest.mark.parametrize("layout", [{"chunks": (10, 2)}, {"chunks": (5, 2), "shards": (10, 2)}])
@pytest.mark.parametrize("damage", ["changed", "is gone", "is corrupt"])
def test_a_damaged_chunk_is_named(layout, damage, tmp_path, rng, read):
    array = zarr.create_array(tmp_path / "a.zarr", data=rng.normal(size=(40, 2)), **layout)
    chunk = tmp_path / "a.zarr/c/2/0"
    if damage == "is corrupt":
        chunk.write_bytes(chunk.read_bytes()[:-9])
    source = open_data(tmp_path / "a.zarr")
    if damage == "changed":
        array[20:30] = 1
    elif damage == "is gone":
        chunk.unlink()
    with pytest.raises(InputError, match=f"c/2/0 {damage}"):
        read(source)


def test_absent_chunks_are_reported(tmp_path, read):
    zarr.create_array(tmp_path / "a.zarr", shape=(40, 2), chunks=(10, 2), dtype="f4", fill_value=7)[:10] = 1
    source = open_data(tmp_path / "a.zarr")
    assert "3 of the 4 chunks" in source.notices[0]
    assert read(source).rows[:, 0].tolist() == [1] * 10 + [7] * 30


def test_a_truncated_npy_is_named(tmp_path, read):
    np.save(path := tmp_path / "a.npy", np.ones((100, 2)))
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(InputError, match=r"a\.npy is corrupt"):
        read(open_data(path))


NAN = np.nan


@pytest.mark.parametrize(
    ("dtype", "fill", "attrs", "expected", "notice"),
    [
        ("f8", None, {"_FillValue": -99.0}, [NAN, 0, 5, 90], None),
        ("f8", 0, {"_FillValue": -99.0}, [NAN, 0, 5, 90], None),
        ("f8", NAN, {"_FillValue": -99.0}, [NAN, 0, 5, 90], None),
        ("i2", 0, {}, [-99, NAN, 5, 90], "because its fill_value is 0"),
        ("f4", None, {"valid_range": [0, 5]}, [NAN, 0, 5, NAN], "valid range, 0 to 5"),
        ("i2", None, {"valid_min": 0}, [NAN, 0, 5, 90], "valid range"),
        ("i2", None, {"valid_range": [0, 50], "scale_factor": 0.5}, [NAN, 0, 2.5, NAN], "valid range"),
        ("i2", None, {"valid_range": [0.0, 50.0], "scale_factor": 0.5}, [NAN, 0, 2.5, 45], "valid range"),
        ("i1", None, {"valid_range": [1, -6], "_Unsigned": "true"}, [157, NAN, 5, 90], "valid range"),
    ],
)
def test_what_a_store_declares_a_gap(dtype, fill, attrs, expected, notice, tmp_path, read):
    group = zarr.create_group(tmp_path / "a.zarr", zarr_format=2)
    values = np.array([-99, 0, 5, 90], dtype)
    group.create_array("x", data=values, fill_value=fill, attributes={**attrs, "_ARRAY_DIMENSIONS": ["n"]})
    source = open_data(tmp_path / "a.zarr", columns="x")
    assert_array_equal(read(source).rows[:, 0], expected)
    assert [notice in said for said in source.notices] == ([True] if notice else [])


@pytest.mark.parametrize("days", [[0, 100_000], [0.1234567, 100_000.7654321]])
def test_a_time_axis_past_2262(days, tmp_path, read):
    time = ("time", days, {"units": "days since 2000-01-01", "calendar": "standard"})
    xr.Dataset({"x": (("time", "n"), [[1.0], [2.0]])}, {"time": time}).to_zarr(tmp_path / "a.zarr", consolidated=False)
    source = open_data(tmp_path / "a.zarr", columns="x", where="time > '2270-01-01'")
    assert read(source).rows.tolist() == [[2]]
    assert str(source.grid.coords["time"].values[1]).startswith("2273-10-16")


def test_levels_with_no_values_are_left_out(ocean, tmp_path):
    ocean.temp[:, 1] = ocean.temp[:, 3] = np.nan
    ocean.temp[-1, 1, -1, -1] = 4
    ocean.to_zarr(tmp_path / "a.zarr", consolidated=False)
    for data in (tmp_path / "a.zarr", ocean, ocean.chunk(time=1)):
        source = open_data(data, columns="temp", feature_dim="depth")
        assert source.features.names == ("temp[depth=0]", "temp[depth=10]", "temp[depth=20]")
        assert source.notices[0] == "Left out, having no values: temp[depth=50]."
    assert len(open_data(ocean, columns=["temp[depth=0]", "temp[depth=50]"], feature_dim="depth").features) == 2


def test_the_fingerprint_of_a_lazy_array_follows_its_store(tmp_path):
    xr.Dataset({"x": (("row", "feature"), np.ones((6, 2)))}).chunk(row=3).to_zarr(tmp_path, consolidated=False)

    def fingerprints():
        lazy = da.from_zarr(tmp_path / "x"), xr.open_zarr(tmp_path, consolidated=False)
        return [open_data(data).fingerprint()["data"] for data in lazy]

    before = fingerprints()
    assert fingerprints() == before
    zarr.open_array(tmp_path / "x")[5, 1] = 2
    assert not set(fingerprints()) & set(before)
