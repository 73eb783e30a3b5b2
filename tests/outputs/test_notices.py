import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_array_equal

from daskgmm import GaussianMixture, open_data
from daskgmm.errors import InputError
from daskgmm.inference.scoring import Scorer
from daskgmm.sources.opening import open_for_model
from daskgmm.storage.predictions import plan_predictions

TABLE = pd.DataFrame(np.random.default_rng(0).lognormal(size=(300, 2)), columns=["a", "b"])
ZEROS = pd.DataFrame({"a": [1, 1, 1, np.nan], "b": [1.0, 0, -2, 0]})


@pytest.fixture(scope="module")
def model():
    return GaussianMixture(1).fit(open_data(TABLE, transform="b=log"))


@pytest.mark.parametrize("method", ["predict", "score", "impute"])
def test_absent_chunks_are_a_warning(method, tmp_path):
    zarr.create_array(tmp_path, shape=(4, 2), chunks=(2, 2), dtype="f8")[:2] = 1
    with pytest.warns(UserWarning, match="1 of the 2 chunks"):
        getattr(GaussianMixture.from_parameters([1], [[0, 0]], [1], "spherical"), method)(tmp_path)


@pytest.mark.parametrize("data", [ZEROS, da.from_array(ZEROS.to_numpy())])
def test_a_zero_under_log_has_no_density_and_is_counted(data, model):
    with pytest.warns(UserWarning, match="^3 rows had a value of 0 or less"):
        assert_array_equal(model.score_samples(data), [model.score_samples(ZEROS[:1])[0], -np.inf, -np.inf, -np.inf])
    with pytest.warns(UserWarning, match="^3 rows"):
        assert_array_equal(model.anomalies(data, 0.01), [False, True, True, True])
    with pytest.warns(UserWarning, match="^3 rows"):
        assert model.score(data) == -np.inf


@pytest.mark.parametrize("impute", [False, True])
def test_a_zero_under_log_is_written_with_its_flag(impute, model):
    scorer = Scorer(model.model_, anomaly_rate=0.01, impute=impute)
    source = open_for_model(ZEROS, model.model_.features, keep="b")
    source, columns, _ = plan_predictions(source, model.model_, scorer, "parquet")
    ((_, table),), count = columns.counting(lambda _, part: list(columns.of(part)), 0, source.partitions[0])
    assert count == 3
    assert table["odd_feature"].to_pylist() == [None, "b", "b", "b"]
    assert table["component"].to_pylist() == [0, 0, 0, -1]
    assert_array_equal(table["b"], ZEROS.b)


def test_a_fit_still_refuses_a_zero_under_log():
    with pytest.raises(InputError, match="log needs values above 0"):
        GaussianMixture(1).fit(open_data(ZEROS, transform="b=log"))
