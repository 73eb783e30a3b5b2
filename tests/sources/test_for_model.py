import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from daskgmm import open_data
from daskgmm.errors import InputError
from daskgmm.model.features import Features
from daskgmm.sources.opening import open_for_model

FRAME = pd.DataFrame({"a": [1.0, -9, 4], "b": [5, 6, 7]})


def stored(X, **options):
    return Features.from_json(json.loads(json.dumps(open_data(X, **options).features.to_json())))


def test_names_missing_values_and_transforms_apply_exactly_once(tmp_path, read):
    features = stored(FRAME, transform="a=log", missing_value=-9)
    other = FRAME.assign(id=[1, 2, 3], note="text")[["note", "b", "id", "a"]]
    other.to_parquet(tmp_path / "a.parquet")
    opened = [open_data(FRAME), open_data(FRAME, transform="a=log", missing_value=-9), open_data(FRAME.to_numpy())]
    for X in (other, tmp_path / "a.parquet", FRAME.to_numpy(), *opened):
        assert_allclose(read(open_for_model(X, features)).rows, [[0, 5], [np.nan, 6], [np.log(4), 7]])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (FRAME[["b"]], "lacks 'a'"),
        (np.ones((2, 3)), "X has 3 features, but Mixture is expecting 2 features as input"),
        (open_data(FRAME, transform="b=log"), "model was fitted with no transform"),
        (FRAME.assign(a="text"), "holds text"),
    ],
)
def test_data_that_does_not_match_is_refused(X, message):
    with pytest.raises(InputError, match=message):
        open_for_model(X, stored(FRAME), who="Mixture")


def test_an_unnamed_model_matches_by_position(read):
    assert_array_equal(read(open_for_model(FRAME, Features.unnamed(2))).rows, FRAME)
    X = np.arange(8.0).reshape(2, 4)
    features = stored(X, columns=[3, 1])
    for other in (X, X[:, [3, 1]]):
        assert_array_equal(read(open_for_model(other, features)).rows, X[:, [3, 1]])


def test_grid_features_match_by_coordinate(rng, read):
    grid = xr.Dataset({"t": (("z", "y", "x"), rng.normal(size=(3, 4, 5)))}, {"z": [0.1, 10, 20]})
    features = stored(grid.isel(z=[0, 2]), feature_dim="z")
    expected = grid.t.values[[0, 2]].reshape(2, -1).T
    other = grid.assign_coords(z=grid.z.astype("f4")).isel(z=[2, 1, 0]).transpose("y", "z", "x")
    for X in (other, other.t, expected):
        assert_array_equal(read(open_for_model(X, features)).rows, expected)
    with pytest.raises(InputError, match=r"lacks 't\[z=20\]'"):
        open_for_model(grid.isel(z=[0, 1]), features)


def test_a_bare_array_keeps_its_feature_axis(tmp_path, rng, read):
    image = rng.normal(size=(3, 3, 3))
    zarr.create_array(tmp_path / "a.zarr", data=image, dimension_names=["band", "y", "x"])
    features = stored(tmp_path / "a.zarr", feature_dim="band")
    assert str(tmp_path) not in json.dumps(features.to_json())
    rows = image.reshape(3, -1).T
    for X in (tmp_path / "a.zarr", image, rows, xr.DataArray(np.moveaxis(image, 0, 2), dims=["y", "x", "band"])):
        assert_array_equal(read(open_for_model(X, features)).rows, rows)
