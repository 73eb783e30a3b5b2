"""Every way of giving errors gives the same ones, and impossible ones are refused by row and column."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from daskgmm import GaussianMixture, open_data
from daskgmm.errors import InputError

RNG = np.random.default_rng(0)
X, SIZES, CORRELATIONS = RNG.normal(size=(60, 3)), RNG.uniform(0.1, 0.5, (60, 3)), RNG.uniform(-0.9, 0.9, 60)
X[5, 1] = SIZES[5, 1] = CORRELATIONS[5] = np.nan
SIZES[:, 2] = 0
MATRICES = SIZES[:, :, None] ** 2 * np.eye(3)
MATRICES[:, 0, 1] = MATRICES[:, 1, 0] = CORRELATIONS * SIZES[:, 0] * SIZES[:, 1]
TABLE = pd.DataFrame(np.c_[X, SIZES[:, :2], CORRELATIONS], columns=["x", "y", "z", "dx", "dy", "xy"])
NAMED = {"errors": "x=dx,y=dy", "error_correlations": "x:y=xy"}


@pytest.fixture(scope="module")
def model():
    return GaussianMixture(1).fit(open_data(TABLE, **NAMED))


def test_columns_arrays_and_grids_agree(model, tmp_path):
    TABLE.to_csv(tmp_path / "table.csv", index=False)
    grid = xr.Dataset({name: (("a", "b"), column.to_numpy().reshape(6, 10)) for name, column in TABLE.items()})
    right = model.score_samples(open_data(X, errors=MATRICES))
    assert not np.allclose(right, model.score_samples(TABLE[["x", "y", "z"]]))
    for data in (
        TABLE,
        grid,
        tmp_path / "table.csv",
        dd.from_pandas(TABLE, 3),
        open_data(grid, **NAMED),
        open_data(TABLE, errors={"y": "dy", "x": "dx"}, error_correlations={("y", "x"): "xy"}),
        open_data(TABLE, exclude="dx,dy", errors=SIZES, error_correlations="x:y=xy"),
        open_data(da.from_array(X, 25), errors=da.from_array(MATRICES, 7)),
    ):
        assert_allclose(np.ravel(model.score_samples(data)), right)
    assert_allclose(model.score_samples(open_data(TABLE, where="z > 0")), right[X[:, 2] > 0])
    assert_allclose(model.score_samples(open_data(TABLE, errors={})), model.score_samples(X))


def test_impute_changes_only_what_is_inexact(model):
    filled = model.impute(TABLE)
    assert filled[["z", "dx", "dy", "xy"]].equals(TABLE[["z", "dx", "dy", "xy"]])
    assert (filled.x != TABLE.x).all()
    assert_allclose(model.impute(dd.from_pandas(TABLE, 2)).compute(), filled)


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (TABLE.assign(dy=changed(SIZES[:, 1], 9, -1)), NAMED, "column 'dy' is -1 at row 9"),
        (TABLE.assign(dx=changed(SIZES[:, 0], 8, np.nan)), NAMED, "column 'dx' is nan at row 8"),
        (TABLE.assign(xy=changed(CORRELATIONS, 7, 1.5)), NAMED, "column 'xy' is 1.5 at row 7"),
        (X, {"errors": changed(MATRICES, (6, [0, 1], [1, 0]), 9)}, "'x1' .* at row 6.* positive semi-definite"),
        (X, {"errors": changed(MATRICES, (4, 0, 1), 0)}, "'x1' .* at row 4.* symmetric"),
        (X, {"errors": SIZES[:, :2]}, r"shape \(60, 2\)"),
        (TABLE, {"errors": "x=dz"}, "no column 'dz'"),
        (TABLE, {"errors": "dx,dy"}, "one column for each"),
        (TABLE, {"errors": "x=dx", "columns": "y,z"}, "not among the features"),
        (TABLE, {"errors": "x=dx", "error_correlations": "x:y=xy"}, "not a pair of features that have errors"),
        (TABLE, {"error_correlations": "x:y=xy"}, "give --errors too"),
        (TABLE, {"errors": "x=dx", "transform": "x=asinh:2"}, "would not be Gaussian"),
    ],
)
def test_impossible_errors_are_refused(data, options, message):
    with pytest.raises(InputError, match=message):
        GaussianMixture(1).fit(open_data(data, **options))
